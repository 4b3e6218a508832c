"""What `softmax_loss`, `rank` and `topk` share: `queries @ table.T + bias`, less exclusions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rhkh_ext.ops.backend import full_float32, send, use_kernel, widen
from rhkh_ext.ops.checks import as_ids, check_offsets, check_range, check_shape

# CSR: query q leaves out the candidates ids[offsets[q]:offsets[q + 1]].
Exclusions = tuple[Tensor, Tensor]

# What the kernels take: the exclusions' offsets and ids, then the shifts' offsets, ids and values.
Adjustments = tuple[Tensor | None, ...]
ADJUSTMENTS_SCHEMA = (
    "Tensor? excluded_offsets, Tensor? excluded_ids, "
    "Tensor? shifted_offsets, Tensor? shifted_ids, Tensor? shifts"
)
SCORES_CHUNK = 1 << 26  # how many scores a reference holds at a time


class Shifts(NamedTuple):
    """CSR too: `values` are added to the scores of `ids`, which are distinct within a query."""

    offsets: Tensor
    ids: Tensor
    values: Tensor

    @property
    def owners(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.ids))

    def to(self, device: torch.device) -> Shifts:
        return Shifts(*(send(part, device) for part in self))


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
    return queries, table, bias, use_kernel(op, queries, table, bias, tensor_cores=True)


def adjustments(
    op: str, queries: Tensor, exclude: Exclusions | None, shifts: Shifts | None
) -> Adjustments:
    """The exclusions and shifts, with their types and shapes checked but not their values."""

    def checked(name: str, offsets: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        return (
            as_ids(op, f"the offsets of {name}", offsets, queries.device, queries.shape[0] + 1),
            as_ids(op, f"the ids of {name}", ids, queries.device, None),
        )

    excluded = (None, None) if exclude is None else checked("exclude", *exclude)
    if shifts is None:
        return *excluded, None, None, None
    offsets, ids = checked("shifts", *shifts[:2])
    check_shape(op, "the values of shifts", shifts[2], ids.shape[0])
    return *excluded, offsets, ids, shifts[2].to(queries)


def check_adjustments(op: str, adjustments: Adjustments, table: Tensor) -> None:
    for name, (offsets, ids) in ("exclude", adjustments[:2]), ("shifts", adjustments[2:4]):
        if offsets is not None and ids is not None:
            check_offsets(op, offsets, len(ids))
            check_range(op, name, ids, 0, len(table))
    if adjustments[4] is not None:
        check_finite(op, ~adjustments[4].isfinite())


@contextmanager
def checking(queries: Tensor, check: Callable[[], None]) -> Iterator[None]:
    """Surrounds a kernel's call with `check`, which raises if an input's values are wrong.

    A CPU kernel needs the check first. On a GPU each part of it would wait for the device, so the
    kernel reports a wrong input like a score that is not finite, and the check then says which.
    """
    if not queries.is_cuda or len(queries) == 0:
        check()
    try:
        yield
    except FloatingPointError:
        check()
        raise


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


def score_blocks(
    queries: Tensor, table: Tensor, bias: Tensor | None, adjustments: Adjustments
) -> Iterator[tuple[slice, Tensor, tuple[Tensor, ...]]]:
    """For each block of the queries: its rows, its shifted scores and its exclusions."""
    excluded, shifts = (
        () if part[0] is None else part for part in (adjustments[:2], adjustments[2:])
    )
    step = max(SCORES_CHUNK // len(table), 16)
    for start in range(0, max(len(queries), 1), step):
        rows = slice(start, start + step)
        scores = exact_scores(queries[rows], table, bias)
        if shifts:
            scores = shifted(scores, Shifts(*rows_of(shifts, rows)))
        yield rows, scores, rows_of(excluded, rows)


def rows_of(lists: tuple[Any, ...], rows: slice) -> tuple[Tensor, ...]:
    """Some consecutive rows of CSR lists, which are offsets followed by columns."""
    if not lists:
        return ()
    start, stop, _ = rows.indices(len(lists[0]) - 1)
    if stop - start == len(lists[0]) - 1:
        return lists
    offsets = lists[0][start : stop + 1]
    first, end = int(offsets[0]), int(offsets[-1])
    return offsets - first, *(column[first:end] for column in lists[1:])


def joined(pairs: Iterator[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    firsts, seconds = zip(*pairs, strict=True)
    return torch.cat(firsts), torch.cat(seconds)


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
