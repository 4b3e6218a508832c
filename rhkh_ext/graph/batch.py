"""Facts on a device, as one flat list of positions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts
from rhkh_ext.graph.hypergraph import Hypergraph, as_tensor
from rhkh_ext.graph.lists import offsets_from
from rhkh_ext.ops import gather, leave_one_out


class Batch(NamedTuple):
    """Fact `i` is the positions `offsets[i]:offsets[i + 1]`. Each position is also a query.

    When a batch is padded to a fixed size, each spare position is a fact of its own, with the
    answer -1. One long fact of padding would overflow the models that multiply entities.
    """

    offsets: Tensor  # (facts + 1,)
    entities: Tensor  # (positions,); 0 where the entity is unknown
    answers: Tensor  # (positions,): the entity, or -1 where it is unknown
    relations: Tensor  # (positions,)
    positions: Tensor  # (positions,): the role, as a column of the relation from 0
    slots: Tensor  # (positions,): the role, numbered across all relations
    owners: Tensor  # (positions,): the fact
    asked: Tensor | None = None  # (queries,): the positions to make queries of, if not all
    ids: Tensor | None = None  # (facts,): in a training step, which of the graph's facts these are

    @classmethod
    def of(cls, facts: Facts, graph: Hypergraph) -> Batch:
        """Puts all of `facts` on the graph's device."""
        ids = torch.arange(len(facts), device=graph.device)
        batch = FactTable(facts, graph).batch(ids, len(facts.entities), padded=False)
        return batch._replace(ids=None)

    @property
    def places(self) -> Tensor:
        """Where each position stands within its fact, from 0."""
        return torch.arange(len(self.owners), device=self.owners.device) - self.offsets[self.owners]

    def pick(self, rows: Tensor) -> Tensor:
        """Takes a row for each position, and selects the rows that belong to queries."""
        return rows if self.asked is None else gather(rows, self.asked)

    def mean_by_fact(self, values: Tensor) -> Tensor:
        """Takes a value for each position, and gives each fact's mean. An empty fact gets 0."""
        totals = values + leave_one_out(values[:, None], self.offsets)[:, 0]
        arities = self.offsets.diff()
        firsts = gather(torch.nn.functional.pad(totals, (0, 1)), self.offsets[:-1])
        return firsts * (arities > 0) / arities.clamp(min=1)


class FactTable:
    """Keeps facts on the graph's device, and cuts batches from them with no host-device sync."""

    def __init__(self, facts: Facts, graph: Hypergraph) -> None:
        # Each per-fact array gets one more item: an empty fact, which serves as padding.
        self.padding, device = len(facts), graph.device
        self._offsets = as_tensor(np.append(facts.offsets, len(facts.entities)), device)
        self._relations = as_tensor(np.append(facts.relations, 0), device)
        self._entities, self._slots = graph.entities, graph.slots
        if (
            facts is not graph.facts
        ):  # there may be no facts, and padding still needs an item to read
            self._entities = as_tensor(np.append(facts.entities, -1), device)
            self._slots = as_tensor(np.append(graph.slots_of(facts), 0), device)
        self._slot_positions = graph.slot_positions

    def batch(self, ids: Tensor, size: int, *, padded: bool) -> Batch:
        """Gives the facts `ids`. They have `size` positions or, if `padded`, at most that many.

        If `ids` is a matrix, each of its rows is a batch, and so is each row of the result.
        """
        offsets = offsets_from(self._offsets[ids + 1] - self._offsets[ids])
        index = torch.arange(size, device=ids.device).repeat(*ids.shape[:-1], 1)
        if padded:
            ids = torch.nn.functional.pad(ids, (0, size), value=self.padding)
            offsets = with_single_rows(offsets, size)
        owners = torch.searchsorted(offsets, index, right=True) - 1
        facts = ids.gather(-1, owners)
        places = self._offsets[facts] + index - offsets.gather(-1, owners)
        if padded:
            is_real, places = facts != self.padding, places.clamp(max=len(self._slots) - 1)
            answers = torch.where(is_real, self._entities[places], -1)
            slots = self._slots[places] * is_real
        else:
            answers, slots = self._entities[places], self._slots[places]
        relations, positions = self._relations[facts], self._slot_positions[slots]
        entities = answers.clamp(min=0)
        return Batch(offsets, entities, answers, relations, positions, slots, owners, ids=ids)


def with_single_rows(offsets: Tensor, rows: int) -> Tensor:
    """Appends `rows` segments: one for each row past the end of `offsets`, and then empty ones."""
    steps = torch.arange(1, rows + 1, device=offsets.device)
    return torch.cat([offsets, (offsets[..., -1:] + steps).clamp(max=rows)], -1)
