"""The indexes of one graph, on the CPU. Each is built when it is first needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.graph.fact_index import FactIndex
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.role_counts import RoleCounts

T = TypeVar("T")


class Indexes:
    def __init__(self, graph: Hypergraph) -> None:
        self.graph, self.degrees = graph, graph.degrees.cpu()
        self._derived: dict[Callable[..., Any], Any] = {}

    def derived(self, build: Callable[[Indexes], T]) -> T:
        """Gives `build(self)` and caches it, so that a caller can keep an index of its own."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return self._derived[build]

    def build(self) -> None:
        """Builds the large indexes now. That takes several times their size in temporaries."""
        _ = self.roles.by_slot, self.roles.together, self.queries_by_slot

    @cached_property
    def facts(self) -> FactIndex:
        return self.graph.index.cpu()

    @cached_property
    def answers(self) -> KnownAnswers:
        return KnownAnswers(self.graph.facts, self.graph)

    @cached_property
    def roles(self) -> RoleCounts:
        return RoleCounts(self.graph)

    @cached_property
    def queries_by_slot(self) -> tuple[Tensor, Tensor]:
        """Counts each slot's distinct queries, and those of them that have just one answer."""
        answers = self.answers
        slots = self.graph.slots.cpu()[answers.places[answers.offsets[:-1]]]
        single = slots[answers.offsets.diff() == 1]
        size = self.graph.num_slots
        return torch.bincount(slots, minlength=size), torch.bincount(single, minlength=size)
