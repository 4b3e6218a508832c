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
from rhkh_ext.evaluation.metrics import MIN_FACTS
from rhkh_ext.hardware import choose_device, on_backend
from rhkh_ext.models import MODELS, Model
from rhkh_ext.prediction import check_count
from rhkh_ext.presets import changed_settings, overridden
from rhkh_ext.runs import files
from rhkh_ext.runs.folder import RunFolder
from rhkh_ext.runs.recipe import Config, Recipe, name_of
from rhkh_ext.runs.request import Request
from rhkh_ext.runs.run import PathLike
from rhkh_ext.runs.versions import CONFIG_HEADER, VERSION
from rhkh_ext.settings import Settings, settings_class
from rhkh_ext.training import Trainer
from rhkh_ext.training.memory import device_with_room
from rhkh_ext.training.seeding import with_autograd
from rhkh_ext.tuning.space import Values, checked_space, default_space, holds, suggest
from rhkh_ext.tuning.storage import BEST, STUDY, Terms, different, import_optuna, open_study

log = logging.getLogger("rhkh_ext")

DEFAULT_TRIALS = 30
RANDOM_TRIALS = 6  # the sampler learns from results only after this many
UNPRUNED_TRIALS = 3  # pruning compares with a median, so it waits for this many trials


class Tuning(NamedTuple):
    config: dict[str, Any]  # the model and every setting, for `train(config=)`
    valid_mrr: float
    trials: list[dict[str, Any]]  # each has `settings`, `valid_mrr` and `pruned`
    path: Path | None  # the file that holds `config`


class _OutOfTime(Exception):
    pass


@with_autograd()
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
        check_count("trials", trials)
    wanted = trials or (math.inf if minutes else DEFAULT_TRIALS)
    if resume and out is None:
        raise UserError("`resume=True` needs the study's folder: give `out`")
    import_optuna()
    choose_device(device)  # so that a wrong name is refused before anything is written
    folder = None if out is None else RunFolder(out).path

    request = Request(data, model, preset, config, settings)
    searched = checked_space(settings_class(request.model), search or {}, settings)
    recipe, dataset = request.fresh()
    count = min(len(dataset.valid), recipe.settings.valid_facts)
    has_begun = count and folder and (folder / STUDY).exists()
    if count < MIN_FACTS and not has_begun:
        advice = "add a larger valid file, or more facts to split"
        raise UserError(
            f"tuning needs at least {MIN_FACTS} valid facts to compare trials by, not {count}: "
            + (advice if count == len(dataset.valid) else f"pass `valid_facts={MIN_FACTS}` or more")
        )
    terms = Terms(dataset.fingerprint, recipe, searched or default_space(recipe, request.changes))
    if not terms.space:
        raise UserError("every usual setting is fixed: name one to search with `search`")
    with on_backend(backend), open_study(folder, resume) as study:
        if folder and (stored := Terms.stored(study, recipe, folder)):
            terms = _resumed(stored, dataset, request, searched)
        else:
            terms.store(study)
        dataset = dataclasses.replace(dataset, test=dataset.test[:0])
        place = device_with_room(device, dataset, terms.recipe.settings)
        searcher = _Searcher(
            study, terms.recipe, request.changes, dataset, terms.space, place, deadline, folder
        )
        try:
            while len(searcher.finished) < wanted:
                searcher.run_trial()
        except _OutOfTime:
            log.info("the time is up")
        if (result := searcher.keep_best()) is None:
            raise UserError("no trial finished: allow more time, fewer epochs, or other ranges")
        return result


def _resumed(stored: Terms, data: Dataset, request: Request, searched: dict[str, Values]) -> Terms:
    """A study keeps the settings that it began with, whatever today's defaults are."""
    if stored.version < 3 and stored.fingerprint != data.fingerprint:
        if data.vocabulary.qualifiers:
            raise UserError(
                "an older release began this study, and it read qualifiers differently, so new "
                f"trials would not compare: start a new study, or train with its {BEST}"
            )
        if data.vocabulary.symmetric:
            raise UserError(
                'this study began without symmetric columns: pass `symmetric="none"` to resume it'
            )
    before = stored.recipe.settings.to_json() | {
        "data set": stored.fingerprint,
        "preset": stored.recipe.preset,
        "search space": stored.space,
    }
    asked = {
        "data set": data.fingerprint,
        "preset": request.preset,
        "search space": searched or None,
    }
    for name, value in (asked | request.changes).items():
        if value is not None and value != before[name]:
            raise different(name)
    return stored


@dataclasses.dataclass
class _Searcher:
    study: Any
    recipe: Recipe
    fixed: dict[str, Any]  # the settings that the user gave
    data: Dataset
    space: dict[str, Values]
    device: torch.device
    deadline: float
    folder: Path | None

    @property
    def finished(self) -> list[Any]:
        """The trials that ran to their end or were pruned. Interrupted ones do not count."""
        states = import_optuna().trial.TrialState
        return self.study.get_trials(deepcopy=False, states=[states.COMPLETE, states.PRUNED])

    def run_trial(self) -> None:
        self._check_time()
        optuna, base, done = import_optuna(), self.recipe.settings, len(self.finished)
        # Seeding by the trial's number makes a resumed study repeat an unbroken one.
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
        """Gives the result so far, and writes it to the folder."""
        trials = [
            {"settings": t.params, "valid_mrr": t.value, "pruned": t.state.name == "PRUNED"}
            for t in self.finished
        ]
        whole = (trial for trial in trials if not trial["pruned"])
        if (best := max(whole, key=lambda trial: trial["valid_mrr"], default=None)) is None:
            return None
        config = self._settings_with(best["settings"]).to_json()
        if (name := name_of(self.recipe.model)) in MODELS:
            config = {"model": name, **config}
        path = self.folder and self.folder / BEST
        if path:
            lines = [f"{CONFIG_HEADER}{VERSION}", f"# valid MRR {best['valid_mrr']:.4f}"]
            lines += [f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in config.items()]
            files.write_text(path, "\n".join(lines) + "\n")
        return Tuning(config, best["valid_mrr"], trials, path)

    def _settings_with(self, searched: dict[str, Any]) -> Settings:
        return changed_settings(self.recipe.settings, overridden(self.fixed, searched), self.data)

    def _train(self, trial: Any, changes: dict[str, Any]) -> float | None:
        """Gives the best validation MRR, or None if the trial is pruned."""
        settings = self._settings_with(changes)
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
