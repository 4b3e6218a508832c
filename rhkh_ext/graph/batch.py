"""Facts on a device, as one flat list of positions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data.facts import Facts, offsets_of
from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.ops import gather, leave_one_out

_FACTS_CHUNK = 1 << 20


class Batch(NamedTuple):
    """Fact `i` is the positions `offsets[i]:offsets[i + 1]`. Each position is also a query.

    In a batch that is padded to a fixed size, each spare position is a fact of its own, with the
    answer -1. As one long fact they would overflow a product.
    """

    offsets: Tensor  # (facts + 1,)
    entities: Tensor  # (positions,); 0 where the entity is unknown
    answers: Tensor  # (positions,): the entity, or -1 where it is unknown
    relations: Tensor  # (positions,)
    positions: Tensor  # (positions,): the place within the fact
    slots: Tensor  # (positions,)
    owners: Tensor  # (positions,): the fact
    asked: Tensor | None = None  # (queries,): the positions to make queries of, if not all
    ids: Tensor | None = None  # (facts,): which of its `FactTable`'s facts these are

    @classmethod
    def of(cls, facts: Facts, graph: Hypergraph) -> Batch:
        """All of `facts`, on the graph's device."""
        ids = torch.arange(len(facts), device=graph.device)
        return FactTable(facts, graph).batch(ids, len(facts.entities), padded=False)

    def pick(self, rows: Tensor) -> Tensor:
        """Of one row for each position, those of the queries."""
        return rows if self.asked is None else gather(rows, self.asked)

    def mean_by_fact(self, values: Tensor) -> Tensor:
        """Of one value for each position, the mean of each fact's; 0 for an empty fact."""
        totals = values + leave_one_out(values[:, None], self.offsets)[:, 0]
        arities = self.offsets.diff()
        firsts = gather(torch.nn.functional.pad(totals, (0, 1)), self.offsets[:-1])
        return firsts * (arities > 0) / arities.clamp(min=1)

    def query_keys(self) -> Tensor:
        """A 64-bit hash of each query: of its slot, and of the other entities in their places.

        It is a sum over positions, so all of a fact's keys take time linear in its arity. A million
        queries against a million facts meet a false match with odds of about 1 in 10^7.
        """
        places = self.slots << 32
        terms = splitmix64(places + self.entities + 1)
        totals = torch.nn.functional.pad(terms.cumsum(0), (1, 0))[self.offsets].diff()
        return self.pick(totals[self.owners] - terms + splitmix64(places))


def query_keys_of(facts: Facts, graph: Hypergraph) -> Tensor:
    """`Batch.query_keys` for every position, with no batch as large as all of `facts`."""
    starts = range(0, max(len(facts), 1), _FACTS_CHUNK)
    return torch.cat([Batch.of(facts[i : i + _FACTS_CHUNK], graph).query_keys() for i in starts])


class FactTable:
    """Keeps facts on the graph's device and cuts batches from them without asking the host."""

    def __init__(self, facts: Facts, graph: Hypergraph) -> None:
        def on_device(array: np.ndarray) -> Tensor:
            return torch.tensor(array, device=graph.device)

        # One more fact, which is empty, stands in for padding.
        self.padding = len(facts)
        self._arities = on_device(np.append(facts.arities, 0))
        self._starts = on_device(offsets_of(facts.arities))
        self._relations = on_device(np.append(facts.relations, 0))
        self._entities = on_device(np.append(facts.entities, -1))
        self._slot_starts = on_device(graph.slot_starts)

    def batch(self, ids: Tensor, size: int, *, padded: bool) -> Batch:
        """The facts `ids` as `size` positions: exactly their number or, if `padded`, no fewer."""
        offsets = torch.nn.functional.pad(self._arities[ids].cumsum(0), (1, 0))
        index = torch.arange(size, device=ids.device)
        if padded:
            ids = torch.nn.functional.pad(ids, (0, size), value=self.padding)
            offsets = with_single_rows(offsets, size)
        owners = torch.searchsorted(offsets, index, right=True) - 1
        positions, facts = index - offsets[owners], ids[owners]
        answers, relations = self._entities[self._starts[facts] + positions], self._relations[facts]
        slots = self._slot_starts[relations] + positions
        entities = answers.clamp(min=0)
        return Batch(offsets, entities, answers, relations, positions, slots, owners, ids=ids)


def with_single_rows(offsets: Tensor, rows: int) -> Tensor:
    """`offsets` and `rows` more segments: one for each row past their end, then empty ones."""
    steps = torch.arange(1, rows + 1, device=offsets.device)
    return torch.cat([offsets, (offsets[-1] + steps).clamp(max=rows)])
