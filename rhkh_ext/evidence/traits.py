"""Traits: what a query's entities and their answers have in common with each candidate.

csrc/ops/trait_inputs.h defines the index, and the inputs that the combiner gets.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.graph.hashing import shuffled_places
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import expand_ranges, offsets_by, offsets_from, sums_by
from rhkh_ext.graph.queries import Queries
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import has_kernels, native
from rhkh_ext.ops.binding import launch
from rhkh_ext.ops.checks import check_range

COLUMNS, MAX_GIVEN, NEIGHBOURS = native.trait_constants
LIMIT = 128  # how many traits of an entity are read
MAX_LIMIT, MAX_SAMPLE = 4096, 128  # `sample` is how many holders of a trait are read
SEVERAL_FACTS = -2  # stands for the fact of an edge that no single fact can hide
MAX_POSITIONS = 6  # only a fact's first positions make edges
MAX_EDGES = 1 << 23  # a larger graph goes without traits, since their index would cost too much


class TraitIndex(NamedTuple):
    entity_groups: Tensor
    types: Tensor
    group_offsets: Tensor
    ends: Tensor  # (edges, 2): the entity and the fact
    offsets: Tensor
    traits: Tensor  # (edges, 4): the holders' group, the entity, the fact, the holders' count


def suits(indexes: Indexes) -> bool:
    """In a wide table every entity is a hub, and the pairs already say all that traits would."""
    read = indexes.graph.facts.arities.clip(max=MAX_POSITIONS)
    return 0 < (read * (read - 1)).sum() <= MAX_EDGES and not indexes.graph.is_wide_table


def trait_index(indexes: Indexes) -> TraitIndex:
    index, roles = indexes.facts, indexes.graph.num_slots
    count, lengths = indexes.graph.num_entities, index.offsets.diff().clamp(max=MAX_POSITIONS)
    places, owners = expand_ranges(index.offsets[:-1], lengths)
    others, which = expand_ranges(places + 1, (index.offsets[:-1] + lengths)[owners] - places - 1)
    # The second half has the same edges as the first, in the other direction.
    starts, ends = torch.cat([places[which], others]), torch.cat([others, places[which]])
    facts = owners[which].repeat(2)

    # Group the edges by start and type, and merge equal ones. A seat is an entity in one slot.
    names, seats = _numbered(index.entities * roles + index.slots)
    keys, groups = _numbered(seats[starts] * roles + index.slots[ends])
    shuffled = shuffled_places(count)
    entities, holder_groups = index.entities[ends], groups.roll(len(others))
    pairs = groups * count + shuffled[entities]
    order = torch.from_numpy(pairs.numpy().argsort())
    firsts = offsets_from(pairs[order].unique_consecutive(return_counts=True)[1])[:-1]
    # One fact makes an edge twice if it repeats an entity in a role, and it can still be hidden.
    makers = facts[order].numpy()
    least, most = (f.reduceat(makers, firsts.numpy()) for f in (np.minimum, np.maximum))
    facts, order = torch.from_numpy(np.where(least == most, least, SEVERAL_FACTS)), order[firsts]
    groups, entities, holder_groups = groups[order], entities[order], holder_groups[order]

    # List each entity's traits with its types in turn, so that a sample has some of every type.
    seats, group_offsets = names[keys // roles], offsets_by(groups, len(keys))
    entity_groups = offsets_by(seats // roles, count)
    offsets, numbers = group_offsets[entity_groups], torch.arange(len(groups))
    turns = (seats // roles)[groups] * count + numbers - group_offsets[groups]
    traits = torch.stack([holder_groups, entities, facts, group_offsets.diff()[holder_groups]], 1)
    traits, types = traits.int(), seats % roles * roles + keys % roles
    in_turn = traits[torch.from_numpy(turns.numpy().argsort(kind="stable"))]
    return TraitIndex(entity_groups, types, group_offsets, traits[:, 1:3].clone(), offsets, in_turn)


def _numbered(values: Tensor) -> tuple[Tensor, Tensor]:
    """Gives the sorted distinct values, and each value's number. NumPy is quicker than torch."""
    distinct, numbers = np.unique(values.numpy(), return_inverse=True)
    return torch.from_numpy(distinct), torch.from_numpy(numbers)


def trait_inputs(
    indexes: Indexes, queries: Queries, ids: Tensor, limit: int = LIMIT, sample: int = LIMIT // 4
) -> Tensor:
    op, index = "trait_inputs", indexes.derived(trait_index)
    checked = queries.for_kernel(indexes.graph)
    check_range(op, "ids", ids, -1, indexes.graph.num_entities)
    if not (1 <= limit <= MAX_LIMIT and 1 <= sample <= MAX_SAMPLE):
        raise ValueError(f"{op}: limit must be 1 to {MAX_LIMIT}, and sample 1 to {MAX_SAMPLE}")
    if not has_kernels(CPU):
        return reference(indexes, queries, ids, limit, sample)
    out = torch.empty(*ids.shape, COLUMNS, dtype=torch.float32)
    launch(op, *index, indexes.graph.num_slots, *checked, limit, sample, ids, out)
    return out


