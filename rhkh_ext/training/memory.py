"""Whether a training job fits in memory."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import torch

from rhkh_ext.data import Dataset
from rhkh_ext.errors import UserError
from rhkh_ext.graph.neighbours import MESSAGES_CHUNK
from rhkh_ext.hardware import CPU, choose_device, is_auto, use_cpu_because
from rhkh_ext.ops.backend import active_backend, gpu_obstacle
from rhkh_ext.settings import Settings

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_RANKING_BYTES = 1 << 30  # for the reference ops' block of scores and its temporaries


def least_bytes(data: Dataset, settings: Settings) -> int:
    """Gives a lower bound on peak memory, so that no job which fits is refused.

    docs/scale.md derives the bound.
    """
    tables = 4  # the weights, Adam's squares, the best weights, and a gradient or the encoded table
    tables += (settings.averaging > 0) + (settings.entity_momentum > 0)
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


def device_with_room(name: str | torch.device, data: Dataset, settings: Settings) -> torch.device:
    """Like `choose_device`, but `auto` passes over a GPU that the reference ops would overfill."""
    device = choose_device(name)
    if not (is_auto(name) and _lacks_kernels(device)):
        return device
    needed = least_bytes(data, settings) + 9 * _message_bytes(data, settings) + _RANKING_BYTES
    free = torch.cuda.mem_get_info(device)[0]
    if needed <= free:
        return device
    use_cpu_because(
        f"without CUDA kernels this job needs about {needed / 1e9:,.1f} GB, and {device} has "
        f"{free / 1e9:,.1f} GB free. `rhkh doctor` says how to get the kernels."
    )
    return CPU


def _lacks_kernels(device: torch.device) -> bool:
    return device.type == "cuda" and (active_backend() == "torch" or bool(gpu_obstacle(device)))


def _message_bytes(data: Dataset, settings: Settings) -> int:
    """Gives the bytes that it takes to store a vector for each message of each layer.

    The kernels store no messages, but the reference aggregation holds six to nine copies.
    """
    positions = len(data.train.entities)
    messages = min(positions, MESSAGES_CHUNK) if settings.fanout else positions
    return messages * settings.layers * settings.dim * 4


def check_fits(data: Dataset, settings: Settings, device: torch.device) -> None:
    needed, available = least_bytes(data, settings), capacity(device)
    if _lacks_kernels(device) and not settings.fanout:
        needed += 6 * _message_bytes(data, settings)
    if needed > available:
        sampling = "" if settings.fanout else ", or set loss=sampled and fanout=128"
        raise UserError(
            f"training needs at least {needed / 1e9:,.1f} GB and {device} has "
            f"{available / 1e9:,.1f} GB: lower dim, now {settings.dim}{sampling}"
        )
