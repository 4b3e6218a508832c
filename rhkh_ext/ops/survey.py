"""One sweep of the table that gives ranks, the best candidates and the softmax's denominator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from rhkh_ext.ops import target_scores
from rhkh_ext.ops.backend import fetch, send
from rhkh_ext.ops.binding import launch, operator
from rhkh_ext.ops.checks import as_ids, check_range
from rhkh_ext.ops.target_scores import Adjustments, Exclusions, Shifts, rows_of
from rhkh_ext.ops.topk import topk_scores


class Standing(NamedTuple):
    """How each answer stands among its rivals, the candidates that are not left out."""

    best: Tensor  # its best and worst rank among ties; 0 if the query has no answer
    worst: Tensor
    score: Tensor  # -inf if the query has no answer
    peak: Tensor  # the rivals' largest score
    log_sum: Tensor  # the rivals' log-sum-exp

    @property
    def log_total(self) -> Tensor:
        return torch.logaddexp(self.score.double(), self.log_sum.double())

    @property
    def log_probability(self) -> Tensor:
        """The answer's, under a softmax over itself and its rivals."""
        return self.score - self.log_total

    @property
    def confidence(self) -> Tensor:
        """The probability of the best candidate, under the same softmax."""
        return (self.score.maximum(self.peak) - self.log_total).exp()


class Survey(NamedTuple):
    ranks: Tensor  # (answers, 2, 2) and (answers, 2, 3): the columns of the two standings
    levels: Tensor
    scores: Tensor  # (Q, k): the best candidates, as `topk` gives them
    ids: Tensor

    @property
    def shifted(self) -> Standing:
        return Standing(*self.ranks[:, 0].unbind(1), *self.levels[:, 0].unbind(1))

    @property
    def plain(self) -> Standing:
        """The standing by the scores without their shifts."""
        return Standing(*self.ranks[:, 1].unbind(1), *self.levels[:, 1].unbind(1))

    @classmethod
    def of(cls, shifted: Standing, plain: Standing, scores: Tensor, ids: Tensor) -> Survey:
        ranks = torch.stack([*shifted[:2], *plain[:2]], 1).view(-1, 2, 2)
        return cls(ranks, torch.stack([*shifted[2:], *plain[2:]], 1).view(-1, 2, 3), scores, ids)

    @classmethod
    def joined(cls, parts: Sequence[Survey]) -> Survey:
        return cls._make(map(torch.cat, zip(*parts, strict=True)))


@torch.no_grad()
def survey(
    queries: Tensor,  # (Q, d)
    table: Tensor,  # (N, d)
    answers: Tensor,  # (A,); -1 if a query has none
    k: int = 0,
    *,
    counts: Tensor | None = None,  # (Q,), on the CPU; by default a query has one answer
    bias: Tensor | None = None,  # (N,)
    exclude: Exclusions | None = None,
    shifts: Shifts | None = None,
    skip: Exclusions | None = None,
    to_cpu: bool = False,
) -> Survey:
    """Gives each answer's standing with and without `shifts`, and the `k` best candidates.

    Query `q` has the next `counts[q]` of the answers, and at least one. The standings leave out
    those and `exclude`, and the best candidates leave out `skip`. The other rules are those of
    `rank` and `topk`. `to_cpu` brings the results to the CPU, and waits for a GPU once.
    """
    op, count = "survey", len(queries)
    queries, table, bias, is_native = target_scores.prepare(op, queries, table, bias)
    offsets, total = torch.arange(count + 1, device=queries.device), count
    if counts is not None:
        counts = as_ids(op, "counts", counts, torch.device("cpu"), count)
        check_range(op, "counts", counts, 1, len(answers) + 1)
        offsets, total = send(pad(counts.cumsum(0), (1, 0)), queries.device), int(counts.sum())
    answers, k = as_ids(op, "answers", answers, queries.device, total), min(k, len(table))
    adjustments = target_scores.adjustments(op, queries, exclude, shifts)
    skipped = target_scores.adjustments(op, queries, skip, None)[:2]
    if not is_native:
        _check(table, answers, (*adjustments, *skipped))
        found = reference(queries, table, (offsets, answers), k, bias, exclude, shifts, skip)
        return Survey._make(fetch(found)) if to_cpu else found
    run = partial(_survey, queries, table, bias, offsets, answers, k, *adjustments, *skipped)
    if not (to_cpu and queries.is_cuda):
        return Survey(*run(True))
    found = Survey._make(fetch(run(False)))
    if (found.ranks < 0).any():
        run(True)  # this raises the error that says what is wrong
    return found


