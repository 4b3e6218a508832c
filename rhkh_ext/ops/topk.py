"""The best candidates of each query."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from rhkh_ext.ops import target_scores
from rhkh_ext.ops.binding import launch, operator
from rhkh_ext.ops.target_scores import Exclusions, Shifts


@torch.no_grad()
def topk(
    queries: Tensor,  # (Q, d)
    table: Tensor,  # (N, d)
    k: int,
    *,
    bias: Tensor | None = None,  # (N,)
    exclude: Exclusions | None = None,
    shifts: Shifts | None = None,
) -> tuple[Tensor, Tensor]:
    """Scores and ids, each `(Q, min(k, N))`, best first and ties by id.

    Where exclusions leave too few candidates, a row ends in scores of -inf and ids of -1.
    Autocast does not apply. A NaN or infinite score raises `FloatingPointError`.
    """
    queries, table, bias, is_native = target_scores.prepare("topk", queries, table, bias)
    adjustments = target_scores.adjustments("topk", queries, exclude, shifts)
    if k < 0:
        raise ValueError(f"topk: k is {k}, below 0")
    k = min(k, table.shape[0])
    return (_topk if is_native else reference)(queries, table, bias, k, *adjustments)


def reference(
    queries: Tensor, table: Tensor, bias: Tensor | None, k: int, *adjustments: Any
) -> tuple[Tensor, Tensor]:
    target_scores.check_adjustments("topk", adjustments, table)
    return target_scores.joined(
        topk_scores(scores, k, *excluded)
        for _, scores, excluded in target_scores.score_blocks(queries, table, bias, adjustments)
    )


def topk_scores(
    scores: Tensor, k: int, offsets: Tensor | None = None, ids: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`topk` for a matrix of scores, which it overwrites."""
    target_scores.check_finite("topk", ~scores.isfinite())
    chosen = _best_ids(target_scores.without(scores, offsets, ids), min(k, scores.shape[1]))
    values, order = scores.gather(1, chosen).sort(descending=True, stable=True)
    return values, chosen.gather(1, order).masked_fill(values.isinf(), -1)


def _best_ids(scores: Tensor, k: int) -> Tensor:
    """The ids of each row's k best scores, in rising order.

    `torch.topk` breaks ties in no fixed way, so it only finds the k-th score. A second call then
    takes all that beat that score, and the lowest ids among those that equal it.
    """
    least, width = scores.topk(k).values[:, -1:], scores.shape[1]
    if k == 0:
        return least.long()
    falling = torch.arange(width, 0, -1, dtype=torch.int32, device=scores.device)
    priorities = torch.where(scores == least, falling, 0).masked_fill_(scores > least, width + 1)
    return priorities.topk(k, sorted=False).indices.sort().values


def _run(queries: Tensor, table: Tensor, bias: Tensor | None, k: int, *rest: Any) -> None:
    adjustments, top_scores = rest[:-2], rest[-2]
    check = functools.partial(target_scores.check_adjustments, "topk", adjustments, table)
    if k == 0:
        return check()
    with target_scores.checking(queries, check):
        launch("topk", queries, table, bias, *rest)
        target_scores.check_finite("topk", top_scores[:, 0].isnan())


@operator(
    "topk(Tensor queries, Tensor table, Tensor? bias, SymInt k, "
    f"{target_scores.ADJUSTMENTS_SCHEMA}) -> (Tensor, Tensor)",
    _run,
)
def _topk(
    queries: Tensor, table: Tensor, bias: Tensor | None, k: int, *_: object
) -> tuple[Tensor, Tensor]:
    shape = (queries.shape[0], k)
    return queries.new_empty(shape), queries.new_empty(shape, dtype=torch.int64)
