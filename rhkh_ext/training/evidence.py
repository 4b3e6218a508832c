"""Fits overlap evidence: the patterns' weights on train, then its strength on valid."""

from __future__ import annotations

import logging
import math
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.batch import Batch
from rhkh_ext.data.facts import Facts
from rhkh_ext.evaluation import KnownAnswers, Ranker
from rhkh_ext.hypergraph import Hypergraph
from rhkh_ext.models.evidence import Evidence, log_counts
from rhkh_ext.ops.overlap_evidence import Overlaps, Questions, sums_by

log = logging.getLogger("rhkh_ext")

MOST_QUERIES = 200_000
LEARNING_RATE, FIRST_SQUARES = 1.0, 2.0  # Adagrad's; the second keeps a rare pattern's steps short
NEWCOMERS = 0.1  # the prior's mass for all entities alike, beside 1 for those seen in the slot
BETAS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.25, 1.6, 2.0)
UNVALIDATED_BETA = 0.5


def fit_evidence(
    ranker: Ranker, valid: Facts, known: KnownAnswers
) -> tuple[Evidence | None, dict[str, Any]]:
    """Evidence for the ranker's model, if its `evidence` setting keeps any, and a record."""
    settings, start = ranker.model.settings, time.perf_counter()
    forced = settings.evidence == "on"
    if settings.evidence == "off" or not (forced or len(valid)):
        return None, {"beta": 0.0}
    evidence, gain = fit_weights(ranker.model.graph, settings.seed), None
    if len(valid):
        ranks = ranker.with_evidence(evidence).ranks_by_beta(valid, known, torch.tensor(BETAS))
        evidence.beta, gain = choose_beta(ranks, forced)
    else:
        evidence.beta = UNVALIDATED_BETA
    seconds = time.perf_counter() - start
    outcome = f"beta {evidence.beta}" if evidence.beta else "no gain on valid, so it is left out"
    log.info("overlap evidence: %s  %.2f s", outcome, seconds)
    record = {"beta": evidence.beta, "valid_gain": gain, "seconds": seconds}
    return evidence if evidence.beta else None, record


def choose_beta(ranks: Tensor, forced: bool) -> tuple[float, float]:
    """The best of `BETAS`, given each query's rank under each, and its gain in MRR.

    Unless `forced` it is 0 where the gain is within one standard error.
    """
    gains = 1 / ranks.double() - 1 / ranks[:, :1].double()
    best = 1 + int(gains[:, 1:].mean(0).argmax())
    gain, error = gains[:, best].mean(), gains[:, best].std(correction=0) / math.sqrt(len(gains))
    return (BETAS[best], float(gain)) if forced or gain > error else (0.0, 0.0)


def fit_weights(graph: Hypergraph, seed: int = 0) -> Evidence:
    """One pass of Adagrad over a sample of the graph's own queries, each blind to its own fact."""
    random = np.random.default_rng(seed)
    owners = random.permutation(len(graph.facts))
    owners = owners[: 1 + np.searchsorted(graph.facts.arities[owners].cumsum(), MOST_QUERIES)]
    questions = Questions.of(Batch.of(graph.facts[owners], graph), hide_own=True)
    questions = questions._replace(hidden=torch.from_numpy(owners)[questions.hidden])
    order = torch.from_numpy(random.permutation(len(questions.slots)))

    evidence, prior = Evidence.blank(graph), SlotPrior(graph)
    squares = torch.full_like(evidence.weights, FIRST_SQUARES)
    for chosen in order.split(min(max(len(order) // 32, 64), 512)):
        some = questions.pick(chosen)
        rows, grads = gradient(evidence, prior, some, ops.overlap_evidence(evidence.index, some))
        squares[rows] += grads.square()
        evidence.weights[rows] -= LEARNING_RATE * grads * squares[rows].rsqrt()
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


def gradient(
    evidence: Evidence, prior: SlotPrior, questions: Questions, found: Overlaps
) -> tuple[Tensor, Tensor]:
    """Rows of the weights, and there the gradient of the summed cross-entropy of
    `log prior + evidence` over all entities but each query's other known answers."""
    rows, count = evidence.rows(questions, found), len(questions.slots)
    owners = torch.repeat_interleave(found.candidate_offsets.diff())
    is_answer = found.candidates == questions.given[questions.opens].index_select(0, owners)
    masses = prior.masses(questions.slots.index_select(0, owners), found.candidates)
    masses -= is_answer.double()  # the query's own fact is hidden from the prior too
    others = prior.totals(questions.slots) - 1 - sums_by(owners, masses, count)

    masses[found.link_candidates[found.known.bool().index_select(0, found.link_patterns)]] = 0
    masses *= evidence.totals(found, rows).clamp(max=600).exp()
    norms = others.clamp(min=1e-9) + sums_by(owners, masses, count)
    errors = masses / norms.index_select(0, owners) - is_answer.double()

    errors = errors.index_select(0, found.link_candidates)
    columns = (
        sums_by(found.link_patterns, x, len(rows)) for x in (errors, errors * log_counts(found))
    )
    grads = torch.stack(tuple(columns), 1).float().repeat_interleave(2, 0)
    distinct, places = rows.flatten().unique(return_inverse=True)
    return distinct, grads.new_zeros(len(distinct), 2).index_add_(0, places, grads)
