"""The filtered rank of each answer among all candidates."""

from __future__ import annotations

import torch
from torch import Tensor

from rhkh_ext.ops import target_scores
from rhkh_ext.ops.binding import launch, operator
from rhkh_ext.ops.checks import as_ids, check_range
from rhkh_ext.ops.target_scores import Exclusions, Shifts


@torch.no_grad()
def rank(
    queries: Tensor,  # (Q, d)
    table: Tensor,  # (N, d)
    answers: Tensor,  # (Q,); -1 is padding, and gets rank 0
    *,
    bias: Tensor | None = None,  # (N,)
    exclude: Exclusions | None = None,
    shifts: Shifts | None = None,  # on CUDA these take the reference
) -> tuple[Tensor, Tensor]:
    """Each answer's best and worst rank among ties, from 1. A query's own answer is never excluded.

    Autocast does not apply. A NaN or infinite score raises `FloatingPointError`.
    """
    queries, table, bias, is_native = target_scores.prepare("rank", queries, table, bias)
    answers = as_ids("rank", "answers", answers, queries.device, queries.shape[0])
    offsets, ids = target_scores.unpack_exclusions("rank", exclude, queries)
    shifts = target_scores.checked_shifts("rank", shifts, queries, table)
    if is_native and target_scores.takes_shifts(queries, shifts):
        lists = target_scores.merged("rank", offsets, ids, shifts)
        return _rank(queries, table, bias, answers, *lists)
    return reference(queries, table, bias, answers, offsets, ids, shifts)


def reference(
    queries: Tensor,
    table: Tensor,
    bias: Tensor | None,
    answers: Tensor,
    offsets: Tensor | None,
    ids: Tensor | None,
    shifts: Shifts | None = None,
) -> tuple[Tensor, Tensor]:
    _check(table, answers, offsets, ids)
    scores = target_scores.exact_scores(queries, table, bias)
    return rank_scores(target_scores.shifted(scores, shifts), answers, offsets, ids)


def rank_scores(
    scores: Tensor, answers: Tensor, offsets: Tensor | None = None, ids: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`rank` for a matrix of scores, which it overwrites."""
    is_query, own = answers >= 0, answers.clamp(min=0)[:, None]
    extremes = torch.stack([scores.amin(1), scores.amax(1)])
    target_scores.check_finite("rank", ~extremes.isfinite() & is_query)
    target = scores.gather(1, own)
    rivals = target_scores.without(scores, offsets, ids).scatter_(1, own, -torch.inf)
    return (1 + (rivals > target).sum(1)) * is_query, (1 + (rivals >= target).sum(1)) * is_query


def _check(table: Tensor, answers: Tensor, offsets: Tensor | None, ids: Tensor | None) -> None:
    check_range("rank", "answers", answers, -1, len(table))
    target_scores.check_exclusions("rank", offsets, ids, table)


def _run(
    queries: Tensor, table: Tensor, bias: Tensor | None, answers: Tensor, *rest: Tensor
) -> None:
    offsets, ids, _, best, _ = rest
    _check(table, answers, offsets, ids)
    launch("rank", queries, table, bias, answers, *rest)
    target_scores.check_finite("rank", best < 0)


@operator(
    "rank(Tensor queries, Tensor table, Tensor? bias, Tensor answers, Tensor? offsets, "
    "Tensor? ids, Tensor? shifts) -> (Tensor, Tensor)",
    _run,
)
def _rank(queries: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    best = queries.new_empty(queries.shape[0], dtype=torch.int64)
    return best, torch.empty_like(best)
