"""A training epoch with the default settings, beside the `torch` backend and tuned PyTorch.

An epoch's time is its number of steps times the median step. All run at the same precision.
"x tuned" is the time of the quickest rival over ours.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks import tuned
from benchmarks.steps import stepper
from benchmarks.timing import Job, command_line, medians, peak_megabytes, report
from rhkh_ext import Dataset, Settings, ops
from rhkh_ext.cli.process import keep_freed_memory
from rhkh_ext.data import load_dataset
from rhkh_ext.evaluation import Ranker
from rhkh_ext.models import RHKH
from rhkh_ext.presets import choose_settings
from rhkh_ext.training import Trainer
from rhkh_ext.training.optimizer import coefficients


def tuned_step(data: Dataset, settings: Settings, device: torch.device, compiled: bool) -> Job:
    """A step in PyTorch alone, with every tuned op and, if `compiled`, with compiled layers."""
    compiler: Any = partial(torch.compile, dynamic=True) if compiled else tuned.eager
    with ops.use_backend("torch"):
        trainer: Any = Trainer(RHKH, data, settings, device)
    for layer in trainer.model.layers:
        layer.combine = compiler(layer.combine)
    scorer = trainer.model.scorer
    scorer.shift, scorer.hidden = compiler(scorer.shift), compiler(scorer.hidden)
    swaps: dict[str, Any] = {
        "rhkh_ext.ops.softmax_loss": tuned.softmax_loss,
        "rhkh_ext.ops.adaptive_steps": tuned.adaptive_steps,
        "rhkh_ext.ops.leave_one_out": tuned.leave_one_out,
        "rhkh_ext.ops.bilinear": compiler(tuned.bilinear),
    }
    if settings.fanout:
        swaps["rhkh_ext.nn.rhnn.aggregate_block"] = tuned.AggregateBlock(compiler)
    else:
        swaps["rhkh_ext.ops.rhnn_aggregate"] = tuned.Aggregate(trainer.graph, compiler)
    patches = [mock.patch(name, function) for name, function in swaps.items()]

    @contextmanager
    def on_tuned_ops() -> Iterator[None]:
        with ops.use_backend("torch"), ExitStack() as stack:
            for patch in patches:
                stack.enter_context(patch)
            yield

    step = stepper(trainer, on_tuned_ops)
    for _ in range(3):  # the compiler needs to see that the shapes vary
        step()
    return step


def measure(name: str, device: torch.device, compiled: bool) -> dict[str, Any]:
    data = load_dataset(name)
    settings = choose_settings(RHKH, data)
    schedule = coefficients(settings, torch.tensor([1000]), 2000)[0].to(device)
    native = Trainer(RHKH, data, settings, device)
    with ops.use_backend("torch"):
        plain = Trainer(RHKH, data, settings, device)
    jobs = {
        "native": stepper(native),
        "torch backend": stepper(plain, lambda: ops.use_backend("torch")),
        "tuned": tuned_step(data, settings, device, False),
    }
    if compiled:
        torch.compiler.reset()
        jobs["compiled"] = tuned_step(data, settings, device, True)
    if settings.fanout:  # PyTorch may sooner aggregate the whole graph than sample it
        whole = settings.replace({"fanout": 0, "gradient_fanout": 0})
        jobs["whole graph"] = tuned_step(data, whole, device, compiled)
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
        "x tuned": min(s for kind, s in steps.items() if kind != "native") / steps["native"],
        "step MB": peak_megabytes(lambda: native.step.run(work, schedule), device),
        "test ranking s": ranking["test"],
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("data", nargs="*", default=["FB-AUTO", "JF17K"])
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    keep_freed_memory()  # for the rivals as much as for the kernels
    rows = [measure(name, arguments.device, not arguments.no_compile) for name in arguments.data]
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
