"""A trained model, encoded once, that ranks candidates for any number of queries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from rhkh_ext import ops
from rhkh_ext.batch import Batch, FactTable
from rhkh_ext.data.facts import Facts
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation.known import KnownAnswers, query_keys
from rhkh_ext.models.base import Model, Targets
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.ops.target_scores import Exclusions

SCORINGS = ("target",)

# Takes a group of queries, their answers and their exclusions; gives tensors with a row for each.
Consumer = Callable[[Targets, Tensor, Exclusions | None], tuple[Tensor, ...]]


class Ranker:
    """Answers come back on the CPU, a row for each query, whatever the model's device.

    If `facts` have open positions (an entity of -1), those are the queries; otherwise every
    position is one. `known` names the answers to leave out.
    """

    def __init__(self, model: Model, scoring: str | None = None) -> None:
        self.model, self.scoring = model, scoring or "target"
        if self.scoring not in SCORINGS:
            raise UserError(f"unknown scoring {scoring!r}: choose from {', '.join(SCORINGS)}")
        with self._inference():
            self.table = model.encode()

    def rank(self, facts: Facts, known: KnownAnswers | None = None) -> tuple[Tensor, ...]:
        """Each answer's best and worst rank among ties."""
        return self._map(
            facts,
            known,
            lambda t, answers, exclude: ops.rank(
                t.queries, t.candidates, answers, bias=t.bias, exclude=exclude
            ),
        )

    def topk(self, facts: Facts, k: int, known: KnownAnswers | None = None) -> tuple[Tensor, ...]:
        """The scores and ids of each query's best candidates, as `ops.topk` gives them."""
        return self._map(
            facts,
            known,
            lambda t, _, exclude: ops.topk(
                t.queries, t.candidates, k, bias=t.bias, exclude=exclude
            ),
        )

    def log_probabilities(self, facts: Facts) -> Tensor:
        """Each answer's log-probability under a softmax over all entities."""
        return self._map(
            facts,
            None,
            lambda t, answers, _: (
                ops.log_probabilities(t.queries, t.candidates, answers, bias=t.bias),
            ),
        )[0]

    def _map(
        self, facts: Facts, known: KnownAnswers | None, consume: Consumer
    ) -> tuple[Tensor, ...]:
        results = []
        with self._inference():
            for batch, wanted in self._batches(facts):
                answers, keys = batch.pick(batch.answers), query_keys(batch)
                index = torch.arange(len(answers), device=answers.device)
                pieces = []
                for targets in self.model.targets(self.table, batch):
                    rows, queries = index[targets.rows], targets.queries
                    if wanted is not None:
                        kept = torch.nonzero(wanted[rows])[:, 0]
                        rows, queries = rows[kept], queries[kept]
                    stretches = known.exclusions(keys[rows]) if known else [(slice(None), None)]
                    for some, exclude in stretches:
                        group = targets._replace(queries=queries[some])
                        pieces.append((rows[some], *consume(group, answers[rows[some]], exclude)))
                rows, *outputs = (torch.cat(column) for column in zip(*pieces, strict=True))
                results.append([output[rows.argsort()] for output in outputs])
        return tuple(torch.cat(column).cpu() for column in zip(*results, strict=True))

    def _batches(self, facts: Facts) -> Iterator[tuple[Batch, Tensor | None]]:
        """Blocks of facts and, where a block is padded, which of its positions are queries.

        Our CPU kernels give a row the same result in any batch. Torch's products do so only at a
        fixed shape, so everywhere else each block is padded to one.
        """
        device = self.table.device
        padded = not (device.type == "cpu" and has_kernels(device, self.table.dtype))
        size = max(8192 if device.type == "cuda" else 2048, max(self.model.graph.arities))
        table, has_open = FactTable(facts, self.model.graph), bool((facts.entities < 0).any())
        first = 0
        while True:
            end = int(np.searchsorted(facts.offsets, facts.offsets[first] + size, "right")) - 1
            used = int(facts.offsets[end] - facts.offsets[first])
            ids = torch.arange(first, end, device=device)
            batch = table.batch(ids, size if padded else used, padded=padded)
            wanted = ((batch.answers < 0) == has_open) & (batch.owners < len(ids))
            if padded:
                yield batch, wanted
            else:
                yield batch._replace(asked=torch.nonzero(wanted)[:, 0] if has_open else None), None
            if (first := end) == len(facts):
                return

    @contextmanager
    def _inference(self) -> Iterator[None]:
        was_training = self.model.training
        self.model.eval()
        try:
            with torch.no_grad(), torch.autocast(self.model.entities.device.type, enabled=False):
                yield
        except FloatingPointError as error:
            raise UserError(
                "the model gives a NaN or infinite score: its weights are damaged or have diverged"
            ) from error
        finally:
            self.model.train(was_training)
