"""How parameters start."""

from __future__ import annotations

import torch
from torch import nn


def xavier_table(rows: int, cols: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, cols)))


def role_table(num_slots: int, dim: int) -> nn.Parameter:
    """Roles multiply entities, so Xavier's small values would all but silence them."""
    return nn.Parameter(torch.empty(num_slots, dim).normal_(std=0.5))
