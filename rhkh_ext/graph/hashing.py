"""A 64-bit hash of integers."""

from __future__ import annotations

import torch
from torch import Tensor


def splitmix64(x: Tensor) -> Tensor:
    """Applies SplitMix64's public-domain finaliser to torch's signed, wrapping integers."""
    for shift, factor in (
        (30, 0xBF58476D1CE4E5B9 - 2**64),
        (27, 0x94D049BB133111EB - 2**64),
        (31, 1),
    ):
        x = (x ^ ((x >> shift) & ((1 << 64 - shift) - 1))) * factor
    return x


def shuffled_places(count: int) -> Tensor:
    """Gives each id below `count` its place in a fixed shuffled order."""
    return splitmix64(torch.arange(count)).argsort().argsort()
