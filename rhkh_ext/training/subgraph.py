"""The training step for graphs with many entities.

The batch's entities and some random ones form a small world. The step encodes those alone and
takes the softmax over them. With a `fanout` it also samples their neighbours and updates only the
rows that it read, so that its cost follows the batch and not the graph.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rhkh_ext.batch import Batch
from rhkh_ext.models import Model
from rhkh_ext.neighbours import Neighbourhood, Selection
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
        sources, focus = self._focus_on(world)

        read = {}
        for name, table in parameters.items():
            ids = sources if name == "entities" else world
            if model.rows.get(name) == "entity" and ids is not None:
                read[name] = Rows(table.detach().index_select(0, ids).requires_grad_(), ids)
        swapped = {f"model.{name}": rows.values for name, rows in read.items()}
        arguments = (batch._replace(entities=local, answers=local), focus, self._correction[world])
        return torch.func.functional_call(self, swapped, arguments), read

    def _focus_on(self, world: Tensor) -> tuple[Tensor | None, Sequence[Neighbourhood]]:
        """The rows of the entity table that encoding `world` reads, or None for all of them."""
        model, layers = self.model, len(self.model.layers)
        if layers == 0:
            return world, []
        if model.settings.fanout:
            return model.neighbours.sample(world, layers, model.settings.fanout)
        return None, [*[model.graph] * (layers - 1), Selection(model.graph, world)]

    def forward(self, batch: Batch, focus: Sequence[Neighbourhood], correction: Tensor) -> Tensor:
        self.model.focus = focus
        try:
            return losses.softmax(self.model, self.model.encode(), batch, correction)
        finally:
            self.model.focus = None
