"""Pairs: a weight for each given (role, entity) with each of the open role's usual answers.

This is logistic regression, which suits tables. csrc/ops/pair_evidence.h defines the links.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from rhkh_ext.evidence.links import LinkList, Links
from rhkh_ext.evidence.source import Reason, Source
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import expand_ranges, offsets_from, sums_by
from rhkh_ext.graph.queries import Queries, pair_hashes
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import has_kernels

LIMIT = 2048  # how many links one query may have
MAX_ANSWERS = 256  # how many usual answers one role may have
MIN_COUNT = 3  # a rarer answer gives too few examples to learn from


class Pairs(Source):
    name, beta = "pairs", 0.3

    @classmethod
    def options_for(cls, indexes: Indexes) -> dict[str, int] | None:
        return {} if len(indexes.derived(usual_answers)[1]) else None

    def links(self, indexes: Indexes, queries: Queries) -> Links:
        return pair_evidence(indexes, queries)

    def reasons(self, indexes: Indexes, query: Queries) -> Iterator[Reason]:
        """A weight sums up many facts, so none is named."""
        links = self.links(indexes, query).unpacked()
        places = query.given_places()[0]
        places = places.repeat_interleave(len(links.candidates) // len(places))
        columns = (x.tolist() for x in (links.candidates, self.terms(links), places))
        return (Reason(c, term, [], place) for c, term, place in zip(*columns, strict=True))


def usual_answers(indexes: Indexes) -> tuple[Tensor, Tensor]:
    """Lists each slot's most frequent entities, if they fill it in at least half of its facts.

    A binary relation gets none, because there a pair is a whole fact and cannot recur.
    """
    graph, (offsets, entities, counts) = indexes.graph, indexes.roles.by_slot
    items, slots = expand_ranges(offsets[:-1], offsets.diff().clamp(max=MAX_ANSWERS))
    is_usual = counts[items] >= MIN_COUNT
    covered = sums_by(slots, counts[items] * is_usual, graph.num_slots)
    is_wide = torch.tensor([*graph.arities, 0])[graph.slot_relations] > 2
    is_usual &= (is_wide & (2 * covered >= indexes.roles.sizes))[slots]
    sizes = torch.bincount(slots[is_usual], minlength=graph.num_slots)
    return offsets_from(sizes), entities[items[is_usual]]


def pair_evidence(indexes: Indexes, queries: Queries, limit: int = LIMIT) -> Links:
    checked = queries.for_kernel(indexes.graph)
    if not has_kernels(CPU):
        return reference(indexes, queries, limit)
    usual = indexes.derived(usual_answers)
    return Links.from_kernel("pair_evidence", queries.size, limit, *checked, *usual)


def reference(indexes: Indexes, queries: Queries, limit: int) -> Links:
    offsets, usual = indexes.derived(usual_answers)
    room = limit // (queries.ends - queries.begins - 1).clamp(min=1)
    sizes = offsets.diff()[queries.slots].minimum(room)
    places, owners = queries.given_places()
    items, which = expand_ranges(offsets[queries.slots[owners]], sizes[owners])
    slots, entities = queries.pair_slots[places], queries.entities[places]
    given = [pair_hashes(slots, ids) >> 32 for ids in (entities, torch.full_like(entities, -1))]
    answers = pair_hashes(queries.slots[owners[which]], usual[items])
    keys = torch.stack(given, 1)[which] + answers[:, None]
    features = torch.tensor([1, 0]).expand(len(items), 2)
    return LinkList(owners[which], usual[items], keys, features).packed(queries.size)
