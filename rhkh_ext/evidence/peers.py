"""Peers: the answers that the training facts give to queries much like a query.

csrc/ops/peer_evidence.h defines the links.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.evidence import traits
from rhkh_ext.evidence.links import LinkList, Links
from rhkh_ext.evidence.source import Reason, Source, can_read_less
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import by_priority, expand_ranges, numbered, running_totals, sums_by
from rhkh_ext.graph.queries import Queries, pair_hashes
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import has_kernels, native

WIDTH = 64  # how many answers queries are compared on, and how many peers vote
LIMIT = 2048  # how many answers of its peers one query may read
MAX_POSITIONS: int = native.max_peer_positions  # only a query's first positions are varied


class Peers(Source):
    """Also gives the combiner the inputs of traits.py. The option `limit` bounds the traits."""

    name, beta, max_bits = "peers", 0.5, (18, 0)  # it has few patterns, and one coarse one

    @classmethod
    def options_for(cls, indexes: Indexes) -> dict[str, int]:
        limit = traits.LIMIT // 2 if can_read_less(indexes) else traits.LIMIT
        return {"limit": limit} if traits.suits(indexes) else {}

    @property
    def num_inputs(self) -> int:
        return traits.COLUMNS if self.options else 0

    def inputs(self, indexes: Indexes, queries: Queries, ids: Tensor) -> Tensor:
        limit = self.options["limit"]
        return traits.trait_inputs(indexes, queries, ids, limit, min(limit // 4, traits.MAX_SAMPLE))

    def links(self, indexes: Indexes, queries: Queries) -> Links:
        return peer_evidence(indexes, queries)

    def reasons(self, indexes: Indexes, query: Queries) -> Iterator[Reason]:
        """Each fact in which a candidate answers a peer gets its share of the link's term."""
        cast = votes(indexes, query)
        links, which = _summed(indexes, query, cast)
        totals = sums_by(which, cast.likenesses, len(links.queries))
        shares = ((self.terms(links) / totals)[which] * cast.likenesses).tolist()
        facts = indexes.graph.owners.cpu()[cast.places, None].tolist()
        return map(Reason, links.candidates[which].tolist(), shares, facts)


class Votes(NamedTuple):
    """The answers of each query's peers, with the most similar peer first."""

    queries: Tensor
    places: Tensor  # where the answer stands among the graph's positions
    positions: Tensor  # which of the query's given entities the peer differs in
    likenesses: Tensor


def peer_evidence(
    indexes: Indexes, queries: Queries, width: int = WIDTH, limit: int = LIMIT
) -> Links:
    op, index = "peer_evidence", indexes.answers
    checked = queries._replace(keys=index.find(queries.keys)).for_kernel(indexes.graph)
    if not 0 <= width <= 1024 or limit < 0:
        raise ValueError(f"{op}: width must be from 0 to 1,024, and limit at least 0")
    if not has_kernels(CPU):
        return reference(indexes, queries, width, limit)
    stored = index.entities, index.asked, index.positions, index.offsets, index.places
    arguments = *stored, *checked, indexes.facts.offsets, width
    return Links.from_kernel(op, queries.size, limit, *arguments)


def reference(indexes: Indexes, queries: Queries, width: int, limit: int) -> Links:
    return _summed(indexes, queries, votes(indexes, queries, width, limit))[0].packed(queries.size)


def _summed(indexes: Indexes, queries: Queries, cast: Votes) -> tuple[LinkList, Tensor]:
    """Merges the votes into links, and says which link each vote went to."""
    entities = indexes.answers.entities[cast.places]
    which, firsts = numbered((cast.queries << 32 | entities) * MAX_POSITIONS + cast.positions)
    owners, sums = cast.queries[firsts], sums_by(which, cast.likenesses, len(firsts))
    keys = pair_hashes(queries.slots[owners], cast.positions[firsts])
    features = torch.stack([(100 * sums).log1p(), sums.sqrt()], 1)
    return LinkList(owners, entities[firsts], torch.stack([keys, 0 * keys], 1), features), which


def votes(indexes: Indexes, queries: Queries, width: int = WIDTH, limit: int = LIMIT) -> Votes:
    index, fact_of = indexes.answers, indexes.graph.owners.cpu()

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
    is_seen = fact_of[answers] != queries.hidden[asker[varied]]
    compared = sums_by(varied, is_seen.long(), len(asker))
    kept = is_seen & (index.positions[given] < MAX_POSITIONS)
    answers, varied, given = answers[kept], varied[kept], given[kept]
    places, source = answered(index.asked[given], width)
    nth = index.positions[answers] - (answers > given).long()
    peers, varied = index.asked[nth_other(places, nth[source])], varied[source]
    is_other = peers != own[asker[varied]]
    peers, varied = peers[is_other], varied[is_other]
    which, firsts = numbered(asker[varied] << 32 | peers)
    peers, varied = peers[firsts], varied[firsts]
    asker, positions = asker[varied], positions[varied]
    shared, sizes = which.bincount().double(), index.counts(peers).double()
    likenesses = shared * shared * shared / (compared[varied] * sizes * sizes)

    order = by_priority(asker, likenesses)
    order = order[running_totals(asker[order], torch.ones_like(order)) <= width]
    places, source = answered(peers[order], limit)
    voters = order[source]
    kept = running_totals(asker[voters], torch.ones_like(voters)) <= limit
    voters = voters[kept]
    return Votes(asker[voters], places[kept], positions[voters], likenesses[voters])
