"""What the ranker asks of a group of queries, however they are scored, and candidate lists."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from rhkh_ext.ops.target_scores import Exclusions
from rhkh_ext.ops.topk import topk_scores

_LISTED_CHUNK = 1 << 15  # each takes a few vectors


class ScoredQueries(Protocol):
    """The methods give what the ops of the same names give."""

    def __getitem__(self, rows: slice) -> ScoredQueries: ...

    def rank(self, answers: Tensor, exclude: Exclusions | None) -> tuple[Tensor, Tensor]: ...

    def topk(
        self, k: int, exclude: Exclusions | None, ids: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Given rising `ids`, only those are candidates, and places among them come back."""

    def log_probabilities(self, answers: Tensor) -> Tensor: ...

    def scores_of(self, ids: Tensor) -> Tensor:
        """The scores of a list of candidates for each query, `(queries, K)` like `ids`."""


class Group(NamedTuple):
    numbers: Tensor  # on the CPU: where these queries stand among all that were asked
    queries: ScoredQueries


def owners_of(exclude: Exclusions) -> Tensor:
    """The query of each excluded id."""
    return torch.repeat_interleave(exclude[0].diff(), output_size=len(exclude[1]))


def keeping(kept: Tensor, offsets: Tensor, ids: Tensor) -> Exclusions:
    """The exclusions that the mask `kept` marks."""
    return functional.pad(kept.cumsum(0), (1, 0))[offsets], ids[kept]


def marked(mask: Tensor) -> Exclusions:
    """The exclusions of the places that a mask marks in each row."""
    return functional.pad(mask.sum(1).cumsum(0), (1, 0)), torch.nonzero(mask)[:, 1]


def among(ids: Tensor | None, exclude: Exclusions | None) -> Exclusions | None:
    """The exclusions as places among the rising `ids`."""
    if ids is None or exclude is None:
        return exclude
    offsets, excluded = exclude
    places = torch.searchsorted(ids, excluded).clamp(max=len(ids) - 1)
    return keeping(ids[places] == excluded, offsets, places)


def ids_at(places: Tensor, lists: Tensor) -> Tensor:
    """Looks up each row of places in its list, or in a shared one. A place of -1 stays."""
    found = lists.expand(len(places), -1).gather(1, places.clamp(min=0))
    return found.masked_fill(places < 0, -1)


def listed_scores(queries: ScoredQueries, lists: Tensor) -> Tensor:
    """`scores_of` in bounded memory. An id of -1 is scored as entity 0."""
    step = max(1, _LISTED_CHUNK // max(len(lists), 1))
    return torch.cat([queries.scores_of(ids) for ids in lists.clamp(min=0).split(step, 1)], 1)


def topk_of_lists(
    queries: ScoredQueries, lists: Tensor, k: int, exclude: Exclusions | None
) -> tuple[Tensor, Tensor]:
    """The scores and ids of the best of each query's own list, which may repeat ids or hold -1."""
    lists = lists.sort(1).values
    unwanted = lists == functional.pad(lists, (1, 0), value=-1)[:, :-1]
    if exclude is not None:
        rows = torch.arange(len(lists), device=lists.device)[:, None]
        unwanted |= torch.isin((rows << 32) + lists, (owners_of(exclude) << 32) + exclude[1])
    scores, places = topk_scores(listed_scores(queries, lists), k, *marked(unwanted))
    return scores, ids_at(places, lists)
