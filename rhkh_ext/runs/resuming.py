"""Finds the run to resume in a folder, decides what is left to do, and restores its state."""

from __future__ import annotations

import logging
from typing import Literal

from rhkh_ext.errors import UserError
from rhkh_ext.runs import files
from rhkh_ext.runs.folder import CHECKPOINT, MANIFEST, WEIGHTS, RunFolder
from rhkh_ext.runs.recipe import Recipe
from rhkh_ext.training import Trainer

log = logging.getLogger("rhkh_ext")

# "results" means that the weights are final, and only evidence and metrics must be made again.
WorkLeft = Literal["epochs", "results", "nothing"]


def stored_run(home: RunFolder, resume: bool, overwrite: bool) -> RunFolder | None:
    """Finds the run to continue. If there is none, checks that a new run may use the folder."""
    if home.successor.has(WEIGHTS):  # it finished, but was killed before it could take over
        home.take_over()
    if resume:
        for folder in home.successor, home:
            if folder.has(MANIFEST):
                return folder
        log.info("%s holds no run to resume: starting one", home.path)
    advice = "pass `resume=True` to continue it or `overwrite=True` to replace it"
    home.check_free(overwrite, advice)
    return None


def work_left(stored: RunFolder | None, recipe: Recipe) -> WorkLeft:
    if not (stored and stored.has(WEIGHTS)):
        return "epochs"
    old, new, metrics = stored.recipe(recipe.model).settings, recipe.settings, stored.metrics()
    trained, best = metrics["epochs"], metrics["best_epoch"]
    _check_epochs(trained, new.epochs)
    if trained < new.epochs and (stale := (trained - best) // new.validate_every) >= new.patience:
        log.warning(
            "the run stopped at epoch %d of %d, since valid MRR has not improved since epoch %d: "
            "to go on, also raise patience, as with `patience=%d`",
            *(trained, new.epochs, best, 2 * stale),
        )
        is_same = (new.evidence, new.evidence_effort) == (old.evidence, old.evidence_effort)
        return "nothing" if is_same else "results"
    limits = ("epochs", "patience", "min_gain")
    if trained < new.epochs and any(getattr(new, name) != getattr(old, name) for name in limits):
        return "epochs"
    return "nothing" if new == old else "results"


def restore_checkpoint(trainer: Trainer, folder: RunFolder) -> None:
    if not folder.has(CHECKPOINT):
        raise UserError(
            f"{folder.path} has no checkpoint to go on from: train a new run with "
            f"`warm_start={str(folder.path)!r}`"
        )
    state, notes = folder.tensors(CHECKPOINT)
    with files.reading(folder.file(CHECKPOINT)):
        if any(state[name].shape != live.shape for name, live in trainer.state().items()):
            raise ValueError("its tensors do not fit the model and settings in run.json")
        trainer.load_state(state, notes["history"])
    _check_epochs(len(trainer.history), trainer.settings.epochs)
    log.info("resuming after epoch %d", len(trainer.history))


def _check_epochs(trained: int, wanted: int) -> None:
    if trained > wanted:
        raise UserError(f"the run has trained {trained} epochs: ask for no fewer")
