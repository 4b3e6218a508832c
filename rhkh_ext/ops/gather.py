"""Reading rows by id, and adding to them. Each is the other's gradient, and both repeat exactly."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from rhkh_ext.ops.backend import needs_grad, use_kernel
from rhkh_ext.ops.binding import gradient_of, operator
from rhkh_ext.ops.checks import check_range


def gather(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]` for ids of any shape."""
    flat = ids.reshape(-1)
    if needs_grad(table) and _has_kernel(table):
        rows = _Gather.apply(table, flat)
    else:
        # Of torch's two ways to add up the gradient, `index_add` races on CUDA and `index_put`
        # races on the CPU, so each device takes the other.
        rows = table[flat] if table.is_cuda else table.index_select(0, flat)
    return rows.view(*ids.shape, *table.shape[1:])


def add_rows(table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    """`table` with each of `rows` added at its id."""
    if not _has_kernel(table, rows):
        return reference(table, ids, rows)
    check_range("add_rows", "ids", ids, 0, len(table))
    return sum_by_id(rows, ids, table.shape[0], table)


def reference(table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    if table.is_cuda:
        return table.index_put((ids,), rows, accumulate=True)
    return table.index_add(0, ids, rows)


def _has_kernel(*tensors: Tensor) -> bool:
    return tensors[0].dtype == torch.float32 and use_kernel("add_rows", *tensors)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> Tensor:
        ctx.save_for_backward(ids)
        ctx.shape = table.shape
        return table.index_select(0, ids)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (ids,) = ctx.saved_tensors
        if needs_grad(grad) or not _has_kernel(grad):  # as for a second derivative
            return reference(grad.new_zeros(ctx.shape), ids, grad), None
        return sum_by_id(grad, ids, ctx.shape[0]), None


def sum_by_id(rows: Tensor, ids: Tensor, count: int, base: Tensor | None = None) -> Tensor:
    """The kernel of `add_rows`, from `base` or from `count` rows of zeros. It skips an id of -1."""
    shape, width = rows.shape[1:], math.prod(rows.shape[1:])
    base = None if base is None else base.reshape(count, width)
    return _add_rows(rows.reshape(ids.shape[0], width), ids.long(), base, count).view(count, *shape)


@operator("add_rows(Tensor rows, Tensor ids, Tensor? base, SymInt count) -> Tensor")
def _add_rows(rows: Tensor, ids: Tensor, base: Tensor | None, count: int) -> Tensor:
    return rows.new_empty(count, rows.shape[1])


@gradient_of(_add_rows, lambda inputs, output: inputs[1:2])
def _(needed: tuple[bool, ...], grad: Tensor, ids: Tensor) -> Any:
    return gather(grad, ids) if needed[0] else None, None, grad if needed[2] else None
