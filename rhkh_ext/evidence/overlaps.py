"""Overlaps: the entities that share a training fact with a query's entities.

csrc/ops/overlap_evidence.h defines the links.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.evidence import parts
from rhkh_ext.evidence.links import LinkList, Links
from rhkh_ext.evidence.source import Reason, Source
from rhkh_ext.graph.fact_index import FactIndex
from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import expand_ranges, numbered, running_totals, sums_by
from rhkh_ext.graph.queries import Queries, key_terms
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import has_kernels

LIMIT = 2048  # how many positions of training facts one query may read


class Overlaps(Source):
    """With the option `parts`, it also gives the combiner the counts of parts.py."""

    name, beta = "overlaps", 0.5

    @classmethod
    def options_for(cls, indexes: Indexes) -> dict[str, int]:
        return {"parts": 1} if parts.suits(indexes) else {}

    @property
    def num_inputs(self) -> int:
        return parts.COLUMNS if self.options else 0

    def inputs(self, indexes: Indexes, queries: Queries, ids: Tensor) -> Tensor:
        return parts.part_counts(indexes, queries, ids)

    def links(self, indexes: Indexes, queries: Queries) -> Links:
        return overlap_evidence(indexes, queries)

    def reasons(self, indexes: Indexes, query: Queries) -> Iterator[Reason]:
        seen = sightings(indexes.facts, query)
        links, which = _counted(indexes, query, seen)
        shares = (self.terms(links) / which.bincount())[which]
        order = (2 * seen.shared + seen.known).argsort(descending=True, stable=True)
        columns = (column[order].tolist() for column in (seen.candidates, shares, seen.facts))
        for candidate, share, fact in zip(*columns, strict=True):
            yield Reason(candidate, share, [fact] if fact >= 0 else [])


class Sightings(NamedTuple):
    """Each time that a query meets a candidate."""

    queries: Tensor
    candidates: Tensor
    keys: Tensor  # the pattern
    slots: Tensor  # the candidate's slot in the fact, or -1 if the candidate is in the query itself
    shared: Tensor  # how many of the fact's positions hold one of the query's entities
    known: Tensor  # 1 if the fact is the query with the candidate as its answer
    facts: Tensor  # -1 if the candidate is in the query itself


def overlap_evidence(indexes: Indexes, queries: Queries, limit: int = LIMIT) -> Links:
    op, index = "overlap_evidence", indexes.facts
    checked = queries.for_kernel(indexes.graph)
    if limit < 0:
        raise ValueError(f"{op}: limit is {limit}, below 0")
    if not has_kernels(CPU):
        return reference(indexes, queries, limit)
    arguments = *index, *checked, *_slot_table(indexes), limit
    return Links.from_kernel(op, queries.size, limit + queries.max_length, *arguments)


def reference(indexes: Indexes, queries: Queries, limit: int) -> Links:
    seen = sightings(indexes.facts, queries, limit)
    return _counted(indexes, queries, seen)[0].packed(queries.size)


def _slot_table(indexes: Indexes) -> tuple[Tensor, Tensor]:
    """Gives each slot's relation, and that relation's arity."""
    relations = indexes.graph.slot_relations
    return relations, torch.tensor([*indexes.graph.arities, 1])[relations]


def _counted(indexes: Indexes, queries: Queries, seen: Sightings) -> tuple[LinkList, Tensor]:
    """Merges equal sightings into links, and says which link each sighting went to."""
    relations, arities = _slot_table(indexes)
    asking, in_fact = queries.slots[seen.queries], seen.slots >= 0
    likeness = (in_fact & (relations[seen.slots] == relations[asking])).long()
    likeness += (seen.slots == asking).long() + seen.known
    arity = torch.where(in_fact, arities[seen.slots], 1)
    kinds = (arities[asking] << 48) + (arity << 32) + (seen.shared << 8) + likeness
    keys = splitmix64(torch.stack([seen.keys, ~kinds], 1))
    distinct = (keys[:, 0] + seen.candidates).unique(return_inverse=True)[1]
    which, firsts = numbered(seen.queries << 32 | distinct)
    logs = which.bincount().double().log()
    features = torch.stack([torch.ones_like(logs), logs], 1)
    return LinkList(seen.queries[firsts], seen.candidates[firsts], keys[firsts], features), which


def sightings(index: FactIndex, queries: Queries, limit: int = LIMIT) -> Sightings:
    """Lists what `overlap_evidence` counts, query after query."""
    # List each query's distinct entities, with a hash of the roles that they have in it.
    at, asker = queries.given_places()
    which, firsts = numbered(asker << 32 | queries.entities[at])
    places = sums_by(which, splitmix64(queries.roles[at] + 1), len(firsts))
    own, holder = queries.entities[at][firsts], asker[firsts]
    degrees = index.degrees(own)
    order = (holder << 32 | degrees).argsort(stable=True)
    own, holder, places, degrees = own[order], holder[order], places[order], degrees[order]

    # List their facts, as far as the limit allows.
    lengths = degrees.clamp(max=limit)
    lengths *= running_totals(holder, (lengths - 1).clamp(min=0)) - lengths <= limit
    at, source = expand_ranges(index.member_offsets[own], lengths)
    facts, reader = index.members[at], holder[source]
    is_seen = facts != queries.hidden[reader]
    arities = index.offsets[facts + 1] - index.offsets[facts]
    kept = torch.nonzero(is_seen & (running_totals(reader, arities * is_seen) <= limit))[:, 0]
    kept = kept[numbered(reader[kept] << 32 | facts[kept])[1]]
    facts, reader = facts[kept], reader[kept]

    # Find which of the query's entities each position of those facts holds.
    at, owners = expand_ranges(index.offsets[facts], arities[kept])
    entities, slots, asker = index.entities[at], index.slots[at], reader[owners]
    stored, order = (holder << 32 | own).sort()
    match = torch.searchsorted(stored, asker << 32 | entities).clamp(max=len(stored) - 1)
    is_own = stored[match] == asker << 32 | entities
    placements = sums_by(owners, is_own * places[order[match]] * splitmix64(~slots), len(facts))
    shared = sums_by(owners, is_own.long(), len(facts))

    # A fact is known if it has the query's key once one of its positions is opened.
    hashes = key_terms(slots, entities)
    keys = sums_by(owners, hashes, len(facts))[owners] - hashes + key_terms(slots, -1)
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
