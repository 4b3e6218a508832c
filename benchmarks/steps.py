"""Each model's training step with its default settings, beside the `torch` backend.

WD50K_100 has arities up to 67, and nothing was tuned on it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.timing import Job, command_line, medians, report
from rhkh_ext import Dataset, load_dataset, ops
from rhkh_ext.errors import UserError
from rhkh_ext.models import MODELS
from rhkh_ext.presets import choose_settings
from rhkh_ext.training import Trainer
from rhkh_ext.training.optimizer import coefficients

Scope = Callable[[], AbstractContextManager[Any]]


def stepper(trainer: Trainer, scope: Scope = partial(ops.use_backend, "auto")) -> Job:  # noqa: B008
    """A job that takes one step after another, on full batches and with mid-run rates."""
    batches = list(trainer.batches(np.random.default_rng(0)))
    works = itertools.cycle(batches[:-1] or batches)
    rates = coefficients(trainer.settings, torch.tensor([1000]), 2000)[0].to(trainer.device)

    def step() -> None:
        with scope():
            trainer.step(next(works), rates)

    return step


def measure(name: str, data: Dataset, device: torch.device) -> dict[str, Any]:
    settings, jobs = choose_settings(MODELS[name], data), {}
    for backend in "auto", "torch":
        scope = partial(ops.use_backend, backend)
        try:
            with scope():
                jobs[backend] = stepper(Trainer(MODELS[name], data, settings, device), scope)
        except UserError as refusal:
            return {"refused": str(refusal)}
    times = medians(jobs, device, budget=0.3)
    return {
        "batch": settings.batch_size,
        "ours ms": 1e3 * times["auto"],
        "torch backend ms": 1e3 * times["torch"],
        "x torch backend": times["torch"] / times["auto"],
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("data", nargs="*", default=["FB-AUTO", "WD50K_100"])
    arguments = parser.parse_args()
    rows = [
        {"data": source, "model": name, **measure(name, data, arguments.device)}
        for source in arguments.data
        for data in [load_dataset(source)]
        for name in MODELS
    ]
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
