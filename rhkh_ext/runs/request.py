"""Settles a run's recipe and facts from the user's arguments and any run that they build on."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from typing import Any

from rhkh_ext.data import Dataset, ReadOptions
from rhkh_ext.errors import UserError
from rhkh_ext.models import Model
from rhkh_ext.presets import choose_settings
from rhkh_ext.runs.folder import RunFolder
from rhkh_ext.runs.loading import load_run
from rhkh_ext.runs.recipe import Recipe, model_class
from rhkh_ext.runs.run import PathLike, Run
from rhkh_ext.runs.warm_start import keep_splits_honest
from rhkh_ext.settings import Settings

log = logging.getLogger("rhkh_ext")

EXTENDABLE = ("epochs", "patience", "evidence")  # what may change when a run is resumed


class Request:
    """What the user asked for, from which a new run or a stored one gets its recipe and facts."""

    def __init__(
        self,
        source: Any,
        model: str | type[Model] | None,
        preset: str | None,
        changes: dict[str, Any],
        warm_start: PathLike | Run | None,
    ) -> None:
        configured = changes.pop("model", None), changes.pop("preset", None)
        model, self.preset = model or configured[0], preset or configured[1]
        self.source, self.model = source, None if model is None else model_class(model)
        self.options: Any = {k: changes.pop(k) for k in ReadOptions.__annotations__ if k in changes}
        self.changes = Settings.checked(changes)  # before the data, which may take long to read
        self.warm_start = warm_start

    def fresh(self) -> tuple[Recipe, Dataset]:
        if self.source is None:
            raise UserError("give the data to train on: a file, a folder, a benchmark or demo")
        if self.warm_start is None:
            model, preset = self.model or model_class("rhkh"), self.preset or "default"
            data = self._read(self.changes.get("seed", Settings.seed))
            return Recipe(model, choose_settings(model, data, preset, self.changes), preset), data
        if not isinstance(self.warm_start, Run):
            self.warm_start = load_run(self.warm_start, model=self.model, device="cpu")
        old = self.warm_start
        data = self._read(self.changes.get("seed", old.settings.seed), old.data)
        model, origin = self.model or old.recipe.model, os.fspath(old.path or "")
        return self._changed(replace(old.recipe, model=model, warm_start=origin), data), data

    def resumed(self, folder: RunFolder) -> tuple[Recipe, Dataset]:
        before, data = folder.recipe(self.model), folder.data()
        recipe = self._changed(before, data)
        old, new = before.settings.to_json(), recipe.settings.to_json()
        for name in (name for name in old if old[name] != new[name] and folder.has_model):
            if name not in EXTENDABLE:
                raise UserError(
                    f"the run was started with {name}={old[name]}, not {new[name]}: "
                    "leave that out to resume it, or pass `overwrite=True` to start again"
                )
            log.warning("%s goes from %s to %s", name, old[name], new[name])
        if self.source is not None:
            self.options = self.options or data.read_options
            given = self._read(before.settings.seed, None if before.warm_start is None else data)
            if given.fingerprint != data.fingerprint:
                raise UserError(
                    "these are not the facts that the run was started on: leave the data out to "
                    "resume it, or train a new run on them with `warm_start`"
                )
        return recipe, data

    def older_run(self, recipe: Recipe) -> Run:
        if isinstance(self.warm_start, Run):
            return self.warm_start
        if not (origin := self.warm_start or recipe.warm_start):
            raise UserError("the run stopped in its first epoch: give `warm_start` again")
        return load_run(origin, model=recipe.model, device="cpu")

    def _changed(self, recipe: Recipe, data: Dataset) -> Recipe:
        if self.preset in (None, recipe.preset):
            return replace(recipe, settings=recipe.settings.replace(self.changes))
        settings = choose_settings(recipe.model, data, self.preset, self.changes)
        return replace(recipe, settings=settings, preset=self.preset)

    def _read(self, seed: int, older: Dataset | None = None) -> Dataset:
        from rhkh_ext.data.loading import complete, load_dataset, read_dataset  # imports pyarrow

        if older is None:
            return load_dataset(self.source, seed=seed, **self.options)
        data = read_dataset(self.source, **self.options)
        carved = [split for split, facts in data.splits.items() if not len(facts)]
        return keep_splits_honest(complete(data, seed), older, carved)
