"""`torch.unique` for ids with a known bound, which needs no sort."""

from __future__ import annotations

import torch
from torch import Tensor

from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.binding import launch
from rhkh_ext.ops.checks import as_ids, check_range


def distinct_ids(ids: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """Takes ids below `total`. Gives the distinct ones in order, and each id's place in those."""
    ids = as_ids("distinct_ids", "ids", ids, ids.device, None)
    check_range("distinct_ids", "ids", ids, 0, total)
    if not (ids.is_cpu and has_kernels(ids.device)):  # a GPU uses torch's sort
        return reference(ids)
    places = ids.new_empty(len(ids))
    (distinct,) = launch("distinct_ids", ids, total, places)
    return distinct.view(torch.int64), places


def reference(ids: Tensor) -> tuple[Tensor, Tensor]:
    return torch.unique(ids, return_inverse=True)
