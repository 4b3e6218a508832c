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
    mean: Tensor,
    square: Tensor,
    coefficients: Tensor,
    ids: Tensor | None = None,
) -> None:
    """Updates `parameter` and the running `mean` and `square` of its gradient, in place.

    `coefficients` holds the seven numbers that `reference` names. It is a tensor so that a recorded
    CUDA graph follows the schedule. With `ids`, which must be distinct, `grad` has just those rows
    and the other rows are left alone.
    """
    state = (parameter, mean, square)
    if ids is not None:
        ids = as_ids("adaptive_step", "ids", ids, parameter.device, len(grad))
    if not use_kernel("adaptive_step", grad, coefficients, *state) or grad.numel() == 0:
        return reference(parameter, grad, mean, square, coefficients, ids)
    if not all(tensor.is_contiguous() for tensor in state):
        copies = [tensor.contiguous() for tensor in state]
        adaptive_step(copies[0], grad, copies[1], copies[2], coefficients, ids)
        for tensor, updated in zip(state, copies, strict=True):
            tensor.copy_(updated)
        return
    width = parameter.shape[1:].numel()
    _step(*(x.reshape(-1, width) for x in (parameter, grad, mean, square)), coefficients, ids)
    torch.autograd.graph.increment_version(state)  # so that autograd notices a stale graph


def reference(
    parameter: Tensor,
    grad: Tensor,
    mean: Tensor,
    square: Tensor,
    coefficients: Tensor,
    ids: Tensor | None = None,
) -> None:
    if ids is not None:
        rows = [table.index_select(0, ids) for table in (parameter, mean, square)]
        reference(rows[0], grad, rows[1], rows[2], coefficients)
        parameter[ids], mean[ids], square[ids] = rows
        return
    rate, mean_decay, square_decay, square_weight, square_correction, epsilon, shrink = coefficients
    mean.lerp_(grad, 1 - mean_decay)
    square.mul_(square_decay).addcmul_(grad, grad * square_weight)
    spread = (square * square_correction).sqrt_().add_(epsilon)
    parameter.mul_(shrink).addcdiv_(mean * -rate, spread)


def _run(parameter: Tensor, *rest: Tensor | None) -> None:
    if (ids := rest[-1]) is not None:
        check_range("adaptive_step", "ids", ids, 0, len(parameter))
    launch("adaptive_step", parameter, *rest)


@operator(
    "adaptive_step(Tensor(a!) parameter, Tensor grad, Tensor(b!) mean, Tensor(c!) square, "
    "Tensor coefficients, Tensor? ids) -> ()",
    _run,
)
def _step(*_: Tensor | None) -> None:
    return None
