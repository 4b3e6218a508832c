"""The orthonormal real Fourier transform, in which correlation is elementwise.

A spectrum is as wide as its signal: the real parts of frequencies `0..d//2`, then the imaginary
parts of `1..(d-1)//2`.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from rhkh_ext.ops.backend import use_kernel, widen
from rhkh_ext.ops.binding import gradient_of, operator
from rhkh_ext.ops.checks import check_shape
from rhkh_ext.ops.circular_correlation import suits_kernel


def fourier(x: Tensor, inverse: bool = False) -> Tensor:
    """The spectrum of each row of `x`, `(rows, d)`, or with `inverse` the signal of each."""
    x = widen(x)
    check_shape("fourier", "x", x, None, None)
    if use_kernel("fourier", x) and suits_kernel("fourier", x):
        return _fourier(x, inverse)
    return reference(x, inverse)


def spectrum_scale(like: Tensor) -> Tensor:
    """The factors that turn an orthonormal spectrum as wide as `like` into an unscaled DFT."""
    d = like.shape[-1]
    scale = like.new_full((d,), (d / 2) ** 0.5)
    scale[:: max(d if d % 2 else d // 2, 1)].fill_(d**0.5)  # the frequencies that are real
    return scale


def reference(x: Tensor, inverse: bool = False) -> Tensor:
    if x.numel() == 0:
        return x.clone()
    d, dtype = x.shape[1], x.dtype
    x = x.to(torch.promote_types(dtype, torch.float32))
    if inverse:
        real, imaginary = (x * spectrum_scale(x)).tensor_split([d // 2 + 1], dim=1)
        imaginary = torch.nn.functional.pad(imaginary, (1, 1 - d % 2))
        return torch.fft.irfft(torch.complex(real, imaginary), n=d).to(dtype)
    plain = torch.fft.rfft(x)
    parts = torch.cat([plain.real, plain.imag[:, 1 : (d + 1) // 2]], dim=1)
    return (parts / spectrum_scale(x)).to(dtype)


@operator("fourier(Tensor x, bool inverse) -> Tensor")
def _fourier(x: Tensor, inverse: bool) -> Tensor:
    return x.new_empty(x.shape)


@gradient_of(_fourier, lambda inputs, output: inputs[1:])
def _(needed: tuple[bool, ...], grad: Tensor, inverse: bool) -> Any:
    return (_fourier(grad, not inverse),)  # orthonormal: the transpose is the inverse
