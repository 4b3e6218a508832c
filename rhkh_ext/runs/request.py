"""Settles a run's recipe and facts from the user's arguments and any run that they build on."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rhkh_ext.data import Dataset, ReadOptions
from rhkh_ext.data.merging import same_data
from rhkh_ext.errors import UserError
from rhkh_ext.models import Model
from rhkh_ext.presets import changed_settings, choose_settings, model_defaults, overridden
from rhkh_ext.runs.folder import RunFolder
from rhkh_ext.runs.loading import load_run
from rhkh_ext.runs.recipe import Config, Recipe, model_class, read_config
from rhkh_ext.runs.run import PathLike, Run
from rhkh_ext.runs.versions import migrated
from rhkh_ext.runs.warm_start import has_nothing_new, with_added_facts, with_only_given_facts
from rhkh_ext.settings import settings_class

log = logging.getLogger("rhkh_ext")

# These settings decide which weights a model has, and their shapes.
SHAPING = ("dim", "layers", "filters", "kernel_size", "stride", "entity_bias", "bilinear")

# A resumed run may change these.
EXTENDABLE = ("epochs", "patience", "min_gain", "evidence", "evidence_effort")


class Request:
    """The user's arguments. `fresh` makes a new run's recipe and data from them, and `resumed`
    applies them to a stored run."""

    def __init__(
        self,
        source: Any,
        model: str | type[Model] | None,
        preset: str | None,
        config: Config | None,
        keywords: Mapping[str, Any],
        warm_start: PathLike | Run | None = None,
        forget: bool = False,
    ) -> None:
        if forget and warm_start is None:
            raise UserError("`forget` needs `warm_start`, the run whose facts it drops")
        values, self._config_version = read_config(config)
        self._given = overridden(values, keywords)
        configured = self._given.pop("model", None), self._given.pop("preset", None)
        model, self.preset = model or configured[0], preset or configured[1]
        self.source, self.model = source, None if model is None else model_class(model)
        self.warm_start, self.forget = warm_start, forget
        self.options: Any = {}  # the reader's options
        self.changes: dict[str, Any] = {}  # the settings that the user changed

    def _check_for(self, model: type[Model]) -> None:
        """Sorts what the user gave into `options` and `changes`, now that the model is known."""
        kind, given = settings_class(model), self._given
        if self._config_version is not None:
            given = migrated(kind, given, self._config_version)
        readers = ReadOptions.__annotations__.keys() - kind.fields().keys()
        self.options = {k: v for k, v in given.items() if k in readers}
        self.changes = kind.checked({k: v for k, v in given.items() if k not in readers})

    def fresh(self) -> tuple[Recipe, Dataset]:
        if self.source is None:
            raise UserError("give the data to train on: a file, a folder, a benchmark or demo")
        if self.warm_start is None:
            model, preset = self.model or model_class("rhkh"), self.preset or "default"
            self._check_for(model)  # before the data, which may take long to read
            data = self._read(self.changes.get("seed", settings_class(model).seed), self.options)
            return Recipe(model, choose_settings(model, data, preset, self.changes), preset), data
        if not isinstance(self.warm_start, Run):
            self.warm_start = load_run(self.warm_start, model=self.model, device="cpu")
        old = self.warm_start
        model, settings = self.model or old.recipe.model, old.settings
        self._check_for(model)
        if model is not old.recipe.model:
            kind = settings_class(model)
            shared = {k: v for k, v in settings.to_json().items() if k in kind.fields()}
            settings = kind(**shared | model_defaults(model))
        combine = with_only_given_facts if self.forget else with_added_facts
        data = combine(old.data, self.source, self.options, self.changes.get("seed", settings.seed))
        recipe = Recipe(model, settings, old.recipe.preset, os.fspath(old.path or ""))
        changed = self._changed(recipe, data)
        kept = {
            name: getattr(settings, name)
            for name in SHAPING
            if name not in self.changes
            and getattr(settings, name) != getattr(changed.settings, name)
        }
        if kept and changed.preset != recipe.preset:
            log.warning(
                "the preset cannot change the older weights' shapes, so this keeps %s", kept
            )
            changed = replace(changed, settings=changed.settings.replace(kept))
        return changed, data

    def resumed(self, folder: RunFolder) -> tuple[Recipe, Dataset]:
        before, data = folder.recipe(self.model), folder.data()
        self._check_for(before.model)
        recipe = self._changed(before, data)
        old, new = before.settings.to_json(), recipe.settings.to_json()
        for name in (name for name in old if old[name] != new[name] and folder.has_model):
            if name not in EXTENDABLE:
                raise UserError(
                    f"the run was started with {name}={old[name]}, not {new[name]}: "
                    "leave that out to resume it, or pass `overwrite=True` to start again"
                )
            log.warning("%s goes from %s to %s", name, old[name], new[name])
        if self.source is not None and not self._gives_facts_of(before, data):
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
            return replace(recipe, settings=changed_settings(recipe.settings, self.changes, data))
        settings = choose_settings(recipe.model, data, self.preset, self.changes)
        return replace(recipe, settings=settings, preset=self.preset)

    def _read(self, seed: int, options: ReadOptions) -> Dataset:
        from rhkh_ext.data.loading import load_dataset  # imports pyarrow

        data = load_dataset(self.source, seed=seed, **options)
        for name in "symmetric", "separate", "ordered":
            is_given = self.options.get(name) and self.options[name] != "none"
            if is_given and not getattr(data.vocabulary, name):
                raise UserError(
                    f"`{name}` applies as facts are read: it cannot change demo or a Dataset"
                )
        return data

    def _gives_facts_of(self, recipe: Recipe, data: Dataset) -> bool:
        if recipe.warm_start is not None:  # its source may have held only some of its facts
            return has_nothing_new(data, self.source, self.options)
        options: Any = self.options or data.read_options
        return same_data(data, self._read(recipe.settings.seed, options))
