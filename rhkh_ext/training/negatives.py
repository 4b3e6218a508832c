"""Wrong answers, drawn on the device with fixed shapes."""

from __future__ import annotations

import torch
from torch import Tensor

# What `Settings.negatives` of 0 stands for.
PER_QUERY, PER_BATCH = 10, 1024


def answer_and_negatives(answers: Tensor, num_entities: int, count: int) -> Tensor:
    """For each answer a row of itself and `count` entities, uniform over all the others."""
    steps = torch.randint(1, max(num_entities, 2), (len(answers), 1 + count), device=answers.device)
    steps[:, 0].zero_()
    return (answers[:, None] + steps) % num_entities
