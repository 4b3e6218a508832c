"""Paths: the entities that a chain of training facts joins to a query's entities.

csrc/ops/path_evidence.h defines the links.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.evidence.links import LinkList, Links
from rhkh_ext.evidence.source import Reason, Source, can_read_less
from rhkh_ext.graph.fact_index import FactIndex
from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import by_priority, expand_ranges, numbered, running_totals, sums_by
from rhkh_ext.graph.queries import Queries
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import has_kernels

LIMIT = 512  # how many positions of training facts one query may read in one hop
FEW_BRANCHES = 32  # in a sparse graph, the entity at a random position has at most this mean degree


class Paths(Source):
    name, beta, initial_accumulator = "paths", 0.4, 4.0

    @classmethod
    def options_for(cls, indexes: Indexes) -> dict[str, int] | None:
        """Longer paths pay only where they branch little, and most where facts are binary."""
        if indexes.graph.is_wide_table:  # there a path only leads through chance agreements
            return None
        degrees, limit = indexes.degrees, LIMIT // 2 if can_read_less(indexes) else LIMIT
        if degrees.square().sum() > FEW_BRANCHES * degrees.sum():
            return {"hops": 3, "limit": limit}
        is_deep = indexes.graph.max_arity == 2 and len(degrees) > 1000
        return {"hops": 6, "limit": 2 * limit} if is_deep else {"hops": 4, "limit": limit}

    @property
    def max_links(self) -> int:
        return (self.options["hops"] - 1) * self.options["limit"]

    def links(self, indexes: Indexes, queries: Queries) -> Links:
        return path_evidence(indexes, queries, **self.options)

    def reasons(self, indexes: Indexes, query: Queries) -> Iterator[Reason]:
        """Each link gives the first of its chains of facts, from the query outwards."""
        levels = walk(indexes.facts, query, self.options["hops"], self.options["limit"])
        chains: list[list[list[int]]] = [[[fact] for fact in levels[0].facts.tolist()]]
        for ends in levels[1:]:
            steps = zip(ends.parents.tolist(), ends.facts.tolist(), strict=True)
            chains.append([[*chains[-1][parent], fact] for parent, fact in steps])
        links = self.links(indexes, query).unpacked()
        columns = links.candidates.tolist(), self.terms(links).tolist()
        return map(Reason, *columns, itertools.chain(*chains[1:]))


class Ends(NamedTuple):
    """Where the paths of one length end, query after query."""

    queries: Tensor
    entities: Tensor
    keys: Tensor
    strengths: Tensor
    steps: Tensor  # the slots by which the last fact was entered and left
    facts: Tensor  # the last fact of the first path to arrive
    parents: Tensor  # where that path was a hop earlier, as an index into that hop's `Ends`


def path_evidence(
    indexes: Indexes, queries: Queries, hops: int = 3, limit: int = LIMIT, pooled: int = 1
) -> Links:
    op = "path_evidence"
    checked = queries.for_kernel(indexes.graph)
    if hops < 2 or limit < 0:
        raise ValueError(f"{op}: hops must be at least 2, and limit at least 0")
    if not has_kernels(CPU):
        return reference(indexes, queries, hops, limit, pooled)
    arguments = *indexes.facts, *checked, hops, limit, queries.max_length, bool(pooled)
    return Links.from_kernel(op, queries.size, (hops - 1) * limit, *arguments)


def reference(indexes: Indexes, queries: Queries, hops: int, limit: int, pooled: int) -> Links:
    levels = walk(indexes.facts, queries, hops, limit)[1:]
    lengths = torch.cat([torch.full_like(ends.keys, hop) for hop, ends in enumerate(levels, 2)])
    ends = Ends._make(map(torch.cat, zip(*levels, strict=True)))
    kinds = splitmix64(splitmix64((queries.slots[ends.queries] << 8) + lengths) + ends.steps)
    if pooled:
        which, firsts = numbered(ends.queries << 32 | ends.entities)
        totals = sums_by(which, ends.strengths, len(firsts))[which]
        features = torch.stack([(1000 * totals).log1p() / 3, totals.sqrt()], 1)
        features *= (ends.strengths / totals)[:, None]
    else:
        features = torch.stack([ends.strengths**0.5, ends.strengths**0.25], 1)
    links = LinkList(ends.queries, ends.entities, torch.stack([ends.keys, kinds], 1), features)
    order = ends.queries.argsort(stable=True)
    return LinkList._make(column[order] for column in links).packed(queries.size)


def walk(index: FactIndex, queries: Queries, hops: int, limit: int = LIMIT) -> list[Ends]:
    """Gives the ends after each hop, from the first."""
    at, asker = queries.given_places()
    keys = splitmix64(~((queries.slots[asker] << 32) + queries.roles[at]))
    none = torch.full_like(at, -1)
    levels = [
        Ends(asker, queries.entities[at], keys, torch.ones_like(at).double(), none, none, none)
    ]
    given = asker << 32 | queries.entities[at]
    for hop in range(hops):
        levels.append(_hop(index, levels[-1], queries.hidden, given, limit, hop == 0))
    return levels[1:]


def _hop(
    index: FactIndex, ends: Ends, hidden: Tensor, given: Tensor, limit: int, is_first: bool
) -> Ends:
    degrees = index.degrees(ends.entities)
    order = by_priority(ends.queries, ends.strengths / degrees.clamp(min=1))

    # Choose the facts to cross. At most two of an entity's facts are skipped, so this is enough.
    lengths = degrees[order].clamp(max=limit + 2)
    surely_read = (lengths - 2).clamp(min=0)
    lengths *= running_totals(ends.queries[order], surely_read) - surely_read <= limit
    at, source = expand_ranges(index.member_offsets[ends.entities[order]], lengths)
    facts, parents = index.members[at], order[source]
    is_open = (facts != hidden[ends.queries[parents]]) & (facts != ends.facts[parents])
    arities = index.offsets[facts + 1] - index.offsets[facts]
    kept = is_open & (running_totals(ends.queries[parents], arities * is_open) <= limit)
    facts, parents = facts[kept], parents[kept]

    # A path enters a fact at its entity's first position, and leaves by each other entity's.
    at, crossing = expand_ranges(index.offsets[facts], arities[kept])
    is_entry = index.entities[at] == ends.entities[parents[crossing]]
    entries = index.offsets[facts + 1].scatter_reduce(0, crossing[is_entry], at[is_entry], "amin")
    leaves = ~is_entry & ~torch.isin(
        ends.queries[parents[crossing]] << 32 | index.entities[at], given
    )
    at, crossing = at[leaves], crossing[leaves]
    facts, parents, entities = facts[crossing], parents[crossing], index.entities[at]
    steps = (index.slots[entries[crossing]] << 32) + index.slots[at]
    keys = splitmix64(ends.keys[parents] + steps)

    queries = ends.queries[parents]
    roots = torch.from_numpy(np.sqrt(degrees.numpy()))  # NumPy rounds them exactly, as C++ does
    strengths = ends.strengths if is_first else ends.strengths / roots
    which, firsts = numbered(queries << 32 | (keys + entities).unique(return_inverse=True)[1])
    totals = sums_by(which, strengths[parents], len(firsts))
    return Ends(
        queries[firsts],
        entities[firsts],
        keys[firsts],
        totals,
        steps[firsts],
        facts[firsts],
        parents[firsts],
    )
