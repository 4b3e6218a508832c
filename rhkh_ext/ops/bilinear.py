"""The query vectors of the bilinear term, which nn/bilinear.py explains."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from rhkh_ext.ops.backend import use_kernel, widen
from rhkh_ext.ops.binding import gradient_of, keep_inputs, launch, operator
from rhkh_ext.ops.checks import as_ids, check_offsets, check_range, check_shape
from rhkh_ext.ops.gather import gather, sum_by_id
from rhkh_ext.ops.leave_one_out import leave_one_out

SCALE = 0.3  # `b` learns this much more slowly than the roles do


def bilinear(
    x: Tensor,  # (rows, d)
    weights: Tensor,  # (slots, 2 d)
    slots: Tensor,  # (rows,)
    offsets: Tensor,  # (segments + 1,), rising from 0 to rows
) -> Tensor:
    """`out[p] = b[p] ∘ Σ a[j] ∘ x[j]`, over the rows `j ≠ p` of `p`'s segment.

    `factors` defines `a` and `b`. As in `leave_one_out`, `x[p]` does not reach `out[p]`. Checking
    the ids would wait for a GPU, so there the caller must see that they are in range.
    """
    op, x, weights = "bilinear", widen(x), widen(weights)
    check_shape(op, "x", x, None, None)
    check_shape(op, "weights", weights, None, 2 * x.shape[1])
    slots = as_ids(op, "slots", slots, x.device, x.shape[0])
    offsets = as_ids(op, "offsets", offsets, x.device, None)
    return (_forward if use_kernel(op, x, weights) else reference)(x, weights, slots, offsets)


def factors(weights: Tensor, slots: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Gives each row's `a` and `b`. The weights are `a - 1` and `b`, so zeros add nothing."""
    a, b = gather(weights, slots).chunk(2, 1)
    owners = torch.searchsorted(offsets, torch.arange(len(slots), device=slots.device), right=True)
    others = (offsets[owners] - offsets[owners - 1] - 1).clamp(min=1)[:, None].to(b.dtype)
    # The root keeps the term of a long fact about as large as that of a short one.
    return 1 + a, b * (SCALE * others.rsqrt())


def reference(x: Tensor, weights: Tensor, slots: Tensor, offsets: Tensor) -> Tensor:
    _check(weights, slots, offsets)
    a, b = factors(weights, slots, offsets)
    return b * leave_one_out(x * a, offsets)


def _check(weights: Tensor, slots: Tensor, offsets: Tensor) -> None:
    check_offsets("bilinear", offsets, len(slots))
    check_range("bilinear", "slots", slots, 0, len(weights))


def _run(x: Tensor, weights: Tensor, slots: Tensor, offsets: Tensor, out: Tensor) -> None:
    if x.is_cpu:
        _check(weights, slots, offsets)
    launch("bilinear", x, weights, slots, offsets, SCALE, None, out, None)


def _run_backward(*arguments: Tensor) -> None:
    launch("bilinear", *arguments[:4], SCALE, *arguments[4:])


_INPUTS = "Tensor x, Tensor weights, Tensor slots, Tensor offsets"


@operator(f"bilinear({_INPUTS}) -> Tensor", _run)
def _forward(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


@operator(f"bilinear_backward({_INPUTS}, Tensor grad) -> (Tensor, Tensor)", _run_backward)
def _backward(x: Tensor, weights: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape[0], weights.shape[1])


@gradient_of(_forward, keep_inputs)
def _(needed: Any, grad: Tensor, x: Tensor, weights: Tensor, slots: Tensor, offsets: Tensor) -> Any:
    grad_x, by_row = _backward(x, weights, slots, offsets, grad)
    return grad_x, sum_by_id(by_row, slots, weights.shape[0])
