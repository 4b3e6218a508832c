"""The neighbourhoods of a few entities, at a cost that follows them and not the graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.ops.messages import Block

if TYPE_CHECKING:
    from rhkh_ext.graph.batch import Batch

MESSAGES_CHUNK = 1 << 20


class Selection(NamedTuple):
    """Some entities of a graph that is small enough to aggregate whole in every step."""

    graph: Hypergraph
    ids: Tensor


# Where a layer's messages come from, and which rows it gives.
Neighbourhood = Hypergraph | Selection | Block


class Withheld(NamedTuple):
    """Facts of the graph whose messages a layer leaves out."""

    batch: Batch
    degrees: Tensor  # (positions,): of each one's entity in the whole graph
    shares: Tensor  # (positions,): of its fact, for that degree. An entity's repeats share one fact
    rows: Tensor  # (positions,): where that entity is among a `Selection`'s or a `Block`'s rows

    @classmethod
    def of(cls, batch: Batch, graph: Hypergraph) -> Withheld:
        keys = batch.owners << 32 | batch.entities
        rising = keys.sort().values
        repeats = torch.searchsorted(rising, keys, right=True) - torch.searchsorted(rising, keys)
        degrees = graph.degrees[batch.entities].clamp(min=1)
        return cls(batch, degrees, (batch.answers >= 0) / repeats, batch.entities)


class Neighbours:
    """Indexes a graph by entity."""

    def __init__(self, graph: Hypergraph) -> None:
        self.graph = graph
        # By slot within an entity, so that an evenly spaced sample covers all its roles.
        self._places = torch.argsort(graph.entities * graph.num_slots + graph.slots, stable=True)
        self._counts = torch.bincount(graph.entities, minlength=graph.num_entities)
        self._starts = self._counts.cumsum(0) - self._counts
        self._fact_starts = torch.tensor(graph.facts.offsets, device=graph.device)
        self._scale = graph.degree_scale()
        self._local = torch.full_like(self._counts, -1)  # all -1 between calls

    def sample(self, entities: Tensor, layers: int, fanout: int) -> tuple[Tensor, list[Block]]:
        """What encoding the distinct `entities` takes: the ids to look up, and each layer's block.

        The ids start with `entities`. An entity in more than `fanout` facts hears from that many,
        weighted so that the sum is unbiased.
        """
        blocks: list[Block] = []
        for _ in range(layers):
            receivers = len(entities)
            rows, senders, slots, weights = self._messages(entities, fanout)
            self._local[entities] = torch.arange(receivers, device=entities.device)
            entities = torch.cat([entities, senders[self._local[senders] < 0].unique()])
            self._local[entities] = torch.arange(len(entities), device=entities.device)
            messages = (rows, self._local[senders], slots, weights)
            self._local[entities] = -1
            block = Block(slice(0, receivers), *messages, len(entities), self.graph.num_slots)
            blocks.insert(0, block)
        return entities, blocks

    def exact_blocks(self) -> Iterator[Block]:
        """Every message of the graph, for a stretch of entities at a time."""
        graph = self.graph
        costs = torch.zeros_like(self._counts).index_add_(
            0, graph.entities, self._fact_starts.diff()[graph.owners]
        )
        stretch = (costs + 16).cumsum(0) // MESSAGES_CHUNK  # a row costs some messages itself
        first = 0
        for count in stretch.unique_consecutive(return_counts=True)[1].tolist():
            messages = self._messages(torch.arange(first, first + count, device=graph.device), None)
            yield Block(slice(first, first + count), *messages, graph.num_entities, graph.num_slots)
            first += count

    def _messages(
        self, entities: Tensor, fanout: int | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        graph, counts = self.graph, self._counts[entities]
        taken = counts if fanout is None else counts.clamp(max=fanout)
        rows, draws = _expand(taken)
        if fanout is not None:  # evenly spaced from a random start
            start = (torch.rand(len(entities), device=graph.device) * counts).long()
            draws = (draws * counts[rows] + start.minimum(counts - 1)[rows]) // taken[rows]
        places = self._places[self._starts[entities][rows] + draws]

        facts = graph.owners[places]
        firsts = self._fact_starts[facts]
        which, others = _expand(self._fact_starts[facts + 1] - firsts - 1)
        others += firsts[which]
        others += others >= places[which]  # steps over the receiver's own position
        rows, senders = rows[which], graph.entities[others]
        weights = (self._scale[entities] * counts / taken)[rows] * self._scale[senders]
        return rows, senders, graph.slots[others], weights


def _expand(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Each index `counts[index]` times, and beside it 0, 1, ... for each."""
    owners = torch.repeat_interleave(counts)
    starts = counts.cumsum(0) - counts
    return owners, torch.arange(len(owners), device=counts.device) - starts[owners]
