"""The training step for large graphs, whose cost follows the batch.

The batch's entities and some random ones form a small world. The step encodes those alone, takes
the softmax over them, and updates only the rows of the entity tables that it read.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rhkh_ext.batch import Batch
from rhkh_ext.models import Model
from rhkh_ext.neighbours import Block
from rhkh_ext.training import losses, negatives
from rhkh_ext.training.optimizer import Rows


class Subgraph(nn.Module):
    """A module, so that `functional_call` can put a few rows in place of the model's tables."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        settings, graph = model.settings, model.graph
        self._negatives = settings.negatives or negatives.PER_BATCH
        # An entity in many facts is in the world more often than its share. Lowering its score by
        # the log of its chance makes the small softmax learn what the full one would.
        in_batch = min(settings.batch_size / len(graph.facts), 1.0)
        absent = (1 - in_batch) ** graph.degrees.double()
        absent *= (1 - 1 / graph.num_entities) ** self._negatives
        self._correction = -torch.log1p(-absent).float()

    def loss(
        self, batch: Batch, parameters: Mapping[str, Tensor]
    ) -> tuple[Tensor, dict[str, Rows]]:
        """The batch's loss, and the rows that stand in for each entity table in it."""
        model, device = self.model, batch.entities.device
        drawn = torch.randint(model.graph.num_entities, (self._negatives,), device=device)
        world, local = torch.cat([batch.entities, drawn]).unique(return_inverse=True)
        local = local[: len(batch.entities)]
        sources, blocks = model.neighbours.sample(world, len(model.layers), model.settings.fanout)

        read = {}
        for name, table in parameters.items():
            if model.rows.get(name) == "entity":
                ids = sources if name == "entities" else world
                read[name] = Rows(table.detach().index_select(0, ids).requires_grad_(), ids)
        swapped = {f"model.{name}": rows.values for name, rows in read.items()}
        arguments = (batch._replace(entities=local, answers=local), blocks, self._correction[world])
        return torch.func.functional_call(self, swapped, arguments), read

    def forward(self, batch: Batch, blocks: list[Block], correction: Tensor) -> Tensor:
        self.model.blocks = blocks
        try:
            return losses.softmax(self.model, self.model.encode(), batch, correction)
        finally:
            self.model.blocks = None
