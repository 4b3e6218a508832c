"""A batch's loss, by the name that `Settings.loss` gives. `sampled` is in subgraph.py."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch
from rhkh_ext.models import Model
from rhkh_ext.training import negatives
from rhkh_ext.training.negatives import Chunks


def softmax(model: Model, table: Tensor, batch: Batch, chunks: Chunks | None = None) -> Tensor:
    """Gives the cross-entropy of the target scores, for every position of every fact.

    The softmax covers every row of `table` or, with `chunks`, those of the query's chunk.
    """
    smoothing, penalty = model.settings.label_smoothing, model.settings.norm_penalty
    losses, bounds = [], []
    for targets in model.targets(table, batch):
        answers = batch.answers[targets.rows]
        parts = chunks.split(targets, answers) if chunks else [(targets, answers)]
        for (_, queries, candidates, bias), own in parts:
            loss = ops.softmax_loss(queries, candidates, own, bias=bias, label_smoothing=smoothing)
            losses.append((loss, own))
        if penalty:
            bounds.append((ops.trace_bound(targets.queries, targets.candidates, answers), answers))
    loss = _mean_over_queries(losses)
    return loss.add(_mean_over_queries(bounds), alpha=penalty) if penalty else loss


def _mean_over_queries(parts: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Takes each part's mean and its answers, and gives the mean over the whole batch."""
    if len(parts) == 1:
        return parts[0][0]
    counts = torch.stack([(answers >= 0).sum() for _, answers in parts])
    return (torch.stack([mean for mean, _ in parts]) * counts).sum() / counts.sum()


def bce(model: Model, table: Tensor, batch: Batch) -> Tensor:
    """Gives eq. 13: the logistic loss of a fact and its negatives, averaged within the fact."""
    own, rivals = _own_and_rival_scores(model, table, batch)
    arities = batch.offsets.diff()
    total = batch.mean_by_fact(functional.softplus(-own[:, 0]))
    total = total + batch.mean_by_fact(functional.softplus(rivals).sum(1)) * arities
    return _mean_over_facts(total / (1 + rivals.shape[1] * arities), batch)


def contrastive(model: Model, table: Tensor, batch: Batch) -> Tensor:
    """Gives the cross-entropy of a fact's score among those of all its negatives."""
    own, rivals = _own_and_rival_scores(model, table, batch)
    margins, arities = (rivals - own).logsumexp(1), batch.offsets.diff()
    peaks = margins.new_zeros(len(arities))  # the fact's own margin is 0
    peaks = peaks.scatter_reduce(0, batch.owners, margins.detach(), "amax")
    masses = batch.mean_by_fact((margins - peaks[batch.owners]).exp()) * arities
    return _mean_over_facts(peaks + ((-peaks).exp() + masses).log(), batch)


def _own_and_rival_scores(model: Model, table: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Gives each position its fact's score, and the scores with each negative in its place."""
    count = model.settings.negatives or negatives.PER_QUERY
    candidates = negatives.answer_and_negatives(batch.entities, len(table), count)
    if open_facts := model.open_facts(table, batch):  # it has scored each fact already
        return open_facts.own_scores(), open_facts.scores_of(candidates[:, 1:])
    scores = model.candidate_scores(table, batch, candidates)
    return scores[:, :1], scores[:, 1:]


def _mean_over_facts(losses: Tensor, batch: Batch) -> Tensor:
    is_real = batch.mean_by_fact((batch.answers >= 0).to(losses.dtype)) > 0
    return (losses * is_real).sum() / is_real.sum()


LOSSES: dict[str, Callable[[Model, Tensor, Batch], Tensor]] = {
    "softmax": softmax,
    "bce": bce,
    "contrastive": contrastive,
}
