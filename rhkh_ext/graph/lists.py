"""Helpers for many lists that are stored one after another, in CSR form."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional


def offsets_from(lengths: Tensor) -> Tensor:
    """Gives the start of each list, and then the end of the last one."""
    return functional.pad(lengths.cumsum(-1), (1, 0))


def offsets_by(groups: Tensor, count: int) -> Tensor:
    """Gives the offsets of `count` lists from the sorted list number of each item."""
    return torch.searchsorted(groups, torch.arange(count + 1, device=groups.device))


def expand_ranges(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Joins the ranges `start, ..., start + length - 1`, and says which range each item is from."""
    owners = torch.repeat_interleave(lengths)
    gaps = (starts - offsets_from(lengths)[:-1]).index_select(0, owners)
    return gaps + torch.arange(len(owners), device=owners.device), owners


def take_lists(lists: tuple[Tensor, ...], rows: Tensor) -> tuple[Tensor, ...]:
    """Selects some of the lists, which are given as offsets and then any number of columns."""
    lengths = lists[0].diff()[rows]
    items, _ = expand_ranges(lists[0][rows], lengths)
    return offsets_from(lengths), *(column[items] for column in lists[1:])


def numbered(values: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers the distinct values in order of appearance, and says where each first appears."""
    distinct, inverse = torch.unique(values, return_inverse=True)
    places = torch.arange(len(values))
    firsts = torch.full_like(distinct, len(values)).scatter_reduce(0, inverse, places, "amin")
    firsts, order = firsts.sort()
    return order.argsort()[inverse], firsts


def running_totals(groups: Tensor, values: Tensor) -> Tensor:
    """Gives the cumulative sum within each group. `groups` must be sorted."""
    totals = values.cumsum(0)
    return totals - (totals - values)[torch.searchsorted(groups, groups)]


def sums_by(groups: Tensor, values: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add_(0, groups, values)


def by_priority(groups: Tensor, priorities: Tensor) -> Tensor:
    """Gives the stable order that sorts by group, and then by falling priority."""
    order = priorities.argsort(descending=True, stable=True)
    return order[groups[order].argsort(stable=True)]
