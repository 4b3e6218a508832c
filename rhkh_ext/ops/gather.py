"""Row lookup whose gradient repeats bit for bit."""

from __future__ import annotations

from torch import Tensor


def gather(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]` for ids of any shape.

    Of torch's two ways to add up the gradient, `index_add` races on CUDA and `index_put` races on
    the CPU, so each device takes the other. `index_put` sorts on CUDA, and needs no host sync.
    """
    if table.is_cuda:
        return table[ids]
    return table.index_select(0, ids.reshape(-1)).view(*ids.shape, *table.shape[1:])


def add_rows(table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    """`table` with each of `rows` added at its id, in an order that repeats."""
    if table.is_cuda:
        return table.index_put((ids,), rows, accumulate=True)
    return table.index_add(0, ids, rows)
