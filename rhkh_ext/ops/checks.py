"""Argument checks that an op's kernel and its reference share."""

from __future__ import annotations

import torch
from torch import Tensor


def check_shape(op: str, name: str, tensor: Tensor | None, *shape: int | None) -> None:
    """`None` in `shape` allows any size."""
    if tensor is None:
        return
    sizes = tensor.shape
    fits = len(sizes) == len(shape)
    for want, got in zip(shape, sizes, strict=False):
        fits = fits and (want is None or want == got)
    if not fits:
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{op}: {name} has shape {tuple(tensor.shape)}, expected ({wanted})")


def as_ids(op: str, name: str, ids: Tensor, device: torch.device, *shape: int | None) -> Tensor:
    """Checks the dtype, device and shape of `ids`, and returns them as int64."""
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"{op}: {name} must hold integers, got {ids.dtype}")
    if ids.device != device:
        raise ValueError(f"{op}: {name} is on {ids.device}, expected {device}")
    check_shape(op, name, ids, *shape)
    return ids.long()


def can_read(tensor: Tensor) -> bool:
    """Whether the host may read values. It may not while compiling or recording a CUDA graph."""
    if torch.compiler.is_compiling():
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def check_range(op: str, name: str, ids: Tensor, low: int, end: int) -> None:
    if can_read(ids) and ids.numel():
        least, most = torch.stack(torch.aminmax(ids)).tolist()  # one wait for a GPU
        if least < low or most >= end:
            found = least if least < low else most
            raise IndexError(f"{op}: {name} holds {found}, outside {low}..{end - 1}")


def check_offsets(op: str, offsets: Tensor, total: int) -> None:
    if not can_read(offsets):
        return
    # This is one test, so that a GPU is waited for once.
    if (
        len(offsets) == 0
        or torch.cat([offsets[:1] != 0, offsets[-1:] != total, offsets.diff() < 0]).any()
    ):
        raise ValueError(f"{op}: offsets must rise from 0 to {total}")
