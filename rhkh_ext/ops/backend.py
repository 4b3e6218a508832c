"""Decides whether a call runs a native kernel or its PyTorch reference, and at what precision."""

from __future__ import annotations

import functools
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, overload

import torch  # isort: skip  (first, so that the kernels share its OpenMP threads)
import _rhkh_native as native
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.func import debug_unwrap

from rhkh_ext.errors import UserError

BACKENDS = ("auto", "native", "torch")
CUDA_COMPILED: bool = native.cuda_compiled
_NO_CUDA_BUILD = (
    "rhkh_ext was built without its CUDA kernels. To build them, install the CUDA toolkit and run "
    "`RHKH_CUDA=ON pip install --force-reinstall --no-deps .` in the checkout."
)
_NO_CUDA_CODE = (
    "the CUDA kernels cannot run on cuda:{index} ({error}). Update the driver, or build them with "
    "a toolkit that the driver supports and with `CUDAARCHS=native`."
)

_NARROW = (torch.bfloat16, torch.float16)

_thread = threading.local()  # torch.compile can read one of these, but not a ContextVar


def active_backend() -> str:
    """This thread's backend. A new thread starts on `auto`."""
    return getattr(_thread, "backend", "auto")


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Within the block, this thread's ops run on the backend `name`.

    `auto` takes a kernel where there is one, and otherwise the reference. `torch` always takes the
    reference. `native` raises an error where `auto` would take the reference.
    """
    if name not in BACKENDS:
        raise UserError(f"unknown backend {name!r}: choose from {', '.join(BACKENDS)}")
    previous, _thread.backend = active_backend(), name
    try:
        yield
    finally:
        _thread.backend = previous


@contextmanager
def use_isa(name: str) -> Iterator[None]:
    """Within the block, this thread's CPU kernels use `name`, one of `available_isas()`."""
    previous = active_isa()
    native.select_isa(name)
    try:
        yield
    finally:
        native.select_isa(previous)


def available_isas() -> list[str]:
    """The instruction sets that this CPU can run, narrowest first."""
    return native.available_isas()


def active_isa() -> str:
    return native.active_isa()


def has_kernels(
    device: torch.device, dtype: torch.dtype = torch.float32, *, tensor_cores: bool = False
) -> bool:
    """Whether, on the active backend, tensors like these go to native kernels.

    `tensor_cores` asks about the kernels that multiply matrices, which need sm_80 on a GPU.
    """
    if active_backend() == "torch":
        return False
    obstacle = gpu_obstacle(device) if device.type == "cuda" else None
    if obstacle or dtype != torch.float32 or device.type not in ("cpu", "cuda"):
        allow_reference(obstacle or f"there are no kernels for {dtype} on {device.type}")
        if obstacle and not torch.compiler.is_compiling():
            _warn_of_slow_path(obstacle)
        return False
    if tensor_cores and device.type == "cuda" and gpu_architecture(device) < 80:
        allow_reference("the kernels that multiply matrices need compute capability 8.0 or later")
        return False
    return True


def allow_reference(reason: str) -> None:
    """Call this before falling back to a reference. The `native` backend raises `reason`."""
    if active_backend() == "native":
        raise UserError(reason)


def needs_grad(*tensors: Tensor | None) -> bool:
    """Whether a result computed from these tensors would need a gradient."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def gpu_obstacle(device: torch.device) -> str | None:
    """Why the kernels cannot run on a GPU, or None if they can."""
    return _probe(device)[1]


def gpu_architecture(device: torch.device) -> int:
    """What a GPU's kernels were compiled for, such as 90 for sm_90. Without kernels it is 0."""
    return _probe(device)[0]


_probes: dict[int, tuple[int, str | None]] = {}


def _probe(device: torch.device) -> tuple[int, str | None]:
    """Loads a kernel on a GPU, once. Gives its architecture, or else the reason for the failure."""
    if not CUDA_COMPILED:
        return 0, _NO_CUDA_BUILD
    index = torch.cuda.current_device() if device.index is None else device.index
    if index not in _probes:
        if torch.compiler.is_compiling():  # the compiler cannot trace the native call
            return 10 * torch.cuda.get_device_properties(device).major, None
        try:
            _probes[index] = native.compiled_architecture(index), None
        except RuntimeError as error:
            _probes[index] = 0, _NO_CUDA_CODE.format(index=index, error=error)
    return _probes[index]


