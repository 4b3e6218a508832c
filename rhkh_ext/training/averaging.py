"""A running average of the weights, which stands in for them at validation and after training."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

# The average takes this many samples within its window. Nearby steps are alike, so more add little.
SAMPLES = 8


class Average:
    """Averages the weights over about the last `share` of the steps so far.

    After T steps, the first t of them have a total weight of `(t / T)^(1 / share)`. That does not
    depend on how many steps are still to come. A share of 0 turns averaging off.
    """

    def __init__(self, model: nn.Module, share: float, steps_per_epoch: int) -> None:
        self._parameters = dict(model.named_parameters()) if share else {}
        self.weights: dict[str, Tensor] = {
            name: parameter.detach().clone() for name, parameter in self._parameters.items()
        }
        self._share, self._steps_per_epoch = share, steps_per_epoch

    def after_step(self, step: int) -> None:
        """`step` counts from 1. Samples are evenly spaced back from each epoch's last step."""
        if not self.weights:
            return
        epoch_start = (step - 1) // self._steps_per_epoch * self._steps_per_epoch
        epoch_end = epoch_start + self._steps_per_epoch
        gap = max(int(self._share * epoch_end / SAMPLES), 1)
        if (epoch_end - step) % gap == 0:
            kept = (max(step - gap, epoch_start) / step) ** (1 / self._share)
            for name, mean in self.weights.items():
                mean.lerp_(self._parameters[name].detach(), 1 - kept)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Within the block the model holds the average. No tensor moves, so CUDA graphs survive."""
        own = {name: parameter.data for name, parameter in self._parameters.items()}
        try:
            for name, parameter in self._parameters.items():
                parameter.data = self.weights[name]
            yield
        finally:
            for name, parameter in self._parameters.items():
                parameter.data = own[name]
