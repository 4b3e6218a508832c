"""A batch's loss, by the name that `Settings.loss` gives. `sampled` is in subgraph.py."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from rhkh_ext import ops
from rhkh_ext.graph.batch import Batch
from rhkh_ext.models import Model
from rhkh_ext.training import negatives
from rhkh_ext.training.negatives import Chunks


def softmax(model: Model, table: Tensor, batch: Batch, chunks: Chunks | None = None) -> Tensor:
    """Cross-entropy of the target scores, for every position of every fact.

    The softmax covers every row of `table` or, with `chunks`, those of the query's chunk.
    """
    smoothing, penalty = model.settings.label_smoothing, model.settings.norm_penalty
    terms = []
    for targets in model.targets(table, batch):
        answers = batch.answers[targets.rows]
        parts = chunks.split(targets, answers) if chunks else [(targets, answers)]
        for (_, queries, candidates, bias), own in parts:
            loss = ops.softmax_loss(queries, candidates, own, bias=bias, label_smoothing=smoothing)
            terms.append(loss * (own >= 0).sum())
        if penalty:
            terms.append(penalty * _trace_norm(targets.queries, targets.candidates, answers))
    return torch.stack(terms).sum() / (batch.answers >= 0).sum()


def _trace_norm(queries: Tensor, candidates: Tensor, answers: Tensor) -> Tensor:
    """A bound on the trace norm of the scores that the queries give one another's answers.

    Keeping it small favours scores of low rank, which carry over to facts that were not seen.
    """
    is_real = (answers >= 0).to(queries.dtype)
    uses = is_real.new_zeros(len(candidates)).index_add_(0, answers.clamp(min=0), is_real)
    return (_ColumnNorms.apply(queries, is_real) * _ColumnNorms.apply(candidates, uses)).sum()


class _ColumnNorms(torch.autograd.Function):
    """The norm of each column, where row `i` counts `weights[i]` times.

    The backward pass is one product, where autograd would make several passes over the matrix.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor) -> Tensor:
        weighted = x * weights[:, None]
        norms = (weighted * x).sum(0).sqrt()
        ctx.save_for_backward(weighted, norms)
        return norms

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        weighted, norms = ctx.saved_tensors
        return weighted * torch.where(norms > 0, grad / norms, 0), None


def bce(model: Model, table: Tensor, batch: Batch) -> Tensor:
    """Eq. 13: the logistic loss of a fact and its negatives, averaged within the fact."""
    own, rivals = _own_and_rival_scores(model, table, batch)
    arities = batch.offsets.diff()
    total = batch.mean_by_fact(functional.softplus(-own[:, 0]))
    total = total + batch.mean_by_fact(functional.softplus(rivals).sum(1)) * arities
    return _mean_over_facts(total / (1 + rivals.shape[1] * arities), batch)


def contrastive(model: Model, table: Tensor, batch: Batch) -> Tensor:
    """Cross-entropy of a fact's score among those of all its negatives."""
    own, rivals = _own_and_rival_scores(model, table, batch)
    margins, arities = (rivals - own).logsumexp(1), batch.offsets.diff()
    peaks = margins.new_zeros(len(arities))  # the fact's own margin is 0
    peaks = peaks.scatter_reduce(0, batch.owners, margins.detach(), "amax")
    masses = batch.mean_by_fact((margins - peaks[batch.owners]).exp()) * arities
    return _mean_over_facts(peaks + ((-peaks).exp() + masses).log(), batch)


def _own_and_rival_scores(model: Model, table: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """For each position, its fact's score and those of the negatives that replace it."""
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
