"""Beside PyKEEN, on binary data: its evaluator, and an epoch of its ConvE and CompGCN.

The evaluators rank the same facts with the same DistMult weights, and must agree. The epochs are
of different models at the same width: each is a number of steps times the median step.

PyKEEN's DistMult and ConvE store queries × entities × dim values, which is 33 GB for one of these
batches. Here they get a matrix product instead.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
from pykeen import models
from pykeen.evaluation import RankBasedEvaluator
from pykeen.nn import DistMultInteraction
from pykeen.training import LCWATrainingLoop
from pykeen.triples import CoreTriplesFactory

from benchmarks.steps import stepper
from benchmarks.timing import Job, command_line, medians, report, seconds_of
from rhkh_ext import Dataset, Facts, Hypergraph, load_dataset
from rhkh_ext.cli.process import keep_freed_memory
from rhkh_ext.evaluation import KnownAnswers, Ranker, evaluate
from rhkh_ext.models import MODELS, RHKH
from rhkh_ext.presets import choose_settings
from rhkh_ext.training import Trainer

Row = dict[str, Any]
DIM = 200


def dot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.einsum("...d,...d->...", a, b)


class ProductInteraction(DistMultInteraction):
    def forward(self, h: torch.Tensor, r: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        few, many = sorted((h, t), key=torch.numel)
        return dot(few * r, many)


def triples(facts: Facts) -> torch.Tensor:
    return torch.from_numpy(facts.padded()[:, [1, 0, 2]])


def factory_of(data: Dataset, inverses: bool) -> Any:
    sizes = data.num_entities, len(data.arities)
    return CoreTriplesFactory.create(triples(data.train), *sizes, create_inverse_triples=inverses)


def evaluation(data: Dataset, device: torch.device, count: int) -> Row:
    """Both sides also index the facts to filter by. PyKEEN gets its quickest batch size."""
    graph = Hypergraph(data.train, data.num_entities, data.arities, lazy=True)
    kind, test = MODELS["m-distmult"], data.test[:count]
    ours = kind(graph, choose_settings(kind, data, changes={"dim": DIM})).to(device)
    factory = factory_of(data, inverses=False)
    theirs: Any = models.ERModel(
        triples_factory=factory,
        interaction=ProductInteraction(),
        entity_representations_kwargs={"shape": DIM},
        relation_representations_kwargs={"shape": DIM},
        random_seed=0,
    ).to(device)
    tables: list[Any] = [*theirs.entity_representations, *theirs.relation_representations]
    parameters: list[Any] = [ours.entities, ours.relations]
    with torch.no_grad():
        for parameter, table in zip(parameters, tables, strict=True):
            next(table.parameters()).copy_(parameter.normal_())
    everything = Facts.concatenate(list(data.splits.values()))
    found: Row = {}
    filters = [triples(everything)]

    def by_us() -> None:
        found["ours"] = evaluate(Ranker(ours, graph), test, KnownAnswers(everything, graph))

    def by_pykeen(batch_size: int) -> None:
        found["theirs"] = RankBasedEvaluator().evaluate(
            theirs, triples(test), batch_size, additional_filter_triples=filters, use_tqdm=False
        )

    their_seconds = min(seconds_of(partial(by_pykeen, n), device) for n in (32, 128, 512))
    seconds = medians({"ours": by_us}, device)["ours"]
    their_rank = found["theirs"].get_metric("both.realistic.mr")
    assert math.isclose(found["ours"]["mean_rank"], their_rank, rel_tol=1e-4)
    return _row(f"evaluating {len(test):,} facts of", seconds, their_seconds)


def epochs(data: Dataset, device: torch.device) -> Iterator[Row]:
    """PyKEEN's 1-N training at our batch size and precision, with its batches made beforehand."""
    trainer = Trainer(RHKH, data, choose_settings(RHKH, data, changes={"dim": DIM}), device)
    factory, batch_size = factory_of(data, inverses=True), trainer.settings.batch_size
    options: Row = {"triples_factory": factory, "embedding_dim": DIM, "random_seed": 0}
    compgcn: Row = {"interaction": ProductInteraction(), "loss": "BCEWithLogits"}
    for kind, own in (models.ConvE, {}), (models.CompGCN, compgcn):
        job, steps = _their_step(kind(**options, **own).to(device), factory, batch_size, trainer)
        times = medians({"ours": stepper(trainer), "theirs": job}, device)
        ours, theirs = times["ours"] * trainer.steps_per_epoch, times["theirs"] * steps
        yield _row(f"RHKH's epoch against {kind.__name__}'s on", ours, theirs)


def _their_step(model: Any, factory: Any, batch_size: int, trainer: Trainer) -> tuple[Job, int]:
    loop = LCWATrainingLoop(model=model, triples_factory=factory)
    loader = loop._create_training_data_loader(factory, None, batch_size=batch_size, shuffle=True)
    batches = itertools.cycle(list(itertools.islice(loader, 2)))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(trainer.device.type, torch.bfloat16, trainer.step.bf16):
            loss = loop._process_batch(next(batches), 0, batch_size, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        model.post_forward_pass()
        model.post_parameter_update()

    return step, len(loader)


def _row(job: str, ours: float, theirs: float) -> Row:
    return {"job": job, "ours s": ours, "PyKEEN s": theirs, "x PyKEEN": theirs / ours}


@mock.patch("pykeen.nn.modules.batched_dot", dot)
def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("data", nargs="*", default=["WN18RR", "FB15k-237"])
    parser.add_argument("--facts", type=int, default=3000, help="of test, to evaluate")
    arguments = parser.parse_args()
    keep_freed_memory()  # for PyKEEN as much as for us
    rows = []
    for name in arguments.data:
        data, device = load_dataset(name), arguments.device
        for row in evaluation(data, device, arguments.facts), *epochs(data, device):
            rows.append({"data": name, **row})
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
