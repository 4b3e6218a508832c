"""The answers that the training facts give to queries much like a query."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rhkh_ext.evidence.lists import (
    by_priority,
    expanded,
    numbered,
    offsets_by,
    running_totals,
    sums_by,
)
from rhkh_ext.graph.fact_index import CPU, Links, Queries
from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.ops.backend import has_kernels, native

WIDTH = 64  # answers that queries are compared on, and peers that are heard
LIMIT = 2048  # answers of its peers that one query may read
MAX_POSITIONS: int = native.max_peer_positions  # of a longer query, only the first are varied


class AnswerIndex(NamedTuple):
    """The distinct queries of a graph's facts, and where each is answered. It lives on the CPU."""

    entities: Tensor  # (positions,)
    asked: Tensor  # (positions,): the query that it answers
    offsets: Tensor  # (queries + 1,)
    places: Tensor  # (positions,): each query's, by a hash of the answer, so that samples overlap
    keys: Tensor  # (queries,), rising
    fact_offsets: Tensor  # (facts + 1,)
    num_entities: int

    @classmethod
    def of(cls, graph: Hypergraph, keys: Tensor) -> AnswerIndex:
        """`keys` are the `Batch.query_keys` of the graph's facts."""
        entities = graph.entities.cpu()
        distinct, asked, counts = keys.cpu().unique(return_inverse=True, return_counts=True)
        shuffled = splitmix64(torch.arange(graph.num_entities)).argsort().argsort()
        places = (asked << 32 | shuffled[entities]).argsort(stable=True)
        offsets = functional.pad(counts.cumsum(0), (1, 0))
        fact_offsets = torch.tensor(graph.facts.offsets)
        return cls(entities, asked, offsets, places, distinct, fact_offsets, graph.num_entities)

    def find(self, queries: Queries) -> Tensor:
        """Each query's number, or -1 if no fact answers it."""
        if len(self.keys) == 0:
            return torch.full_like(queries.keys, -1)
        numbers = torch.searchsorted(self.keys, queries.keys).clamp(max=len(self.keys) - 1)
        # The kernel steps about within a fact, so a key is not trusted to imply the fact's shape.
        place = self.places[self.offsets[numbers]]
        after = torch.searchsorted(self.fact_offsets, place, right=True)
        is_same = (
            (self.keys[numbers] == queries.keys)
            & (place - self.fact_offsets[after - 1] == queries.opens - queries.begins)
            & (self.fact_offsets[after] - place == queries.ends - queries.opens)
        )
        return torch.where(is_same, numbers, -1)

    def counts(self, queries: Tensor) -> Tensor:
        return self.offsets[queries + 1] - self.offsets[queries]


class Votes(NamedTuple):
    """Each answer of a peer that is read, query after query and likest peer first."""

    queries: Tensor
    places: Tensor  # of the answer, among the graph's positions
    positions: Tensor  # at which the peer differs
    likenesses: Tensor


def peer_evidence(
    index: AnswerIndex, queries: Queries, width: int = WIDTH, limit: int = LIMIT
) -> Links:
    """The answers of each query's `width` likest peers, up to `limit` of them.

    A peer differs from the query in one given entity, and shares an answer with it. Its likeness
    is recall × precision², were its answers a guess at the query's, estimated from `width` items of
    each list. A link sums the likeness of the peers that give a candidate and differ at one
    position, which is its key. No fact is hidden.
    """
    op = "peer_evidence"
    queries = queries.checked(op, index.num_entities)
    if not 0 <= width <= 1024 or limit < 0:
        raise ValueError(f"{op}: width must be from 0 to 1,024, and limit at least 0")
    if not has_kernels(CPU):
        return reference(index, queries, width, limit)
    rows = queries._replace(keys=index.find(queries)).as_rows()
    return Links.from_kernel(op, len(rows), limit, *index[:4], rows, width)


def reference(index: AnswerIndex, queries: Queries, width: int, limit: int) -> Links:
    cast = votes(index, queries, width, limit)
    entities = index.entities[cast.places]
    which, firsts = numbered((cast.queries << 32 | entities) * MAX_POSITIONS + cast.positions)
    offsets = offsets_by(cast.queries[firsts], len(queries.slots))
    strengths = sums_by(which, cast.likenesses, len(firsts))
    return Links(offsets, entities[firsts], cast.positions[firsts], strengths)


def votes(index: AnswerIndex, queries: Queries, width: int = WIDTH, limit: int = LIMIT) -> Votes:
    def answered(numbers: Tensor, most: int) -> tuple[Tensor, Tensor]:
        at, source = expanded(index.offsets[numbers], index.counts(numbers).clamp(max=most))
        return index.places[at], source

    # Each position to vary, and how far it lies from the open one.
    own = index.find(queries)
    at, asker = queries.given_places()
    kept = (own[asker] >= 0) & (at - queries.begins[asker] < MAX_POSITIONS)
    at, asker = at[kept], asker[kept]
    positions, steps = at - queries.begins[asker], at - queries.opens[asker]

    # Opening that position of a fact that answers the query leads to the peers' facts.
    places, varied = answered(own[asker], width)
    places, source = answered(index.asked[places + steps[varied]], width)
    varied = varied[source]
    peers = index.asked[places - steps[varied]]
    is_other = peers != own[asker[varied]]
    peers, varied = peers[is_other], varied[is_other]
    which, firsts = numbered(asker[varied] << 32 | peers)
    peers, asker, positions = peers[firsts], asker[varied[firsts]], positions[varied[firsts]]
    shared, sizes = which.bincount().double(), index.counts(peers).double()
    likenesses = (
        shared * shared * shared / (index.counts(own[asker]).clamp(max=width) * sizes * sizes)
    )

    order = by_priority(asker, likenesses)
    order = order[running_totals(asker[order], torch.ones_like(order)) <= width]
    places, source = answered(peers[order], limit)
    voters = order[source]
    kept = running_totals(asker[voters], torch.ones_like(voters)) <= limit
    voters = voters[kept]
    return Votes(asker[voters], places[kept], positions[voters], likenesses[voters])
