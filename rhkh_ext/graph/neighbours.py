"""The part of a graph that a training step encodes, and neighbour sampling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.lists import expand_ranges
from rhkh_ext.ops.messages import Block

MESSAGES_CHUNK = 1 << 20


class Selection(NamedTuple):
    """Some entities of a graph that is small enough to aggregate whole in every step."""

    graph: Hypergraph
    ids: Tensor


# This says where a layer's messages come from, and which entities the layer gives a row for.
Neighbourhood = Hypergraph | Selection | Block


class RemovedFacts(NamedTuple):
    """A step's target facts, which are removed from the graph so that they cannot be read off."""

    batch: Batch
    # The rest have one value for each position of the batch.
    degrees: Tensor  # the entity's degree in the whole graph
    shares: Tensor  # what the position adds to that degree; repeats within a fact share one unit
    rows: Tensor  # the entity's row in the result of a `Selection` or a `Block`

    @classmethod
    def of(cls, batch: Batch, graph: Hypergraph) -> RemovedFacts:
        keys = batch.owners << 32 | batch.entities
        rising = keys.sort().values
        repeats = torch.searchsorted(rising, keys, right=True) - torch.searchsorted(rising, keys)
        degrees = graph.degrees[batch.entities].clamp(min=1)
        shares = (batch.answers >= 0).float() / repeats
        return cls(batch, degrees, shares, batch.entities)


class GraphView(NamedTuple):
    """What the encoder sees of the graph in one training step."""

    layers: Sequence[Neighbourhood]
    removed: RemovedFacts | None = None


def sample_neighbours(
    graph: Hypergraph, entities: Tensor, layers: int, fanout: int
) -> tuple[Tensor, list[Block]]:
    """Gives the table rows that encoding the distinct `entities` reads, and each layer's block.

    The rows start with `entities`. An entity in more than `fanout` facts hears from that many,
    which are weighted so that the sum is unbiased.
    """
    blocks: list[Block] = []
    for _ in range(layers):
        receivers = len(entities)
        rows, senders, slots, weights = _messages(graph, entities, fanout)
        distinct, places = torch.cat([entities, senders]).unique(return_inverse=True)
        is_new = torch.ones_like(distinct, dtype=torch.bool).index_fill_(0, places[:receivers], 0)
        local = receivers + is_new.cumsum(0) - 1
        local[places[:receivers]] = torch.arange(receivers, device=graph.device)
        entities = torch.cat([entities, distinct[is_new]])
        messages = rows, local[places[receivers:]], slots, weights
        blocks.insert(0, Block(slice(0, receivers), *messages, len(entities), graph.num_slots))
    return entities, blocks


def exact_blocks(graph: Hypergraph) -> Iterator[Block]:
    """Yields every message of the graph, for a stretch of entities at a time."""
    lengths = graph.index.offsets.diff()[graph.owners]
    costs = torch.zeros_like(graph.degrees).index_add_(0, graph.entities, lengths)
    stretch = (costs + 16).cumsum(0) // MESSAGES_CHUNK  # a row itself costs about 16 messages
    first = 0
    for count in stretch.unique_consecutive(return_counts=True)[1].tolist():
        messages = _messages(graph, torch.arange(first, first + count, device=graph.device), None)
        yield Block(slice(first, first + count), *messages, graph.num_entities, graph.num_slots)
        first += count


def _messages(
    graph: Hypergraph, entities: Tensor, fanout: int | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gives each message's receiver (an index into `entities`), sender, slot and weight."""
    index, degrees = graph.index, graph.degrees[entities]
    taken = degrees if fanout is None else degrees.clamp(max=fanout)
    draws, rows = expand_ranges(torch.zeros_like(taken), taken)
    if fanout is not None:  # the draws are evenly spaced from a random start
        chances = torch.rand(len(entities), dtype=torch.float32, device=graph.device)
        start = (chances * degrees).long().minimum(degrees - 1)
        draws = (draws * degrees[rows] + start[rows]) // taken[rows]
    facts = index.members[index.member_offsets[entities][rows] + draws]

    # A fact sends a message from each position to each of the receiver's other positions.
    places, which = expand_ranges(index.offsets[facts], index.lengths(facts))
    rows, senders = rows[which], index.entities[places]
    is_own = (senders == entities[rows]).long()
    repeats = torch.zeros_like(facts).index_add_(0, which, is_own)[which] - is_own
    kept = torch.nonzero(repeats)[:, 0]
    rows, senders = rows[kept], senders[kept]
    scales = degrees.float().sqrt() / taken
    weights = repeats[kept] * scales[rows] * graph.degrees[senders].float().rsqrt()
    return rows, senders, index.slots[places[kept]], weights
