"""Joins several lists of ids for each query into one, with no repeats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.graph.lists import numbered, offsets_by
from rhkh_ext.graph.queries import CPU
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.binding import launch
from rhkh_ext.ops.checks import as_ids, check_offsets


class Merged(NamedTuple):
    offsets: Tensor  # (rows + 1,)
    ids: Tensor  # in order of first appearance
    places: list[Tensor]  # for each source, where each of its items is in `ids`


def merge_lists(sources: Sequence[tuple[Tensor, Tensor]]) -> Merged:
    """Each source is CSR offsets and ids, on the CPU, with the same number of rows."""
    op, bounds = "merge_lists", len(sources[0][0])
    lists = [as_ids(op, "ids", ids, CPU, None) for _, ids in sources]
    starts = torch.stack([as_ids(op, "offsets", own, CPU, bounds) for own, _ in sources])
    sizes = [len(ids) for ids in lists]
    for own, size in zip(starts, sizes, strict=True):
        check_offsets(op, own, size)
    starts += torch.tensor([0, *sizes[:-1]]).cumsum(0)[:, None]
    offsets, merged, places = (_native if has_kernels(CPU) else reference)(starts, torch.cat(lists))
    return Merged(offsets, merged, list(places.split(sizes)))


def reference(starts: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rows = torch.cat([torch.repeat_interleave(own.diff()) for own in starts])
    order = rows.argsort(stable=True)
    places, firsts = numbered((rows << 32 | ids.unique(return_inverse=True)[1])[order])
    firsts = order[firsts]
    return offsets_by(rows[firsts], starts.shape[1] - 1), ids[firsts], places[order.argsort()]


def _native(starts: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    offsets, merged, places = (torch.empty_like(like) for like in (starts[0], ids, ids))
    launch("merge_lists", starts, ids, offsets, merged, places)
    return offsets, merged[: offsets[-1]].clone(), places
