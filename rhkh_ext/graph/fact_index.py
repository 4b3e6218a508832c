"""An index from an entity to the facts that hold it."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.graph.hashing import splitmix64
from rhkh_ext.graph.lists import offsets_from


class FactIndex(NamedTuple):
    offsets: Tensor  # (facts + 1,): each fact's positions
    entities: Tensor  # (positions,)
    slots: Tensor  # (positions,)
    member_offsets: Tensor  # (entities + 1,)
    members: Tensor  # each entity's facts, in a fixed order that looks random

    @classmethod
    def build(cls, offsets: Tensor, entities: Tensor, slots: Tensor, degrees: Tensor) -> FactIndex:
        count = max(len(offsets) - 1, 1)
        # After the shuffle, any run of a hub's facts is a fair sample, even if the file was sorted.
        shuffle = splitmix64(torch.arange(count, device=offsets.device)).argsort()
        owners = torch.repeat_interleave(offsets.diff(), output_size=len(entities))
        pairs = torch.unique(entities * count + shuffle.argsort()[owners])
        return cls(offsets, entities, slots, offsets_from(degrees), shuffle[pairs % count])

    @property
    def num_entities(self) -> int:
        return len(self.member_offsets) - 1

    def degrees(self, entities: Tensor) -> Tensor:
        return self.member_offsets[entities + 1] - self.member_offsets[entities]

    def lengths(self, facts: Tensor) -> Tensor:
        return self.offsets[facts + 1] - self.offsets[facts]

    def cpu(self) -> FactIndex:
        return FactIndex._make(tensor.cpu() for tensor in self)
