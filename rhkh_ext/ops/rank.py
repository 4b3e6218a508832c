"""The filtered rank of each answer among all candidates."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from rhkh_ext.ops import target_scores
from rhkh_ext.ops.binding import launch, operator
from rhkh_ext.ops.checks import as_ids, check_range
from rhkh_ext.ops.target_scores import Adjustments, Exclusions, Shifts


@torch.no_grad()
def rank(
    queries: Tensor,  # (Q, d)
    table: Tensor,  # (N, d)
    answers: Tensor,  # (Q,); -1 is padding, and gets rank 0
    *,
    bias: Tensor | None = None,  # (N,)
    exclude: Exclusions | None = None,
    shifts: Shifts | None = None,
) -> tuple[Tensor, Tensor]:
    """Each answer's best and worst rank among ties, from 1. A query's own answer is never excluded.

    Autocast does not apply. A NaN or infinite score raises `FloatingPointError`.
    """
    queries, table, bias, is_native = target_scores.prepare("rank", queries, table, bias)
    answers = as_ids("rank", "answers", answers, queries.device, queries.shape[0])
    adjustments = target_scores.adjustments("rank", queries, exclude, shifts)
    return (_rank if is_native else reference)(queries, table, bias, answers, *adjustments)


def reference(
    queries: Tensor, table: Tensor, bias: Tensor | None, answers: Tensor, *adjustments: Any
) -> tuple[Tensor, Tensor]:
    _check(table, answers, adjustments)
    return target_scores.joined(
        rank_scores(scores, answers[rows], *excluded)
        for rows, scores, excluded in target_scores.score_blocks(queries, table, bias, adjustments)
    )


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


def _check(table: Tensor, answers: Tensor, adjustments: Adjustments) -> None:
    check_range("rank", "answers", answers, -1, len(table))
    target_scores.check_adjustments("rank", adjustments, table)


def _run(queries: Tensor, table: Tensor, bias: Tensor | None, answers: Tensor, *rest: Any) -> None:
    adjustments, best = rest[:-2], rest[-2]
    with target_scores.checking(queries, lambda: _check(table, answers, adjustments)):
        launch("rank", queries, table, bias, answers, *rest)
        target_scores.check_finite("rank", best < 0)


@operator(
    "rank(Tensor queries, Tensor table, Tensor? bias, Tensor answers, "
    f"{target_scores.ADJUSTMENTS_SCHEMA}) -> (Tensor, Tensor)",
    _run,
)
def _rank(queries: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    best = queries.new_empty(queries.shape[0], dtype=torch.int64)
    return best, torch.empty_like(best)
