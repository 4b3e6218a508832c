"""What the kernels that walk from a query into the graph give back."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext.ops.binding import launch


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
