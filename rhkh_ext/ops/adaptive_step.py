"""One step of Adam, AdamW or Adagrad on one tensor, in one pass."""

from __future__ import annotations

import torch
from torch import Tensor

from rhkh_ext.ops.backend import use_kernel
from rhkh_ext.ops.binding import launch, operator
from rhkh_ext.ops.checks import as_ids, check_range


@torch.no_grad()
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
    and the other rows are left alone. Without momentum, `mean` may be None.
    """
    op, state = "adaptive_step", [x for x in (parameter, mean, square) if x is not None]
    if ids is not None:
        ids = as_ids(op, "ids", ids, parameter.device, len(grad))
    if not use_kernel(op, grad, coefficients, *state) or grad.numel() == 0:
        return reference(parameter, grad, mean, square, coefficients, ids)
    width = parameter.shape[1:].numel()
    rows = [x.contiguous().view(-1, width) for x in state]
    means = None if mean is None else rows[1]
    _step(rows[0], grad.reshape(-1, width), means, rows[-1], coefficients, ids)
    for tensor, updated in zip(state, rows, strict=True):
        if not tensor.is_contiguous():
            tensor.copy_(updated.view_as(tensor))
    torch.autograd.graph.increment_version(state)  # so that autograd notices a stale graph


def reference(
    parameter: Tensor,
    grad: Tensor,
    mean: Tensor | None,
    square: Tensor,
    coefficients: Tensor,
    ids: Tensor | None = None,
) -> None:
    if ids is not None:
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


def _run(parameter: Tensor, *rest: Tensor | None) -> None:
    if (ids := rest[-1]) is not None:
        check_range("adaptive_step", "ids", ids, 0, len(parameter))
    launch("adaptive_step", parameter, *rest)


@operator(
    "adaptive_step(Tensor(a!) parameter, Tensor grad, Tensor(b!)? mean, Tensor(c!) square, "
    "Tensor coefficients, Tensor? ids) -> ()",
    _run,
)
def _step(*_: Tensor | None) -> None:
    return None
