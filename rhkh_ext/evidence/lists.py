"""Flat lists with a stretch for each query, as the references of the evidence ops handle them."""

from __future__ import annotations

import torch
from torch import Tensor

from rhkh_ext.data.facts import ranges


def numbered(values: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers distinct values in order of first appearance. Also says where each first stands."""
    distinct, inverse = torch.unique(values, return_inverse=True)
    places = torch.arange(len(values))
    firsts = torch.full_like(distinct, len(values)).scatter_reduce(0, inverse, places, "amin")
    firsts, order = firsts.sort()
    return order.argsort()[inverse], firsts


def expanded(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """`ranges`, and the range that each item is from."""
    items = torch.from_numpy(ranges(starts.numpy(), lengths.numpy()))
    return items, torch.repeat_interleave(lengths)


def running_totals(groups: Tensor, values: Tensor) -> Tensor:
    """The running total within each of the rising `groups`."""
    totals = values.cumsum(0)
    return totals - (totals - values)[torch.searchsorted(groups, groups)]


def sums_by(groups: Tensor, values: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add_(0, groups, values)


def by_priority(groups: Tensor, priorities: Tensor) -> Tensor:
    """The order of rising groups, in each of falling priorities, and otherwise as they stand."""
    order = priorities.argsort(descending=True, stable=True)
    return order[groups[order].argsort(stable=True)]


def offsets_by(groups: Tensor, count: int) -> Tensor:
    """Where each of `count` groups starts in the rising `groups`, and where the last one ends."""
    return torch.searchsorted(groups, torch.arange(count + 1))
