"""One step of Adam, AdamW or Adagrad on one tensor, in one pass."""

from __future__ import annotations

import torch
from torch import Tensor

from rhkh_ext.ops.backend import use_kernel
from rhkh_ext.ops.binding import operator


@torch.no_grad()
def adaptive_step(
    parameter: Tensor, grad: Tensor, mean: Tensor, square: Tensor, coefficients: Tensor
) -> None:
    """Updates `parameter` and the running `mean` and `square` of its gradient, in place.

    `coefficients` holds the seven numbers that `twin` names. It is a tensor so that a recorded
    CUDA graph follows the schedule.
    """
    state = (parameter, mean, square)
    is_dense = all(tensor.is_contiguous() for tensor in state)
    if not (use_kernel("adaptive_step", grad, coefficients, *state) and is_dense):
        return twin(parameter, grad, mean, square, coefficients)
    _step(parameter.view(-1), grad.reshape(-1), mean.view(-1), square.view(-1), coefficients)
    torch.autograd.graph.increment_version(state)  # so that autograd notices a stale graph


def twin(
    parameter: Tensor, grad: Tensor, mean: Tensor, square: Tensor, coefficients: Tensor
) -> None:
    rate, mean_decay, square_decay, square_weight, square_correction, epsilon, shrink = coefficients
    mean.lerp_(grad, 1 - mean_decay)
    square.mul_(square_decay).addcmul_(grad, grad * square_weight)
    spread = (square * square_correction).sqrt_().add_(epsilon)
    parameter.mul_(shrink).addcdiv_(mean * -rate, spread)


@operator(
    "adaptive_step(Tensor(a!) parameter, Tensor grad, Tensor(b!) mean, Tensor(c!) square, "
    "Tensor coefficients) -> ()"
)
def _step(*_: Tensor) -> None:
    return None
