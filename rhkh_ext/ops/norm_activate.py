"""Layer norm, activation and dropout in one pass."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rhkh_ext.ops.activation import activation_named
from rhkh_ext.ops.backend import use_kernel, widen
from rhkh_ext.ops.binding import gradient_of, keep_inputs, operator
from rhkh_ext.ops.checks import check_shape


def norm_activate(
    x: Tensor,  # (rows, d)
    gain: Tensor,  # (d,)
    shift: Tensor,  # (d,)
    activation: str = "tanh",
    dropout: float = 0.0,
) -> Tensor:
    """`dropout(activation(layer_norm(x)))`. The mask depends on torch's seed, and is not stored."""
    x, gain, shift = widen(x), widen(gain), widen(shift)
    check_shape("norm_activate", "x", x, None, None)
    if not gain.shape == shift.shape == x.shape[1:]:
        raise ValueError(f"norm_activate: gain and shift must have shape ({x.shape[1]},)")
    if not 0 <= dropout < 1:
        raise ValueError("norm_activate: dropout must be in [0, 1)")
    if not use_kernel("norm_activate", x, gain, shift):
        return reference(x, gain, shift, activation, dropout)
    seed = torch.randint(2**62, (1,), device=x.device) if dropout > 0 else None
    return _forward(x, gain, shift, activation, dropout, seed)


def reference(
    x: Tensor, gain: Tensor, shift: Tensor, activation: str = "tanh", dropout: float = 0.0
) -> Tensor:
    normed = functional.layer_norm(x, x.shape[1:], gain, shift)
    return functional.dropout(activation_named(activation)(normed), dropout)


_INPUTS = "Tensor x, Tensor gain, Tensor shift, str activation, float dropout, Tensor? seed"


@operator(f"norm_activate({_INPUTS}) -> Tensor")
def _forward(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


@operator(f"norm_activate_backward(Tensor grad, {_INPUTS}) -> (Tensor, Tensor, Tensor)")
def _backward(grad: Tensor, x: Tensor, *_: object) -> tuple[Tensor, ...]:
    return x.new_empty(x.shape), x.new_empty(x.shape[1]), x.new_empty(x.shape[1])


@gradient_of(_forward, keep_inputs)
def _(needed: tuple[bool, ...], grad: Tensor, *inputs: object) -> Any:
    return _backward(grad, *inputs)
