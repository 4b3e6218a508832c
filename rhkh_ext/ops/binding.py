"""Registers kernels as torch operators, and hands tensors to the native module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from rhkh_ext.ops.backend import native

_library = torch.library.Library("rhkh", "DEF")

Operator = Callable[..., Any]


def launch(kernel: str, *arguments: object, strided: bool = False) -> None:
    """Runs a kernel, which fills the outputs among `arguments`, on the first argument's device.

    Unless the kernel takes `strided` inputs, those that are not contiguous are copied.
    """
    first = arguments[0]
    assert isinstance(first, Tensor)
    device, is_cuda = first.device, first.is_cuda
    call = native.Call(
        kernel,
        device.index if is_cuda else -1,
        torch.cuda.current_stream(device).cuda_stream if is_cuda else 0,
        torch.get_num_threads(),
        lambda size: torch.empty(size, dtype=torch.uint8, device=device),
    )
    views = [
        to_dlpack(item if strided else item.contiguous()) if isinstance(item, Tensor) else item
        for item in arguments
    ]
    getattr(native, kernel)(call, *views)


def operator(
    schema: str, run: Callable[..., None] | None = None
) -> Callable[[Callable[..., Any]], Operator]:
    """Defines `torch.ops.rhkh.NAME` from a function that allocates its outputs.

    That function is all that `torch.compile` traces. A real call then passes the inputs and the
    outputs to `run`, or straight to the kernel of the same name.
    """
    name = schema[: schema.index("(")]

    def define(allocate: Callable[..., Any]) -> Operator:
        def implementation(*inputs: object) -> object:
            result = allocate(*inputs)
            outputs = () if result is None else result if isinstance(result, tuple) else (result,)
            if run is None:
                launch(name, *inputs, *outputs)
            else:
                run(*inputs, *outputs)
            return result

        _library.define(schema)
        _library.impl(name, implementation, "CPU")
        _library.impl(name, implementation, "CUDA")
        torch.library.register_fake(f"rhkh::{name}", allocate, lib=_library)
        return getattr(torch.ops.rhkh, name).default

    return define


def gradient_of(
    op: Operator, keep: Callable[[tuple[Any, ...], Any], tuple[Any, ...]]
) -> Callable[[Callable[..., tuple[Any, ...]]], None]:
    """Registers `backward(needed, grad, *kept)` for an operator's first output.

    `keep(inputs, output)` picks what backward gets. `needed` says which inputs want a gradient;
    backward may leave off the trailing inputs that have none.
    """

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        kept = keep(inputs, output)
        ctx.save_for_backward(*(item if isinstance(item, Tensor) else None for item in kept))
        ctx.plain = [None if isinstance(item, Tensor) else item for item in kept]
        ctx.no_gradients = [[None] * len(x) if isinstance(x, list) else None for x in inputs]
        if isinstance(output, tuple):
            ctx.mark_non_differentiable(*(extra for extra in output[1:] if extra is not None))
            ctx.set_materialize_grads(False)

    def register(backward: Callable[..., tuple[Any, ...]]) -> None:
        def run(ctx: Any, grad: Tensor | None, *_: Tensor | None) -> tuple[Any, ...]:
            if torch.is_grad_enabled():
                raise RuntimeError(f"{op} has no second derivative: use ops.use_backend('torch')")
            pairs = zip(ctx.saved_tensors, ctx.plain, strict=True)
            kept = [plain if tensor is None else tensor for tensor, plain in pairs]
            grads = () if grad is None else backward(ctx.needs_input_grad, grad, *kept)
            return (*grads, *ctx.no_gradients[len(grads) :])

        torch.library.register_autograd(op, run, setup_context=setup, lib=_library)  # type: ignore[arg-type]

    return register


def keep_inputs(inputs: tuple[Any, ...], output: Any) -> tuple[Any, ...]:
    return inputs
