"""The two ops that turn the links of all sources into numbers for candidates.

csrc/ops/links.h defines them.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from rhkh_ext.evidence.links import Links
from rhkh_ext.evidence.source import Source, for_kernel
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import expand_ranges, numbered, offsets_by, sums_by
from rhkh_ext.graph.queries import Queries, pair_hashes
from rhkh_ext.graph.role_counts import MAX_SLOTS
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.binding import launch
from rhkh_ext.ops.checks import check_range
from rhkh_ext.ops.target_scores import Shifts

# The columns of `describe_candidates`: these for each source, and then the others.
BY_SOURCE = ("sum", "largest term", "links", "second features")
OTHERS = ("count in role", "degree", "in query", "largest affinity", "mean affinity")


def sum_links(sources: Sequence[Source], links: Sequence[Links], betas: Tensor) -> Shifts:
    """Gives what to add to the scores of each query's candidates."""
    if not has_kernels(CPU):
        return sum_links_reference(sources, links, betas)
    room = sum(int(own.sizes.sum()) for own in links)
    offsets = torch.empty(len(links[0].sizes) + 1, dtype=torch.int64)
    ids, sums = offsets.new_empty(room), offsets.new_empty(room, dtype=torch.float32)
    launch("sum_links", betas.double(), *for_kernel(sources, links), offsets, ids, sums)
    return Shifts(offsets, ids[: offsets[-1]], sums[: offsets[-1]])


def sum_links_reference(sources: Sequence[Source], links: Sequence[Links], betas: Tensor) -> Shifts:
    lists = [own.unpacked() for own in links]
    terms = torch.cat([b * s.terms(own) for b, s, own in zip(betas, sources, lists, strict=True)])
    pairs = torch.cat([own.queries << 32 | own.candidates for own in lists])
    order = (pairs >> 32).argsort(stable=True)
    which, firsts = numbered(pairs[order])
    pairs, sums = pairs[order][firsts], sums_by(which, terms[order], len(firsts))
    return Shifts(offsets_by(pairs >> 32, len(links[0].sizes)), pairs % 2**32, sums.float())


def describe_candidates(
    indexes: Indexes,
    queries: Queries,
    sources: Sequence[Source],
    links: Sequence[Links],
    ids: Tensor,
) -> Tensor:
    """Gives the columns above for the distinct `ids` of each query, `(queries, K, columns)`."""
    op, roles = "describe_candidates", indexes.roles
    checked = queries.for_kernel(indexes.graph)
    check_range(op, "ids", ids, -1, indexes.graph.num_entities)
    if not has_kernels(CPU):
        return describe_reference(indexes, queries, sources, links, ids)
    out = torch.empty(*ids.shape, len(BY_SOURCE) * len(sources) + len(OTHERS), dtype=torch.float32)
    statistics = roles.offsets, roles.slots, roles.counts, indexes.degrees, roles.together
    launch(op, *checked, *for_kernel(sources, links), *statistics, ids, out)
    return out


def describe_reference(
    indexes: Indexes,
    queries: Queries,
    sources: Sequence[Source],
    links: Sequence[Links],
    ids: Tensor,
) -> Tensor:
    owners, entities = torch.arange(len(ids)).repeat_interleave(ids.shape[1]), ids.flatten()
    total, columns = len(entities), []

    def largest(places: Tensor, values: Tensor) -> Tensor:
        return values.new_zeros(total).scatter_reduce(0, places, values, "amax")

    for source, packed in zip(sources, links, strict=True):
        own = packed.unpacked()
        which, place = torch.nonzero(ids[own.queries] == own.candidates[:, None]).T
        places, terms = own.queries[which] * ids.shape[1] + place, source.terms(own)[which]
        columns += [sums_by(places, terms, total), largest(places, terms)]
        columns += [sums_by(places, x, total) for x in (terms**0, own.features[which, 1])]

    # Count the candidate in the graph and in the query's own fact.
    roles, slots, known = indexes.roles, queries.slots[owners], entities.clamp(min=0)
    at, places = expand_ranges(queries.begins[owners], (queries.ends - queries.begins)[owners])
    is_own, hides = queries.entities[at] == entities[places], queries.hidden[owners] >= 0
    in_fact, in_query, in_slot = (
        sums_by(places, (is_own & kept).long(), total)
        for kept in (
            True,
            at != queries.opens[owners[places]],
            queries.pair_slots[at] == slots[places],
        )
    )
    columns += [roles.count(known, slots) - hides * in_slot]
    columns += [indexes.degrees[known] - (hides & (in_fact > 0)).long(), in_query]

    def together(first: Tensor, second: Tensor) -> Tensor:
        return roles.together[pair_hashes(first, second) & (len(roles.together) - 1)]

    lengths = roles.offsets.diff()[known].clamp(max=MAX_SLOTS)
    items, places = expand_ranges(roles.offsets[known], lengths)
    others, is_same = roles.slots[items], roles.slots[items] == slots[places]
    is_counted = sums_by(places, is_same.long(), total)
    both = (together(others, slots[places]) - is_counted[places]).clamp(min=0) * ~is_same
    affinities = both / together(others, others).clamp(min=1)
    means = sums_by(places, affinities, total) / (lengths - is_counted).clamp(min=1)
    columns += [largest(places, affinities), means]
    table = torch.stack([column.float() for column in columns], 1) * (entities >= 0)[:, None]
    return table.view(*ids.shape, len(columns))
