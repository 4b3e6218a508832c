"""The `sampled` loss, for graphs with many entities.

The batch's entities and some random ones form a small world. The step encodes those alone and
takes the softmax over them. With a `fanout` it also samples their neighbours and updates only the
rows that it read, so that its cost follows the batch and not the graph.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.neighbours import Neighbourhood, Selection
from rhkh_ext.models import Model
from rhkh_ext.training import losses, negatives
from rhkh_ext.training.optimizer import Rows


class Subgraph(nn.Module):
    """A module, so that `functional_call` can put a few rows in place of the model's tables."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        settings, graph = model.settings, model.graph
        self._negatives = settings.negatives or negatives.PER_BATCH
        in_batch = min(settings.batch_size / len(graph.facts), 1.0)
        self._not_in_batch = (1 - in_batch) ** graph.degrees.double()  # each entity's chance

    def loss(
        self, batch: Batch, parameters: Mapping[str, Tensor], padded: bool
    ) -> tuple[Tensor, dict[str, Rows]]:
        """The batch's loss, and the rows that stand in for each entity table in it."""
        model = self.model
        world, not_drawn = (self._world_of_fixed_size if padded else self._world)(batch.entities)
        local = torch.searchsorted(world, batch.entities)
        if model.withheld is not None:
            model.withheld = model.withheld._replace(rows=local)
        batch = batch._replace(entities=local, answers=torch.where(batch.answers < 0, -1, local))
        # An entity in many facts is in the world more often than the rest. Taking the log of its
        # chance from its score makes the small softmax learn what the full one would.
        correction = -torch.log1p(-self._not_in_batch[world] * not_drawn).float()
        sources, focus = self._focus_on(world)

        read = {}
        for name, table in parameters.items():
            ids = sources if name == "entities" else world
            if model.rows.get(name) == "entity" and ids is not None:
                read[name] = Rows(table.detach().index_select(0, ids).requires_grad_(), ids)
        swapped = {f"model.{name}": rows.values for name, rows in read.items()}
        return torch.func.functional_call(self, swapped, (batch, focus, correction)), read

    def _world(self, present: Tensor) -> tuple[Tensor, float]:
        """The sorted ids of `present` and the negatives, and an entity's chance of being missed."""
        total = self.model.graph.num_entities
        drawn = torch.randint(total, (self._negatives,), device=present.device)
        return torch.cat([present, drawn]).unique(), (1 - 1 / total) ** self._negatives

    def _world_of_fixed_size(self, present: Tensor) -> tuple[Tensor, Tensor]:
        """`_world` for a CUDA graph: more negatives take the places that repeats would leave."""
        total = self.model.graph.num_entities
        size = min(len(present) + self._negatives, total)
        lots = torch.rand(total, device=present.device).index_fill_(0, present, 2.0)
        world = lots.topk(size).indices.sort().values
        return world, (total - size) / (lots < 2).sum().clamp(min=1)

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
