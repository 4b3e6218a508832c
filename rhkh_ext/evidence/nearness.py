"""Nearness: the training facts whose date or number is near the query's.

csrc/ops/nearness_evidence.h defines the links, and the inputs that the combiner gets beside them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.evidence.links import LinkList, Links
from rhkh_ext.evidence.source import Reason, Source
from rhkh_ext.evidence.value_index import SCALES, distances, first_values, value_index
from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import (
    by_priority,
    expand_ranges,
    numbered,
    offsets_by,
    running_totals,
    sums_by,
)
from rhkh_ext.graph.queries import Queries, pair_hashes
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.binding import launch
from rhkh_ext.ops.checks import check_range

LIMIT = 256  # how many training facts one query may read near its values
# The header has these too, and says what they mean.
MAX_CANDIDATES, READ, RELATED, SPREAD, KINDS, LINKS, ACTIVITY = 2, 4, 24, 10, 4, 3, 64
COLUMNS = (KINDS + 2) * SCALES


class Nearness(Source):
    name, beta = "nearness", 0.5
    initial_accumulator = 50.0  # a candidate has many links that say much the same

    @classmethod
    def options_for(cls, indexes: Indexes) -> dict[str, int] | None:
        return {"limit": LIMIT} if indexes.graph.has_values else None

    @property
    def max_links(self) -> int:
        return _max_links(self.options["limit"])

    def links(self, indexes: Indexes, queries: Queries) -> Links:
        return nearness_evidence(indexes, queries, **self.options)

    @property
    def num_inputs(self) -> int:
        return COLUMNS

    def inputs(self, indexes: Indexes, queries: Queries, ids: Tensor) -> Tensor:
        return nearness_inputs(indexes, queries, ids, **self.options).log1p_()

    def reasons(self, indexes: Indexes, query: Queries) -> Iterator[Reason]:
        """A link's term is shared among its sightings by their decays."""
        seen = sightings(indexes, query, **self.options)
        links, rows, which, decays = _summed(indexes, query, seen)
        shares = (decays[:, 0] / sums_by(which, decays[:, 0], len(links.queries))[which]).double()
        terms = sums_by(rows, shares * self.terms(links)[which], len(seen.facts))
        columns = seen.candidates.tolist(), terms.tolist(), seen.facts.tolist()
        return (Reason(entity, term, [fact]) for entity, term, fact in zip(*columns, strict=True))


class Sightings(NamedTuple):
    """Each time that a query meets a candidate. See the struct `Sighting` in the kernel."""

    queries: Tensor
    candidates: Tensor
    distances: Tensor
    axes: Tensor
    kinds: Tensor
    given_slots: Tensor
    list_slots: Tensor
    own_slots: Tensor
    facts: Tensor


def nearness_evidence(indexes: Indexes, queries: Queries, limit: int = LIMIT) -> Links:
    arguments = _arguments("nearness_evidence", indexes, queries, limit)
    if not has_kernels(CPU):
        return reference(indexes, queries, limit)
    return Links.from_kernel("nearness_evidence", queries.size, _max_links(limit), *arguments)


def _max_links(limit: int) -> int:
    return LINKS * (MAX_CANDIDATES * limit + RELATED * (2 * SPREAD + 1))


def nearness_inputs(indexes: Indexes, queries: Queries, ids: Tensor, limit: int = LIMIT) -> Tensor:
    """Describes the distinct `ids` of each query, `(queries, K, COLUMNS)`."""
    arguments = _arguments("nearness_inputs", indexes, queries, limit)
    check_range("nearness_inputs", "ids", ids, -1, indexes.graph.num_entities)
    if not has_kernels(CPU):
        return inputs_reference(indexes, queries, ids, limit)
    out = torch.empty(*ids.shape, COLUMNS, dtype=torch.float32)
    launch("nearness_inputs", *arguments, ids, out)
    return out


def _arguments(op: str, indexes: Indexes, queries: Queries, limit: int) -> tuple[object, ...]:
    """Gives the fields of the C++ struct `Nearness`."""
    checked, slots = queries.for_kernel(indexes.graph), indexes.graph.num_slots
    check_range(op, "pair_slots", queries.pair_slots[queries.given_places()[0]], 0, slots)
    if limit < 0:
        raise ValueError(f"{op}: limit is {limit}, below 0")
    return *indexes.facts, *indexes.derived(value_index), *checked, limit


def reference(indexes: Indexes, queries: Queries, limit: int) -> Links:
    return _summed(indexes, queries, sightings(indexes, queries, limit))[0].packed(queries.size)


