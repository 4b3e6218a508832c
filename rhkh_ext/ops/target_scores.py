"""What `softmax_loss`, `rank` and `topk` share: `queries @ table.T + bias`, less exclusions."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.ops.backend import full_float32, use_kernel, widen
from rhkh_ext.ops.checks import as_ids, check_offsets, check_range, check_shape

# CSR: query q leaves out the candidates ids[offsets[q]:offsets[q + 1]].
Exclusions = tuple[Tensor, Tensor]


class Shifts(NamedTuple):
    """CSR too: `values` are added to the scores of `ids`, which are distinct within a query."""

    offsets: Tensor
    ids: Tensor
    values: Tensor

    @property
    def owners(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.ids))

    def to(self, device: torch.device) -> Shifts:
        return Shifts(*(part.to(device) for part in self))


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


def checked_shifts(op: str, shifts: Shifts | None, queries: Tensor, table: Tensor) -> Shifts | None:
    if shifts is None:
        return None
    offsets = as_ids(op, "shifts' offsets", shifts[0], queries.device, queries.shape[0] + 1)
    ids, values = as_ids(op, "shifts' ids", shifts[1], queries.device, None), shifts[2]
    check_shape(op, "shifts' values", values, len(ids))
    check_offsets(op, offsets, len(ids))
    check_range(op, "shifts", ids, 0, len(table))
    check_finite(op, ~values.isfinite())
    return Shifts(offsets, ids, values.to(queries))


def takes_shifts(queries: Tensor, shifts: Shifts | None) -> bool:
    """Whether the kernels on this device can do what is asked. CUDA's know only exclusions."""
    return shifts is None or not queries.is_cuda


def merged(
    op: str, offsets: Tensor | None, ids: Tensor | None, shifts: Shifts | None
) -> tuple[Tensor | None, ...]:
    """The kernels' one list: each query's shifts, then its exclusions as shifts of -inf."""
    if shifts is None:
        return offsets, ids, None
    if offsets is None or ids is None:
        return shifts
    check_offsets(op, offsets, len(ids))
    places = torch.arange(len(ids)) + shifts.offsets[1:].repeat_interleave(offsets.diff())
    is_shift = ids.new_ones(len(ids) + len(shifts.ids), dtype=torch.bool).index_fill(0, places, 0)
    all_ids = ids.new_empty(len(is_shift)).index_copy_(0, places, ids)
    values = shifts.values.new_full(is_shift.shape, -torch.inf)
    return (
        offsets + shifts.offsets,
        all_ids.masked_scatter_(is_shift, shifts.ids),
        values.masked_scatter_(is_shift, shifts.values),
    )


def check_exclusions(op: str, offsets: Tensor | None, ids: Tensor | None, table: Tensor) -> None:
    if offsets is not None and ids is not None:
        check_offsets(op, offsets, len(ids))
        check_range(op, "exclude", ids, 0, len(table))


def check_finite(op: str, is_bad: Tensor) -> None:
    if not torch.compiler.is_compiling() and is_bad.any():
        raise FloatingPointError(f"{op}: a score is NaN or infinite")


def all_scores(queries: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
    """The matrix that only the references build."""
    scores = (queries @ table.T).to(queries.dtype)
    return scores if bias is None else scores + bias


def exact_scores(queries: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
    """`all_scores` for ranking, which autocast and TF32 must not round."""
    count = len(queries)
    if count < 16:  # torch's products of very few rows round differently
        queries = torch.nn.functional.pad(queries, (0, 0, 0, 16 - count))
    with full_float32(queries.device):
        return all_scores(queries, table, bias)[:count]


def shifted(scores: Tensor, shifts: Shifts | None) -> Tensor:
    """`scores`, with the shifts added in place."""
    if shifts is not None:
        scores.index_put_((shifts.owners, shifts.ids), shifts.values, accumulate=True)
    return scores


def without(scores: Tensor, offsets: Tensor | None, ids: Tensor | None) -> Tensor:
    """`scores`, with the excluded ones set to -inf in place."""
    if offsets is not None and ids is not None:
        scores[torch.repeat_interleave(offsets.diff(), output_size=len(ids)), ids] = -torch.inf
    return scores
