"""The combiner's networks as two ops: their corrections, and their loss with its gradient.

A network has a linear term, and two hidden layers of which the second also sees the whole
shortlist. csrc/ops/combiner_network.h gives the kernels' contract.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from rhkh_ext.evidence.shortlist import QUERY_INPUTS, Labels, Shortlist
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.binding import launch

# Of the true facts that train lacks, about this share is in valid. Most of the rest are in test.
VALID_SHARE = 0.4
FOLDS = 2  # one network is fitted on each half of valid
FOLD_SHARE = VALID_SHARE / FOLDS
OTHERS_WEIGHT = 0.3  # of the loss on whether each other candidate is in valid


class Networks(NamedTuple):
    weights: Tensor  # (networks, size); `parts` names the parts of a row
    # The rows of each scale are the mean and the inverse standard deviation of each input.
    candidate_scale: Tensor
    query_scale: Tensor
    hidden: int  # a multiple of 16; with 0, only the linear term is left

    @classmethod
    def of_zeros(cls, count: int, inputs: int, slots: int, hidden: int) -> Networks:
        """Gives networks whose correction is only the penalties."""
        size = sum(map(math.prod, _shapes(inputs, hidden).values())) + slots * hidden
        identity = torch.tensor([[0.0], [1.0]], dtype=torch.float32)
        scales = identity.repeat(1, inputs), identity.repeat(1, QUERY_INPUTS)
        return cls(identity.new_zeros(count, size), *scales, hidden)

    def parts(self, weights: Tensor) -> dict[str, Tensor]:
        """Gives views of one row of weights."""
        shapes = _shapes(self.candidate_scale.shape[1], self.hidden)
        sizes = [math.prod(shape) for shape in shapes.values()]
        *views, slots = weights.split([*sizes, len(weights) - sum(sizes)])
        parts = {name: x.view(shapes[name]) for name, x in zip(shapes, views, strict=True)}
        return parts | {"slots": slots.view(len(slots) // max(self.hidden, 1), self.hidden)}

    def corrections(self, shortlist: Shortlist) -> Tensor:
        """Gives what each network adds to the first scores, `(networks, queries, K)`."""
        if not has_kernels(CPU):
            found = [self._reference(own, shortlist)[0] for own in self.weights]
            return torch.stack(found).float()
        out = shortlist.scores.new_empty(len(self.weights), *shortlist.scores.shape)
        launch("network_corrections", *shortlist, *self, out)
        return out

    def losses(
        self,
        number: int,
        shortlist: Shortlist,
        labels: Labels,
        rows: Tensor,
        gradient: Tensor | None = None,
    ) -> Tensor:
        """Gives one network's loss on each of the `rows`, and fills in their mean's `gradient`."""
        if not has_kernels(CPU):
            with torch.enable_grad():
                weights, own = self.weights[number].clone().requires_grad_(), labels.pick(rows)
                chosen = shortlist.pick(own.owners)
                losses = reference_losses(chosen.scores, own, *self._reference(weights, chosen))
                if gradient is not None:
                    gradient.copy_(torch.autograd.grad(losses.mean(), weights)[0])
            return losses.detach().float()
        network = self._replace(weights=self.weights[number, None])
        fields = (x.view(torch.int8) if x.dtype == torch.bool else x for x in labels)
        out = shortlist.scores.new_empty(len(rows))
        arguments = *shortlist, *network, *fields, rows, VALID_SHARE, FOLD_SHARE, OTHERS_WEIGHT
        launch("network_losses", *arguments, out, gradient)
        return out

    def _reference(self, weights: Tensor, shortlist: Shortlist) -> tuple[Tensor, Tensor]:
        """Gives the corrections, and for each query the level that `reference_losses` explains.

        It uses float64, since in float32 torch would round a row by the size of its batch.
        """
        w = self.parts(weights.double())
        x = (shortlist.candidates - self.candidate_scale[0]) * self.candidate_scale[1]
        queries = (shortlist.queries - self.query_scale[0]) * self.query_scale[1]
        x, queries = x.clamp(-12, 12).double(), pad(queries.clamp(-6, 6), (0, 1), value=1).double()
        out = x @ w["linear"] + (queries @ w["query_linear"])[:, None] + shortlist.penalties
        if not self.hidden:
            return out, out.new_full((len(out), 1), -30)
        query = queries @ w["query_first"] + w["slots"][shortlist.slots]
        first = (x @ w["first"] + query[:, None]).relu()
        chances = shortlist.scores.double().clamp(min=-1e30).softmax(1)
        summary = torch.cat([(first * chances[..., None]).sum(1), query.relu()], 1)
        second = (first @ w["second"] + (summary @ w["context"])[:, None]).relu()
        return out + second @ w["output"], (summary @ w["level"])[:, None]


def _shapes(inputs: int, hidden: int) -> Mapping[str, tuple[int, ...]]:
    """The slots' vectors follow these parts. A query's inputs get a constant 1."""
    return {
        "linear": (inputs,),
        "query_linear": (QUERY_INPUTS + 1,),
        "first": (inputs, hidden),
        "query_first": (QUERY_INPUTS + 1, hidden),
        "second": (hidden, hidden),
        "context": (2 * hidden, hidden),
        "output": (hidden,),
        "level": (2 * hidden,),
    }


def final_scores(scores: Tensor, corrections: Tensor) -> Tensor:
    """Adds the corrections, and keeps every listed candidate above those that are not listed.

    The others keep their first scores, which are at most the last one of a full list.
    """
    is_listed, last = scores > -torch.inf, scores[:, -1:]
    corrected = scores.where(is_listed, 0) + corrections
    floor = last.where(last > -torch.inf, -1e30)
    return torch.logaddexp(corrected.maximum(floor - 25), floor).masked_fill(~is_listed, -torch.inf)


def reference_losses(first: Tensor, labels: Labels, corrections: Tensor, level: Tensor) -> Tensor:
    """Gives each query's cross-entropy, allowing for the true answers that valid does not have.

    Those count as wrong here, but a user's query leaves them out once they are known. A plain
    cross-entropy would therefore teach too little confidence. Instead, a candidate is true with
    the log-odds `z`, which is its log-softmax plus the query's level. A true one is in valid
    with the chance `VALID_SHARE`. A second term is the likelihood of which other candidates
    are in the same fold of valid, and only that term teaches the level. It leaves out the answers
    of the other fold, which the network must not learn.
    """
    scores = final_scores(first.double(), corrections)
    relative, unseen = scores.clamp(min=-1e4).log_softmax(1), math.log(1 - VALID_SHARE)
    # These are the log-odds of being in valid, up to a constant.
    scores = scores - softplus(relative + level.detach() + unseen)
    is_answer, is_rival = labels.is_answer, labels.is_rival
    own = scores.where(is_answer, 0).sum(1).where(is_answer.any(1), labels.answer_scores)
    rivals = scores.masked_fill(~is_rival, -torch.inf)
    choice = torch.cat([rivals, labels.log_rest[:, None], own[:, None]], 1).logsumexp(1) - own

    z = relative + level
    cases = softplus(z + math.log(1 - VALID_SHARE + FOLD_SHARE))
    absent, present = cases - softplus(z + unseen), cases - z - math.log(FOLD_SHARE)
    return choice + OTHERS_WEIGHT * (absent * is_rival + present * labels.is_sibling).sum(1)
