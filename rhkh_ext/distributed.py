"""The process group that `torchrun` starts, and its collective operations."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

T = TypeVar("T")


class ProcessGroup(NamedTuple):
    """With one process, each of these methods is the identity."""

    rank: int = 0
    size: int = 1

    def share(self, count: int) -> slice:
        """Splits `count` items evenly among the processes, and gives this process's slice."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, value: T) -> list[T]:
        """Gives every process's `value`, in order of rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """Gives every process the value of rank 0."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def broadcast_tensors(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def sum(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Sums each tensor over the processes, with a single all-reduce."""
        if self.size == 1:
            return tensors
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        dist.all_reduce(flat)
        parts = flat.split([tensor.numel() for tensor in tensors])
        return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def sum_rows(self, values: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Sums a sparse tensor, given as rows and their distinct ids, over the processes."""
        if self.size == 1:
            return values, ids
        counts = self.gather(len(ids))
        all_ids, all_values = self._gather_rows(ids, counts), self._gather_rows(values, counts)
        merged, places = torch.cat(all_ids).unique(return_inverse=True)
        total = values.new_zeros(len(merged), *values.shape[1:])
        for place, part in zip(places.split(counts), all_values, strict=True):
            total.index_add_(0, place, part)  # adding one process at a time fixes the order
        return total, merged

    def _gather_rows(self, rows: Tensor, counts: list[int]) -> list[Tensor]:
        parts = [rows.new_empty(count, *rows.shape[1:]) for count in counts]
        parts[self.rank] = rows.contiguous()
        for source, part in enumerate(parts):
            dist.broadcast(part, source)
        return parts


ONE_PROCESS = ProcessGroup()


@contextmanager
def process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Under `torchrun`, every process must enter this block. It gives the group that they form."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ONE_PROCESS
        return
    is_ours = not dist.is_initialized()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if is_ours:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(dist.get_rank(), dist.get_world_size())
    finally:
        if is_ours:
            dist.destroy_process_group()
