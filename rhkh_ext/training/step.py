"""One training step. On a GPU it is recorded once and replayed as a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rhkh_ext.batch import FactTable
from rhkh_ext.models import Model
from rhkh_ext.ops.backend import has_fast_bf16, has_kernels
from rhkh_ext.training.losses import LOSSES
from rhkh_ext.training.optimizer import Optimizer

# Takes the batch's fact ids and the optimiser's coefficients, and gives the loss.
StepFunction = Callable[[Tensor, Tensor], Tensor]


class Step:
    def __init__(self, model: Model, optimizer: Optimizer) -> None:
        self.model, self.optimizer = model, optimizer
        self.facts = FactTable(model.graph.facts, model.graph)
        self.device = device = model.entities.device
        precision = model.settings.precision
        self.bf16 = has_fast_bf16(device) if precision == "auto" else precision == "bf16"
        # A graph needs fixed shapes, so its batches are padded.
        self.padded = device.type == "cuda" and has_kernels(device) and model.static_shapes
        self._recordings: dict[int, StepFunction] = {}

    def __call__(self, ids: Tensor, size: int, coefficients: Tensor) -> Tensor:
        """Learns from the facts `ids`, which fill `size` positions. Gives their loss."""
        if not (self.padded and ids.is_cuda):
            return self.run(ids, size, coefficients)
        if size not in self._recordings:
            self._recordings[size] = self._record(ids.clone(), size, coefficients.clone())
        return self._recordings[size](ids, coefficients)

    def run(self, ids: Tensor, size: int, coefficients: Tensor) -> Tensor:
        loss, grads = self.gradients(ids, size)
        self.optimizer.step(grads, coefficients)
        return loss

    def gradients(self, ids: Tensor, size: int) -> tuple[Tensor, Sequence[Tensor | None]]:
        batch = self.facts.batch(ids, size, padded=self.padded)
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            loss = LOSSES[self.model.settings.loss](self.model, self.model.encode(), batch)
        return loss.detach(), torch.autograd.grad(
            loss, self.optimizer.parameters, allow_unused=True
        )

    def _record(self, ids: Tensor, size: int, coefficients: Tensor) -> StepFunction:
        # A rehearsal builds the plans and libraries' workspaces. It changes no weight and no
        # random state, so a resumed run matches an unbroken one.
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(self.device)
        stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.random.fork_rng([self.device]), torch.cuda.stream(stream):
            self.gradients(ids, size)
            with torch.cuda.graph(graph, stream=stream):
                loss = self.run(ids, size, coefficients)

        def replay(new_ids: Tensor, new_coefficients: Tensor) -> Tensor:
            ids.copy_(new_ids)
            coefficients.copy_(new_coefficients)
            graph.replay()
            return loss

        return replay
