"""The interface between the ranker and a group of queries, for every kind of scoring."""

from __future__ import annotations

from typing import NamedTuple, Protocol, TypeVar, cast

import torch
from torch import Tensor

from rhkh_ext.graph.lists import offsets_from
from rhkh_ext.ops.survey import Survey
from rhkh_ext.ops.target_scores import Exclusions, Shifts

Lists = TypeVar("Lists", Exclusions, Shifts)


class ScoredQueries(Protocol):
    """Each method returns the same results as the op of its name."""

    def __getitem__(self, rows: slice | Tensor) -> ScoredQueries: ...

    def rank(self, answers: Tensor, exclude: Exclusions | None) -> tuple[Tensor, Tensor]: ...

    def topk(
        self,
        k: int,
        exclude: Exclusions | None,
        ids: Tensor | None = None,
        shifts: Shifts | None = None,
    ) -> tuple[Tensor, Tensor]:
        """With sorted `ids`, only those are candidates, and the result has indexes into them."""

    def survey(
        self,
        answers: Tensor,
        counts: Tensor,
        k: int,
        exclude: Exclusions | None,
        shifts: Shifts | None,
        skip: Exclusions | None,
    ) -> Survey:
        """Only target scoring takes counts above 1. The results may be on the CPU already."""


class Group(NamedTuple):
    numbers: Tensor  # on the CPU: where these queries stand among the distinct ones
    queries: ScoredQueries


def keeping(kept: Tensor, offsets: Tensor, *columns: Tensor) -> tuple[Tensor, ...]:
    """Keeps the items of CSR lists that the mask `kept` marks."""
    return offsets_from(kept)[offsets], *(column[kept] for column in columns)


def without(lists: Exclusions, own: Tensor) -> Exclusions:
    """Takes each row's `own` id out of its list."""
    offsets, ids = keeping(lists[1] != own.repeat_interleave(lists[0].diff()), *lists)
    return offsets, ids


def marked(mask: Tensor) -> Exclusions:
    """Lists the places that a mask marks in each row."""
    return offsets_from(mask.sum(1)), torch.nonzero(mask)[:, 1]


def among(ids: Tensor | None, lists: Lists | None) -> Lists | None:
    """Renumbers lists of candidates as indexes into the sorted `ids`, and drops the others."""
    if ids is None or lists is None:
        return lists
    places = torch.searchsorted(ids, lists[1]).clamp(max=len(ids) - 1)
    kept = keeping(ids[places] == lists[1], lists[0], places, *lists[2:])
    return cast(Lists, Shifts(*kept) if isinstance(lists, Shifts) else kept)


def ids_at(places: Tensor, lists: Tensor) -> Tensor:
    """Turns each row of indexes into ids, from its own list or a shared one. -1 stays -1."""
    found = lists.expand(len(places), -1).gather(1, places.clamp(min=0))
    return found.masked_fill(places < 0, -1)
