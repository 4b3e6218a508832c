"""A batch's loss, by the name that `Settings.loss` gives."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.batch import Batch
from rhkh_ext.models import Model


def softmax(model: Model, table: Tensor, batch: Batch) -> Tensor:
    """Cross-entropy of the target scores over all entities, for every position of every fact."""
    smoothing, total = model.settings.label_smoothing, (batch.answers >= 0).sum()
    terms = []
    for rows, queries, candidates, bias in model.targets(table, batch):
        answers = batch.answers[rows]
        loss = ops.softmax_loss(queries, candidates, answers, bias=bias, label_smoothing=smoothing)
        terms.append(loss * ((answers >= 0).sum() / total))
    return torch.stack(terms).sum()


LOSSES: dict[str, Callable[[Model, Tensor, Batch], Tensor]] = {"softmax": softmax}
