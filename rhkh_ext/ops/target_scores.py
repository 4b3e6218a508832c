"""What `softmax_loss`, `rank` and `topk` share: `queries @ table.T + bias`, less exclusions."""

from __future__ import annotations

import torch
from torch import Tensor

from rhkh_ext.ops.backend import use_kernel, widen
from rhkh_ext.ops.checks import as_ids, check_offsets, check_range, check_shape

# CSR: query q leaves out the candidates ids[offsets[q]:offsets[q + 1]].
Exclusions = tuple[Tensor, Tensor]


def prepare(
    op: str, queries: Tensor, table: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, bool]:
    """The checked inputs, and whether a kernel takes them."""
    queries, table, bias = widen(queries), widen(table), widen(bias)
    check_shape(op, "queries", queries, None, None)
    check_shape(op, "table", table, None, queries.shape[1])
    check_shape(op, "bias", bias, table.shape[0])
    if table.numel() == 0:
        raise ValueError(f"{op}: the table is empty")
    return queries, table, bias, use_kernel(op, queries, table, bias)


def unpack_exclusions(
    op: str, exclude: Exclusions | None, queries: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    if exclude is None:
        return None, None
    offsets, ids = exclude
    return (
        as_ids(op, "exclude's offsets", offsets, queries.device, queries.shape[0] + 1),
        as_ids(op, "exclude's ids", ids, queries.device, None),
    )


def check_exclusions(op: str, offsets: Tensor | None, ids: Tensor | None, table: Tensor) -> None:
    if offsets is not None and ids is not None:
        check_offsets(op, offsets, len(ids))
        check_range(op, "exclude", ids, 0, len(table))


def check_finite(op: str, is_bad: Tensor) -> None:
    if not torch.compiler.is_compiling() and is_bad.any():
        raise FloatingPointError(f"{op}: a score is NaN or infinite")


def all_scores(queries: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
    """The matrix that only the twins build."""
    scores = (queries @ table.T).to(queries.dtype)
    return scores if bias is None else scores + bias


def exact_scores(queries: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
    """`all_scores` for ranking, which autocast must not round."""
    count = len(queries)
    if count < 16:  # torch's products of very few rows round differently
        queries = torch.nn.functional.pad(queries, (0, 0, 0, 16 - count))
    with torch.autocast(queries.device.type, enabled=False):
        return all_scores(queries, table, bias)[:count]


def without(scores: Tensor, offsets: Tensor | None, ids: Tensor | None) -> Tensor:
    """`scores`, with the excluded ones set to -inf in place."""
    if offsets is not None and ids is not None:
        scores[torch.repeat_interleave(offsets.diff(), output_size=len(ids)), ids] = -torch.inf
    return scores
