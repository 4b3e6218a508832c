"""The numbers and dates in a graph's ordered columns."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rhkh_ext.data.facts import Facts, Ids
from rhkh_ext.data.names import ISO_DATE, to_number

if TYPE_CHECKING:
    from rhkh_ext.graph.hypergraph import Hypergraph


class OrderedValues:
    """An axis is an ordered column, which all the relations that have its name share.

    A value's key is its axis times 2^32, plus its rank among all the entities that have a value.
    """

    def __init__(self, graph: Hypergraph) -> None:
        names = graph.vocabulary if graph.vocabulary and graph.vocabulary.ordered else None
        self.cells = names.cells if names else []
        self.slot_axes = np.array(names.slot_axes() if names else [-1] * graph.num_slots, np.int64)
        self.numbers = names.entity_values() if names else np.empty(0)
        by_rank = self.numbers.argsort(kind="stable")
        self.ranks = np.where(np.isnan(self.numbers), -1, by_rank.argsort())
        _, keys = self._keys(graph.facts, graph.slots.numpy(force=True))
        self.keys = np.unique(keys)  # one for each value in the graph's facts
        self.entities = by_rank[self.keys % 2**32]

    def accepts(self, axis: int, cell: str) -> bool:
        """Whether `cell` is of the axis's kind: a date if it has dates, or else a number."""
        own = self.entities[slice(*np.searchsorted(self.keys, [axis << 32, (axis + 1) << 32]))]
        if not len(own) or not np.isfinite(to_number(cell)):
            return False
        return _is_date(cell) == _is_date(self.cells[own[len(own) // 2]])

    def with_stand_ins(self, facts: Facts, slots: Ids) -> Facts:
        """Where a column never has a value in the graph, puts in that column's nearest value."""
        (places, keys), entities = self._keys(facts, slots), facts.entities.copy()
        nearest = self._nearest(keys, self.numbers[entities[places]])
        entities[places[nearest >= 0]] = nearest[nearest >= 0]
        return replace(facts, entities=entities)

    def nearest(self, axis: int, cells: list[str]) -> Ids:
        """Gives the axis's nearest value to each cell, or -1 for a cell of another kind."""
        numbers = np.array([to_number(c) if self.accepts(axis, c) else np.nan for c in cells])
        return self._nearest(axis << 32 | np.searchsorted(np.sort(self.numbers), numbers), numbers)

    def _nearest(self, keys: Ids, numbers: np.ndarray) -> Ids:
        sides = (np.searchsorted(self.keys, keys) - [[0], [1]]).clip(0, len(self.keys) - 1)
        gaps = abs(self.numbers[self.entities[sides]] - numbers)
        gaps[self.keys[sides] >> 32 != keys >> 32] = np.inf
        nearest = self.entities[np.where(gaps[1] < gaps[0], sides[1], sides[0])]
        return np.where(gaps.min(0) < np.inf, nearest, -1)

    def _keys(self, facts: Facts, slots: Ids) -> tuple[Ids, Ids]:
        """Gives the positions that have a value in an ordered slot, and the key of each."""
        places = np.flatnonzero((self.slot_axes[slots] >= 0) & (facts.entities >= 0))
        places = places[self.ranks[facts.entities[places]] >= 0]
        return places, self.slot_axes[slots[places]] << 32 | self.ranks[facts.entities[places]]


def _is_date(cell: str) -> bool:
    return re.fullmatch(ISO_DATE, cell) is not None
