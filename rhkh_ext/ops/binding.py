"""Registers kernels as torch operators, and hands tensors to the native module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from rhkh_ext.ops.backend import native

_library = torch.library.Library("rhkh", "DEF")
_PLAIN = (Tensor, torch.nn.Parameter)
_SIMPLE = (type(None), bool, str, float, int, list)  # a list holds a plan's own tensors
_Keep = Callable[[tuple[Any, ...], Any], tuple[Any, ...]]


def launch(kernel: str, *arguments: Any, strided: bool = False) -> None:
    """Runs a kernel, which fills the outputs among `arguments`, on the first argument's device.

    Unless the kernel takes `strided` inputs, those that are not contiguous are copied.
    """
    first = arguments[0]
    stream = torch.cuda.current_stream(first.device).cuda_stream if first.is_cuda else 0
    call = native.Call(
        kernel,
        first.get_device(),
        stream,
        torch.get_num_threads(),
        lambda size: first.new_empty(size, dtype=torch.uint8),
    )
    views = [
        to_dlpack(item if strided else item.contiguous()) if isinstance(item, Tensor) else item
        for item in arguments
    ]
    getattr(native, kernel)(call, *views)


class Operator:
    """`torch.ops.rhkh.NAME`, and a short cut to its kernel.

    The way through torch's dispatcher takes longer than a small call's work, and is only needed
    where something watches or rewrites calls: a compiler, a mode, a transform or a subclass.
    """

    def __init__(self, registered: Any, implementation: Callable[..., Any]) -> None:
        self.registered, self.implementation = registered, implementation
        self.with_gradient = registered

    def __call__(self, *inputs: Any) -> Any:
        if torch.compiler.is_compiling() or _is_watched():
            return self.registered(*inputs)
        needs_gradient = False
        for item in inputs:
            if type(item) in _PLAIN and not item.is_neg():
                needs_gradient = needs_gradient or item.requires_grad
            elif not isinstance(item, _SIMPLE):
                return self.registered(*inputs)
        if needs_gradient and torch.is_grad_enabled():
            return self.with_gradient(*inputs)
        return self.implementation(*inputs)


def _is_watched() -> bool:
    core = torch._C
    return bool(
        core._len_torch_dispatch_stack()
        or core._is_torch_function_mode_enabled()
        or core._are_functorch_transforms_active()
        or core._is_tracing()
        or core._autograd._profiler_enabled()
    )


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
        return Operator(getattr(torch.ops.rhkh, name).default, implementation)

    return define


def gradient_of(op: Operator, keep: _Keep) -> Callable[[Callable[..., tuple[Any, ...]]], None]:
    """Registers `backward(needed, grad, *kept)` for an operator's first output.

    `keep(inputs, output)` picks what backward gets. `needed` says which inputs want a gradient;
    backward may leave off the trailing inputs that have none.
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
            if torch.is_grad_enabled():
                raise RuntimeError(
                    f"{op.registered} has no second derivative: use ops.use_backend('torch')"
                )
            pairs = zip(ctx.saved_tensors, ctx.plain, strict=True)
            kept = [plain if tensor is None else tensor for tensor, plain in pairs]
            needed = ctx.needs_input_grad
            grads = () if grad is None else backward(needed, grad, *kept)
            # The dispatcher wants a list of gradients for a list of tensors.
            rest = [[None] * len(x) if type(x) is list else None for x in needed[len(grads) :]]
            return (*grads, *rest)

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = op.implementation(*inputs)
            setup(ctx, inputs, output)
            return output

        torch.library.register_autograd(op.registered, run, setup_context=setup, lib=_library)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(run)}
        function: Any = type(op.registered._opname, (torch.autograd.Function,), methods)
        op.with_gradient = function.apply

    return register


def keep_inputs(inputs: tuple[Any, ...], output: Any) -> tuple[Any, ...]:
    return inputs
