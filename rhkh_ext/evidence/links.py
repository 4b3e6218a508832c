"""A link is one way in which a query reaches a candidate. Every source of evidence gives links."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.graph.lists import expand_ranges, offsets_by
from rhkh_ext.ops.binding import launch


class LinkList(NamedTuple):
    """Links in the order of their queries. Reference implementations and explanations use this."""

    queries: Tensor  # (links,)
    candidates: Tensor  # (links,)
    keys: Tensor  # (links, 2): hashes of the exact pattern and of a coarser one; 32 bits count
    features: Tensor  # (links, 2)

    def packed(self, count: int) -> Links:
        offsets = offsets_by(self.queries, count)
        numbers = self.candidates[:, None].int(), self.keys.int()
        items = torch.cat([*numbers, self.features.float().view(torch.int32)], 1)
        return Links(offsets[:-1], offsets.diff(), items)


class Links(NamedTuple):
    """Links as the kernels take them. See the struct of this name in csrc/ops/links.h."""

    starts: Tensor  # (queries,)
    sizes: Tensor  # (queries,)
    items: Tensor  # (at least links, 5)

    @classmethod
    def from_kernel(cls, kernel: str, count: int, room: int, *arguments: object) -> Links:
        """Runs a kernel that finds up to `room` links for each of `count` queries."""
        starts, sizes = torch.empty(2, count, dtype=torch.int64)
        links = cls(starts, sizes, torch.empty(count * room, 5, dtype=torch.int32))
        launch(kernel, *arguments, *links)
        return links

    def unpacked(self) -> LinkList:
        places, queries = expand_ranges(self.starts, self.sizes)
        items = self.items[places]
        numbers = items[:, :3].long()
        return LinkList(queries, numbers[:, 0], numbers[:, 1:], items[:, 3:].view(torch.float32))
