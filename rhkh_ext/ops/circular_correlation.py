"""Circular correlation, eq. 1."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from rhkh_ext.ops.backend import active_backend, allow_reference, native, use_kernel, widen
from rhkh_ext.ops.binding import gradient_of, keep_inputs, operator

MAX_DIRECT_WIDTH: int = native.max_direct_width
_LARGE_PRIMES = [n for n in range(100, MAX_DIRECT_WIDTH) if all(n % k for k in range(2, 23))]
_AWKWARD_WIDTHS = {d for p in _LARGE_PRIMES for d in range(p, MAX_DIRECT_WIDTH + 1, p)}


def suits_kernel(op: str, x: Tensor) -> bool:
    """Whether to use our FFT for rows as wide as those of `x`, and not torch's."""
    d = x.shape[-1]
    if d > MAX_DIRECT_WIDTH:
        allow_reference(f"{op}: the kernel takes rows up to {MAX_DIRECT_WIDTH} wide, not {d}")
        return False
    # Our FFT costs the square of each prime factor of the width, so torch's can be quicker.
    is_slower = x.is_cpu and d in _AWKWARD_WIDTHS and active_backend() == "auto"
    return d > 0 and not is_slower


def circular_correlation(a: Tensor, b: Tensor) -> Tensor:
    """`out[..., k] = Σ_i a[..., i] b[..., (i + k) mod d]`. The leading dimensions broadcast."""
    a, b = widen(a), widen(b)
    if a.dim() == 0 or b.dim() == 0 or a.shape[-1] != b.shape[-1]:
        shapes = f"{tuple(a.shape)} and {tuple(b.shape)}"
        raise ValueError(f"circular_correlation: the last dimensions of {shapes} must be equal")
    d = a.shape[-1]
    if not use_kernel("circular_correlation", a, b) or not suits_kernel("circular_correlation", a):
        return reference(a, b)
    a, b = torch.broadcast_tensors(a, b)
    return _correlate(a.reshape(-1, d), b.reshape(-1, d), False).view(a.shape)


def reference(a: Tensor, b: Tensor) -> Tensor:
    if a.numel() == 0 or b.numel() == 0:  # torch's FFT refuses empty tensors
        return a * b
    exact = torch.promote_types(a.dtype, torch.float32)  # it also refuses half precision
    product = torch.fft.rfft(a.to(exact)).conj() * torch.fft.rfft(b.to(exact))
    return torch.fft.irfft(product, n=a.shape[-1]).to(a.dtype)


@operator("circular_correlation(Tensor a, Tensor b, bool convolve) -> Tensor")
def _correlate(a: Tensor, b: Tensor, convolve: bool) -> Tensor:
    return a.new_empty(a.shape)


@gradient_of(_correlate, keep_inputs)
def _(needed: tuple[bool, ...], grad: Tensor, a: Tensor, b: Tensor, convolve: bool) -> Any:
    if convolve:
        return _correlate(b, grad, False), _correlate(a, grad, False)
    return (
        _correlate(grad, b, False) if needed[0] else None,
        _correlate(a, grad, True) if needed[1] else None,
    )
