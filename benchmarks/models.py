"""The tables of docs/models.md: each model's accuracy, RHKH's ablations, and a HypE epoch."""

from __future__ import annotations

import itertools
import logging
import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.steps import stepper
from benchmarks.timing import command_line, medians, report
from rhkh_ext import Batch, Dataset, Facts, Hypergraph, load_dataset
from rhkh_ext.evaluation import KnownAnswers, Ranker, evaluate
from rhkh_ext.models import MODELS
from rhkh_ext.models.ablations import ABLATIONS
from rhkh_ext.models.hype import HypE
from rhkh_ext.presets import choose_settings
from rhkh_ext.training import Trainer

Row = dict[str, Any]
METRICS = ("mrr", "hits@1", "hits@3", "hits@10")


def fit(name: str, data: Dataset, device: torch.device, preset: str, changes: Row) -> Row:
    """One run. Its CPU time, which leaves out validation, suits a machine that is shared."""
    settings = choose_settings(MODELS[name], data, preset, changes)
    trainer, ticks, seconds = Trainer(MODELS[name], data, settings, device), [], 0.0
    start = time.process_time()
    for _ in trainer.fit(on_step=lambda: ticks.append(time.process_time())):
        seconds, start = seconds + ticks[-1] - start, time.process_time()
    trainer.restore_best()
    # The trainer's own filter leaves out the test facts, so it would understate the result.
    known = KnownAnswers(Facts.concatenate(list(data.splits.values())), trainer.graph)
    test = evaluate(Ranker(trainer.model, trainer.graph), data.test, known)
    row = {
        "valid mrr": trainer.history[trainer.best_epoch - 1]["valid_mrr"],
        **{key: test[key] for key in METRICS},
        "epochs": len(trainer.history),
        "CPU s": seconds,
        "wall s": trainer.train_seconds,
    }
    logging.info("%s %s %s", name, changes, row)
    return row


def ablation(name: str, data: Dataset, device: torch.device, preset: str, changes: Row) -> Row:
    runs = [
        fit("rhkh", data, device, preset, changes | {"ablation": name, "seed": seed})
        for seed in range(3)
    ]
    means = {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}
    return means | {"mrr by seed": " ".join(f"{run['mrr']:.3f}" for run in runs)}


def literal_scores(model: HypE, facts: Tensor) -> Tensor:
    """HypE as it is written: a convolution and a projection for each position of each fact."""
    settings = model.settings
    products = model.relations[facts[:, 0]]
    for position, ids in enumerate(facts[:, 1:].T):
        rows = torch.nonzero(ids >= 0)[:, 0]
        entities = functional.embedding(ids[rows], model.entities)
        entities = functional.dropout(entities, settings.input_dropout, model.training)
        filters = model.filters[position, :, None]
        maps = functional.conv1d(entities[:, None], filters, stride=settings.stride)
        factors = torch.addmm(model.projection_bias, maps.flatten(1), model.projection)
        products = products * torch.ones_like(products).index_copy(0, rows, factors.float())
    return functional.dropout(products, settings.hidden_dropout, model.training).sum(1)


def literal_loss(model: HypE, facts: Tensor) -> Tensor:
    count, width, device = model.settings.negatives, facts.shape[1] - 1, facts.device
    sampled = facts[:, None].repeat(1, 1 + count * width, 1)
    replaced = 1 + torch.arange(width, device=device).repeat_interleave(count)
    drawn = torch.randint(len(model.entities), (len(facts), len(replaced)), device=device)
    sampled[:, 1 + torch.arange(len(replaced), device=device), replaced] = drawn
    is_real = functional.pad(facts[:, replaced] >= 0, (1, 0), value=True)
    scores = torch.full(is_real.shape, -torch.inf, device=device)
    scores = scores.masked_scatter(is_real, literal_scores(model, sampled[is_real]))
    return -scores.log_softmax(1)[:, 0].mean()


def hype_epoch(precision: str, data: Dataset, device: torch.device) -> Row:
    """An epoch of the paper's recipe: its number of steps times the median step."""
    settings = choose_settings(HypE, data, "paper", {"precision": precision})
    trainer = Trainer(HypE, data, settings, device)
    works = list(trainer.batches(np.random.default_rng(0)))[:-1]
    model = HypE(trainer.graph, settings).to(device)
    optimizer = torch.optim.Adagrad(model.parameters(), settings.learning_rate)
    facts = torch.from_numpy(data.train.padded()).to(device)
    _check_same_scores(model, trainer.graph, data.train[:128])
    literal_batches = itertools.cycle(works)

    def literal() -> None:
        with torch.autocast(device.type, torch.bfloat16, precision == "bf16"):
            loss = literal_loss(model, facts[next(literal_batches).ids])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    jobs = {"ours": stepper(trainer), "literal": literal}
    steps = medians(jobs, device, budget=2)
    epochs = {f"{kind} s": seconds * trainer.steps_per_epoch for kind, seconds in steps.items()}
    return epochs | {"x literal": steps["literal"] / steps["ours"]}


def _check_same_scores(model: HypE, graph: Hypergraph, facts: Facts) -> None:
    ours = model.eval().scores(model.encode(graph), Batch.of(facts, graph))
    literal = literal_scores(model, torch.from_numpy(facts.padded()).to(ours.device))
    torch.testing.assert_close(ours, literal, rtol=1e-3, atol=1e-3)
    model.train()


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("table", choices=["accuracy", "ablations", "epoch"])
    parser.add_argument("data", nargs="+")
    parser.add_argument("--only", nargs="+", help="the models, ablations or precisions to run")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    device, changes = arguments.device, dict(pair.split("=", 1) for pair in arguments.set)

    def rows(data: Dataset) -> Iterator[Row]:
        if arguments.table == "accuracy":
            for name in arguments.only or MODELS:
                yield {"model": name, **fit(name, data, device, arguments.preset, changes)}
        elif arguments.table == "ablations":
            for name in arguments.only or ["none", *ABLATIONS]:
                yield {"ablation": name, **ablation(name, data, device, arguments.preset, changes)}
        else:
            for precision in arguments.only or ["float32", "bf16"]:
                yield {"precision": precision, **hype_epoch(precision, data, device)}

    table = [{"data": name, **row} for name in arguments.data for row in rows(load_dataset(name))]
    report(table, arguments.json)


if __name__ == "__main__":
    main()
