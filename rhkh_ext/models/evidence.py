"""Overlap evidence: a score for each entity that shares a training fact with a query's own.

It is added to any model's score. docs/evidence.md explains it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.hypergraph import Hypergraph
from rhkh_ext.ops.overlap_evidence import LIMIT, FactIndex, Overlaps, Questions, sums_by
from rhkh_ext.ops.scramble import scramble
from rhkh_ext.ops.target_scores import Shifts

QUERIES_AT_ONCE = 256


@dataclasses.dataclass(eq=False)
class Evidence:
    """`beta · Σ (w[pattern, 0] + w[pattern, 1] log count)` over a candidate's patterns.

    A pattern's `w` is the sum of two rows of `weights`, found by hashing: its own, and that of its
    kind, which speaks for patterns that are rare. Everything is on the CPU.
    """

    graph: Hypergraph
    weights: Tensor  # (a power of two, 2)
    beta: float = 1.0

    @classmethod
    def blank(cls, graph: Hypergraph) -> Evidence:
        bits = min((64 * len(graph.entities)).bit_length(), 22)
        return cls(graph, torch.zeros(1 << bits, 2))

    @classmethod
    def from_state(cls, graph: Hypergraph, state: Mapping[str, Tensor]) -> Evidence:
        weights = torch.zeros(int(state["size"]), 2)
        weights[state["rows"]] = state["weights"]
        return cls(graph, weights, float(state["beta"]))

    def state(self) -> dict[str, Tensor]:
        rows = torch.nonzero(self.weights.any(1))[:, 0]
        return {
            "size": torch.tensor(len(self.weights)),
            "rows": rows,
            "weights": self.weights[rows],
            "beta": torch.tensor(self.beta, dtype=torch.float64),
        }

    @cached_property
    def index(self) -> FactIndex:
        return FactIndex.of(self.graph)

    def shifts(self, questions: Questions) -> Shifts:
        """What to add to the scores of each query's candidates."""
        counts, ids, values = [torch.zeros(1, dtype=torch.int64)], [], []
        for start in range(0, max(len(questions.slots), 1), QUERIES_AT_ONCE):
            some = questions.pick(slice(start, start + QUERIES_AT_ONCE))
            found = ops.overlap_evidence(self.index, some)
            counts.append(found.candidate_offsets.diff())
            ids.append(found.candidates.clone())  # lets go of the op's spare room
            values.append((self.beta * self.totals(found, self.rows(some, found))).float())
        return Shifts(torch.cat(counts).cumsum(0), torch.cat(ids), torch.cat(values))

    def rows(self, questions: Questions, found: Overlaps) -> Tensor:
        """The two rows of `weights` of each pattern, `(patterns, 2)`."""
        relations, arities = self._slot_table
        asking, slots = questions.slots.repeat_interleave(found.pattern_offsets.diff()), found.slots
        likeness = (relations[slots] == relations[asking]).long() + (slots == asking) + found.known
        kinds = (arities[asking] << 48) + (arities[slots] << 32) + (found.shared << 8) + likeness
        return scramble(torch.stack([found.keys, ~kinds], 1)) & (len(self.weights) - 1)

    def totals(self, found: Overlaps, rows: Tensor) -> Tensor:
        """Each candidate's evidence before `beta`: in float64, so that the order breaks no tie."""
        base, slope = self.weights[rows].sum(1).T.contiguous()
        terms = base.index_select(0, found.link_patterns).double()
        terms.addcmul_(slope.index_select(0, found.link_patterns), log_counts(found))
        return sums_by(found.link_candidates, terms, len(found.candidates))

    @cached_property
    def _slot_table(self) -> tuple[Tensor, Tensor]:
        """Each slot's relation and arity. The last entry serves the slot -1."""
        arities = torch.tensor([*self.graph.arities, 1])
        relations = torch.repeat_interleave(arities)
        return relations, arities[relations]


def log_counts(found: Overlaps) -> Tensor:
    return _LOGS.index_select(0, found.link_counts)


# A table, since torch's vectorised log need not round a value alike at every place in a tensor.
_LOGS = torch.arange(LIMIT + 1).clamp(min=1).double().log()
