"""One step of Adam, AdamW or Adagrad, in one pass over each tensor."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from rhkh_ext.ops.backend import use_kernel
from rhkh_ext.ops.binding import launch, operator
from rhkh_ext.ops.checks import as_ids, check_range


def adaptive_step(
    parameter: Tensor,
    grad: Tensor,
    mean: Tensor | None,
    square: Tensor,
    coefficients: Tensor,
    ids: Tensor | None = None,
) -> None:
    """Updates `parameter` and the running `mean` and `square` of its gradient, in place.

    `coefficients` holds the seven numbers that `reference` names. It is a tensor so that a recorded
    CUDA graph follows the schedule. With `ids`, which must be distinct, `grad` has just those rows
    and the other rows are left alone. An id of -1 is padding. Without momentum, `mean` may be None.
    """
    adaptive_steps([(parameter, grad, mean, square, coefficients, ids)])


@torch.no_grad()
def adaptive_steps(steps: Iterable[tuple[Any, ...]]) -> None:
    """`adaptive_step` for each tuple of its six arguments, in one call of the kernel."""
    calls = []
    updates: list[tuple[Tensor, Tensor]] = []
    for parameter, grad, mean, square, coefficients, ids in steps:
        state = [x for x in (parameter, mean, square) if x is not None]
        if ids is not None:
            ids = as_ids("adaptive_step", "ids", ids, parameter.device, len(grad))
        if not use_kernel("adaptive_step", grad, coefficients, *state) or grad.numel() == 0:
            reference(parameter, grad, mean, square, coefficients, ids)
            continue
        width = parameter.shape[1:].numel()
        rows = [x.contiguous().view(-1, width) for x in state]
        means = None if mean is None else rows[1]
        calls.append((rows[0], grad.reshape(-1, width), means, rows[-1], coefficients, ids))
        updates += zip(state, rows, strict=True)
    if calls:
        _step(*map(list, zip(*calls, strict=True)))
    for tensor, updated in updates:
        if not tensor.is_contiguous():
            tensor.copy_(updated.view_as(tensor))
        torch.autograd.graph.increment_version(tensor)  # so that autograd notices a stale graph


def reference(
    parameter: Tensor,
    grad: Tensor,
    mean: Tensor | None,
    square: Tensor,
    coefficients: Tensor,
    ids: Tensor | None = None,
) -> None:
    if ids is not None:
        grad, ids = grad[ids >= 0], ids[ids >= 0]
        rows, squares = parameter.index_select(0, ids), square.index_select(0, ids)
        means = None if mean is None else mean.index_select(0, ids)
        reference(rows, grad, means, squares, coefficients)
        parameter[ids], square[ids] = rows, squares
        if mean is not None and means is not None:
            mean[ids] = means
        return
    rate, mean_decay, square_decay, square_weight, square_correction, epsilon, shrink = coefficients
    mean = grad if mean is None else mean.lerp_(grad, 1 - mean_decay)
    square.mul_(square_decay).addcmul_(grad, grad * square_weight)
    spread = (square * square_correction).sqrt_().add_(epsilon)
    parameter.mul_(shrink).addcdiv_(mean * -rate, spread)


def _run(parameters: list[Tensor], *rest: list[Tensor | None]) -> None:
    for parameter, ids in zip(parameters, rest[-1], strict=True):
        if ids is not None:
            check_range("adaptive_step", "ids", ids, -1, len(parameter))
    launch("adaptive_step", parameters, *rest)


@operator(
    "adaptive_step(Tensor(a!)[] parameters, Tensor[] grads, Tensor(b!)?[] means, "
    "Tensor(c!)[] squares, Tensor[] coefficients, Tensor?[] ids) -> ()",
    _run,
)
def _step(*_: object) -> None:
    return None
