"""Optuna's study, in memory or in a folder that a later search can resume."""

from __future__ import annotations

import ast
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rhkh_ext.errors import UserError
from rhkh_ext.runs import files
from rhkh_ext.runs.folder import RunFolder
from rhkh_ext.runs.recipe import Recipe, name_of
from rhkh_ext.runs.versions import VERSION, check_version, stored_settings
from rhkh_ext.tuning.space import Values

STUDY, BEST = "study.db", "best.toml"


def import_optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise UserError("tuning needs its package: pip install optuna") from None
    return optuna


@contextmanager
def open_study(folder: Path | None, resume: bool) -> Iterator[Any]:
    optuna = import_optuna()
    from sqlalchemy.exc import SQLAlchemyError

    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            storage = None
            if folder is not None:
                stack.enter_context(RunFolder(folder).locked())
                _check_free(folder, resume)
                # A URL would need the path escaped.
                engine = {"creator": lambda: sqlite3.connect(folder / STUDY)}
                storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=engine)
                stack.callback(storage.engine.dispose)
            study = optuna.create_study(
                storage=storage, study_name="rhkh", direction="maximize", load_if_exists=True
            )
            for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
                study.tell(trial.number, state=optuna.trial.TrialState.FAIL)  # it was killed
            yield study
        except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            cause = getattr(error.__cause__, "orig", None) or getattr(error, "orig", error)
            raise UserError(f"cannot use {STUDY} in {folder}: {cause}") from None


def _check_free(folder: Path, resume: bool) -> None:
    if (folder / STUDY).exists():
        if not resume:
            raise UserError(f"{folder} holds a study: pass `resume=True`, or choose another folder")
    elif (folder / BEST).exists():
        raise UserError(f"{folder / BEST} would be lost: choose another folder")


@dataclass(frozen=True)
class Terms:
    """The data, recipe and space of a study. They stay fixed, so that its trials compare."""

    fingerprint: str
    recipe: Recipe
    space: dict[str, Values]
    version: int = VERSION

    def to_json(self) -> dict[str, Any]:
        return {
            "data set": self.fingerprint,
            "model": name_of(self.recipe.model),
            "search space": {name: repr(values) for name, values in self.space.items()},
            **self.recipe.settings.to_json(),
        }

    def store(self, study: Any) -> None:
        study.set_user_attr("version", VERSION)
        study.set_user_attr("preset", self.recipe.preset)
        study.set_user_attr("terms", self.to_json())

    @classmethod
    def stored(cls, study: Any, asked: Recipe, folder: Path) -> Terms | None:
        """Reads the terms of a study that has begun. `asked` supplies the model's class."""
        if "terms" not in (notes := study.user_attrs):
            return None
        version = notes.get("version", 2)  # versions 1 and 2 did not record theirs
        check_version(version, folder)
        with files.reading(folder / STUDY):
            saved = dict(notes["terms"])
            fingerprint, model = saved.pop("data set"), saved.pop("model")
            space = {k: ast.literal_eval(text) for k, text in saved.pop("search space").items()}
        if model != name_of(asked.model):
            raise different("model")
        settings = stored_settings(type(asked.settings), saved)
        recipe = Recipe(asked.model, settings, notes.get("preset", asked.preset))
        return cls(fingerprint, recipe, space, version)


def different(term: str) -> UserError:
    return UserError(
        f"the study was started with a different {term}: "
        "repeat its arguments to resume it, or choose another folder"
    )