def _summed(
    indexes: Indexes, queries: Queries, seen: Sightings
) -> tuple[LinkList, Tensor, Tensor, Tensor]:
    """Sums sightings into links. Also gives each summand's sighting, link and two decays."""
    index, asked, signs = (
        indexes.derived(value_index),
        queries.slots[seen.queries],
        seen.distances.sign(),
    )
    axis = pair_hashes(torch.tensor(-1), seen.axes)
    given_columns = index.slots[seen.given_slots, 2].where(seen.given_slots >= 0, -1)
    slots = pair_hashes(asked, seen.given_slots) + axis + 4 * seen.kinds
    columns = pair_hashes(index.slots[asked, 2], given_columns) + axis + 4 * seen.kinds
    in_fact = 3 * pair_hashes(seen.list_slots, seen.own_slots)
    keys = [slots + in_fact + signs, columns + signs, slots, columns + 2, axis + asked, axis]
    rows, levels = torch.nonzero((seen.kinds[:, None] < KINDS) | (torch.arange(LINKS) < 2)).T
    hashes = splitmix64(torch.stack(keys, 1).view(-1, LINKS, 2)[rows, levels])
    decays = index.decays(seen.axes, seen.distances)[:, [[1, -1], [2, -1], [1, -1]]][rows, levels]

    owners, candidates = seen.queries[rows], seen.candidates[rows]
    distinct = (hashes[:, 0] + candidates).unique(return_inverse=True)[1]
    which, firsts = numbered(owners << 32 | distinct)
    features = decays.new_zeros(len(firsts), 2).index_add_(0, which, decays).log1p()
    return (
        LinkList(owners[firsts], candidates[firsts], hashes[firsts], features),
        rows,
        which,
        decays,
    )


def sightings(indexes: Indexes, queries: Queries, limit: int) -> Sightings:
    """Lists what `nearness_evidence` sums, query after query."""
    index = indexes.derived(value_index)
    owners, points, kinds, slots, facts = _related(indexes, queries, limit)
    middles = points % 2**32 // 2
    starts = (middles - SPREAD).clamp(min=0)
    items, which = expand_ranges(
        starts, (middles + SPREAD + 1).clamp(max=len(index.values)) - starts
    )
    is_on_axis = index.values[items] >> 32 == points[which] >> 32
    items, which = items[is_on_axis], which[is_on_axis]
    none = torch.full_like(items, -1)
    spread = Sightings(
        *(owners[which], index.value_entities[items], middles[which] - items, points[which] >> 32),
        *(kinds[which], none, none, slots[which], facts[which]),
    )
    both = [torch.cat(pair) for pair in zip(_near(indexes, queries, limit), spread, strict=True)]
    order = both[0].argsort(stable=True)
    return Sightings._make(column[order] for column in both)


def _given_values(indexes: Indexes, queries: Queries) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the position, the query and the point of each query's first values."""
    places, owners = queries.given_places()
    points = indexes.derived(value_index).points_of(
        queries.pair_slots[places], queries.entities[places]
    )
    kept = first_values(owners, points)
    return places[kept], owners[kept], points[kept]


def _near(indexes: Indexes, queries: Queries, limit: int) -> Sightings:
    """Lists the sightings in the facts near the given values."""
    index, graph, lengths = (
        indexes.derived(value_index),
        indexes.facts,
        queries.ends - queries.begins,
    )
    places, owners, points = _given_values(indexes, queries)
    shares = 4 * owners.bincount()[owners]

    # Pair each value with each other position of its query, and read that position's list.
    at, which = expand_ranges(queries.begins[owners], lengths[owners])
    at, which = at[at != places[which]], which[at != places[which]]
    owners, points = owners[which], points[which]
    is_open = at == queries.opens[owners]
    lists = queries.entities[at].where(~is_open, graph.num_entities + queries.slots[owners])
    items, pairs = index.near(
        lists, points, limit // (shares[which] * (lengths[owners] - 2).where(~is_open, 1))
    )
    is_shown = index.entries[items, 0] != queries.hidden[owners[pairs]]
    items, pairs = items[is_shown], pairs[is_shown]

    # Find the candidates in those facts.
    facts = index.entries[items, 0].long()
    places, read = expand_ranges(graph.offsets[facts], graph.lengths(facts))
    items, pairs, slots, entities = (
        items[read],
        pairs[read],
        graph.slots[places],
        graph.entities[places],
    )
    asked, given, listed = (
        queries.slots[owners[pairs]],
        queries.pair_slots[at[pairs]],
        index.entries[items, 1].long(),
    )
    same_axis, same_relation, same_column = (index.slots[slots] == index.slots[asked]).T
    is_kept = (slots == asked).where(listed == given, same_axis) & (entities != lists[pairs])
    is_kept &= running_totals(read, is_kept.long()) <= MAX_CANDIDATES
    kinds = (3 - same_column.long()).masked_fill(same_relation, 1).masked_fill(listed == given, 0)
    seen = Sightings(
        *(
            owners[pairs],
            entities,
            distances(points[pairs], index.points[items]),
            points[pairs] >> 32,
        ),
        *(kinds.masked_fill(is_open[pairs], KINDS), given, listed, slots, facts[read]),
    )
    return Sightings._make(column[is_kept] for column in seen)


