"""Step time and peak memory on a generated power-law graph with ten facts for each entity.

This is a whole `train` call with the default settings, its checkpoint and evidence included, and
then a prediction. Only the epoch is cut short, and valid and test are cut to 300 facts.
"""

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

import numpy as np

import rhkh_ext
from benchmarks.timing import command_line, medians, report
from rhkh_ext.data import synthetic
from rhkh_ext.training import Trainer
from rhkh_ext.training.step import Work


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("entities", type=int)
    parser.add_argument("--steps", type=int, default=40)
    arguments = parser.parse_args()

    class ShortTrainer(Trainer):
        def __init__(self, *given: Any) -> None:
            super().__init__(*given)
            self.steps_per_epoch = min(self.steps_per_epoch, arguments.steps)

        def batches(self, random: np.random.Generator) -> Iterator[Work]:
            return itertools.islice(super().batches(random), self.steps_per_epoch)

    data = synthetic(arguments.entities, 10 * arguments.entities)
    data = dataclasses.replace(data, valid=data.valid[:300], test=data.test[:300])
    start, moments = time.perf_counter(), []
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("rhkh_ext.runs.training.Trainer", ShortTrainer),
    ):
        run = rhkh_ext.train(
            data,
            out=folder,
            epochs=1,
            device=arguments.device,
            on_step=lambda *_: moments.append(time.perf_counter()),
        )
        finished = time.perf_counter()
        query = [data.vocabulary.entities[0]] * (data.arities[0] - 1) + [None]
        predicting = medians({"one": lambda: run.predict(data.vocabulary.relations[0], query)})
    row = {
        "entities": data.num_entities,
        "train facts": len(data.train),
        "before s": moments[0] - start,
        "step ms": 1e3 * statistics.median(np.diff(moments)),
        "after s": finished - moments[-1],
        "predict ms": 1e3 * predicting["one"],
        "test MRR": run.metrics["test"]["mrr"],
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }
    report([row], arguments.json)


if __name__ == "__main__":
    main()
