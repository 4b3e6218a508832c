"""Cross-entropy over all candidates, with no queries × candidates matrix."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rhkh_ext.ops.backend import needs_grad, wants_bf16
from rhkh_ext.ops.binding import gradient_of, launch, operator
from rhkh_ext.ops.checks import as_ids, check_range
from rhkh_ext.ops.target_scores import all_scores, prepare


def softmax_loss(
    queries: Tensor,  # (Q, d)
    table: Tensor,  # (N, d)
    answers: Tensor,  # (Q,); -1 is padding
    *,
    bias: Tensor | None = None,  # (N,)
    label_smoothing: float = 0.0,
) -> Tensor:
    """The mean cross-entropy of `queries @ table.T + bias`; 0 if every query is padding.

    A bias of -inf removes its candidate, from the smoothing too.
    """
    return _losses(queries, table, answers, bias, label_smoothing)[0]


@torch.no_grad()
def log_probabilities(
    queries: Tensor, table: Tensor, answers: Tensor, *, bias: Tensor | None = None
) -> Tensor:
    """Each answer's log-probability under the same softmax, `(Q,)`, without a gradient."""
    return -_losses(queries, table, answers, bias, 0.0)[1]


def _losses(
    queries: Tensor, table: Tensor, answers: Tensor, bias: Tensor | None, smoothing: float
) -> tuple[Tensor, Tensor]:
    queries, table, bias, is_native = prepare("softmax_loss", queries, table, bias)
    answers = as_ids("softmax_loss", "answers", answers, queries.device, queries.shape[0])
    if not 0 <= smoothing <= 1:
        raise ValueError(f"softmax_loss: label_smoothing is {smoothing}, outside 0..1")
    if not is_native:
        return reference(queries, table, answers, bias, smoothing)
    with_grads = needs_grad(queries, table, bias)
    return _loss(queries, table, bias, answers, smoothing, wants_bf16(queries), with_grads)[:2]


def reference(
    queries: Tensor, table: Tensor, answers: Tensor, bias: Tensor | None, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The mean loss, and each query's."""
    check_range("softmax_loss", "answers", answers, -1, len(table))
    scores = all_scores(queries, table, bias)
    is_query = answers >= 0
    if bias is None or smoothing == 0:
        losses = functional.cross_entropy(
            scores, answers, ignore_index=-1, label_smoothing=smoothing, reduction="none"
        )
    else:  # torch would smooth over the removed candidates too
        logs, is_present = scores.log_softmax(1), bias > -torch.inf
        own = functional.nll_loss(logs, answers, ignore_index=-1, reduction="none")
        uniform = torch.where(is_present, logs, 0).sum(1) / is_present.sum()
        losses = (1 - smoothing) * own - smoothing * uniform * is_query
    return losses.sum() / is_query.sum().clamp(min=1), losses


def _run(
    queries: Tensor,
    table: Tensor,
    bias: Tensor | None,
    answers: Tensor,
    smoothing: float,
    bf16: bool,
    with_grads: bool,
    *outputs: Tensor | None,
) -> None:
    check_range("softmax_loss", "answers", answers, -1, len(table))
    launch("softmax_loss", queries, table, bias, answers, smoothing, bf16, *outputs)


# Forward also forms the gradients, while each tile of scores is at hand. That takes three matrix
# products, where recomputing the tiles in backward would take four.
@operator(
    "softmax_loss(Tensor queries, Tensor table, Tensor? bias, Tensor answers, float smoothing, "
    "bool bf16, bool with_grads) -> (Tensor, Tensor, Tensor?, Tensor?, Tensor?)",
    _run,
)
def _loss(queries: Tensor, table: Tensor, bias: Tensor | None, *rest: object) -> Any:
    with_grads = rest[-1]
    grads = [
        x.new_empty(x.shape) if with_grads and x is not None else None
        for x in (queries, table, bias)
    ]
    return queries.new_empty(()), queries.new_empty(queries.shape[0]), *grads


@gradient_of(_loss, lambda inputs, outputs: outputs[2:])
def _(needed: tuple[bool, ...], grad: Tensor, *grads: Tensor) -> Any:
    return tuple(
        grad * unit if wanted else None for wanted, unit in zip(needed, grads, strict=False)
    )
