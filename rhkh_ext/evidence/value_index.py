"""An index of each entity's facts by their dates and numbers."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.lists import expand_ranges, offsets_by, running_totals

MAX_VALUES = 8  # only a fact's first values are indexed or looked up
# A column with n distinct values has the scales n^power, counted in values. For the days of a year
# those are 1.5, 7 and 39. One more scale is so short that only an equal value counts.
POWERS, SHORTEST = (0.07, 0.33, 0.62), 0.01
SCALES = len(POWERS) + 1


class ValueIndex(NamedTuple):
    """See the struct of this name in csrc/ops/nearness_evidence.h. It defines axes and points."""

    ranks: Tensor
    slots: Tensor  # (slots, 3): the axis, the relation and the column
    values: Tensor
    value_entities: Tensor
    rates: Tensor
    offsets: Tensor
    points: Tensor
    entries: Tensor  # (entries, 2): the fact and the slot

    def points_of(self, slots: Tensor, entities: Tensor) -> Tensor:
        """Gives -1 unless the slot is ordered and the entity has a value."""
        axes, ranks = self.slots[slots, 0], self.ranks[entities]
        keys = axes << 32 | ranks
        below, up_to = (torch.searchsorted(self.values, keys, right=r) for r in (False, True))
        return ((axes << 32) + below + up_to).where((axes >= 0) & (ranks >= 0), -1)

    def near(self, lists: Tensor, points: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        """Gives up to `sides` entries on each side of each point, and the list that each is for."""
        begins, ends = self.offsets[lists], self.offsets[lists + 1]
        first, end = (self._search(begins, ends, points + more) for more in (0, 1))
        starts = ((first + end) // 2 - sides).maximum(begins)
        items, which = expand_ranges(starts, ((first + end) // 2 + sides).minimum(ends) - starts)
        is_on_axis = self.points[items] >> 32 == points[which] >> 32
        return items[is_on_axis], which[is_on_axis]

    def decays(self, axes: Tensor, distances: Tensor) -> Tensor:
        return 1 / (1 + (self.rates[axes] * distances[:, None]).square())

    def _search(self, lows: Tensor, highs: Tensor, points: Tensor) -> Tensor:
        """Finds the first entry of each range whose point is at least the given one."""
        while (is_open := lows < highs).any():
            middles = (lows + highs) // 2
            is_below = is_open & (self.points[middles * is_open] < points)
            lows, highs = lows.where(~is_below, middles + 1), highs.where(is_below, middles)
        return lows


def distances(starts: Tensor, ends: Tensor) -> Tensor:
    """Counts the training values from one point to another on the same axis, with a sign."""
    return (ends - starts + (ends - starts).sign()).div(2, rounding_mode="trunc")


def first_values(owners: Tensor, points: Tensor) -> Tensor:
    """Finds the first `MAX_VALUES` points of each owner."""
    is_early = running_totals(owners, (points >= 0).long()) <= MAX_VALUES
    return torch.nonzero((points >= 0) & is_early)[:, 0]


def value_index(indexes: Indexes) -> ValueIndex:
    graph, facts, found = indexes.graph, indexes.facts, indexes.graph.values
    axes, ranks, values, value_entities = map(
        torch.from_numpy, (found.slot_axes, found.ranks, found.keys, found.entities)
    )
    sizes = torch.bincount(values >> 32, minlength=int(axes.max()) + 1).clamp(min=1)
    scales = sizes[:, None].float() ** torch.tensor(POWERS).float()
    rates = 1 / torch.nn.functional.pad(scales, (1, 0), value=SHORTEST)
    slots = torch.stack([axes, graph.slot_relations, graph.slot_positions.cpu()], 1)
    index = ValueIndex(ranks, slots, values, value_entities, rates, *[values[:0]] * 3)

    points, owners = index.points_of(facts.slots, facts.entities), graph.owners.cpu()
    places = first_values(owners, points)
    # The shuffle makes any stretch of the facts with one value a fair sample.
    places = places[splitmix64(places).argsort()]
    places = places[points[places].argsort(stable=True)]
    at, which = expand_ranges(facts.offsets[owners[places]], facts.lengths(owners[places]))
    at, places = at[at != places[which]], places[which][at != places[which]]
    lists, order = torch.cat([facts.entities[at], len(ranks) + facts.slots[at]]).sort(stable=True)
    order %= max(len(at), 1)
    return index._replace(
        offsets=offsets_by(lists, len(ranks) + graph.num_slots),
        points=points[places][order],
        entries=torch.stack([owners[at].int(), facts.slots[at].int()], 1)[order],
    )
