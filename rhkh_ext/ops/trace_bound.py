"""A bound on the trace norm of the scores that a batch's queries give one another's answers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from rhkh_ext.ops.backend import use_kernel, widen
from rhkh_ext.ops.binding import gradient_of, launch, operator
from rhkh_ext.ops.checks import as_ids, check_range, check_shape
from rhkh_ext.ops.gather import gather, sum_by_id


def trace_bound(
    queries: Tensor,  # (Q, d)
    table: Tensor,  # (N, d)
    answers: Tensor,  # (Q,); -1 is padding
) -> Tensor:
    """`Σ_k ‖queries[:, k]‖ ‖table[answers, k]‖`, divided by the number of queries.

    Keeping it small favours scores of low rank, which carry over to facts that were not seen.
    """
    queries, table = widen(queries), widen(table)
    check_shape("trace_bound", "queries", queries, None, None)
    check_shape("trace_bound", "table", table, None, queries.shape[1])
    answers = as_ids("trace_bound", "answers", answers, queries.device, queries.shape[0])
    if use_kernel("trace_bound", queries, table):
        return _forward(queries, table, answers)[0]
    return reference(queries, table, answers)


def reference(queries: Tensor, table: Tensor, answers: Tensor) -> Tensor:
    check_range("trace_bound", "answers", answers, -1, len(table))
    is_query = (answers >= 0)[:, None]
    sides = queries, gather(table, answers.clamp(min=0))
    left, right = (torch.linalg.vector_norm(side * is_query, dim=0) for side in sides)
    return (left * right).sum() / is_query.sum().clamp(min=1)


def _run(queries: Tensor, table: Tensor, answers: Tensor, *outputs: Tensor) -> None:
    check_range("trace_bound", "answers", answers, -1, len(table))
    launch("trace_bound", queries, table, answers, *outputs)


_INPUTS = "Tensor queries, Tensor table, Tensor answers"


@operator(f"trace_bound({_INPUTS}) -> (Tensor, Tensor)", _run)
def _forward(queries: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return queries.new_empty(()), queries.new_empty(2, queries.shape[1])


@operator(f"trace_bound_backward({_INPUTS}, Tensor slopes, Tensor grad) -> (Tensor, Tensor)")
def _backward(queries: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return queries.new_empty(queries.shape), queries.new_empty(queries.shape)


@gradient_of(_forward, lambda inputs, outputs: (*inputs, outputs[1]))
def _(
    needed: tuple[bool, ...],
    grad: Tensor,
    queries: Tensor,
    table: Tensor,
    answers: Tensor,
    slopes: Tensor,
) -> Any:
    grad_queries, grad_answers = _backward(queries, table, answers, slopes, grad)
    return grad_queries, sum_by_id(grad_answers, answers, table.shape[0]) if needed[1] else None
