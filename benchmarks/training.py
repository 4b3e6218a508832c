"""A training epoch with the default settings, beside the `torch` backend and tuned PyTorch.

An epoch's time is its number of steps times the median step. All run at the same precision.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks import tuned
from benchmarks.steps import stepper
from benchmarks.timing import command_line, medians, peak_megabytes, report
from rhkh_ext import ops
from rhkh_ext.data import load_dataset
from rhkh_ext.evaluation import Ranker
from rhkh_ext.models import RHKH
from rhkh_ext.presets import choose_settings
from rhkh_ext.training import Trainer
from rhkh_ext.training.optimizer import coefficients


def measure(name: str, device: torch.device) -> dict[str, Any]:
    data = load_dataset(name)
    settings = choose_settings(RHKH, data)
    schedule = coefficients(settings, torch.tensor([1000]), 2000)[0].to(device)
    native = Trainer(RHKH, data, settings, device)
    with ops.use_backend("torch"):
        plain = Trainer(RHKH, data, settings, device)
    aggregate = tuned.Aggregate(plain.graph)

    @contextmanager
    def on_tuned_ops() -> Iterator[None]:
        swaps: Any = {"softmax_loss": tuned.softmax_loss, "adaptive_steps": tuned.adaptive_steps}
        with ops.use_backend("torch"), mock.patch.multiple(ops, rhnn_aggregate=aggregate, **swaps):
            yield

    jobs = {
        "native": stepper(native),
        "torch backend": stepper(plain, lambda: ops.use_backend("torch")),
        "tuned": stepper(plain, on_tuned_ops),
    }
    work = next(native.batches(np.random.default_rng(0)))
    steps = medians(jobs, device, budget=2)
    ranking = medians(
        {"test": lambda: Ranker(native.model, native.graph).rank(data.test, native.known)}, device
    )
    return {
        "data": name,
        "precision": "bf16" if native.step.bf16 else "float32",
        **{f"{kind} s": seconds * native.steps_per_epoch for kind, seconds in steps.items()},
        "x torch backend": steps["torch backend"] / steps["native"],
        "x tuned": steps["tuned"] / steps["native"],
        "step MB": peak_megabytes(lambda: native.step.run(work, schedule), device),
        "test ranking s": ranking["test"],
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("data", nargs="*", default=["FB-AUTO", "JF17K"])
    arguments = parser.parse_args()
    report([measure(name, arguments.device) for name in arguments.data], arguments.json)


if __name__ == "__main__":
    main()
