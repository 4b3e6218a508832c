"""The training facts as a graph, with the sparse plans that the aggregation kernel follows."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rhkh_ext.data import Dataset, Vocabulary
from rhkh_ext.data.facts import Facts, offsets_of, ranges
from rhkh_ext.graph.fact_index import FactIndex
from rhkh_ext.graph.values import OrderedValues
from rhkh_ext.ops.messages import Plans

# Up to this arity, a plan has an entry for every pair of a fact's positions. Pairs grow as arity
# squared, so a longer fact sends each entity the sum of all its messages, less the entity's own.
MAX_PAIRED_ARITY = 8
MAX_IDS = 2**31 - 1  # plans hold 32-bit ids


class Hypergraph:
    """Facts over `num_entities` entities.

    `facts` is a `Facts`, or an integer tensor of rows `(relation, e_1, ...)` padded with -1.
    `arities` is needed only to cover relations or roles that have no fact here.

    A slot is a role of one relation. Slots are numbered relation by relation. After them comes one
    slot for each qualifier, which serves the relations that were never seen with it.

    `vocabulary` gives the names behind the ids, and says which roles are qualifiers.

    `lazy` puts off building the plans until they are needed, which `torch.compile` cannot trace.
    """

    def __init__(
        self,
        facts: Facts | Tensor | ArrayLike,
        num_entities: int,
        arities: Sequence[int] | Tensor | None = None,
        *,
        vocabulary: Vocabulary | None = None,
        lazy: bool = False,
    ) -> None:
        device = facts.device if isinstance(facts, Tensor) else torch.device("cpu")
        if not isinstance(facts, Facts):
            facts = Facts.from_padded(facts.cpu() if isinstance(facts, Tensor) else facts)
        _check_range("entity", facts.entities, num_entities)
        self.facts = facts = facts.sorted_pairs()
        self.vocabulary = vocabulary
        self.num_entities = num_entities
        self.num_qualifiers = len(vocabulary.qualifiers) if vocabulary else 0
        self.arities = _arities_of(facts, arities, self.num_qualifiers)
        self.num_relations = len(self.arities)
        self.slot_starts = offsets_of(self.arities)  # (relations + 1,)
        self.num_slots = int(self.slot_starts[-1]) + self.num_qualifiers
        self.max_arity = max([0, *self.arities, int(facts.arities.max(initial=0))])
        if max(num_entities, self.num_slots, len(facts)) > MAX_IDS:
            raise ValueError(f"a graph holds at most {MAX_IDS:,} entities, slots and facts")

        # These have one value for each slot. A slot that is no qualifier has the qualifier -1.
        columns = ranges(np.zeros(self.num_relations, np.int64), np.array(self.arities, np.int64))
        positions = np.append(columns, np.full(self.num_qualifiers, 2))
        shared = vocabulary.slot_qualifiers() if vocabulary else [-1] * len(columns)
        self.slot_positions = torch.tensor(positions, device=device)
        self.slot_qualifiers = torch.tensor([*shared, *range(self.num_qualifiers)], device=device)

        # These have one value for each position of each fact.
        self.entities = as_tensor(facts.entities, device)
        self.owners = as_tensor(facts.owners, device)
        self.slots = as_tensor(self.slots_of(facts), device)

        memberships = torch.unique(self.owners * num_entities + self.entities)
        self.degrees = torch.bincount(memberships % max(num_entities, 1), minlength=num_entities)
        self._plans = None if lazy else self._build_plans()
        self._index: FactIndex | None = None

    @classmethod
    def of(cls, data: Dataset) -> Hypergraph:
        """Gives the graph of a data set's training facts, with their names."""
        names = data.vocabulary
        return cls(data.train, data.num_entities, data.arities, vocabulary=names, lazy=True)

    @property
    def device(self) -> torch.device:
        return self.entities.device

    def to(self, device: torch.device | str) -> Hypergraph:
        """Gives a copy of the graph on `device`, or the graph itself if it is there already."""
        entities = self.entities.to(device)
        if entities is self.entities:
            return self
        moved = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(moved, name, value.to(device))
        moved._plans = self._plans and [plans.to(moved.device) for plans in self._plans]
        moved._index = None
        return moved

    def slots_of(self, facts: Facts) -> np.ndarray:
        """Gives the slot of each position of `facts`."""
        starts = np.repeat(self.slot_starts[facts.relations], facts.arities)
        if not self.num_qualifiers:
            return starts + facts.roles
        slots, ends = starts + facts.roles, self.slot_starts[facts.relations + 1][facts.owners]
        return np.where(slots < ends, slots, self.slot_starts[-1] + slots - ends)

    @property
    def slot_relations(self) -> Tensor:
        """The relation of each slot, on the CPU. A qualifier's own slot has the relation -1."""
        relations = torch.repeat_interleave(torch.tensor(self.arities))
        return torch.nn.functional.pad(relations, (0, self.num_qualifiers), value=-1)

    @property
    def index(self) -> FactIndex:
        if self._index is None:
            offsets = as_tensor(self.facts.offsets, self.device)
            self._index = FactIndex.build(offsets, self.entities, self.slots, self.degrees)
        return self._index

    @cached_property
    def values(self) -> OrderedValues:
        return OrderedValues(self)

    @property
    def is_wide_table(self) -> bool:
        """Whether every relation has five or more columns, and none of those is a qualifier."""
        return min(self.arities) >= 5 and not self.num_qualifiers

    @property
    def has_values(self) -> bool:
        """Whether any fact has a number or a date in an ordered column."""
        return bool(self.vocabulary and self.vocabulary.ordered and len(self.values.keys))

    def with_stand_ins(self, facts: Facts) -> Facts:
        """Where an ordered column never has a value in this graph, puts in its nearest value."""
        return self.values.with_stand_ins(facts, self.slots_of(facts)) if self.has_values else facts

    def degree_scale(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Gives `deg(e)^-1/2`, where an entity in no fact counts as degree 1."""
        return self.degrees.clamp(min=1).to(dtype).rsqrt()

    @property
    def plans(self) -> list[Plans]:
        """The first plan sends messages between entities. If there are long facts, a second plan
        sums each one's messages, and a third hands those sums to its entities."""
        if self._plans is None:
            self._plans = self._build_plans()
        return self._plans

    def _build_plans(self) -> list[Plans]:
        arities = torch.from_numpy(self.facts.arities).to(self.device)
        is_long = arities > MAX_PAIRED_ARITY
        plans = [self._message_plans(arities[self.owners])]
        if is_long.any():
            inside = is_long[self.owners]
            facts = (is_long.cumsum(0) - 1)[self.owners[inside]]
            entities, count = self.entities[inside], int(is_long.sum())
            scale, total = self.degree_scale()[entities], self.num_entities
            plans += [
                Plans.build(
                    facts, entities, self.slots[inside], scale, (count, total, self.num_slots)
                ),
                Plans.build(entities, torch.zeros_like(facts), facts, scale, (total, 1, count)),
            ]
        return plans

    def _message_plans(self, arity: Tensor) -> Plans:
        total = max(self.num_entities, 1)
        distinct, message = torch.unique(self.slots * total + self.entities, return_inverse=True)
        width = max(len(distinct), 1)
        position = torch.from_numpy(self.facts.positions).to(self.device)

        # A key packs (receiver, message, whether to subtract it), so that equal entries merge.
        own = torch.nonzero(arity > MAX_PAIRED_ARITY)[:, 0]
        keys = [(self.entities[own] * width + message[own]) * 2 + 1]
        receivers = torch.nonzero(arity <= MAX_PAIRED_ARITY)[:, 0]
        for step in range(1, MAX_PAIRED_ARITY):
            receivers = receivers[arity[receivers] > step]
            at = position[receivers]
            senders = receivers - at + (at + step) % arity[receivers]
            keys.append((self.entities[receivers] * width + message[senders]) * 2)
        key, count = torch.unique(torch.cat(keys), return_counts=True)

        rows, sent = key // (2 * width), distinct[key // 2 % width]
        sources, scale = sent % total, self.degree_scale()
        weights = count * (1 - key % 2 * 2) * scale[rows] * scale[sources]
        sizes = (self.num_entities, self.num_entities, self.num_slots)
        return Plans.build(rows, sources, sent // total, weights, sizes)


def as_tensor(ids: np.ndarray, device: torch.device) -> Tensor:
    """Makes an int64 tensor. It may share the array's memory, so treat it as read-only."""
    return torch.as_tensor(np.require(ids, np.int64, ["C", "W"]), device=device)


def _check_range(kind: str, ids: np.ndarray, size: int) -> None:
    outside = (ids < 0) | (ids >= size)
    if outside.any():
        raise ValueError(f"{kind} id {ids[outside][0]} is outside 0..{size - 1}")


def _arities_of(facts: Facts, given: Sequence[int] | Tensor | None, qualifiers: int) -> list[int]:
    if given is None:
        _check_range("relation", facts.relations, MAX_IDS)
        present, first = np.unique(facts.relations, return_index=True)
        missing = np.flatnonzero(present != np.arange(len(present)))
        if len(missing):
            raise ValueError(f"relation {missing[0]} has no fact: pass arities=[...]")
        arities = facts.arities[first]
        if facts.explicit_roles is not None:
            np.maximum.at(arities, facts.relations[facts.owners], facts.roles + 1)
    else:
        arities = np.array([int(arity) for arity in given], dtype=np.int64)
        _check_range("relation", facts.relations, len(arities))
    if (arities < 2).any():
        raise ValueError(f"relation {np.argmax(arities < 2)} has an arity below 2")
    if facts.explicit_roles is not None:
        ends = arities[facts.relations[facts.owners]] + qualifiers
        outside = (facts.roles < 0) | (facts.roles >= ends)
        if outside.any():
            raise ValueError(f"fact {facts.owners[outside][0]} has a role that its relation lacks")
        return arities.tolist()
    wrong = np.flatnonzero(facts.arities != arities[facts.relations])
    if len(wrong):
        fact, relation = wrong[0], facts.relations[wrong[0]]
        raise ValueError(
            f"fact {fact} has {facts.arities[fact]} entities, "
            f"but relation {relation} has arity {arities[relation]}"
        )
    return arities.tolist()
