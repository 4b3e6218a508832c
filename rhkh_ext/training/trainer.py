"""Epochs, validation, early stopping, and the state that a checkpoint holds."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rhkh_ext.data import Dataset
from rhkh_ext.data.facts import offsets_of
from rhkh_ext.distributed import ONE_PROCESS, ProcessGroup
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation import KnownAnswers, Ranker, mean_reciprocal_rank
from rhkh_ext.evaluation.metrics import MIN_FACTS
from rhkh_ext.graph.batch import FactTable
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.thinning import thinned
from rhkh_ext.models import Model, build_model
from rhkh_ext.settings import WHOLE_FACT_LOSSES, Settings
from rhkh_ext.training.averaging import Average
from rhkh_ext.training.memory import check_fits
from rhkh_ext.training.optimizer import Optimizer, coefficients
from rhkh_ext.training.seeding import seeded
from rhkh_ext.training.step import Step, Work

Record = dict[str, Any]  # one epoch's number, loss, seconds and, if validated, valid_mrr
# `min_gain` looks back over at least RECENT_STEPS steps, and stops no run before MIN_EPOCHS.
RECENT_STEPS, MIN_EPOCHS = 120, 8
PADDING_MULTIPLE = 256  # this keeps padded sizes few, and each size needs its own CUDA graph


class Trainer:
    """Builds a model on the training facts and fits it.

    An epoch's randomness comes from the seed and the epoch's number alone, and torch's global
    generators are left as they were. So the weights, the optimiser and `history` resume a run.
    """

    def __init__(
        self,
        model: type[Model],
        data: Dataset,
        settings: Settings,
        device: torch.device,
        group: ProcessGroup = ONE_PROCESS,
    ) -> None:
        self.settings, self.device, self.group = settings, device, group
        check_fits(data, settings, device)
        graph = Hypergraph.of(data)
        # Validation filters out train and valid only, so that no test fact sways a choice. The
        # indexes come before the tables, so that their temporaries do not add to the peak.
        self.known = KnownAnswers.for_ranking(data.valid, [data.train, data.valid], graph)
        self.graph, self.train_facts = graph.to(device), graph.facts
        if settings.fanout and settings.layers:
            _ = self.graph.index
        with self._seeded(0) as random:
            self.model = build_model(model, graph, settings).to(device)
            order = random.permutation(len(data.valid))
        self.valid_facts = data.valid[order[: settings.valid_facts]]
        self.optimizer = Optimizer(self.model, self.model.rows, settings.entity_momentum > 0)
        self._table = FactTable(graph.facts, self.graph)
        self.step = Step(self.model, self.graph, self.optimizer, group)
        self.steps_per_epoch = math.ceil(len(data.train) / settings.batch_size)
        self.average = Average(self.model, settings.averaging, self.steps_per_epoch)
        self.history: list[Record] = []
        self.best_weights: dict[str, Tensor] = {}

    @property
    def can_choose(self) -> bool:
        """Whether valid is large enough to choose an epoch by."""
        return len(self.valid_facts) >= MIN_FACTS

    @property
    def best_epoch(self) -> int:
        """The first epoch with the highest valid MRR, or the last if valid cannot choose."""
        validated = [record for record in self.history if "valid_mrr" in record]
        best = max(validated, key=lambda record: record["valid_mrr"], default=None)
        return best["epoch"] if best and self.can_choose else len(self.history)

    @property
    def train_seconds(self) -> float:
        return sum(record["seconds"] for record in self.history)

    @property
    def has_converged(self) -> bool:
        """Whether the last few epochs raised the best valid MRR by a share below `min_gain`."""
        curve = [record.get("valid_mrr", 0) for record in self.history]
        epochs = math.ceil(RECENT_STEPS / self.steps_per_epoch)
        recent = max(epochs, 2, self.settings.validate_every)
        if len(curve) < max(2 * recent, MIN_EPOCHS) or not (self.can_choose and curve[-1]):
            return False
        return max(curve) - max(curve[:-recent]) < self.settings.min_gain * max(curve)

    @property
    def finished(self) -> bool:
        stale = (len(self.history) - self.best_epoch) // self.settings.validate_every
        is_over = len(self.history) >= self.settings.epochs or stale >= self.settings.patience
        return is_over or self.has_converged

    def fit(self, on_step: Callable[[], object] | None = None) -> Iterator[Record]:
        """Yields each epoch's record. Afterwards, call `restore_best`."""
        while not self.finished:
            epoch, start = len(self.history) + 1, time.perf_counter()
            loss = self.train_epoch(epoch, on_step)
            record = {"epoch": epoch, "loss": loss, "seconds": time.perf_counter() - start}
            is_due = epoch % self.settings.validate_every == 0 or epoch == self.settings.epochs
            with self.average.in_place():
                if is_due and len(self.valid_facts):
                    ranker, valid = Ranker(self.model, self.graph), self.valid_facts
                    record["valid_mrr"] = mean_reciprocal_rank(
                        ranker, valid, self.known, self.group
                    )
                    del ranker  # it holds a table as large as the weights
                self.history.append(record)
                if self.best_epoch == epoch:
                    self.best_weights = {}  # frees the older copy first
                    self.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}
            yield record

    def restore_best(self) -> None:
        self.model.load_state_dict(self.best_weights)
        self.model.eval()

    def release(self) -> None:
        """Frees every table but the model's own. The trainer can take no more steps after this."""
        for tensors in self.optimizer.means, self.optimizer.squares, self.average.weights:
            tensors.clear()
        self.best_weights = {}

    def train_epoch(self, epoch: int, on_step: Callable[[], object] | None = None) -> float:
        """Makes one pass over the training facts, and gives the mean loss. Epochs count from 1."""
        count = self.steps_per_epoch
        steps = (epoch - 1) * count + torch.arange(1, count + 1)
        schedule = coefficients(self.settings, steps, self.settings.epochs * count).to(self.device)
        total = torch.zeros((), dtype=torch.float32, device=self.device)
        self.model.train()
        with self._seeded(epoch) as random:
            for step, work, rates in zip(
                steps.tolist(), self.batches(random), schedule, strict=True
            ):
                total += self.step(work, rates)
                self.average.after_step(step)
                if on_step:
                    on_step()
        extremes = [torch.stack(p.detach().aminmax()) for p in self.model.parameters() if p.numel()]
        if not torch.cat([total[None], *extremes]).isfinite().all():
            raise UserError(f"training diverged in epoch {epoch}: lower learning_rate")
        return float(total) / count

    def state(self) -> dict[str, Tensor]:
        """Gives the tensors of a checkpoint, without copying them."""
        groups = {**self._live_state(), "best": self.best_weights}
        return {f"{group}/{k}": v for group, tensors in groups.items() for k, v in tensors.items()}

    def load_state(self, tensors: Mapping[str, Tensor], history: list[Record]) -> None:
        for group, live in self._live_state().items():
            for name, tensor in live.items():
                tensor.copy_(tensors[f"{group}/{name}"])
        self.best_weights = {
            k: tensors[f"best/{k}"].to(self.device) for k in self.model.state_dict()
        }
        self.history = list(history)

    def synchronise(self) -> None:
        """Gives every process the state of rank 0, which may come from a checkpoint."""
        self.history = self.group.broadcast(self.history)
        if self.history and not self.best_weights:
            self.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}
        self.group.broadcast_tensors(list(self.state().values()))

    def _live_state(self) -> dict[str, dict[str, Tensor]]:
        return {
            "model": self.model.state_dict(),
            "mean": self.optimizer.means,
            "square": self.optimizer.squares,
            "average": self.average.weights,
        }

    def batches(self, random: np.random.Generator) -> Iterator[Work]:
        """Yields an epoch's steps, in a random order."""
        order = random.permutation(len(self.train_facts))
        batch_size = min(self.settings.batch_size, len(order))
        positions = offsets_of(self.train_facts.arities[order])
        bounds = np.append(np.arange(0, len(order), batch_size), len(order))
        table = self._table
        if self.settings.role_dropout:
            facts = thinned(self.train_facts, self.graph, self.settings.role_dropout, random)
            table = FactTable(facts, self.graph)
            if not self.step.padded:  # padding makes room for whole facts
                positions = offsets_of(facts.arities[order])
        if self.step.padded:
            size = math.ceil(np.diff(positions[bounds]).max() / PADDING_MULTIPLE) * PADDING_MULTIPLE
            order = np.append(order, np.full(-len(order) % batch_size, table.padding))
            ids = torch.from_numpy(order).to(self.device).view(-1, batch_size)
            yield from self.step.padded_work(table, ids, size)
            return
        ids = torch.from_numpy(order).to(self.device)
        terms = np.arange(len(order) + 1) if self.settings.loss in WHOLE_FACT_LOSSES else positions
        for start, stop in itertools.pairwise(bounds.tolist()):
            share = self.group.share(stop - start)
            first, end = start + share.start, start + share.stop
            weight = (terms[end] - terms[first]) / (terms[stop] - terms[start])
            end = max(end, first + 1)  # a process with no share still joins in, at weight 0
            yield Work(table, ids[first:end], int(positions[end] - positions[first]), float(weight))

    @contextmanager
    def _seeded(self, epoch: int) -> Iterator[np.random.Generator]:
        random = np.random.default_rng([self.settings.seed, epoch])
        seed = int(random.integers(2**63))
        if epoch > 0:  # the processes start from the same weights, and draw different masks
            seed += self.group.rank
        with seeded(seed, self.device):
            yield random
