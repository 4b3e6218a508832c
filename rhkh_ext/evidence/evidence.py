"""Evidence: a score for each entity that the training facts tie to a query's own.

It is added to any model's score. docs/evidence.md explains its three sources.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.evidence.merge_lists import merge_lists
from rhkh_ext.evidence.overlaps import LIMIT, Overlaps, overlap_evidence
from rhkh_ext.evidence.paths import path_evidence
from rhkh_ext.evidence.peers import peer_evidence
from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.graph.fact_index import FactIndex
from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.lists import sums_by
from rhkh_ext.graph.queries import Queries
from rhkh_ext.ops.target_scores import Shifts

QUERIES_CHUNK = 448  # the ops' lists then stay below the 32 MB past which glibc maps fresh pages
FEW_BRANCHES = 32  # the mean degree of the entity at a random position
FAINT_PEERS = 0.01  # less likeness than this counts linearly, and more by its logarithm


class Betas(NamedTuple):
    """How strongly each source counts. One at 0 is not even gathered."""

    beta: float = 1.0  # of overlaps
    path_beta: float = 0.0
    peer_beta: float = 0.0


@dataclasses.dataclass(eq=False)
class Evidence:
    """Tables of weights have a power of two of rows, found by hashing. Everything is on the CPU."""

    graph: Hypergraph
    weights: Tensor  # (rows, 2), of overlap patterns
    path_weights: Tensor  # (rows, 2)
    betas: Betas = Betas()  # noqa: RUF009  (it is a tuple)

    @classmethod
    def blank(cls, graph: Hypergraph) -> Evidence:
        bits = min((64 * len(graph.entities)).bit_length(), 22)
        return cls(graph, *torch.zeros(2, 1 << bits, 2, dtype=torch.float32))

    @classmethod
    def from_state(cls, graph: Hypergraph, state: Mapping[str, Tensor]) -> Evidence:
        """A source that `state` does not mention is left out."""
        tables = torch.zeros(2, int(state["size"]), 2, dtype=torch.float32)
        for table, prefix in zip(tables, ("", "path_"), strict=True):
            if f"{prefix}rows" in state:
                table[state[f"{prefix}rows"]] = state[f"{prefix}weights"]
        betas = Betas._make(float(state.get(name, 0)) for name in Betas._fields)
        return cls(graph, tables[0], tables[1], betas)

    def state(self) -> dict[str, Tensor]:
        state = {k: torch.tensor(v, dtype=torch.float64) for k, v in self.betas._asdict().items()}
        tables = {"": self.weights} | ({"path_": self.path_weights} if self.betas.path_beta else {})
        for prefix, table in tables.items():
            rows = torch.nonzero(table.any(1))[:, 0]
            state |= {f"{prefix}rows": rows, f"{prefix}weights": table[rows]}
        return state | {"size": torch.tensor(len(self.weights))}

    @cached_property
    def index(self) -> FactIndex:
        return self.graph.index.cpu()

    @cached_property
    def answers(self) -> KnownAnswers:
        return KnownAnswers(self.graph.facts, self.graph)

    @cached_property
    def hops(self) -> int:
        """The longest path. A fourth fact pays only where paths branch little."""
        degrees = self.graph.degrees
        return 4 if degrees.square().sum() <= FEW_BRANCHES * degrees.sum() else 3

    def shifts(self, questions: Queries) -> Shifts:
        """What to add to the scores of each query's candidates."""
        return self._gathered(questions, sum)

    def shifts_by_source(self, questions: Queries) -> Shifts:
        """`shifts` whose values have a column for each source that counts."""
        return self._gathered(questions, lambda columns: torch.stack(columns, 1))

    def _gathered(self, questions: Queries, join: Callable[[list[Tensor]], object]) -> Shifts:
        sources = zip(self.betas, (self._overlaps, self._paths, self._peers), strict=True)
        betas, gatherers = zip(*(source for source in sources if source[0]), strict=True)
        counts, ids, values = [torch.zeros(1, dtype=torch.int64)], [], []
        for start in range(0, max(len(questions.slots), 1), QUERIES_CHUNK):
            some = questions.pick(slice(start, start + QUERIES_CHUNK))
            found = [gather(some) for gather in gatherers]
            merged = merge_lists([terms[:2] for terms in found])
            # In float64, so that the order of the terms breaks no tie.
            columns = [
                beta * sums_by(places, terms.values, len(merged.ids))
                for beta, terms, places in zip(betas, found, merged.places, strict=True)
            ]
            counts.append(merged.offsets.diff())
            ids.append(merged.ids)
            values.append(torch.as_tensor(join(columns), dtype=torch.float32))
        return Shifts(torch.cat(counts).cumsum(0), torch.cat(ids), torch.cat(values))

    def _overlaps(self, questions: Queries) -> Shifts:
        found = overlap_evidence(self.index, questions)
        totals = self.totals(found, self.rows(questions, found))
        return Shifts(found.candidate_offsets, found.candidates, totals)

    def _paths(self, questions: Queries) -> Shifts:
        links = path_evidence(self.index, questions, self.hops)
        return Shifts(*links[:2], self.path_terms(links.keys, links.strengths))

    def _peers(self, questions: Queries) -> Shifts:
        links = peer_evidence(self.answers, questions)
        return Shifts(*links[:2], (links.strengths / FAINT_PEERS).log1p_())

    def rows(self, questions: Queries, found: Overlaps) -> Tensor:
        """The two rows of `weights` of each overlap pattern, `(patterns, 2)`: its own, and that of
        its kind, which speaks for patterns that are rare."""
        relations, arities = self._slot_table
        asking, slots = questions.slots.repeat_interleave(found.pattern_offsets.diff()), found.slots
        likeness = (relations[slots] == relations[asking]).long() + (slots == asking) + found.known
        kinds = (arities[asking] << 48) + (arities[slots] << 32) + (found.shared << 8) + likeness
        return splitmix64(torch.stack([found.keys, ~kinds], 1)) & (len(self.weights) - 1)

    def totals(self, found: Overlaps, rows: Tensor) -> Tensor:
        """`Σ (w[pattern, 0] + w[pattern, 1] log count)` for each candidate, in float64."""
        base, slope = self.weights[rows].sum(1).T.contiguous()
        terms = base.index_select(0, found.link_patterns).double()
        terms.addcmul_(slope.index_select(0, found.link_patterns), log_counts(found))
        return sums_by(found.link_candidates, terms, len(found.candidates))

    def path_rows(self, keys: Tensor) -> Tensor:
        return keys & (len(self.path_weights) - 1)

    def path_terms(self, keys: Tensor, strengths: Tensor) -> Tensor:
        """What each path link adds to its candidate, in float64."""
        first, second = self.path_weights.index_select(0, self.path_rows(keys)).unbind(1)
        root, fourth_root = path_features(strengths)
        return root * first + fourth_root * second

    @cached_property
    def _slot_table(self) -> tuple[Tensor, Tensor]:
        """Each slot's relation and arity. The last entry serves the slot -1."""
        arities = torch.tensor([*self.graph.arities, 1])
        relations = torch.nn.functional.pad(self.graph.slot_relations, (0, 1), value=-1)
        return relations, arities[relations]


def path_features(strengths: Tensor) -> tuple[Tensor, Tensor]:
    root = strengths.sqrt()
    return root, root.sqrt()


def log_counts(found: Overlaps) -> Tensor:
    return _LOGS.index_select(0, found.link_counts)


# A table, since torch's vectorised log need not round a value alike at every place in a tensor.
_LOGS = torch.arange(LIMIT + 1).clamp(min=1).double().log()
