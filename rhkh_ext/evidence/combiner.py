"""A small network that corrects the scores of a shortlist, so that their softmax is calibrated."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rhkh_ext import ops
from rhkh_ext.evidence.shortlist import QUERY_INPUTS, Shortlist
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import has_kernels

FOLDS = 2
# Of the true facts that train lacks, about this share is in valid. Most of the rest are in test.
VALID_SHARE = 0.45
COUNT_WEIGHT = 0.3  # of the loss that teaches how many answers a query is missing


class Network(nn.Module):
    """A linear term, and two hidden layers of which the second also sees the whole shortlist.

    It starts as a correction of 0. With no hidden units, only the linear term is left.
    """

    def __init__(self, inputs: int, slots: int, hidden: int) -> None:
        super().__init__()

        def zeros(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.zeros(shape, dtype=torch.float32))

        self.linear, self.query_linear = zeros(inputs, 1), zeros(QUERY_INPUTS + 1, 1)
        self.first, self.query_first = zeros(inputs, hidden), zeros(QUERY_INPUTS + 1, hidden)
        self.slots = zeros(slots, hidden)
        self.second, self.context = zeros(hidden, hidden), zeros(2 * hidden, hidden)
        self.output, self.level = zeros(hidden, 1), zeros(2 * hidden, 1)

    @torch.no_grad()
    def randomise(self, generator: torch.Generator) -> None:
        for weight in self.first, self.query_first, self.second, self.context:
            weight.normal_(0, max(len(weight), 1) ** -0.5, generator=generator)

    def forward(self, shortlist: Shortlist) -> tuple[Tensor, Tensor]:
        """Gives the corrections, and for each query the level that `loss` explains."""
        candidates, queries = shortlist.candidates, shortlist.queries
        shape, rows = candidates.shape[:2], candidates.flatten(0, 1)
        out = ops.linear(rows, self.linear).view(shape) + ops.linear(queries, self.query_linear)
        out = out + shortlist.penalties
        if not (width := self.second.shape[0]):
            return out, out.new_full((len(out), 1), -30)
        query = ops.linear(queries, self.query_first, ops.gather(self.slots, shortlist.slots))
        hidden = (ops.linear(rows, self.first).view(*shape, width) + query[:, None]).relu_()
        chances = shortlist.scores.clamp(min=-1e30).softmax(1)
        summary = torch.cat([(hidden * chances[..., None]).sum(1), query.relu()], 1)
        hidden = ops.linear(hidden.flatten(0, 1), self.second).view(*shape, width)
        hidden = (hidden + ops.linear(summary, self.context)[:, None]).relu_()
        out = out + ops.linear(hidden.flatten(0, 1), self.output).view(shape)
        return out, ops.linear(summary, self.level)

    def loss(self, shortlist: Shortlist) -> Tensor:
        """Gives the mean cross-entropy, allowing for the true answers that valid does not have.

        Those count as wrong here, but a user's query leaves them out once they are known. A plain
        cross-entropy would therefore teach too little confidence. Instead, a candidate is true with
        the log-odds `z`, which is its log-softmax plus the query's level. A true one is in valid
        with the chance `VALID_SHARE`. The query's other answers in valid teach the level.
        """
        corrections, level = self(shortlist)
        scores = final_scores(shortlist.scores, corrections)
        relative = scores.clamp(min=-1e4).log_softmax(1)
        unseen = math.log(1 - VALID_SHARE)
        # These are the log-odds of being in valid, up to a constant.
        choice = cross_entropy(shortlist, scores - softplus(relative + level.detach() + unseen))
        z = relative.detach() + level
        absent, present = softplus(z) - softplus(z + unseen), softplus(-z) - math.log(VALID_SHARE)
        is_other = (shortlist.scores > -torch.inf) & ~shortlist.is_answer
        count = (absent.where(shortlist.is_rival, present) * is_other).sum(1)
        return (choice + COUNT_WEIGHT * count).mean()


class Combiner(nn.Module):
    """Network `i` is fitted without fold `i` of valid, so it can rank that fold honestly. Every
    other query gets the mean of the networks."""

    def __init__(self, inputs: int, slots: int, hidden: int, length: int) -> None:
        super().__init__()
        self.length = nn.Buffer(torch.tensor(length))  # of the shortlist
        # The rows are the mean and the inverse standard deviation of each input.
        identity = torch.tensor([[0.0], [1.0]]).float()
        self.candidate_scale = nn.Buffer(identity.repeat(1, inputs))
        self.query_scale = nn.Buffer(identity.repeat(1, QUERY_INPUTS))
        self.networks = nn.ModuleList(Network(inputs, slots, hidden) for _ in range(FOLDS))

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Combiner:
        inputs, (slots, hidden) = len(state["networks.0.linear"]), state["networks.0.slots"].shape
        combiner = cls(inputs, slots, hidden, int(state["length"]))
        combiner.load_state_dict(state)
        return combiner

    def standardised(self, shortlist: Shortlist) -> Shortlist:
        """Scales the inputs for the networks, and adds a constant one to the queries'."""
        candidates = (shortlist.candidates - self.candidate_scale[0]).mul_(self.candidate_scale[1])
        queries = (shortlist.queries - self.query_scale[0]) * self.query_scale[1]
        queries = nn.functional.pad(queries.clamp(-6, 6), (0, 1), value=1)
        return shortlist._replace(candidates=candidates.clamp_(-12, 12), queries=queries)

    def forward(self, shortlist: Shortlist, folds: Tensor) -> Tensor:
        """Gives the final scores, in float64. `folds` is -1 for a query that is not from valid."""
        shortlist = self.standardised(shortlist)
        networks = self.networks
        if not has_kernels(CPU):  # in float32, torch would round a row by the size of its batch
            networks = copy.deepcopy(networks).double()
            shortlist = Shortlist._make(
                x.double() if x.is_floating_point() else x for x in shortlist
            )
        found = torch.stack([network(shortlist)[0] for network in networks])
        own = found[folds.clamp(min=0), torch.arange(len(folds))]
        chosen = torch.where(folds[:, None] < 0, found.mean(0), own)
        return final_scores(shortlist.scores.double(), chosen)


def final_scores(scores: Tensor, corrections: Tensor) -> Tensor:
    """Adds the corrections, and keeps every listed candidate above those that are not listed.

    The others keep their first scores, which are at most the last one of a full list.
    """
    is_listed, last = scores > -torch.inf, scores[:, -1:]
    corrected = scores.where(is_listed, 0) + corrections
    floor = last.where(last > -torch.inf, -1e30)
    return torch.logaddexp(corrected.maximum(floor - 25), floor).masked_fill(~is_listed, -torch.inf)


def cross_entropy(shortlist: Shortlist, scores: Tensor) -> Tensor:
    """Gives each query's loss under the final `scores`, with its other known answers left out."""
    is_listed = shortlist.is_answer.any(1)
    own = scores.where(shortlist.is_answer, 0).sum(1).where(is_listed, shortlist.answer_scores)
    rivals = scores.masked_fill(~shortlist.is_rival, -torch.inf)
    return torch.cat([rivals, shortlist.log_rest[:, None], own[:, None]], 1).logsumexp(1) - own