@functools.cache  # so that each warning is logged once
def _warn_of_slow_path(obstacle: str) -> None:
    logging.getLogger("rhkh_ext").warning("Using the slower PyTorch path: %s", obstacle)


def use_kernel(op: str, first: Tensor, *others: Tensor | None, tensor_cores: bool = False) -> bool:
    """Whether a kernel takes these floating-point inputs, which must agree in dtype and device."""
    if not first.is_floating_point():
        raise TypeError(f"{op}: expected floating-point tensors, got {first.dtype}")
    dtype, device = first.dtype, first.device
    for other in others:
        if other is not None and other.dtype != dtype:
            raise TypeError(f"{op}: got both {dtype} and {other.dtype}")
        if other is not None and other.device != device:
            raise ValueError(f"{op}: got tensors on both {device} and {other.device}")
    if not has_kernels(device, dtype, tensor_cores=tensor_cores):
        return False
    for tensor in (first, *others):
        if tensor is not None and _is_transformed(tensor):
            allow_reference(f"{op}: the kernels support neither forward-mode AD nor torch.func")
            return False
    return True


def _is_transformed(tensor: Tensor) -> bool:
    """Whether `tensor` is inside a `torch.func` transform, or has a forward-mode tangent."""
    # torch.compile cannot trace the unwrapping, and itself refuses what it cannot differentiate.
    is_wrapped = not torch.compiler.is_compiling() and debug_unwrap(tensor) is not tensor
    return is_wrapped or has_tangent(tensor)


def has_tangent(tensor: Tensor) -> bool:
    return unpack_dual(tensor).tangent is not None


@overload
def widen(tensor: Tensor) -> Tensor: ...
@overload
def widen(tensor: None) -> None: ...
def widen(tensor: Tensor | None) -> Tensor | None:
    """Under autocast, ops take and return float32; only their matrix products are narrower."""
    if tensor is None or tensor.dtype not in _NARROW:
        return tensor
    return tensor.float() if torch.is_autocast_enabled(tensor.device.type) else tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, except that a copy to a GPU does not wait for the GPU's earlier work."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def fetch(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Brings tensors from one device to the CPU. One copy takes them all, so it waits once."""
    if tensors[0].is_cpu:
        return list(tensors)
    parts = [tensor.contiguous().view(-1).view(torch.uint8) for tensor in tensors]
    copies = torch.cat(parts).cpu().split([len(part) for part in parts])
    return [
        copy.clone().view(tensor.dtype).view(tensor.shape)  # the clone is aligned for any dtype
        for copy, tensor in zip(copies, tensors, strict=True)
    ]


def wants_bf16(tensor: Tensor) -> bool:
    kind = "cpu" if tensor.is_cpu else tensor.device.type
    return torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.bfloat16


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """Within the block, neither autocast nor torch's TF32 and bf16 switches round a product."""
    switches = nullcontext() if torch.compiler.is_compiling() else _rounding_off(device)
    with switches, torch.autocast(device.type, enabled=False):
        yield


_rounding_lock = threading.Lock()
_open_blocks: list[torch.device] = []
_switched_off: list[tuple[Any, str]] = []


@contextmanager
def _rounding_off(device: torch.device) -> Iterator[None]:
    """All threads share torch's switches, so only the last block to end turns them back on."""
    with _rounding_lock:
        _open_blocks.append(device)
        for switch, precision in _rounding_switches(device):
            _switched_off.append((switch, precision))
            switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _rounding_lock:
            _open_blocks.remove(device)
            while _switched_off and not _open_blocks:
                switch, precision = _switched_off.pop(0)
                switch.fp32_precision = precision


def _rounding_switches(device: torch.device) -> list[tuple[Any, str]]:
    """The switches that allow rounding now, with their values. cuDNN's does by default."""
    libraries: Any = torch.backends
    switches = (
        [libraries.cuda.matmul, libraries.cudnn.conv]
        if device.type == "cuda"
        else [libraries.mkldnn.matmul, libraries.mkldnn.conv]
    )
    return [(s, s.fp32_precision) for s in switches if s.fp32_precision in ("tf32", "bf16")]


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware has instructions for bf16 products."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).major >= 8
    return device.type == "cpu" and active_isa() == "avx512_bf16"
