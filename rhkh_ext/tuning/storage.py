"""Optuna's study, in memory or in a folder that a later search can resume."""

from __future__ import annotations

import ast
import json
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rhkh_ext.errors import UserError
from rhkh_ext.runs.folder import RunFolder
from rhkh_ext.runs.recipe import migrated
from rhkh_ext.settings import Settings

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


def older_start(study: Any) -> tuple[Settings, dict[str, Any]] | None:
    """The settings and search space of a study of format version 1, whose defaults were others."""
    stored = study.user_attrs.get("terms", {})
    if (terms := migrated(stored)) == stored:
        return None
    space = {name: ast.literal_eval(text) for name, text in terms["search space"].items()}
    return Settings().replace({name: terms[name] for name in Settings().to_json()}), space


def check_terms(study: Any, terms: dict[str, Any]) -> None:
    """`terms` is whatever makes trials comparable, and must not change on resuming."""
    terms = json.loads(json.dumps(terms))
    if "terms" not in study.user_attrs:
        study.set_user_attr("terms", terms)
    for name, before in migrated(study.user_attrs["terms"]).items():
        if terms.get(name) != before:
            raise UserError(
                f"the study was started with a different {name}: "
                "repeat its arguments to resume it, or choose another folder"
            )