def _related(indexes: Indexes, queries: Queries, limit: int) -> tuple[Tensor, ...]:
    """Gives each related fact as its query, its point, its kind, its slot and its id."""
    index, graph, given = (
        indexes.derived(value_index),
        indexes.facts,
        queries.ends - queries.begins - 1,
    )
    axes, (places, owners) = index.slots[queries.slots, 0], queries.given_places()
    entities = queries.entities[places]
    counts = graph.degrees(entities).minimum(READ * limit // given[owners]) * (axes[owners] >= 0)
    items, which = expand_ranges(graph.member_offsets[entities], counts)
    read = owners[which] << 32 | graph.members[items]
    read = read[numbered(read)[1]]
    read = read[read % 2**32 != queries.hidden[read >> 32]]
    readers, facts = read >> 32, read % 2**32

    at, which = expand_ranges(graph.offsets[facts], graph.lengths(facts))
    is_given = torch.isin(readers[which] << 32 | graph.entities[at], owners << 32 | entities)
    points = index.points_of(graph.slots[at], graph.entities[at])
    is_value = points >> 32 == axes[readers[which]]
    is_value &= running_totals(which, is_value.long()) == 1
    shared = sums_by(which, is_given.long(), len(facts))[which[is_value]]
    readers, facts, slots = (
        readers[which[is_value]],
        facts[which[is_value]],
        graph.slots[at[is_value]],
    )
    is_alike = slots == queries.slots[readers]
    order = by_priority(readers, 2 * shared + is_alike)
    order = order[running_totals(readers[order], torch.ones_like(order)) <= RELATED]
    kinds = 2 * (2 * shared <= given[readers]) + ~is_alike
    return tuple(column[order] for column in (readers, points[is_value], kinds, slots, facts))


def inputs_reference(indexes: Indexes, queries: Queries, ids: Tensor, limit: int) -> Tensor:
    index, width = indexes.derived(value_index), ids.shape[1]
    out = torch.zeros(ids.numel() * (KINDS + 2), SCALES, dtype=torch.float32)
    askers, candidates = torch.arange(len(ids)).repeat_interleave(width), ids.flatten()
    is_ordered = index.slots[queries.slots, 0] >= 0
    own_points = index.points_of(queries.slots[askers], candidates).where(candidates >= 0, -1)

    def add(rows: Tensor, sums: Tensor | int, axes: Tensor, away: Tensor) -> None:
        out.index_add_(0, rows * (KINDS + 2) + sums, index.decays(axes, away))

    def paired(owners: Tensor, is_wanted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Pairs each wanted candidate with each item of its query, and counts those items."""
        offsets = offsets_by(owners, len(ids))
        items, rows = expand_ranges(offsets[askers], offsets.diff()[askers] * is_wanted)
        return items, rows, offsets.diff()[askers[rows]]

    def add_activity(
        rows: Tensor, counts: Tensor, entities: Tensor, slots: Tensor, points: Tensor
    ) -> None:
        items, which = index.near(entities, points, ACTIVITY // (2 * counts))
        is_shown = index.entries[items, 0] != queries.hidden[askers[rows[which]]]
        for number, kept in enumerate(
            [is_shown, is_shown & (index.entries[items, 1] == slots[which])]
        ):
            starts, ends = points[which[kept]], index.points[items[kept]]
            add(rows[which[kept]], KINDS + number, starts >> 32, distances(starts, ends))

    # These are the queries whose open slot is not ordered.
    seen = _near(indexes, queries, limit)
    is_counted = (seen.kinds < KINDS) & ~is_ordered[seen.queries]
    which, places = torch.nonzero(
        (ids[seen.queries] == seen.candidates[:, None]) & is_counted[:, None]
    ).T
    add(
        seen.queries[which] * width + places,
        seen.kinds[which],
        seen.axes[which],
        seen.distances[which],
    )
    _, owners, points = _given_values(indexes, queries)
    items, rows, counts = paired(owners, (candidates >= 0) & ~is_ordered[askers])
    add_activity(rows, counts, candidates[rows], queries.slots[askers[rows]], points[items])

    # These are the others.
    owners, points, kinds, *_ = _related(indexes, queries, limit)
    items, rows, _ = paired(owners, own_points >= 0)
    add(rows, kinds[items], points[items] >> 32, distances(own_points[rows], points[items]))
    places, owners = queries.given_places()
    items, rows, counts = paired(owners, own_points >= 0)
    given = queries.entities[places[items]], queries.pair_slots[places[items]]
    add_activity(rows, counts, *given, own_points[rows])
    return out.view(*ids.shape, COLUMNS)
