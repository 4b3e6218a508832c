"""Scores every candidate by eq. 10, for queries that share a slot."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from rhkh_ext import ops
from rhkh_ext.nn import OpenFacts
from rhkh_ext.ops.nconve_scores_bound import FLOAT32_ROUNDING, RoughScorer

TERMS_CHUNK = {"cpu": 1 << 20, "cuda": 1 << 25}
MIN_CANDIDATES, MAX_CANDIDATES = 96, 1 << 14  # how many candidates one kernel call takes
RESCORED_CHUNK = 1 << 14
# If a float32 term costs 1, rescoring a term on its own costs 1.5, and using bf16 saves 0.45.
RESCORING_COST, BF16_SAVING = 1.5, 0.45


class Sweep:
    """Scores each distinct context once.

    The context of a given entity is made of the query's other given entities. So two queries that
    differ in only one entity share that entity's context, and a binary slot has just one context.
    """

    def __init__(self, facts: OpenFacts, ids: Tensor | None = None) -> None:
        """The candidates are `ids`, or all entities."""
        table, contexts = facts.table, facts.contexts
        ids = torch.arange(len(table), device=table.device) if ids is None else ids
        self._facts, self._shifts = facts, facts.shifts_of(ids[None])[0]
        self._scores = facts.linear_scores(ids, self._shifts)  # the sweep adds the rest

        given = facts.batch.entities[facts.others].view(len(facts.hidden), -1)
        self._others = others = given.shape[1]
        is_reader = torch.eye(others, dtype=torch.bool, device=table.device)
        keys = given[:, None].masked_fill(is_reader, -1).flatten(0, 1)
        _, context_of, counts = keys.unique(dim=0, return_inverse=True, return_counts=True)
        order, offsets = context_of.argsort(stable=True), functional.pad(counts.cumsum(0), (1, 0))
        firsts, self._places = order[offsets[:-1]], order.argsort()
        self._shared = ops.Contexts(
            contexts.images[firsts],
            contexts.base[firsts],
            contexts.readers[order],
            offsets.new_tensor([0, len(firsts)]),
            offsets,
        )
        self._context_of = context_of
        step = TERMS_CHUNK.get(table.device.type, 1 << 20) // len(order)
        self._step = min(max(step, MIN_CANDIDATES), MAX_CANDIDATES)

    def exact(self, first: int = 0) -> Tensor:
        """Gives the scores, `(queries, candidates)`. A sweep can be used only once."""
        for start in range(first, len(self._shifts), self._step):
            columns = slice(start, start + self._step)
            terms = ops.nconve_scores(
                self._shared, self._shifts[None, columns], self._facts.weights
            )
            self._scores[:, columns] = _add(self._scores[:, columns], terms[self._places])
        return self._scores

    def exact_near(self, answers: Tensor, rough: RoughScorer) -> Tensor:
        """Gives approximate scores under which each answer has the same rank as under `exact`.

        Products are in bf16. A candidate whose error bound reaches the answer's score is scored
        again in float32. Once that costs more than bf16 saves, the other candidates use float32.
        """
        queries = torch.arange(len(answers), device=answers.device)
        thresholds = self._exact_at(queries, answers.clamp(min=0))[:, None]
        start, step, total, gain = 0, MIN_CANDIDATES, len(self._shifts), 0.0
        while start < total and gain >= 0:
            columns = slice(start, min(start + step, total))
            terms, bounds = rough(self._shared, self._shifts[None, columns])
            own = self._scores[:, columns]
            scores = _add(own, terms[self._places])
            summing = (self._others + 2) * FLOAT32_ROUNDING
            bounds = _add(own.abs() * summing, (bounds + terms.abs() * summing)[self._places])
            rows, near = torch.nonzero(~((scores - thresholds).abs() > bounds), as_tuple=True)
            cost = RESCORING_COST * self._others * len(rows)
            swept = len(self._shared.images) * scores.shape[1]
            if cost > swept:
                break
            scores[rows, near] = self._exact_at(rows, start + near)
            self._scores[:, columns] = scores
            start, step, gain = columns.stop, self._step, gain + BF16_SAVING * swept - cost
        return self.exact(start)

    def _exact_at(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Gives some elements of `exact`, bit for bit. The sweep must not have reached them."""
        others, step = self._others, max(1, RESCORED_CHUNK // self._others)
        scores = [self._scores.new_empty(0, 1)]
        for start in range(0, len(rows), step):
            some, candidates = rows[start : start + step], columns[start : start + step]
            pairs = (some[:, None] * others + torch.arange(others, device=some.device)).flatten()
            shared = self._context_of[pairs]
            contexts = ops.Contexts(
                self._shared.images[shared],
                self._shared.base[shared],
                self._facts.contexts.readers[pairs],
                torch.arange(len(some) + 1, device=some.device) * others,
            )
            terms = ops.nconve_scores(contexts, self._shifts[candidates, None], self._facts.weights)
            scores.append(_add(self._scores[some, candidates, None], terms))
        return torch.cat(scores)[:, 0]


def _add(own: Tensor, terms: Tensor) -> Tensor:
    """Adds each query's rows of terms to its row of `own`, in the same order at any shape."""
    for term in terms.view(len(own), -1, own.shape[1]).unbind(1):
        own = own + term
    return own
