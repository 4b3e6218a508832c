"""A faster dropout for the light models. Torch's own takes a sixth of their step's time."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """Torch's CPU generator is serial, so each 64-bit draw here decides four values."""
    if not (training and rate and x.is_cpu):
        return functional.dropout(x, rate, training)
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    dropped = round(rate * 2**16)
    kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - 2**15
    return x * kept.view(torch.uint8).to(x.dtype).mul_(2**16 / (2**16 - dropped))
