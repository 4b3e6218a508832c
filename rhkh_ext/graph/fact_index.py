"""What the ops that walk from a query into the training facts take and give."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rhkh_ext.evidence.lists import expanded
from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.ops.binding import launch
from rhkh_ext.ops.checks import as_ids, check_range

if TYPE_CHECKING:
    from rhkh_ext.graph.batch import Batch

CPU = torch.device("cpu")


class FactIndex(NamedTuple):
    """A graph's facts, and for each entity the ones that hold it. It lives on the CPU."""

    offsets: Tensor  # (facts + 1,)
    entities: Tensor  # (positions,)
    slots: Tensor  # (positions,)
    member_offsets: Tensor  # (entities + 1,)
    members: Tensor  # each entity's facts, in a fixed order that looks random

    @classmethod
    def of(cls, graph: Hypergraph) -> FactIndex:
        entities, count = graph.entities.cpu(), max(len(graph.facts), 1)
        # Shuffled, so that the first facts of a hub are a fair sample even of a sorted file.
        shuffle = splitmix64(torch.arange(count)).argsort()
        pairs = torch.unique(entities * count + shuffle.argsort()[graph.owners.cpu()])
        return cls(
            torch.tensor(graph.facts.offsets),
            entities,
            graph.slots.cpu(),
            functional.pad(graph.degrees.cpu().cumsum(0), (1, 0)),
            shuffle[pairs % count],
        )

    @property
    def num_entities(self) -> int:
        return len(self.member_offsets) - 1

    def degrees(self, entities: Tensor) -> Tensor:
        return self.member_offsets[entities + 1] - self.member_offsets[entities]


class Queries(NamedTuple):
    """Query `q` is `given[begins[q]:ends[q]]` without the position `opens[q]`."""

    given: Tensor  # (positions,): entities
    begins: Tensor  # (queries,), like the rest
    ends: Tensor
    opens: Tensor
    slots: Tensor
    hidden: Tensor  # a fact of the graph that the query does not see, or -1
    keys: Tensor  # see `Batch.query_keys`

    @classmethod
    def of(cls, batch: Batch, *, hide_own: bool = False) -> Queries:
        """A batch's open positions, or all if none is. `hide_own` is for the graph's own facts."""
        is_open = batch.answers < 0
        asked = torch.nonzero(is_open == is_open.any())[:, 0]
        owners = batch.owners[asked]
        hidden = owners if hide_own else torch.full_like(owners, -1)
        keys = batch.query_keys()[asked]
        columns = batch.offsets[owners], batch.offsets[owners + 1], asked, batch.slots[asked]
        return cls(*(tensor.cpu() for tensor in (batch.entities, *columns, hidden, keys)))

    def pick(self, rows: Tensor | slice) -> Queries:
        return Queries(self.given, *(column[rows] for column in self[1:]))

    def checked(self, op: str, num_entities: int) -> Queries:
        """These as int64, once no kernel could be led out of bounds by them."""
        given, count = as_ids(op, "given", self.given, CPU, None), len(self.slots)
        columns = (as_ids(op, name, getattr(self, name), CPU, count) for name in self._fields[1:])
        queries = Queries(given, *columns)
        check_range(op, "given", given, 0, num_entities)
        check_range(op, "begins", queries.begins, 0, len(given))
        check_range(op, "ends", queries.ends, 1, len(given) + 1)
        if ((queries.opens < queries.begins) | (queries.opens >= queries.ends)).any():
            raise ValueError(f"{op}: an open position lies outside its fact")
        return queries

    @property
    def longest(self) -> int:
        return int((self.ends - self.begins).max()) if len(self.slots) else 1

    def given_places(self) -> tuple[Tensor, Tensor]:
        """Each query's places in `given` but its open one, and beside each the query."""
        at, asker = expanded(self.begins, self.ends - self.begins)
        is_given = at != self.opens[asker]
        return at[is_given], asker[is_given]

    def as_rows(self) -> Tensor:
        """The kernels' `OpenFact`s."""
        return torch.stack(self[1:], 1)


class Links(NamedTuple):
    """The ways in which each query reaches its candidates, query after query."""

    offsets: Tensor  # (queries + 1,)
    candidates: Tensor  # entities, which may repeat
    keys: Tensor
    strengths: Tensor  # float64

    @classmethod
    def from_kernel(cls, kernel: str, count: int, room: int, *arguments: object) -> Links:
        offsets = torch.empty(count + 1, dtype=torch.int64)
        kinds = torch.int64, torch.int64, torch.float64
        columns = [torch.empty(count, room, dtype=kind) for kind in kinds]
        launch(kernel, *arguments, offsets, *columns)
        return cls(offsets, *(column.view(-1)[: offsets[-1]] for column in columns))