def reference(indexes: Indexes, queries: Queries, ids: Tensor, limit: int, sample: int) -> Tensor:
    index, roles = indexes.derived(trait_index), indexes.graph.num_slots
    sizes, width, total = index.offsets.diff(), ids.shape[1], ids.numel()
    group_keys = torch.repeat_interleave(index.entity_groups.diff()) * roles**2 + index.types

    def lengths_of(offsets: Tensor, lists: Tensor) -> Tensor:
        """The list -1 is empty."""
        return offsets.diff(append=offsets[-1:])[lists]

    def read(
        items: Tensor, offsets: Tensor, lists: Tensor, most: Tensor | int, askers: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Gives the items of some lists that the askers may see, and the list of each."""
        lengths = lengths_of(offsets, lists).minimum(torch.as_tensor(most))
        at, owners = expand_ranges(offsets[lists], lengths)
        facts = items[at, 1 if items is index.ends else 2]
        is_seen = facts != queries.hidden[askers[owners]]
        return items[at[is_seen]].long().T, owners[is_seen]

    def find(keys: Tensor, wanted: Tensor) -> Tensor:
        """Gives the place of each wanted key, or -1."""
        keys, order = torch.cat([keys, keys.new_full((1,), 2**62)]).sort()
        at = torch.searchsorted(keys, wanted)
        return order[at].where(keys[at] == wanted, -1)

    def largest(at: Tensor, values: Tensor) -> Tensor:
        return values.new_zeros(total).scatter_reduce(0, at, values, "amax")

    def sums(at: Tensor, values: Tensor) -> Tensor:
        return sums_by(at, values.double(), total)

    def by_query(askers: Tensor, values: Tensor) -> Tensor:
        return sums_by(askers, values, len(ids)).repeat_interleave(width) + 1e-9

    places, asker = queries.given_places(MAX_GIVEN)
    counts = asker.bincount(minlength=queries.size)
    given, limits = queries.entities[places], limit // counts[asker]
    types = queries.pair_slots[places] * roles + queries.slots[asker]
    cells = torch.arange(len(ids)).repeat_interleave(width) << 32 | ids.flatten() % 2**32

    # Each trait of a given entity is a rule, and its other holders vote.
    (groups, _, _, holders), ruler = read(index.traits, index.offsets, given, limits, asker)
    (voters, _), rule = read(index.ends, index.group_offsets, groups, sample, asker[ruler])
    is_other = voters != given[ruler[rule]]
    voters, rule = voters[is_other], rule[is_other]
    pairs, voter = (ruler[rule] << 32 | voters).unique(return_inverse=True)
    peers, led = pairs % 2**32, pairs >> 32
    lists = find(group_keys, peers * roles**2 + types[led])
    (answers, _), peer = read(index.ends, index.group_offsets, lists, sample, asker[led])
    has_answer = torch.isin(torch.arange(len(peers)), peer).double()
    cell = find(cells, asker[led[peer]] << 32 | answers)
    cell, peer = cell[cell >= 0], peer[cell >= 0]
    starts = offsets_by(peer, len(peers))
    at, vote = expand_ranges(starts[voter], starts.diff()[voter])
    pairs, votes = (rule[vote] << 32 | cell[at]).unique(return_counts=True)
    everyone, answered = (sums_by(rule, x[voter], len(groups)) for x in (has_answer**0, has_answer))
    columns, at = [], pairs % 2**32
    for totals in everyone + 5, answered + 3:
        confidences = votes / totals[pairs >> 32]
        columns += [largest(at, confidences), sums(at, confidences**2)]
    columns += [sums(at, confidences) / by_query(asker[ruler], answered / (answered + 3))]
    likeness = sums_by(voter, 3 / holders[rule].double().sqrt(), len(peers)) * has_answer
    likeness /= ((sizes[given[led]] + 3) * (sizes[peers] + 3)).double().sqrt()
    columns += [largest(cell, likeness[peer])]
    columns += [sums(cell, likeness[peer] ** 2) / by_query(asker[led], likeness**2)]

    # Each trait of a candidate is a rule too, and the given entities' answers vote.
    lists = find(group_keys, given * roles**2 + types)
    (answers, _), led = read(index.ends, index.group_offsets, lists, sample, asker)
    seen = torch.bincount(led, minlength=len(given)).double()
    unread = (lengths_of(index.group_offsets, lists) - sample).clamp(min=0)
    (groups, *_), voter = read(index.traits, index.offsets, answers, limits[led], asker[led])
    led = led[voter]
    shared, which = (asker[led] << 32 | groups).unique(return_inverse=True)
    parts = 1 / (seen * counts[asker])[led]
    shares, estimates = (sums_by(which, parts * x, len(shared)) for x in (1, (seen + unread)[led]))
    (groups, ends, _, holders), cell = read(
        index.traits, index.offsets, ids.flatten(), limit, cells >> 32
    )
    lengths = torch.bincount(cell, minlength=total).clamp(min=1)
    found = find(shared, cell // width << 32 | groups)
    at, holders, found = cell[found >= 0], holders[found >= 0], found[found >= 0]
    confidences = (estimates[found] / (holders + 4)).clamp(max=1)
    columns += [largest(at, confidences), sums(at, confidences**2)]
    columns += [sums(at, shares[found] / holders.sqrt()), sums(at, at**0) / lengths]

    # Count the edges to the given entities, and the neighbours in common with them.
    (_, near, _, _), led = read(index.traits, index.offsets, given, NEIGHBOURS * limits, asker)
    near = asker[led] << 32 | near
    direct, is_near = find(cells, near), torch.isin(cell // width << 32 | ends, near)
    at, weights = cell[is_near], sizes[ends[is_near]].double().rsqrt()
    columns += [torch.bincount(direct[direct >= 0], minlength=total).double()]
    columns += [sums(at, weights), sums(at, weights**2), sums(at, at**0) / lengths]
    return (30 * torch.stack(columns, 1)).log1p().float().view(*ids.shape, COLUMNS)
