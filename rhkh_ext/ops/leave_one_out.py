"""For each position of a fact, the sum or product of the other positions."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from rhkh_ext.ops.backend import use_kernel, widen
from rhkh_ext.ops.binding import gradient_of, keep_inputs, launch, operator
from rhkh_ext.ops.checks import as_ids, check_offsets, check_shape


def leave_one_out(
    x: Tensor,  # (rows, d)
    offsets: Tensor,  # (segments + 1,), rising from 0 to rows
    product: bool = False,
) -> Tensor:
    """`out[p] = Σ x[j]`, or `Π x[j]`, over the rows `j ≠ p` of `p`'s segment.

    Nothing is subtracted or divided, so `x[p]` does not reach `out[p]` even through rounding.
    """
    x = widen(x)
    check_shape("leave_one_out", "x", x, None, None)
    offsets = as_ids("leave_one_out", "offsets", offsets, x.device, None)
    if not use_kernel("leave_one_out", x):
        return reference(x, offsets, product)
    return _forward(x, offsets, product)


def reference(x: Tensor, offsets: Tensor, product: bool = False) -> Tensor:
    check_offsets("leave_one_out", offsets, len(x))
    lengths = offsets.diff()
    start, length = offsets[:-1].repeat_interleave(lengths), lengths.repeat_interleave(lengths)
    position = torch.arange(len(x), device=x.device) - start
    identity = float(product)
    out = x[:, :0].sum() + torch.full_like(x, identity)  # always in x's autograd graph
    for step in range(1, int(length.max()) if len(x) else 0):
        partner = x.index_select(0, start + (position + step) % length)
        other = torch.where((step < length)[:, None], partner, identity)
        out = out * other if product else out + other
    return out


def _run(x: Tensor, offsets: Tensor, product: bool, out: Tensor) -> None:
    check_offsets("leave_one_out", offsets, len(x))
    launch("leave_one_out", x, offsets, product, None, out, None)


def _run_backward(x: Tensor, offsets: Tensor, grad: Tensor, grad_x: Tensor) -> None:
    launch("leave_one_out", x, offsets, True, grad, torch.empty_like(grad_x), grad_x)


@operator("leave_one_out(Tensor x, Tensor offsets, bool product) -> Tensor", _run)
def _forward(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


@operator("leave_one_out_backward(Tensor x, Tensor offsets, Tensor grad) -> Tensor", _run_backward)
def _product_backward(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


@gradient_of(_forward, keep_inputs)
def _(needed: tuple[bool, ...], grad: Tensor, x: Tensor, offsets: Tensor, product: bool) -> Any:
    return (_product_backward(x, offsets, grad) if product else _forward(grad, offsets, False),)
