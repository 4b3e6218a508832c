"""The `sampled` loss, for graphs with many entities.

The candidates of a step are the batch's entities and some random ones. The step encodes only those,
and takes the softmax over them. With a `fanout` it also samples their neighbours and updates only
the rows that it read, so that its cost follows the batch and not the graph.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.neighbours import (
    GraphView,
    Neighbourhood,
    RemovedFacts,
    Selection,
    sample_neighbours,
)
from rhkh_ext.models import Model
from rhkh_ext.training import losses, negatives
from rhkh_ext.training.optimizer import SparseRows


class Subgraph(nn.Module):
    """This is a module so that `functional_call` can put a few rows in place of a whole table."""

    def __init__(self, model: Model, graph: Hypergraph, processes: int) -> None:
        super().__init__()
        self.model, self.graph = model, graph
        settings = model.settings
        self._negatives = settings.negatives or negatives.PER_BATCH
        # Each process draws its candidates from its own share of the batch.
        in_batch = min(settings.batch_size / len(graph.facts), 1.0) / processes
        self._not_in_batch = (1 - in_batch) ** graph.degrees.double()  # each entity's chance

    def loss(
        self,
        batch: Batch,
        removed: RemovedFacts | None,
        parameters: Mapping[str, Tensor],
        padded: bool,
    ) -> tuple[Tensor, dict[str, SparseRows]]:
        """Gives the batch's loss, and the rows of each entity table that the loss read."""
        draw = self._draw_fixed_count if padded else self._draw
        candidates, not_drawn = draw(batch.entities)
        local = torch.searchsorted(candidates, batch.entities)
        if removed is not None:
            removed = removed._replace(rows=torch.searchsorted(candidates, removed.batch.entities))
        batch = batch._replace(entities=local, answers=torch.where(batch.answers < 0, -1, local))
        # An entity in many facts is a candidate more often than the rest. The log-Q correction
        # subtracts the log of that chance, so the small softmax learns what the full one would.
        correction = -torch.log1p(-self._not_in_batch[candidates] * not_drawn).float()
        sources, layers = self._neighbourhoods(candidates)

        read = {}
        for name, table in parameters.items():
            ids = sources if name == "entities" else candidates
            if self.model.rows.get(name) == "entity" and ids is not None:
                read[name] = SparseRows(table.detach().index_select(0, ids).requires_grad_(), ids)
        swapped = {f"model.{name}": rows.values for name, rows in read.items()}
        arguments = batch, GraphView(layers, removed), correction
        return torch.func.functional_call(self, swapped, arguments), read

    def forward(self, batch: Batch, view: GraphView, correction: Tensor) -> Tensor:
        return losses.softmax(self.model, self.model.encode(view), batch, correction)

    def _draw(self, present: Tensor) -> tuple[Tensor, float]:
        """Gives the sorted candidates, and the chance that an entity is not drawn as a negative."""
        total = self.graph.num_entities
        drawn = torch.randint(total, (self._negatives,), device=present.device)
        return torch.cat([present, drawn]).unique(), (1 - 1 / total) ** self._negatives

    def _draw_fixed_count(self, present: Tensor) -> tuple[Tensor, Tensor]:
        """A CUDA graph needs fixed shapes, so more negatives take the places of repeats."""
        total = self.graph.num_entities
        size = min(len(present) + self._negatives, total)
        lots = torch.rand(total, device=present.device).index_fill_(0, present, 2.0)
        candidates = lots.topk(size).indices.sort().values
        return candidates, (total - size) / (lots < 2).sum().clamp(min=1)

    def _neighbourhoods(self, candidates: Tensor) -> tuple[Tensor | None, Sequence[Neighbourhood]]:
        """Gives the entity rows that the encoder reads (None for all), and each layer's input."""
        graph, layers, fanout = self.graph, len(self.model.layers), self.model.settings.fanout
        if layers == 0:
            return candidates, []
        if fanout:
            return sample_neighbours(graph, candidates, layers, fanout)
        return None, [*[graph] * (layers - 1), Selection(graph, candidates)]
