"""A trained model with the names and facts that it needs to answer questions."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import torch

from rhkh_ext import data as datasets
from rhkh_ext.data import SPLITS, Dataset, Facts, ReadOptions
from rhkh_ext.data.options import check_choice
from rhkh_ext.errors import UserError
from rhkh_ext.evaluation import KnownAnswers, Ranker, evaluate
from rhkh_ext.hardware import choose_device, on_backend
from rhkh_ext.hypergraph import Hypergraph
from rhkh_ext.models import Model
from rhkh_ext.prediction import Prediction, check_count, named_query, predictions_of
from rhkh_ext.runs import files
from rhkh_ext.runs.folder import CHECKPOINT, METRICS, WEIGHTS, RunFolder
from rhkh_ext.runs.recipe import Recipe, model_class, name_of
from rhkh_ext.settings import Settings
from rhkh_ext.training.trainer import Record

log = logging.getLogger("rhkh_ext")
PathLike = str | os.PathLike[str]


@dataclass(eq=False, repr=False)
class Run:
    """What `train` and `load_run` return. `model` has the weights of the best epoch."""

    model: Model
    data: Dataset
    recipe: Recipe
    history: list[Record]
    metrics: dict[str, Any]  # as in metrics.json
    path: Path | None = None
    backend: str | None = None
    _rankers: dict[str | None, Ranker] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"Run({name_of(self.recipe.model)}, {len(self.history)} epochs, {self.data})"

    @property
    def settings(self) -> Settings:
        return self.recipe.settings

    @cached_property
    def known(self) -> KnownAnswers:
        """The facts of all three splits."""
        return self._known_with()

    def _known_with(self, *more: Facts) -> KnownAnswers:
        facts = Facts.concatenate([*self.data.splits.values(), *more])
        return KnownAnswers(facts, self.model.graph)

    def ranker(self, scoring: str | None = None) -> Ranker:
        """Runs the encoder at the first call only."""
        if scoring not in self._rankers:
            with on_backend(self.backend):
                self._rankers[scoring] = Ranker(self.model, scoring)
        return self._rankers[scoring]

    def evaluate(
        self,
        facts: Any = None,
        *,
        split: str | None = None,
        scoring: str | None = None,
        ties: str = "realistic",
        limit: int | None = None,
        skip_unknown: bool = False,
        **options: Unpack[ReadOptions],
    ) -> dict[str, Any]:
        """Filtered ranking of the test split, another `split`, or a file, frame or list of `facts`.

        The run's three splits are filtered out, and so are `facts`. `limit` takes the first facts.
        """
        if facts is not None and split is not None:
            raise UserError("give --facts or --split, not both")
        if limit is not None:
            check_count("--limit", limit)
        if facts is None:
            check_choice("split", split or "test", SPLITS)
            chosen, known = self.data.splits[split or "test"], self.known
        else:
            read = self._read_facts(facts, skip_unknown, options)
            chosen = datasets.distinct(read)
            if repeats := len(read) - len(chosen):
                log.warning("%s duplicate fact(s), counted once", f"{repeats:,}")
            both = datasets.distinct(Facts.concatenate([self.data.train, chosen]))
            if seen := len(self.data.train) + len(chosen) - len(both):
                log.warning("%s fact(s) are also in train, which flatters results", f"{seen:,}")
            known = self._known_with(chosen)
        names = self.data.vocabulary.relations
        with on_backend(self.backend):
            ranker = self.ranker(scoring)
            return evaluate(ranker, chosen[:limit], known, ties=ties, relation_names=names)

    def predict(
        self,
        relation: str,
        entities: Sequence[str | None] | Mapping[str, str | None],
        top: int = 10,
        *,
        include_known: bool = False,
        scoring: str | None = None,
    ) -> list[Prediction]:
        """The best entities for the one position that is None, best first.

        `entities` is a list, or a mapping from the table's column names. Entities that complete a
        fact of train, valid or test are left out unless `include_known`.
        """
        check_count("--top", top)
        query = named_query(self.data.vocabulary, relation, entities)
        with on_backend(self.backend):
            best = self.ranker(scoring).topk(query, top, None if include_known else self.known)
        return predictions_of(self.data.vocabulary, *best)[0]

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Writes a folder that `load_run` and the commands can use."""
        folder = RunFolder(path)
        with folder.locked():
            folder.check_free(overwrite, "choose another folder, or pass overwrite=True")
            folder.begin(self.recipe, self.data).finish(self.model, self.history, self.metrics)
            folder.take_over()
        return folder.path

    def _read_facts(self, source: Any, skip_unknown: bool, options: ReadOptions) -> Facts:
        vocabulary, like = self.data.vocabulary, self.data.read_options
        return datasets.read_facts(
            source, vocabulary, like=like, skip_unknown=skip_unknown, **options
        )


def load_run(
    path: PathLike,
    *,
    model: str | type[Model] | None = None,
    device: str | torch.device = "auto",
    backend: str | None = None,
) -> Run:
    """Opens a run folder. If its training has not finished, this is the best model so far.

    `model` is needed only for a run of your own `Model` subclass.
    """
    folder, place = RunFolder(path), choose_device(device)
    recipe = folder.recipe(None if model is None else model_class(model))
    data = folder.data()
    if folder.has(WEIGHTS) or (folder.has(METRICS) and not folder.has(CHECKPOINT)):
        source, weights = WEIGHTS, folder.tensors(WEIGHTS)[0]
        history, metrics = folder.history(), files.read_json(folder.file(METRICS))
    elif folder.has(CHECKPOINT):
        state, notes = folder.tensors(source := CHECKPOINT)
        weights = {k.removeprefix("best/"): v for k, v in state.items() if k.startswith("best/")}
        history = notes["history"]
        metrics = {"epochs": len(history), "best_epoch": notes["best_epoch"]}
        log.warning(
            "%s is unfinished: using the best of its first %d epoch(s)", folder.path, len(history)
        )
    else:
        raise UserError(
            f"{folder.path} has no weights yet: finish it with "
            f"`rhkh train --out {folder.path} --resume`"
        )

    graph = Hypergraph(data.train, data.num_entities, data.arities, lazy=True)
    with on_backend(backend), torch.random.fork_rng(devices=[]):
        network = recipe.model(graph, recipe.settings)
    with files.reading(folder.file(source)):
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        if shapes != {name: tensor.shape for name, tensor in weights.items()}:
            raise ValueError("its tensors do not fit the model and settings in run.json")
    network.load_state_dict(weights)
    return Run(network.to(place).eval(), data, recipe, history, metrics, folder.path, backend)
