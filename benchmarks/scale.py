"""Step time and peak memory on a generated power-law graph with ten facts for each entity.

This is a whole `train` call with the default settings, its checkpoint and evidence included, and
then a prediction. The epoch is cut to `--steps`, unless that is 0: then training runs to its end.
The baseline ranks entities by how often they fill the query's role in train.
"""

# ruff: noqa: E402
from __future__ import annotations

import dataclasses
import itertools
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

from rhkh_ext.cli.process import configure_process

configure_process()  # as the command does, before torch is imported

import numpy as np
import torch

import rhkh_ext
from benchmarks.timing import command_line, medians, report
from rhkh_ext import Dataset, Hypergraph, ops
from rhkh_ext.data import synthetic
from rhkh_ext.graph.answers import KnownAnswers
from rhkh_ext.graph.queries import query_keys
from rhkh_ext.training import Trainer
from rhkh_ext.training.step import Work


def most_frequent_mrr(data: Dataset, graph: Hypergraph) -> float:
    """The filtered test MRR, with realistic ties, of the baseline."""
    known = KnownAnswers.for_ranking(data.test, data.splits.values(), graph)
    slots, keys = graph.slots_of(data.test), query_keys(data.test, graph)
    reciprocals = []
    for slot in np.unique(slots):
        counts = graph.entities[graph.slots == slot].bincount(minlength=graph.num_entities).float()
        rows = slots == slot
        answers, exclude = torch.tensor(data.test.entities[rows]), known.answers(keys[rows])
        best, worst = ops.rank(
            torch.ones(len(answers), 1), counts[:, None], answers, exclude=exclude
        )
        reciprocals.append(2 / (best + worst))
    return float(torch.cat(reciprocals).mean())


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("entities", type=int)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--epochs", type=int, help="with --steps 0, in place of the default")
    parser.add_argument("--facts", type=int, default=300, help="of valid and of test to keep")
    arguments = parser.parse_args()

    class ShortTrainer(Trainer):
        def __init__(self, *given: Any) -> None:
            super().__init__(*given)
            self.steps_per_epoch = min(
                self.steps_per_epoch, arguments.steps or self.steps_per_epoch
            )

        def batches(self, random: np.random.Generator) -> Iterator[Work]:
            return itertools.islice(super().batches(random), self.steps_per_epoch)

    data = synthetic(arguments.entities, 10 * arguments.entities)
    data = dataclasses.replace(
        data, valid=data.valid[: arguments.facts], test=data.test[: arguments.facts]
    )
    epochs = 1 if arguments.steps else arguments.epochs
    shortened: dict[str, Any] = {"epochs": epochs} if epochs else {}
    start, moments = time.perf_counter(), []
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("rhkh_ext.runs.training.Trainer", ShortTrainer),
    ):
        run = rhkh_ext.train(
            data,
            out=folder,
            device=arguments.device,
            on_step=lambda *_: moments.append(time.perf_counter()),
            **shortened,
        )
        finished = time.perf_counter()
        query = [data.vocabulary.entities[0]] * (data.arities[0] - 1) + [None]
        predicting = medians({"one": lambda: run.predict(data.vocabulary.relations[0], query)})
    test = run.metrics["test"]
    row = {
        "entities": data.num_entities,
        "train facts": len(data.train),
        "before s": moments[0] - start,
        "step ms": 1e3 * statistics.median(np.diff(moments)),
        "after s": finished - moments[-1],
        "predict ms": 1e3 * predicting["one"],
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        "total s": finished - start,
        "test MRR": test["mrr"],
        "model alone": test.get("without_evidence", test)["mrr"],
        "most frequent": most_frequent_mrr(data, run.graph),
    }
    report([row], arguments.json)


if __name__ == "__main__":
    main()
