"""Statistics of which entities fill which roles. They are kept on the CPU."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.lists import by_priority, expand_ranges, offsets_by, sums_by
from rhkh_ext.graph.queries import pair_hashes
from rhkh_ext.ops.backend import native

MAX_SLOTS: int = native.max_affinity_slots  # `together` counts only an entity's most frequent slots
MAX_PAIRS = 1 << 23  # past this many pairs of slots, `together` counts a sample of the entities


class RoleCounts:
    """Entity `e` fills the slots `slots[offsets[e]:offsets[e + 1]]`, most frequent first."""

    def __init__(self, graph: Hypergraph) -> None:
        width = self.num_slots = graph.num_slots
        keys, counts = (graph.entities * width + graph.slots).cpu().unique(return_counts=True)
        order = by_priority(keys // width, counts)
        self.slots, self.counts = keys[order] % width, counts[order]
        self.offsets = offsets_by(keys // width, graph.num_entities)
        # For each slot, these count its positions, its entities, and those that fill it once.
        self.sizes = torch.bincount(graph.slots.cpu(), minlength=width)
        self.distinct = torch.bincount(self.slots, minlength=width)
        self.singletons = torch.bincount(self.slots[self.counts == 1], minlength=width)
        members = (graph.owners * graph.num_entities + graph.entities).cpu()
        _, which, copies = members.unique(return_inverse=True, return_counts=True)
        # This counts the positions whose entity is also elsewhere in the same fact.
        self.repeats = torch.bincount(graph.slots.cpu()[copies[which] > 1], minlength=width)

    def count(self, entities: Tensor, slots: Tensor) -> Tensor:
        """Says how often `entities[i]` fills `slots[i]`, for each i."""
        items, owners = expand_ranges(self.offsets[entities], self.offsets.diff()[entities])
        counts = self.counts[items] * (self.slots[items] == slots[owners])
        return torch.zeros_like(entities).index_add_(0, owners, counts)

    @cached_property
    def by_slot(self) -> tuple[Tensor, Tensor, Tensor]:
        """Lists each slot's entities, most frequent first, as offsets, entities and counts."""
        order = by_priority(self.slots, self.counts)
        offsets = offsets_by(self.slots[order], self.num_slots)
        return offsets, torch.repeat_interleave(self.offsets.diff())[order], self.counts[order]

    @property
    def together(self) -> Tensor:
        """A hash table. The row `pair_hashes(s, t)` counts the entities that fill both slots."""
        return self._shared[0]

    @property
    def strangers(self) -> Tensor:
        """For each slot, counts the entities that fill it once and are unlike its other entities.

        Such an entity also fills other slots, and the slot's other entities fill none of those.
        """
        return self._shared[1]

    @cached_property
    def _shared(self) -> tuple[Tensor, Tensor]:
        lengths = self.offsets.diff().clamp(max=MAX_SLOTS)
        stride = 1 + int(lengths.square().sum()) // MAX_PAIRS
        lengths *= splitmix64(torch.arange(len(lengths))) % stride == 0
        items, owners = expand_ranges(self.offsets[:-1], lengths)
        others, which = expand_ranges(self.offsets[owners], lengths[owners])
        size = 1 << min((64 * self.num_slots**2).bit_length(), 22)
        rows = pair_hashes(self.slots[items[which]], self.slots[others]) & (size - 1)
        together = torch.bincount(rows, minlength=size)
        has_kin = (
            sums_by(which, ((together[rows] > 1) & (others != items[which])).long(), len(items)) > 0
        )
        is_stranger = ~has_kin & (self.counts[items] == 1) & (lengths[owners] > 1)
        strangers = torch.bincount(self.slots[items[is_stranger]], minlength=self.num_slots)
        return together.int(), stride * strangers
