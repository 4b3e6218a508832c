"""The best candidates of each query."""

from __future__ import annotations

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
    shifts: Shifts | None = None,  # on CUDA these take the reference
) -> tuple[Tensor, Tensor]:
    """Scores and ids, each `(Q, min(k, N))`, best first and ties by id.

    Where exclusions leave too few candidates, a row ends in scores of -inf and ids of -1.
    Autocast does not apply. A NaN or infinite score raises `FloatingPointError`.
    """
    queries, table, bias, is_native = target_scores.prepare("topk", queries, table, bias)
    offsets, ids = target_scores.unpack_exclusions("topk", exclude, queries)
    shifts = target_scores.checked_shifts("topk", shifts, queries, table)
    if k < 0:
        raise ValueError(f"topk: k is {k}, below 0")
    k = min(k, table.shape[0])
    if is_native and target_scores.takes_shifts(queries, shifts):
        return _topk(queries, table, bias, *target_scores.merged("topk", offsets, ids, shifts), k)
    return reference(queries, table, bias, offsets, ids, k, shifts)


def reference(
    queries: Tensor,
    table: Tensor,
    bias: Tensor | None,
    offsets: Tensor | None,
    ids: Tensor | None,
    k: int,
    shifts: Shifts | None = None,
) -> tuple[Tensor, Tensor]:
    target_scores.check_exclusions("topk", offsets, ids, table)
    scores = target_scores.exact_scores(queries, table, bias)
    return topk_scores(target_scores.shifted(scores, shifts), k, offsets, ids)


def topk_scores(
    scores: Tensor, k: int, offsets: Tensor | None = None, ids: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`topk` for a matrix of scores, which it overwrites."""
    target_scores.check_finite("topk", ~scores.isfinite())
    values, order = target_scores.without(scores, offsets, ids).sort(descending=True, stable=True)
    values, order = values[:, :k].contiguous(), order[:, :k]
    return values, order.masked_fill(values.isinf(), -1)


def _run(queries: Tensor, table: Tensor, bias: Tensor | None, *rest: Any) -> None:
    offsets, ids, shifts, k, top_scores, top_ids = rest
    target_scores.check_exclusions("topk", offsets, ids, table)
    if k > 0:
        launch("topk", queries, table, bias, offsets, ids, shifts, top_scores, top_ids)
        target_scores.check_finite("topk", top_scores[:, 0].isnan())


@operator(
    "topk(Tensor queries, Tensor table, Tensor? bias, Tensor? offsets, Tensor? ids, "
    "Tensor? shifts, SymInt k) -> (Tensor, Tensor)",
    _run,
)
def _topk(queries: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    shape = (queries.shape[0], rest[-1])
    return queries.new_empty(shape), queries.new_empty(shape, dtype=torch.int64)
