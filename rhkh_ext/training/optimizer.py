"""Adam or Adagrad on a schedule, with all of its state on the device."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rhkh_ext import ops
from rhkh_ext.settings import Settings

WARM_UP = 0.05  # the share of a one-cycle schedule's steps in which the rate rises


def coefficients(settings: Settings, steps: Tensor, total: int) -> Tensor:
    """Gives the coefficients for `Optimizer.step` at each of `steps`, from 1 up to `total`.

    A step has three rows for `ops.adaptive_step`: for the entity table, for the roles and
    relations, and for the rest.
    """
    groups = (settings.entity_rate, settings.entity_momentum), (settings.role_rate, 0.9), (1.0, 0.9)
    return torch.stack([_row(settings, steps.double(), total, *g) for g in groups], 1).float()


def _row(settings: Settings, steps: Tensor, total: int, factor: float, momentum: float) -> Tensor:
    rate = torch.full_like(steps, settings.learning_rate * factor)
    if settings.schedule == "one-cycle":
        progress = (steps - 0.5) / total
        falling = (1 + torch.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2
        rate = rate * torch.where(progress < WARM_UP, progress / WARM_UP, falling)
    shrink = 1 - rate * settings.weight_decay
    columns: list[Tensor | float]
    if settings.optimizer == "adam":
        correction = 1 / (1 - 0.999**steps)
        columns = [rate / (1 - momentum**steps), momentum, 0.999, 0.001, correction, 1e-8, shrink]
    else:
        columns = [rate, 0.0, 1.0, 1.0, 1.0, 1e-10, shrink]
    return torch.stack([torch.zeros_like(steps) + column for column in columns], 1)


class SparseRows(NamedTuple):
    """Values for a whole parameter or, if `ids` is given, for just those rows."""

    values: Tensor
    ids: Tensor | None = None


class Optimizer:
    def __init__(
        self, model: nn.Module, rows: Mapping[str, str], entity_momentum: bool = True
    ) -> None:
        """`rows` is `Model.rows`, which tells the roles and relations from the rest."""
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.means = {
            name: torch.zeros_like(p)
            for name, p in self.parameters.items()
            if entity_momentum or name != "entities"  # without momentum, the mean is the gradient
        }
        self.squares = {name: torch.zeros_like(p) for name, p in self.parameters.items()}
        self._groups = {name: 1 for name, row in rows.items() if row != "entity"}
        self._groups["entities"] = 0

    def step(self, gradients: Mapping[str, SparseRows], coefficients: Tensor) -> None:
        steps = []
        for name, (grad, ids) in gradients.items():
            state = self.means.get(name), self.squares[name]
            row = coefficients[self._groups.get(name, 2)]
            steps.append((self.parameters[name], grad, *state, row, ids))
        ops.adaptive_steps(steps)
