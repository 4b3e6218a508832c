"""Step time and peak memory on a generated power-law graph with ten facts for each entity.

It trains for some steps with the default settings, ranks a sample of valid, and predicts.
"""

from __future__ import annotations

import itertools
import resource
import statistics
import time

import numpy as np
import torch

from benchmarks.timing import command_line, report, seconds_of
from rhkh_ext.data import synthetic
from rhkh_ext.evaluation import Ranker, evaluate
from rhkh_ext.models import RHKH
from rhkh_ext.presets import choose_settings
from rhkh_ext.training import Trainer
from rhkh_ext.training.optimizer import coefficients


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("entities", type=int)
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    data, device = synthetic(arguments.entities, 10 * arguments.entities), arguments.device
    settings = choose_settings(RHKH, data)
    start = time.perf_counter()
    trainer = Trainer(RHKH, data, settings, device)
    set_up = time.perf_counter() - start

    schedule = coefficients(settings, torch.arange(1, arguments.steps + 1), arguments.steps)
    batches = itertools.cycle(trainer.batches(np.random.default_rng(0)))
    steps = [
        seconds_of(lambda: trainer.step(next(batches), row), device)  # noqa: B023
        for row in schedule.to(device)
    ]
    best = {name: weight.clone() for name, weight in trainer.model.state_dict().items()}
    start = time.perf_counter()
    ranker = Ranker(trainer.model)
    encoding = time.perf_counter() - start
    valid = evaluate(ranker, data.valid[:500], trainer.known)
    row = {
        "entities": data.num_entities,
        "train facts": len(data.train),
        "parameters": sum(weight.numel() for weight in best.values()),
        "batch": settings.batch_size,
        "set-up s": set_up,
        "step ms": 1e3 * statistics.median(steps),
        "encode s": encoding,
        "predict ms": 1e3 * seconds_of(lambda: ranker.topk(data.test[:1], 10, trainer.known)),
        "valid MRR": valid["mrr"],
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }
    report([row], arguments.json)


if __name__ == "__main__":
    main()
