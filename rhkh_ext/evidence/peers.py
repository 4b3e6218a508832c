"""The answers that the training facts give to queries much like a query."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.evidence.links import Links
from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.graph.lists import (
    by_priority,
    expand_ranges,
    numbered,
    offsets_by,
    running_totals,
    sums_by,
)
from rhkh_ext.graph.queries import CPU, Queries
from rhkh_ext.ops.backend import has_kernels, native

WIDTH = 64  # answers that queries are compared on, and peers that are heard
LIMIT = 2048  # answers of its peers that one query may read
MAX_POSITIONS: int = native.max_peer_positions  # of a longer query, only the first are varied


class Votes(NamedTuple):
    """Each answer of a peer that is read, query after query and likest peer first."""

    queries: Tensor
    places: Tensor  # of the answer, among the graph's positions
    positions: Tensor  # at which the peer differs
    likenesses: Tensor


def peer_evidence(
    index: KnownAnswers, queries: Queries, width: int = WIDTH, limit: int = LIMIT
) -> Links:
    """The answers of each query's `width` likest peers, up to `limit` of them.

    A peer differs from the query in one given entity, and shares an answer with it. Its likeness
    is recall × precision², were its answers a guess at the query's, estimated from `width` items of
    each list. A link sums the likeness of the peers that give a candidate and differ at one
    position, which is its key. No fact is hidden.
    """
    op = "peer_evidence"
    checked = queries._replace(keys=index.find(queries.keys)).for_kernel(op, 2**31)
    if not 0 <= width <= 1024 or limit < 0:
        raise ValueError(f"{op}: width must be from 0 to 1,024, and limit at least 0")
    if not has_kernels(CPU):
        return reference(index, queries, width, limit)
    stored = index.entities, index.asked, index.positions, index.offsets, index.places
    return Links.from_kernel(op, queries.size, limit, *stored, *checked, width)


def reference(index: KnownAnswers, queries: Queries, width: int, limit: int) -> Links:
    cast = votes(index, queries, width, limit)
    entities = index.entities[cast.places]
    which, firsts = numbered((cast.queries << 32 | entities) * MAX_POSITIONS + cast.positions)
    offsets = offsets_by(cast.queries[firsts], len(queries.slots))
    strengths = sums_by(which, cast.likenesses, len(firsts))
    return Links(offsets, entities[firsts], cast.positions[firsts], strengths)


def votes(index: KnownAnswers, queries: Queries, width: int = WIDTH, limit: int = LIMIT) -> Votes:
    def answered(numbers: Tensor, most: int) -> tuple[Tensor, Tensor]:
        at, source = expand_ranges(index.offsets[numbers], index.counts(numbers).clamp(max=most))
        return index.places[at], source

    def nth_other(skipped: Tensor, nth: Tensor) -> Tensor:
        """Finds the nth position of a fact, not counting the one at `skipped`."""
        position = index.positions[skipped]
        return (skipped - position + nth + (nth >= position)).clamp(max=len(index.asked) - 1)

    # Each query varies each of its given entities in turn.
    own = index.find(queries.keys)
    lengths = (queries.ends - queries.begins - 1).clamp(max=MAX_POSITIONS) * (own >= 0)
    positions, asker = expand_ranges(torch.zeros_like(lengths), lengths)

    # Take a fact that answers the query, and open that given position instead. The other facts
    # that answer this new query also hold the first answer, and there they answer a peer.
    answers, varied = answered(own[asker], width)
    given = nth_other(answers, positions[varied])
    kept = index.positions[given] < MAX_POSITIONS
    answers, varied, given = answers[kept], varied[kept], given[kept]
    places, source = answered(index.asked[given], width)
    nth = index.positions[answers] - (answers > given).long()
    peers, varied = index.asked[nth_other(places, nth[source])], varied[source]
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
