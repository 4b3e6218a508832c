"""Small networks that correct the scores of a shortlist, so that their softmax is calibrated."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.evidence.network import FOLDS, Networks, final_scores
from rhkh_ext.evidence.shortlist import Examples, Shortlist
from rhkh_ext.settings import Settings
from rhkh_ext.training.optimizer import coefficients

HIDDEN = 32
MIN_QUERIES = 1000  # with fewer, the networks are only linear
EXAMPLES, MIN_EPOCHS, MAX_EPOCHS = 120_000, 4, 12  # a network sees about that many queries
STEPS, MIN_BATCH, MAX_BATCH = 800, 16, 128  # the batch size aims at that many steps
CHECKS, CHECKED_QUERIES = 5, 2048  # how often a network is tried on its held-out fold
OPTIMISER = Settings(learning_rate=0.012, weight_decay=0.4, schedule="one-cycle")
TUNER, TUNING_EPOCHS = OPTIMISER.replace({"learning_rate": 0.005}), 3


class Combiner(NamedTuple):
    """Network `i` is fitted without fold `i` of valid, so it can rank that fold honestly. Every
    other query gets the mean of the networks."""

    networks: Networks
    length: int  # of the shortlist

    @classmethod
    def unfitted(cls, inputs: int, length: int) -> Combiner:
        """Gives a combiner that only applies the penalties."""
        return cls(Networks.of_zeros(FOLDS, inputs, 0, 0), length)

    @classmethod
    def fitted(cls, examples: Examples, slots: int, seed: int, effort: int = 1) -> Combiner:
        shortlist, random = examples.shortlist, torch.Generator().manual_seed(seed)
        count, length, inputs = shortlist.candidates.shape
        hidden = HIDDEN * (len(examples.folds) >= MIN_QUERIES)
        networks = Networks.of_zeros(FOLDS, inputs, slots, hidden)
        sample = shortlist.pick(slice(0, count, 1 + count // CHECKED_QUERIES))
        for scale, x in (
            (networks.candidate_scale, sample.candidates[sample.scores > -torch.inf]),
            (networks.query_scale, shortlist.queries),
        ):
            if len(x):
                scale.copy_(torch.stack([x.mean(0), 1 / x.std(0, correction=0).clamp(min=0.1)]))
        epochs = math.ceil(effort * EXAMPLES / max(len(examples.folds) * (1 - 1 / FOLDS), 1))
        epochs = min(max(epochs, MIN_EPOCHS), MAX_EPOCHS)
        for fold, weights in enumerate(networks.weights):
            for name, part in networks.parts(weights).items():
                if name in ("first", "query_first", "second", "context"):
                    part.normal_(0, max(len(part), 1) ** -0.5, generator=random)
            _fit_network(networks, fold, examples, epochs, OPTIMISER, random)
        return cls(networks, length)

    def tuned(self, examples: Examples, seed: int) -> Combiner:
        """Gives a copy that has also learnt from these examples."""
        networks = self.networks._replace(weights=self.networks.weights.clone())
        random = torch.Generator().manual_seed(seed)
        for fold in range(FOLDS):
            _fit_network(networks, fold, examples, TUNING_EPOCHS, TUNER, random)
        return Combiner(networks, self.length)

    def scores(self, shortlist: Shortlist, owners: Tensor, folds: Tensor) -> Tensor:
        """Gives the final scores of the queries `owners`, in float64.

        `folds` has the fold of valid that each of them comes from, or -1.
        """
        found = self.networks.corrections(shortlist)
        chosen = torch.cat([found, found.mean(0, keepdim=True)])[folds, owners]
        return final_scores(shortlist.scores[owners].double(), chosen)

    def state(self) -> dict[str, Tensor]:
        fields = self.networks._asdict() | {"length": self.length}
        return {name: torch.as_tensor(value) for name, value in fields.items()}

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Combiner:
        tensors = state["weights"], state["candidate_scale"], state["query_scale"]
        return cls(Networks(*tensors, int(state["hidden"])), int(state["length"]))


def _fit_network(
    networks: Networks,
    fold: int,
    examples: Examples,
    epochs: int,
    optimiser: Settings,
    random: torch.Generator,
) -> None:
    """Runs Adam on the other folds, and keeps the weights that do best on this one."""
    weights, (shortlist, labels, folds) = networks.weights[fold], examples
    rows, held_out = (torch.nonzero(mask)[:, 0] for mask in (folds != fold, folds == fold))
    held_out = held_out[:: 1 + len(held_out) // CHECKED_QUERIES]
    order = torch.cat([rows[torch.randperm(len(rows), generator=random)] for _ in range(epochs)])
    batches = order.split(min(max(len(order) // STEPS, MIN_BATCH), MAX_BATCH))
    schedule = coefficients(optimiser, torch.arange(1, len(batches) + 1), len(batches))[:, -1]
    (gradient, mean, square), checked = weights.new_zeros(3, 1, len(weights)), []
    for step, (chosen, rates) in enumerate(zip(batches, schedule, strict=True)):
        networks.losses(fold, shortlist, labels, chosen, gradient[0])
        ops.adaptive_step(weights[None], gradient, mean, square, rates)
        if step == 0 or (len(batches) - 1 - step) % (len(batches) // CHECKS + 1) == 0:
            loss = networks.losses(fold, shortlist, labels, held_out).mean()
            checked.append((float(loss), weights.clone()))
    weights.copy_(min(checked, key=lambda pair: pair[0])[1])
