"""The part of a graph that a training step encodes, and neighbour sampling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.sample_messages import sample_messages
from rhkh_ext.ops.aggregate_block import Block
from rhkh_ext.ops.distinct_ids import distinct_ids
from rhkh_ext.ops.transpose_plan import Plan

MESSAGES_CHUNK = 1 << 20
MAX_MEAN_ARITY = 16  # for blocks, which list every pair of a fact's positions


def is_large(num_entities: int, num_positions: int) -> bool:
    """Whether a graph is too large to aggregate whole in every step, even on a GPU."""
    return num_entities > 200_000 or num_positions > 5_000_000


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
    rows: Tensor  # the entity's row in the result of a `Selection`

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


def sample_blocks(
    graph: Hypergraph,
    entities: Tensor,
    layers: int,
    fanout: int,
    gradient_fanout: int = 0,
    hidden: Tensor | None = None,
) -> list[Block]:
    """Gives each layer's block for encoding the distinct `entities`, without the `hidden` facts.

    An entity receives messages from up to `fanout` of its facts. The gradient flows through up to
    `gradient_fanout` of those facts, or through all of them if `gradient_fanout` is 0. Both samples
    are weighted to be unbiased.
    """
    blocks: list[Block] = []
    for depth in reversed(range(layers)):
        draws = torch.randint(2**62, entities.shape, device=entities.device)
        messages = fewer = sample_messages(graph.index, entities, fanout, draws, hidden)
        if depth == 0 and 0 < gradient_fanout < fanout:
            fewer = sample_messages(graph.index, entities, gradient_fanout, draws, hidden)
        block = Block(entities, messages, fewer, graph.num_entities, graph.num_slots)
        if depth > 0:
            entities, block = _renumbered(block)
        blocks.insert(0, block)
    return blocks


def _renumbered(block: Block) -> tuple[Tensor, Block]:
    """Lists the entities that a block reads, and renumbers the block to index that list."""
    senders, slots = block.messages.indices.unbind(1)
    entities, rows = distinct_ids(torch.cat([block.receivers, senders]), block.num_entities)
    receivers, senders = rows.split([len(block.receivers), len(senders)])
    offsets, _, weights = block.messages
    messages = Plan(offsets, torch.stack([senders.int(), slots], 1), weights)
    return entities, Block(receivers, messages, messages, len(entities), block.num_slots)


def suits_blocks(graph: Hypergraph) -> bool:
    """Whether `exact_blocks` is cheaper than the graph's plans, which stay linear in the arity."""
    arities = graph.facts.arities
    return int(arities @ arities) <= MAX_MEAN_ARITY * len(graph.entities)


def exact_blocks(graph: Hypergraph) -> Iterator[Block]:
    """Yields every message of the graph, for a range of entities at a time and in their order."""
    arities = graph.facts.arities
    mean_arity = int(arities @ arities) // max(len(graph.entities), 1)
    costs = graph.degrees * mean_arity + 64  # an entity's own row costs as much as 64 messages
    ranges = costs.cumsum(0) // MESSAGES_CHUNK
    sizes = ranges.unique_consecutive(return_counts=True)[1].tolist()
    for entities in torch.arange(graph.num_entities, device=graph.device).split(sizes):
        messages = sample_messages(graph.index, entities, len(graph.facts) + 1, entities)
        yield Block(entities, messages, messages, graph.num_entities, graph.num_slots)
