"""Learns the weights of overlap patterns and of paths, from the training facts alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.evidence.evidence import Evidence, log_counts, path_features
from rhkh_ext.evidence.merge_lists import merge_lists
from rhkh_ext.evidence.overlaps import overlap_evidence
from rhkh_ext.evidence.paths import path_evidence
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.lists import sums_by
from rhkh_ext.graph.queries import Queries

MAX_QUERIES, MAX_POSITIONS = 200_000, 2_000_000  # a query's work grows with its arity
# Adagrad's. What its sums of squares start from keeps a rare pattern's steps short.
LEARNING_RATE, FIRST_SQUARES, FIRST_PATH_SQUARES = 1.0, 2.0, 0.5
NEWCOMERS = 0.1  # the prior's mass for all entities alike, beside 1 for those seen in the slot
NEGLIGIBLE = 1e-4  # a candidate with less of an error teaches its paths nothing. That is most


class Gradient(NamedTuple):
    rows: Tensor  # distinct
    values: Tensor

    @classmethod
    def summed(cls, rows: Tensor, values: Tensor) -> Gradient:
        distinct, places = rows.unique(return_inverse=True)
        return cls(
            distinct,
            torch.zeros(len(distinct), 2, dtype=torch.float32).index_add_(
                0, places, values.float()
            ),
        )


def fit_weights(graph: Hypergraph, seed: int = 0) -> Evidence:
    """One pass of Adagrad over a sample of the graph's own queries, each blind to its own fact."""
    random = np.random.default_rng(seed)
    owners = random.permutation(len(graph.facts))
    owners = owners[: 1 + np.searchsorted(graph.facts.arities[owners].cumsum(), MAX_QUERIES)]
    questions = Queries.of(graph.facts[owners], graph, hidden=owners)
    order = torch.from_numpy(random.permutation(len(questions.slots)))
    order = order[(questions.ends - questions.begins)[order].cumsum(0) <= MAX_POSITIONS]

    evidence, prior = Evidence.blank(graph), SlotPrior(graph)
    tables = evidence.weights, evidence.path_weights
    squares = [torch.full_like(tables[0], first) for first in (FIRST_SQUARES, FIRST_PATH_SQUARES)]
    for chosen in order.split(min(max(len(order) // 32, 64), 512)):
        found = gradients(evidence, prior, questions.pick(chosen))
        for table, square, (rows, grads) in zip(tables, squares, found, strict=True):
            square[rows] += grads.square()
            table[rows] -= LEARNING_RATE * grads * square[rows].rsqrt()
    return evidence


class SlotPrior:
    """How often each entity fills each slot.

    Every model learns that much. With this as the softmax's starting point, the weights learn only
    what a pattern adds to it, and nothing is counted twice when they meet a model's score.
    """

    def __init__(self, graph: Hypergraph) -> None:
        self._width, slots = graph.num_entities, graph.slots.cpu()
        keys, counts = (slots * self._width + graph.entities.cpu()).unique(return_counts=True)
        self._keys = torch.cat([keys, keys.new_tensor([torch.iinfo(keys.dtype).max])])
        self._counts = torch.cat([counts, counts.new_zeros(1)])
        self._sizes = torch.bincount(slots, minlength=graph.num_slots).double()

    def masses(self, slots: Tensor, entities: Tensor) -> Tensor:
        wanted = slots * self._width + entities
        places = torch.searchsorted(self._keys, wanted)
        counts = self._counts.index_select(0, places)
        floors = ((NEWCOMERS * self._sizes + 1) / self._width).index_select(0, slots)
        return counts * (self._keys.index_select(0, places) == wanted) + floors

    def totals(self, slots: Tensor) -> Tensor:
        return (1 + NEWCOMERS) * self._sizes[slots] + 1


def gradients(
    evidence: Evidence, prior: SlotPrior, questions: Queries
) -> tuple[Gradient, Gradient]:
    """Of the summed cross-entropy over all entities but each query's other known answers.

    The overlap weights see `log prior + overlaps`, so that they also serve without the paths. The
    path weights see `log prior + overlaps + paths`, and so learn only what is left.
    """
    found = overlap_evidence(evidence.index, questions)
    paths = path_evidence(evidence.index, questions, evidence.hops)
    offsets, candidates, (by_overlap, by_path) = merge_lists(
        [(found.candidate_offsets, found.candidates), paths[:2]]
    )
    count, owners = len(questions.slots), torch.repeat_interleave(offsets.diff())
    is_answer = (candidates == questions.answers.index_select(0, owners)).double()
    masses = prior.masses(questions.slots.index_select(0, owners), candidates)
    masses -= is_answer  # the query's own fact is hidden from the prior too
    others = (prior.totals(questions.slots) - 1 - sums_by(owners, masses, count)).clamp(min=1e-9)
    linked = by_overlap.index_select(0, found.link_candidates)
    masses[linked[found.known.bool().index_select(0, found.link_patterns)]] = 0

    def errors_of(logits: Tensor) -> Tensor:
        grown = masses * logits.clamp(max=600).exp()
        return grown / (others + sums_by(owners, grown, count)).index_select(0, owners) - is_answer

    rows = evidence.rows(questions, found)
    logits = sums_by(by_overlap, evidence.totals(found, rows), len(candidates))
    errors = errors_of(logits).index_select(0, linked)
    columns = [
        sums_by(found.link_patterns, x, len(rows)) for x in (errors, errors * log_counts(found))
    ]
    of_overlaps = Gradient.summed(rows.flatten(), torch.stack(columns, 1).repeat_interleave(2, 0))

    logits.index_add_(0, by_path, evidence.path_terms(paths.keys, paths.strengths))
    errors = errors_of(logits).index_select(0, by_path)
    kept = torch.nonzero(errors.abs() >= NEGLIGIBLE)[:, 0]
    values = torch.stack(path_features(paths.strengths[kept]), 1) * errors[kept, None]
    return of_overlaps, Gradient.summed(evidence.path_rows(paths.keys[kept]), values)
