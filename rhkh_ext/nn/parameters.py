"""Initial values of parameters."""

from __future__ import annotations

import torch
from torch import nn


def xavier_table(rows: int, cols: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, cols)))


def normal_table(rows: int, cols: int, mean: float, std: float) -> nn.Parameter:
    return nn.Parameter(torch.empty(rows, cols).normal_(mean, std))


def role_table(num_slots: int, dim: int, likeness: float = 0.0) -> nn.Parameter:
    """Makes role vectors. Roles multiply entities, so they start larger than Xavier's values.

    `likeness` is the correlation of every role with one shared vector of signs.
    """
    roles = normal_table(num_slots, dim, 0.0, 0.5 * (1 - likeness**2) ** 0.5)
    if likeness:
        roles.data += 0.5 * likeness * torch.randn(dim).sign()
    return roles