def reference(
    queries: Tensor,
    table: Tensor,
    answers: Exclusions,
    k: int,
    bias: Tensor | None,
    exclude: Exclusions | None,
    shifts: Shifts | None,
    skip: Exclusions | None,
) -> Survey:
    parts = []
    for rows, scores, _ in target_scores.score_blocks(queries, table, bias, (None,) * 5):
        lists = (None if own is None else rows_of(own, rows) for own in (exclude, shifts, skip))
        parts.append(survey_scores(scores, rows_of(answers, rows), k, *lists))
    return Survey.joined(parts)


def survey_scores(
    scores: Tensor,
    answers: Sequence[Tensor],
    k: int,
    exclude: Sequence[Tensor] | None = None,
    shifts: Sequence[Tensor] | None = None,
    skip: Sequence[Tensor] | None = None,
) -> Survey:
    """`survey` for a matrix of scores, which it overwrites. The answers are lists too."""
    plain = shifted = _standing(scores, answers, exclude or ())
    if shifts is not None:
        shifted = _standing(target_scores.shifted(scores, Shifts(*shifts)), answers, exclude or ())
    return Survey.of(shifted, plain, *topk_scores(scores, k, *skip or ()))


def _standing(scores: Tensor, answers: Sequence[Tensor], exclude: Sequence[Tensor]) -> Standing:
    target_scores.check_finite("survey", ~torch.stack(scores.aminmax(dim=1)).isfinite())
    offsets, ids = answers
    owners, is_answer = torch.repeat_interleave(offsets.diff(), output_size=len(ids)), ids >= 0
    own = scores[owners, ids].where(is_answer, -torch.inf)
    rivals = pad(scores, (0, 1))  # the id -1 then marks a spare column
    for lists in answers, exclude or (None, None):
        target_scores.without(rivals, *lists)
    rivals, step = rivals[:, :-1], max(len(scores), 1)
    parts = list(zip(owners.split(step), own[:, None].split(step), strict=True))
    best, worst = (
        (1 + torch.cat([beats(rivals[rows], x).sum(1) for rows, x in parts])) * is_answer
        for beats in (torch.gt, torch.ge)
    )
    return Standing(best, worst, own, rivals.amax(1)[owners], rivals.logsumexp(1)[owners])


def _check(table: Tensor, answers: Tensor, lists: Adjustments) -> None:
    check_range("survey", "answers", answers, -1, len(table))
    for adjustments in lists[:-2], (*lists[-2:], None, None, None):
        target_scores.check_adjustments("survey", adjustments, table)


def _run(queries: Tensor, table: Tensor, bias: Tensor | None, *rest: Any) -> None:
    (offsets, answers), lists, checks, outputs = rest[:2], rest[3:-5], rest[-5], rest[-4:]
    with target_scores.checking(queries, lambda: _check(table, answers, lists)):
        launch("survey", queries, table, bias, offsets, answers, *lists, *outputs)
        if checks:
            target_scores.check_finite("survey", outputs[0] < 0)


@operator(
    "survey(Tensor queries, Tensor table, Tensor? bias, Tensor offsets, Tensor answers, SymInt k, "
    f"{target_scores.ADJUSTMENTS_SCHEMA}, Tensor? skipped_offsets, Tensor? skipped_ids, "
    "bool checks) -> (Tensor, Tensor, Tensor, Tensor)",
    _run,
)
def _survey(
    queries: Tensor,
    table: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    answers: Tensor,
    k: int,
    *_: object,
) -> tuple[Tensor, ...]:
    count, total = queries.shape[0], answers.shape[0]
    ranks, levels = answers.new_empty(total, 2, 2), queries.new_empty(total, 2, 3)
    return ranks, levels, queries.new_empty(count, k), answers.new_empty(count, k)
