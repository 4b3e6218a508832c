"""Fits a few weights of a softmax over each example's options."""

from __future__ import annotations

import torch
from torch import Tensor

MAX_STEPS, MIN_GAIN = 8, 0.01  # the gain is in the sum of the losses


def softmax_regression(
    base: Tensor, inputs: Tensor, answers: Tensor, prior: Tensor, pull: float
) -> Tensor:
    """Minimises the cross-entropy of the logits `base + inputs @ weights` by Newton's method.

    `inputs` is `(examples, options, weights)`, and `base` is -inf for an option that is absent.
    The weights start from `prior`, and `pull` keeps a few examples from moving them far.
    """
    right, ridge = (torch.arange(len(answers)), answers), pull * prior.new_ones(len(prior)).diag()

    def tried(weights: Tensor) -> tuple[float, Tensor, Tensor]:
        logs = (base + inputs @ weights).log_softmax(1)
        return float(pull * (weights - prior).square().sum() / 2 - logs[right].sum()), weights, logs

    loss, weights, logs = tried(prior)
    for _ in range(MAX_STEPS):
        chances = logs.exp()[..., None]
        centred = inputs - (chances * inputs).sum(1, keepdim=True)
        hessian = ridge + (centred * chances).flatten(0, 1).T @ centred.flatten(0, 1)
        step = torch.linalg.solve(hessian, pull * (weights - prior) - centred[right].sum(0))
        trials = (tried(weights - size * step) for size in (1, 0.5, 0.15, 0.03))
        best = min(trials, key=lambda trial: trial[0])
        if not best[0] < loss - MIN_GAIN:
            break
        loss, weights, logs = best
    return weights
