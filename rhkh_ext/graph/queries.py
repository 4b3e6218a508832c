"""A query is a fact with one position left open. Queries are kept on the CPU."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.lists import expand_ranges, offsets_from

FACTS_CHUNK = 1 << 20


def query_places(facts: Facts) -> Ids:
    """Says which positions are queries: the open ones (entity -1), or all if none is open."""
    is_open = facts.entities < 0
    return np.flatnonzero(is_open == is_open.any())


def pair_hashes(slots: Tensor, entities: Tensor) -> Tensor:
    """Hashes (slot, entity) pairs. The entity of an open position is -1."""
    return splitmix64((slots << 32) + entities + 1)


def key_terms(slots: Tensor, entities: Tensor | int) -> Tensor:
    """Hashes (slot, entity) pairs so that their sums can serve as keys.

    `pair_hashes` cannot: SplitMix64's finaliser often maps 2x to twice the hash of x, so a pair
    that occurs twice would equal another pair. The offset puts every such 2x out of range.
    """
    return pair_hashes(slots + 0x9E3779B9, torch.as_tensor(entities))


def query_keys(facts: Facts, graph: Hypergraph) -> Tensor:
    """Hashes the query at each position to 64 bits.

    The key is the sum of the query's `key_terms`, so the order of the pairs does not matter. A
    million queries against a million facts meet a false match with odds of about 1 in 10^7.
    """
    keys = []
    for start in range(0, max(len(facts), 1), FACTS_CHUNK):
        some = facts if len(facts) <= FACTS_CHUNK else facts[start : start + FACTS_CHUNK]
        slots = torch.from_numpy(graph.slots_of(some))
        terms = key_terms(slots, torch.tensor(some.entities))
        totals = offsets_from(terms)[torch.tensor(some.offsets)].diff()
        keys.append(totals[torch.from_numpy(some.owners)] - terms + key_terms(slots, -1))
    return torch.cat(keys)


class Queries(NamedTuple):
    """Query `q` is the pairs `begins[q]:ends[q]`, with the one at `opens[q]` left open."""

    # These three have one value for each position.
    entities: Tensor  # -1 where the entity is unknown
    roles: Tensor
    pair_slots: Tensor
    # The rest have one value for each query.
    begins: Tensor
    ends: Tensor
    opens: Tensor
    slots: Tensor
    hidden: Tensor  # a fact of the graph that the query must not see, or -1
    keys: Tensor  # see `query_keys`

    @classmethod
    def of(
        cls, facts: Facts, graph: Hypergraph, hidden: Ids | None = None, places: Ids | None = None
    ) -> Queries:
        """Makes a query of each of the positions `places`, which are by default `query_places`.

        `hidden` names, for each of `facts`, a fact of the graph to hide from its queries, or -1.
        """
        opens, slots = query_places(facts) if places is None else places, graph.slots_of(facts)
        owners = facts.owners[opens]
        columns = (
            *(facts.entities, facts.roles, slots),
            *(facts.offsets[owners], facts.offsets[owners + 1], opens, slots[opens]),
            np.full(len(opens), -1) if hidden is None else hidden[owners],
        )
        keys = query_keys(facts, graph)[torch.from_numpy(opens)]
        return cls._make([*(torch.tensor(column) for column in columns), keys])

    @property
    def size(self) -> int:
        return len(self.slots)

    @property
    def answers(self) -> Tensor:
        return self.entities[self.opens]

    @property
    def max_length(self) -> int:
        return int((self.ends - self.begins).max()) if self.size else 1

    def pick(self, rows: Tensor | slice) -> Queries:
        return Queries._make([*self[:3], *(column[rows] for column in self[3:])])

    def given_places(self, most: int | None = None) -> tuple[Tensor, Tensor]:
        """Gives the positions of every query's first given entities, and the query of each."""
        counts = (self.ends - self.begins - 1).clamp(min=0, max=most)
        places, owners = expand_ranges(self.begins, counts)
        return places + (places >= self.opens[owners]), owners

    def for_kernel(self, graph: Hypergraph) -> tuple[Tensor | int, ...]:
        """Gives the C++ struct `Queries`, and the bounds that the binding checks it against."""
        bounds = graph.num_entities, graph.num_slots, len(graph.facts)
        return *self[:3], torch.stack(self[3:], 1), *bounds
