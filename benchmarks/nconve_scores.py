"""Full scoring (eq. 10) and its training step, beside PyTorch and the matrix ceiling.

A term is one `h_p` with the candidate inside the convolution. Literal PyTorch builds each
candidate's fact. It would take hours, so its time is its measured rate times the terms, and the
open position's own `h_q` is left out of that count.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.ceilings import matrix_rate, onednn_linear
from benchmarks.timing import Job, command_line, medians, peak_megabytes, report
from rhkh_ext import load_run, ops
from rhkh_ext.cli.process import keep_freed_memory
from rhkh_ext.data import load_dataset
from rhkh_ext.evaluation import Ranker
from rhkh_ext.graph.batch import Batch
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.models import RHKH, Model
from rhkh_ext.presets import choose_settings
from rhkh_ext.training import Trainer
from rhkh_ext.training.optimizer import coefficients

Row = dict[str, Any]
PRECISIONS = ("float32", "bf16")
D, CHANNELS, IMAGE, FEATURES = 200, 8, (12, 20), 8 * 10 * 18  # the rows that see the candidate


def tuned(
    contexts: ops.Contexts, maps: Tensor, weights: ops.NConvEWeights, bf16: bool, compiled: bool
) -> Job:
    """The same decomposition in PyTorch, a context at a time, from maps convolved beforehand."""
    activation, count = getattr(torch, weights.activation), len(contexts.base)
    projection = weights.projection.T.contiguous().to(torch.bfloat16 if bf16 else torch.float32)
    product = functional.linear if bf16 or maps.is_cuda else onednn_linear

    def features(context: Tensor, shifts: Tensor) -> Tensor:
        return activation(context + shifts).to(projection.dtype)

    def scores(projected: Tensor, base: Tensor, reader: Tensor) -> Tensor:
        hidden = activation(functional.layer_norm(projected + base, (D,), *weights[3:5]))
        return (hidden * reader).sum(1)

    before, after = (
        torch.compile(f, dynamic=False, disable=not compiled) for f in (features, scores)
    )

    def job() -> None:
        for context, base, reader in zip(maps[:count], *contexts[1:3], strict=True):
            after(product(before(context, maps[count:]), projection), base, reader)

    return job


@torch.no_grad()
def kernel(device: torch.device, activation: str, precision: str, compiled: bool) -> Row:
    count, candidates = (512, 8192) if device.type == "cuda" else (64, 768)
    normal = functools.partial(torch.randn, device=device)
    projection = normal(FEATURES, D) / FEATURES**0.5
    weights = ops.NConvEWeights(
        normal(CHANNELS, 3, 3) / 3, normal(CHANNELS), projection, normal(D), normal(D), activation
    )
    offsets = torch.tensor([0, count], device=device)
    contexts = ops.Contexts(normal(count, *IMAGE), normal(count, D), normal(count, D), offsets)
    shifts, maps = normal(1, candidates, D), normal(count + candidates, FEATURES)
    bf16 = precision == "bf16"

    def native() -> None:
        with torch.autocast(device.type, torch.bfloat16, bf16):
            ops.nconve_scores(contexts, shifts, weights)

    jobs = {"native": native, "tuned": tuned(contexts, maps, weights, bf16, False)}
    if compiled:
        jobs["compiled"] = tuned(contexts, maps, weights, bf16, True)
    rates = {name: count * candidates / s for name, s in medians(jobs, device).items()}
    is_split = device.type == "cuda" and precision == "float32"  # into three TF32 products
    ceiling = matrix_rate(device, "tf32") / 3 if is_split else matrix_rate(device, precision)
    return {
        "activation": activation,
        "precision": precision,
        **{f"{name} k terms/s": rate / 1e3 for name, rate in rates.items()},
        "ceiling GFLOP/s": ceiling / 1e9,
        "% of ceiling": 100 * rates["native"] * 2 * FEATURES * D / ceiling,
        "MB": peak_megabytes(native, device),
    }


def step(device: torch.device, precision: str, negatives: int) -> Row:
    data = load_dataset("FB-AUTO")
    changes = {"precision": precision, "negatives": negatives, "filters": CHANNELS}
    settings = choose_settings(RHKH, data, "paper", changes)
    schedule = coefficients(settings, torch.tensor([1000]), 2000)[0].to(device)

    def stepper(backend: str) -> Job:
        with ops.use_backend(backend):
            trainer = Trainer(RHKH, data, settings, device)
        batch = next(iter(trainer.batches(np.random.default_rng(0))))

        def job() -> None:
            with ops.use_backend(backend):
                trainer.step(batch, schedule)

        return job

    jobs = {backend: stepper(backend) for backend in ("native", "torch")}
    seconds = medians(jobs, device)
    return {
        "negatives": negatives,
        "precision": precision,
        **{f"{backend} ms": 1e3 * value for backend, value in seconds.items()},
        "x torch backend": seconds["torch"] / seconds["native"],
        **{f"{backend} MB": peak_megabytes(job, device) for backend, job in jobs.items()},
    }


@torch.no_grad()
def literal_rate(model: Model, graph: Hypergraph, device: torch.device) -> float:
    """Terms a second, at the batch size that suits PyTorch best."""
    table, facts = model.encode(graph), graph.facts
    sizes = (4096, 32768) if device.type == "cuda" else (64, 256, 1024)
    batches = [Batch.of(facts[np.arange(size) % len(facts)], graph) for size in sizes]
    jobs = {str(i): functools.partial(model.scores, table, b) for i, b in enumerate(batches)}
    with ops.use_backend("torch"):
        seconds = medians(jobs, device).values()
    return max(len(batch.entities) / s for batch, s in zip(batches, seconds, strict=True))


def ranking(path: Path, device: torch.device, relations: list[str]) -> Iterator[Row]:
    run = load_run(path, device=str(device))
    model, test, names = run.model.eval(), run.data.test, run.data.vocabulary.relations
    parts = {name: test[test.relations == list(names).index(name)] for name in relations}
    rate, known = literal_rate(model, run.graph, device), run.known
    for name, facts in (parts or {"all": test}).items():
        terms = int((facts.arities * (facts.arities - 1)).sum()) * run.graph.num_entities
        row: Row = {"relation": name, "queries": len(facts.entities), "literal s": terms / rate}
        ranks: list[Tensor] = []
        for precision in PRECISIONS:
            ranker = Ranker(model, run.graph, "full", bf16=precision == "bf16")
            start = time.perf_counter()
            ranks.append(torch.stack(ranker.rank(facts, known)))  # they come back to the host
            seconds = time.perf_counter() - start
            row |= {f"{precision} s": seconds, f"{precision} x literal": terms / rate / seconds}
        mrr = float((1 / ranks[0].double().mean(0)).mean())
        yield row | {"same ranks": torch.equal(*ranks), "mrr": mrr, "literal terms/s": rate}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--run", type=Path, help="rank this run's test set, and do nothing else")
    parser.add_argument("--relations", nargs="+", default=[], help="only these, each on its own")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    device, compiled = arguments.device, not arguments.no_compile
    keep_freed_memory()  # or PyTorch would pay for fresh pages with every feature map
    if arguments.run:
        return report(list(ranking(arguments.run, device, arguments.relations)), arguments.json)
    rows = [kernel(device, a, p, compiled) for a in ("tanh", "relu") for p in PRECISIONS]
    rows += [
        step(device, precision, negatives) for negatives in (2, 10) for precision in PRECISIONS
    ]
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
