"""Registers kernels as torch operators, and hands tensors to the native module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from rhkh_ext.ops.backend import has_tangent, native
from rhkh_ext.ops.threads import kernel_threads

_library = torch.library.Library("rhkh", "DEF")
Operator = Callable[..., Any]  # `torch.ops.rhkh.NAME.default`
_Keep = Callable[[tuple[Any, ...], Any], tuple[Any, ...]]


def launch(kernel: str, *arguments: Any, strided: bool = False) -> list[Tensor]:
    """Runs a kernel, which fills the outputs among `arguments`, on the first argument's device.

    Unless the kernel takes `strided` inputs, those that are not contiguous are copied. The result
    lists any outputs that the kernel allocated itself, as tensors of bytes.
    """
    first = arguments[0][0] if isinstance(arguments[0], list) else arguments[0]
    stream = torch.cuda.current_stream(first.device).cuda_stream if first.is_cuda else 0
    call = native.Call(
        kernel,
        first.get_device(),
        stream,
        kernel_threads(),
        lambda size: first.new_empty(size, dtype=torch.uint8),
    )

    def view(item: Any) -> Any:
        if isinstance(item, Tensor):
            return to_dlpack(item if strided else item.contiguous())
        return list(map(view, item)) if isinstance(item, list) else item

    getattr(native, kernel)(call, *map(view, arguments))
    return call.results()


def operator(
    schema: str, run: Callable[..., None] | None = None
) -> Callable[[Callable[..., Any]], Operator]:
    """Defines `torch.ops.rhkh.NAME` from a function that allocates its outputs.

    `torch.compile` traces only that function. A real call also passes the inputs and the outputs
    to `run` or, without one, to the kernel of the same name.
    """
    name = schema[: schema.index("(")]

    def define(allocate: Callable[..., Any]) -> Operator:
        def implementation(*inputs: object) -> object:
            result = allocate(*inputs)
            outputs = () if result is None else result if type(result) is tuple else (result,)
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


def gradient_of(op: Operator, keep: _Keep) -> Callable[[Callable[..., tuple[Any, ...]]], None]:
    """Registers `backward(needed, grad, *kept)` for an operator's first output.

    `keep(inputs, output)` returns the values to save for backward. `needed` says which inputs need
    a gradient. Backward may omit the gradients of trailing inputs that have none.
    """

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        tensors, ctx.plain = [], list(keep(inputs, output))
        for place, item in enumerate(ctx.plain):
            is_tensor = isinstance(item, Tensor)
            tensors.append(item if is_tensor else None)
            ctx.plain[place] = None if is_tensor else item
        ctx.save_for_backward(*tensors)
        if type(output) is tuple:
            ctx.mark_non_differentiable(*(extra for extra in output[1:] if extra is not None))
            ctx.set_materialize_grads(False)

    def register(backward: Callable[..., tuple[Any, ...]]) -> None:
        def run(ctx: Any, grad: Tensor | None, *_: Tensor | None) -> tuple[Any, ...]:
            if torch.is_grad_enabled() or (grad is not None and has_tangent(grad)):
                raise RuntimeError(f"{op} has no second derivative: use ops.use_backend('torch')")
            pairs = zip(ctx.saved_tensors, ctx.plain, strict=True)
            kept = [plain if tensor is None else tensor for tensor, plain in pairs]
            needed = ctx.needs_input_grad
            grads = () if grad is None else backward(needed, grad, *kept)
            # The dispatcher wants a list of gradients for a list of tensors.
            rest = [[None] * len(x) if type(x) is list else None for x in needed[len(grads) :]]
            return (*grads, *rest)

        torch.library.register_autograd(cast(Any, op), run, setup_context=setup, lib=_library)

    return register


def keep_inputs(inputs: tuple[Any, ...], output: Any) -> tuple[Any, ...]:
    return inputs
