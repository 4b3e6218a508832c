"""`tune`: trains one model after another, and keeps the settings that do best on valid."""

from __future__ import annotations

import dataclasses
import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import torch

from rhkh_ext.data import Dataset
from rhkh_ext.errors import UserError
from rhkh_ext.hardware import choose_device, on_backend
from rhkh_ext.models import MODELS, Model
from rhkh_ext.prediction import check_count
from rhkh_ext.runs import files
from rhkh_ext.runs.folder import RunFolder
from rhkh_ext.runs.recipe import Config, Recipe, name_of, read_config
from rhkh_ext.runs.request import Request
from rhkh_ext.runs.run import PathLike
from rhkh_ext.training import Trainer
from rhkh_ext.tuning.space import Values, checked_space, default_space, holds, suggest
from rhkh_ext.tuning.storage import BEST, check_terms, import_optuna, older_start, open_study

log = logging.getLogger("rhkh_ext")

DEFAULT_TRIALS = 30
RANDOM_TRIALS = 6  # before the sampler learns from results
UNPRUNED_TRIALS = 3  # before their median says anything


class Tuning(NamedTuple):
    config: dict[str, Any]  # the model and every setting, for `train(config=)`
    valid_mrr: float
    trials: list[dict[str, Any]]  # each has `settings`, `valid_mrr` and `pruned`
    path: Path | None  # of the config as a file


class _OutOfTime(Exception):
    pass


def tune(
    data: Any,
    model: str | type[Model] | None = None,
    *,
    out: PathLike | None = None,
    search: Mapping[str, Any] | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    resume: bool = False,
    preset: str | None = None,
    config: Config | None = None,
    device: str | torch.device = "auto",
    backend: str | None = None,
    **settings: Any,
) -> Tuning:
    """Searches until the study has `trials` trials or this call has used `minutes`.

    `search` maps settings to a list of choices, or to `(low, high)` or `(low, high, "log")`. The
    other arguments are `train`'s, and a setting given there is not searched. The first trial has
    the preset's values. No trial sees a test fact.
    """
    if minutes is not None and not 0 < minutes < math.inf:
        raise UserError(f"`minutes` is {minutes}: it must be above 0")
    deadline = monotonic() + 60 * (minutes or math.inf)
    if trials is not None:
        check_count("`trials`", trials)
    wanted = trials or (math.inf if minutes else DEFAULT_TRIALS)
    if resume and out is None:
        raise UserError("`resume=True` needs the study's folder: give `out`")
    import_optuna()
    folder, place = None if out is None else RunFolder(out).path, choose_device(device)

    request = Request(data, model, preset, read_config(config) | settings, None)
    space = checked_space(search or {}, settings)
    recipe, dataset = request.fresh()
    space = space or default_space(recipe, request.changes)
    if not space:
        raise UserError("every usual setting is fixed: name one to search with `search`")
    if not len(dataset.valid):
        raise UserError("tuning needs valid facts: add a valid file, or more facts to split")
    with on_backend(backend), open_study(folder, resume) as study:
        if older := older_start(study):
            recipe = dataclasses.replace(recipe, settings=older[0].replace(request.changes))
            space = space if search else older[1]
        terms = {
            "data set": dataset.fingerprint,
            "model": name_of(recipe.model),
            "search space": {name: repr(values) for name, values in space.items()},
        }
        check_terms(study, terms | recipe.settings.to_json())
        dataset = dataclasses.replace(dataset, test=dataset.test[:0])
        searcher = _Searcher(study, recipe, dataset, space, place, deadline, folder)
        try:
            while len(searcher.finished) < wanted:
                searcher.run_trial()
        except _OutOfTime:
            log.info("the time is up")
        if (result := searcher.keep_best()) is None:
            raise UserError("no trial finished: allow more time, fewer epochs, or other ranges")
        return result


@dataclasses.dataclass
class _Searcher:
    study: Any
    recipe: Recipe
    data: Dataset
    space: dict[str, Values]
    device: torch.device
    deadline: float
    folder: Path | None

    @property
    def finished(self) -> list[Any]:
        """The trials that ran to their end or were pruned, as against interrupted."""
        states = import_optuna().trial.TrialState
        return self.study.get_trials(deepcopy=False, states=[states.COMPLETE, states.PRUNED])

    def run_trial(self) -> None:
        self._check_time()
        optuna, base, done = import_optuna(), self.recipe.settings, len(self.finished)
        # Seeded by the trial's number, so that a resumed study goes as an unbroken one.
        self.study.sampler = optuna.samplers.TPESampler(
            seed=(base.seed + done) % 2**32, n_startup_trials=RANDOM_TRIALS
        )
        # Strong regularisation starts slowly, so the first third of the epochs prunes nothing.
        self.study.pruner = optuna.pruners.MedianPruner(UNPRUNED_TRIALS, base.epochs // 3)
        if done == 0:
            values = base.to_json()
            start = {k: values[k] for k, given in self.space.items() if holds(given, values[k])}
            self.study.enqueue_trial(start)
        trial = self.study.ask()
        changes = {name: suggest(trial, name, values) for name, values in self.space.items()}
        try:
            mrr = self._train(trial, changes)
            outcome = "pruned" if mrr is None else f"valid MRR {mrr:.4f}"
        except UserError as error:  # it diverged, or its settings do not go together
            mrr, outcome = None, str(error)
        except BaseException:
            self.study.tell(trial, state=optuna.trial.TrialState.FAIL)
            raise
        self.study.tell(trial, mrr, optuna.trial.TrialState.PRUNED if mrr is None else None)
        shown = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in changes.items())
        log.info("trial %d  %s  %s", done + 1, outcome, " ".join(shown))
        self.keep_best()

    def keep_best(self) -> Tuning | None:
        """The result so far, which is also written to the folder."""
        trials = [
            {"settings": t.params, "valid_mrr": t.value, "pruned": t.state.name == "PRUNED"}
            for t in self.finished
        ]
        whole = (trial for trial in trials if not trial["pruned"])
        if (best := max(whole, key=lambda trial: trial["valid_mrr"], default=None)) is None:
            return None
        config = self.recipe.settings.replace(best["settings"]).to_json()
        if (name := name_of(self.recipe.model)) in MODELS:
            config = {"model": name, **config}
        path = self.folder and self.folder / BEST
        if path:
            lines = (f"{key} = {json.dumps(value)}\n" for key, value in config.items())
            files.write_text(path, f"# valid MRR {best['valid_mrr']:.4f}\n{''.join(lines)}")
        return Tuning(config, best["valid_mrr"], trials, path)

    def _train(self, trial: Any, changes: dict[str, Any]) -> float | None:
        """The best validation MRR, or None if the trial is pruned."""
        settings = self.recipe.settings.replace(changes)
        trainer = Trainer(self.recipe.model, self.data, settings, self.device)
        for record in trainer.fit(self._check_time):
            if "valid_mrr" in record:
                trial.report(record["valid_mrr"], record["epoch"])
                if not trainer.finished and trial.should_prune():
                    return None
        return trainer.history[trainer.best_epoch - 1]["valid_mrr"]

    def _check_time(self) -> None:
        if monotonic() > self.deadline:
            raise _OutOfTime
