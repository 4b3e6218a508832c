"""A running average of the weights, which stands in for them at validation and after training."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

SAMPLES = 16  # within the average's memory. Nearby steps are so alike that more add nothing


class Average:
    """Forgets by a factor of e in `memory` steps. With none, it leaves the weights as they are."""

    def __init__(self, model: nn.Module, memory: float, steps_per_epoch: int) -> None:
        self._parameters = dict(model.named_parameters()) if memory else {}
        self.weights: dict[str, Tensor] = {
            name: parameter.detach().clone() for name, parameter in self._parameters.items()
        }
        self._memory, self._steps_per_epoch = memory, steps_per_epoch
        self._samples = min(
            max(round(SAMPLES * steps_per_epoch / (memory or 1)), 1), steps_per_epoch
        )

    def after_step(self, step: int) -> None:
        """`step` counts from 1. Samples are evenly spaced, and one ends each epoch."""
        taken, before = (s * self._samples // self._steps_per_epoch for s in (step, step - 1))
        if taken > before:
            for name, mean in self.weights.items():
                # Until the memory is full, this is the plain mean.
                share = max(self._steps_per_epoch / self._samples / self._memory, 1 / taken)
                mean.lerp_(self._parameters[name].detach(), min(share, 1.0))

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Within the block the model holds the average. No tensor moves, so CUDA graphs survive."""
        own = {name: parameter.data for name, parameter in self._parameters.items()}
        try:
            for name, parameter in self._parameters.items():
                parameter.data = self.weights[name]
            with torch.no_grad():
                yield
        finally:
            for name, parameter in self._parameters.items():
                parameter.data = own[name]
