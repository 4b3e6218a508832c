"""A matrix product that takes and returns float32, whatever precision it multiplies in."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rhkh_ext.ops.backend import has_fast_bf16, use_kernel, wants_bf16, widen
from rhkh_ext.ops.binding import gradient_of, launch, operator
from rhkh_ext.ops.checks import check_shape


def linear(
    x: Tensor,  # (rows, inputs)
    weight: Tensor,  # (inputs, outputs)
    bias: Tensor | None = None,  # (outputs,) or (rows, outputs)
) -> Tensor:
    """`x @ weight + bias`. On the CPU, a row's result is the same bits in any batch."""
    x, weight, bias = widen(x), widen(weight), widen(bias)
    check_shape("linear", "x", x, None, None)
    check_shape("linear", "weight", weight, x.shape[1], None)
    if bias is not None:
        check_shape("linear", "bias", bias, *(x.shape[0], weight.shape[1])[-max(bias.dim(), 1) :])
    is_native = use_kernel("linear", x, weight, bias)
    if is_native and x.is_cpu:
        return _linear(x, weight, None if bias is None else bias.contiguous(), wants_bf16(x), False)
    if is_native and wants_bf16(x) and has_fast_bf16(x.device):
        return _CublasBf16.apply(x, weight, bias)
    return reference(x, weight, bias)


def reference(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = torch.mm(x, weight).to(x.dtype)
    return product if bias is None else product + bias


class _CublasBf16(torch.autograd.Function):
    """Rounds the operands to bf16 as the CPU's kernel does. Autocast would round the result too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, weight = x.bfloat16(), weight.bfloat16()
        ctx.save_for_backward(x, weight)
        ctx.has_one_bias = bias is not None and bias.dim() == 1
        product = _product(x, weight)
        return product if bias is None else product.add_(bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, weight), needed, rounded = ctx.saved_tensors, ctx.needs_input_grad, grad.bfloat16()
        grad_weight = None
        if needed[1] and weight.is_contiguous():
            grad_weight = _product(x.t(), rounded)
        elif needed[1]:  # a transposed weight gets a transposed gradient, which saves a copy later
            grad_weight = _product(rounded.t(), x).t()
        return (
            _product(rounded, weight.t()) if needed[0] else None,
            grad_weight,
            (grad.sum(0) if ctx.has_one_bias else grad) if needed[2] else None,
        )


def _product(left: Tensor, right: Tensor) -> Tensor:
    if left.numel() == 0 or right.numel() == 0:
        return left.new_zeros(left.shape[0], right.shape[1], dtype=torch.float32)
    return torch.mm(left, right, out_dtype=torch.float32)


def _run(*arguments: object) -> None:
    launch("linear", *arguments, strided=True)


@operator("linear(Tensor x, Tensor weight, Tensor? bias, bool bf16, bool split) -> Tensor", _run)
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, bf16: bool, split: bool) -> Tensor:
    return x.new_empty(x.shape[0], weight.shape[1])


def _keep(inputs: tuple[Any, ...], output: Tensor) -> tuple[Any, ...]:
    x, weight, bias, bf16, _ = inputs
    return x, weight, bias is not None and bias.dim() == 1, bf16


@gradient_of(_linear, _keep)
def _(
    needed: tuple[bool, ...], grad: Tensor, x: Tensor, weight: Tensor, one_row: bool, bf16: bool
) -> Any:
    return (
        _linear(grad, weight.t(), None, bf16, False) if needed[0] else None,
        _linear(x.t(), grad, None, bf16, True) if needed[1] else None,
        (grad.sum(0) if one_row else grad) if needed[2] else None,
    )
