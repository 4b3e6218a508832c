"""Whether a training job fits in memory."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import torch

from rhkh_ext.data import Dataset
from rhkh_ext.errors import UserError
from rhkh_ext.settings import Settings

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def least_bytes(data: Dataset, settings: Settings) -> int:
    """A lower bound on the peak, so that no job which fits is refused. docs/scale.md derives it."""
    tables = 5  # the weights, two moments, the best weights, and a gradient or the encoded table
    tables += settings.averaging > 0
    if settings.loss != "sampled":
        tables += 4 * settings.layers
    positions = len(data.train.entities)
    total = tables * data.num_entities * settings.dim * 4 + 64 * positions
    if settings.layers and not settings.fanout:
        total += 64 * positions  # while the plans are built
    return total


def capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_fits(data: Dataset, settings: Settings, device: torch.device) -> None:
    needed, available = least_bytes(data, settings), capacity(device)
    if needed > available:
        sampling = "" if settings.fanout else ", or set loss=sampled and fanout=128"
        raise UserError(
            f"training needs at least {needed / 1e9:,.1f} GB and {device} has "
            f"{available / 1e9:,.1f} GB: lower dim, now {settings.dim}{sampling}"
        )
