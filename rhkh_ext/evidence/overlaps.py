"""The entities that share a training fact with a query's own, and in what pattern."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.graph.fact_index import FactIndex
from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.lists import expand_ranges, numbered, offsets_by, running_totals, sums_by
from rhkh_ext.graph.queries import CPU, Queries, pair_hashes
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.binding import launch

LIMIT = 2048  # positions of training facts that one query may read


class Overlaps(NamedTuple):
    """Three lists, query after query. A link joins a candidate to a pattern of the same query."""

    candidate_offsets: Tensor  # (queries + 1,)
    pattern_offsets: Tensor
    link_offsets: Tensor
    candidates: Tensor  # entities, distinct within a query
    keys: Tensor  # of each pattern: a hash of both slots and of where the query's entities sit
    slots: Tensor  # of each pattern: the candidate's in the fact, or -1 if it is in the query
    shared: Tensor  # of each pattern: the fact's positions that hold one of the query's entities
    known: Tensor  # of each pattern: 1 if the fact is the query, with the candidate as its answer
    link_candidates: Tensor  # int32: places in `candidates`
    link_patterns: Tensor  # int32: places in `keys`
    link_counts: Tensor  # int32: how often the two met


class Sightings(NamedTuple):
    """Each time that a query meets a candidate."""

    queries: Tensor
    candidates: Tensor
    keys: Tensor
    slots: Tensor
    shared: Tensor
    known: Tensor
    facts: Tensor  # -1 where the candidate is in the query itself


def overlap_evidence(index: FactIndex, queries: Queries, limit: int = LIMIT) -> Overlaps:
    """Reads the facts of each query's entities, rarest entity first, up to `limit` positions.

    Their other entities and the query's own are its candidates. All tensors are on the CPU, and
    memory is of the order of `queries × limit`.
    """
    op, count = "overlap_evidence", len(queries.slots)
    checked = queries.for_kernel(op, index.num_entities)
    if limit < 0:
        raise ValueError(f"{op}: limit is {limit}, below 0")
    if not has_kernels(CPU):
        return reference(index, queries, limit)

    room = limit + queries.max_length
    offsets = torch.empty(3, count + 1, dtype=torch.int64)
    candidates = torch.empty(count, room, dtype=torch.int64)
    patterns = torch.empty(count * room, 4, dtype=torch.int64)
    links = torch.empty(3, count * room, dtype=torch.int32)
    outputs = offsets, candidates, patterns, links
    launch(op, *index, *checked, limit, *outputs)
    sizes = offsets[:, -1].tolist()
    lists = [candidates.view(-1)[: sizes[0]], *patterns[: sizes[1]].T, *links[:, : sizes[2]]]
    return Overlaps._make([*offsets, *lists])


def reference(index: FactIndex, queries: Queries, limit: int) -> Overlaps:
    seen = sightings(index, queries, limit)
    candidate, candidates = numbered(seen.queries << 32 | seen.candidates)
    pattern, patterns = numbered(seen.queries << 32 | seen.keys.unique(return_inverse=True)[1])
    link, links = numbered(pattern << 32 | candidate)
    count = len(queries.slots)
    return Overlaps._make(
        [
            *(offsets_by(seen.queries[i], count) for i in (candidates, patterns, links)),
            seen.candidates[candidates],
            *(column[patterns] for column in (seen.keys, seen.slots, seen.shared, seen.known)),
            *(column.int() for column in (candidate[links], pattern[links], link.bincount())),
        ]
    )


def sightings(index: FactIndex, queries: Queries, limit: int = LIMIT) -> Sightings:
    """What `overlap_evidence` counts, query after query."""
    # Each query's distinct entities, with a hash of their places in it.
    at, asker = queries.given_places()
    which, firsts = numbered(asker << 32 | queries.entities[at])
    places = sums_by(which, splitmix64(queries.roles[at] + 1), len(firsts))
    own, holder = queries.entities[at][firsts], asker[firsts]
    degrees = index.degrees(own)
    order = (holder << 32 | degrees).argsort(stable=True)
    own, holder, places, degrees = own[order], holder[order], places[order], degrees[order]

    # Their facts, as far as the limit allows. Lists that start beyond it are not even opened.
    lengths = degrees.clamp(max=limit)
    lengths *= running_totals(holder, (lengths - 1).clamp(min=0)) - lengths <= limit
    at, source = expand_ranges(index.member_offsets[own], lengths)
    facts, reader = index.members[at], holder[source]
    is_seen = facts != queries.hidden[reader]
    arities = index.offsets[facts + 1] - index.offsets[facts]
    kept = torch.nonzero(is_seen & (running_totals(reader, arities * is_seen) <= limit))[:, 0]
    kept = kept[numbered(reader[kept] << 32 | facts[kept])[1]]
    facts, reader = facts[kept], reader[kept]

    # Each position of those facts, and which of the query's entities it holds.
    at, owners = expand_ranges(index.offsets[facts], arities[kept])
    entities, slots, asker = index.entities[at], index.slots[at], reader[owners]
    stored, order = (holder << 32 | own).sort()
    match = torch.searchsorted(stored, asker << 32 | entities).clamp(max=len(stored) - 1)
    is_own = stored[match] == asker << 32 | entities
    placements = sums_by(owners, is_own * places[order[match]] * splitmix64(~slots), len(facts))
    shared = sums_by(owners, is_own.long(), len(facts))

    # A fact is known if it has the query's key once one of its positions is opened.
    hashes = pair_hashes(slots, entities)
    keys = sums_by(owners, hashes, len(facts))[owners] - hashes + splitmix64(slots << 32)
    is_open = keys == queries.keys[asker]
    is_open &= running_totals(owners, is_open.long()) == 1
    known = sums_by(owners, is_open.long(), len(facts))[owners] > 0

    none, zero = torch.full_like(own, -1), torch.zeros_like(own)
    in_query = Sightings(holder, own, places, none, zero, zero, none)
    lengths = (queries.ends - queries.begins)[asker]
    resized = (slots == queries.slots[asker]) & (index.lengths(facts)[owners] != lengths)
    keys, counted = (
        placements[owners] + slots + (resized.long() << 31),
        torch.where(known, is_open, ~is_own),
    )
    in_facts = Sightings(asker, entities, keys, slots, shared[owners], known, facts[owners])
    both = [torch.cat([a, b[counted]]) for a, b in zip(in_query, in_facts, strict=True)]
    order = both[0].argsort(stable=True)
    seen = Sightings._make(column[order] for column in both)
    return seen._replace(keys=seen.keys + (queries.slots[seen.queries] << 32))
