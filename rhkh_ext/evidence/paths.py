"""The entities that a chain of training facts joins to a query's own, and through which slots."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.evidence.links import Links
from rhkh_ext.graph.fact_index import FactIndex
from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.lists import (
    by_priority,
    expand_ranges,
    numbered,
    offsets_by,
    running_totals,
    sums_by,
)
from rhkh_ext.graph.queries import CPU, Queries
from rhkh_ext.ops.backend import has_kernels

LIMIT = 512  # positions of training facts that one query may read in one hop


class Ends(NamedTuple):
    """Where the paths of one length end, query after query."""

    queries: Tensor
    entities: Tensor
    keys: Tensor
    strengths: Tensor
    facts: Tensor  # the last fact of the first path to arrive
    parents: Tensor  # and where that path was a hop earlier, as a place in that hop's `Ends`


def path_evidence(index: FactIndex, queries: Queries, hops: int = 3, limit: int = LIMIT) -> Links:
    """The chains of 2 to `hops` facts, shortest first, that lead away from each query's entities.

    A link's key is a hash of the slots on its way. Its strength sums, over the chains with that
    key and end, the product of `degree^-½` of the entities in between. Each hop reads `limit`
    positions, going on from the links with the most strength for their entity's degree.
    """
    op = "path_evidence"
    checked = queries.for_kernel(op, index.num_entities)
    if hops < 2 or limit < 0:
        raise ValueError(f"{op}: hops must be at least 2, and limit at least 0")
    if not has_kernels(CPU):
        return reference(index, queries, hops, limit)
    arguments = *index, *checked, hops, limit, queries.max_length
    return Links.from_kernel(op, len(queries.slots), (hops - 1) * limit, *arguments)


def reference(index: FactIndex, queries: Queries, hops: int, limit: int) -> Links:
    ends = Ends._make(map(torch.cat, zip(*walk(index, queries, hops, limit)[1:], strict=True)))
    order = ends.queries.argsort(stable=True)
    offsets = offsets_by(ends.queries[order], len(queries.slots))
    return Links(offsets, ends.entities[order], ends.keys[order], ends.strengths[order])


def walk(index: FactIndex, queries: Queries, hops: int, limit: int = LIMIT) -> list[Ends]:
    """The ends after each hop, from the first."""
    at, asker = queries.given_places()
    keys = splitmix64(~((queries.slots[asker] << 32) + queries.roles[at]))
    none = torch.full_like(at, -1)
    levels = [Ends(asker, queries.entities[at], keys, torch.ones_like(at).double(), none, none)]
    given = asker << 32 | queries.entities[at]
    for hop in range(hops):
        levels.append(_hop(index, levels[-1], queries.hidden, given, limit, hop == 0))
    return levels[1:]


def _hop(
    index: FactIndex, ends: Ends, hidden: Tensor, given: Tensor, limit: int, is_first: bool
) -> Ends:
    degrees = index.degrees(ends.entities)
    order = by_priority(ends.queries, ends.strengths / degrees.clamp(min=1))

    # The facts to cross. A list skips two at most, so those beyond the limit are not even opened.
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
    keys = splitmix64(ends.keys[parents] + (index.slots[entries[crossing]] << 32) + index.slots[at])

    queries = ends.queries[parents]
    roots = torch.from_numpy(np.sqrt(degrees.numpy()))  # NumPy rounds them exactly, as C++ does
    strengths = ends.strengths if is_first else ends.strengths / roots
    which, firsts = numbered(queries << 32 | (keys + entities).unique(return_inverse=True)[1])
    totals = sums_by(which, strengths[parents], len(firsts))
    return Ends(
        queries[firsts], entities[firsts], keys[firsts], totals, facts[firsts], parents[firsts]
    )
