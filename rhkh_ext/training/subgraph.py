"""The `sampled` loss, for graphs with many entities.

The candidates of a step are the batch's entities and some random ones. The step encodes only those,
and takes the softmax over them. With a `fanout` it also samples their neighbours and updates only
the rows that it read, so that its cost follows the batch and not the graph.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.lists import offsets_by
from rhkh_ext.graph.neighbours import GraphView, RemovedFacts, Selection, sample_blocks
from rhkh_ext.models import Model
from rhkh_ext.ops.distinct_ids import distinct_ids
from rhkh_ext.training import losses, negatives
from rhkh_ext.training.negatives import ChunkParts, Chunks
from rhkh_ext.training.optimizer import SparseRows


class Subgraph(nn.Module):
    """This is a module so that `functional_call` can put a few rows in place of a whole table."""

    def __init__(self, model: Model, graph: Hypergraph, processes: int, chunk_size: int) -> None:
        super().__init__()
        self.model, self.graph = model, graph
        settings = model.settings
        self._negatives = settings.negatives or negatives.PER_BATCH
        # Each process draws its candidates from its own share of the batch.
        share = min(settings.batch_size, len(graph.facts)) / processes
        self._in_batch = share / len(graph.facts)  # the chance that a fact is in that share
        self._chunks = math.ceil(share / chunk_size) if chunk_size else 1
        self._corrections = functional.pad(self._log_q(), (0, 1), value=-math.inf)

    def loss(
        self, batch: Batch, parameters: Mapping[str, Tensor], padded: bool
    ) -> tuple[Tensor, dict[str, SparseRows]]:
        """Gives the batch's loss, and the rows that stood in for each entity table."""
        draw = self._draw_padded if padded else self._draw
        ids, local, chunks = draw(batch)
        candidates = ids.clamp(min=0) if padded else ids
        view = self._view(batch, candidates, local, padded)
        # A local index never exceeds its entity's id, so the minimum is that index, or else -1.
        batch = batch._replace(entities=local, answers=batch.answers.minimum(local))

        read = {}
        for name, table in parameters.items():
            is_encoded = name == "entities" and len(view.layers) > 0  # layers read the whole table
            if self.model.rows.get(name) == "entity" and not is_encoded:
                rows = table.detach().index_select(0, candidates).requires_grad_()
                read[name] = SparseRows(rows, ids)
        if not read:
            return self(batch, view, chunks), read
        swapped = {f"model.{name}": rows.values for name, rows in read.items()}
        return torch.func.functional_call(self, swapped, (batch, view, chunks)), read

    def forward(self, batch: Batch, view: GraphView, chunks: Chunks) -> Tensor:
        return losses.softmax(self.model, self.model.encode(view), batch, chunks)

    def _draw(self, batch: Batch) -> tuple[Tensor, Tensor, Chunks]:
        """Gives the sorted candidates, each position's entity among them, and their chunks."""
        total, count, size = self.graph.num_entities, self._chunks, len(batch.entities)
        drawn = torch.randint(total, (self._negatives,), device=batch.entities.device)
        candidates, local = distinct_ids(torch.cat([batch.entities, drawn]), total)
        correction = self._corrections[candidates]
        if count == 1:
            return candidates, local[:size], Chunks(correction)
        # Each chunk takes an equal share of the facts and of the negatives.
        of_position = batch.owners * count // (len(batch.offsets) - 1)
        of_negative = torch.arange(len(drawn), device=drawn.device) % count
        keys = torch.cat([of_position, of_negative]) * len(candidates) + local
        keys, places = distinct_ids(keys, count * len(candidates))
        offsets = offsets_by(keys // len(candidates), count)
        answers = places[:size] - offsets[of_position]
        parts = ChunkParts(keys % len(candidates), offsets.diff().tolist(), of_position, answers)
        return candidates, local[:size], Chunks(correction, parts)

    def _draw_padded(self, batch: Batch) -> tuple[Tensor, Tensor, Chunks]:
        """Draws like `_draw`, but fills the candidates up with -1 to a fixed size for a CUDA graph.

        The padding gets a correction of -inf, which removes it from the loss.
        """
        total, device = self.graph.num_entities, batch.answers.device
        chosen = torch.cat([batch.answers, torch.randint(total, (self._negatives,), device=device)])
        is_chosen = torch.zeros(total + 1, dtype=torch.bool, device=device)
        is_chosen.index_fill_(0, chosen, True)  # the batch's own padding marks the spare last place
        ids = is_chosen[:total].nonzero_static(size=min(len(chosen), total))[:, 0]
        local = torch.searchsorted(ids % (total + 1), batch.entities)
        return ids, local, Chunks(self._corrections[ids])

    def _log_q(self) -> Tensor:
        """Gives the log-Q correction, which makes the sampled softmax learn like the full one.

        It is minus the log of each entity's chance of being one of a chunk's candidates.
        """
        not_drawn = (1 - 1 / self.graph.num_entities) ** (self._negatives / self._chunks)
        not_in_chunk = (1 - self._in_batch / self._chunks) ** self.graph.degrees.double()
        return -torch.log1p(-not_in_chunk * not_drawn).float()

    def _view(self, batch: Batch, candidates: Tensor, local: Tensor, padded: bool) -> GraphView:
        graph, settings, layers = self.graph, self.model.settings, len(self.model.layers)
        if layers == 0:
            return GraphView([])
        if settings.fanout and not padded:
            hidden = batch.ids if settings.withhold else None
            fanouts = settings.fanout, settings.gradient_fanout
            return GraphView(sample_blocks(graph, candidates, layers, *fanouts, hidden))
        removed = RemovedFacts.of(batch, graph)._replace(rows=local) if settings.withhold else None
        return GraphView([*[graph] * (layers - 1), Selection(graph, candidates)], removed)
