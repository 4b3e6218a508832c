"""`train`: from whatever the user has to a finished run."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from rhkh_ext.data import SPLITS, Dataset
from rhkh_ext.distributed import process_group
from rhkh_ext.errors import UserError
from rhkh_ext.evidence.fitting import fit_evidence
from rhkh_ext.hardware import choose_device, on_backend
from rhkh_ext.models import Model
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.runs import files
from rhkh_ext.runs.folder import CHECKPOINT, MANIFEST, WEIGHTS, RunFolder
from rhkh_ext.runs.journal import Journal, tensorboard_writer
from rhkh_ext.runs.loading import load_run
from rhkh_ext.runs.recipe import Config, Recipe, name_of
from rhkh_ext.runs.request import Request
from rhkh_ext.runs.run import PathLike, Run
from rhkh_ext.runs.warm_start import copy_weights
from rhkh_ext.training import Trainer
from rhkh_ext.training.seeding import with_autograd
from rhkh_ext.training.trainer import Record

log = logging.getLogger("rhkh_ext")


@with_autograd()
def train(
    data: Any = None,
    model: str | type[Model] | None = None,
    *,
    out: PathLike | None = None,
    preset: str | None = None,
    config: Config | None = None,
    device: str | torch.device = "auto",
    backend: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    warm_start: PathLike | Run | None = None,
    callback: Callable[[Record], object] | None = None,
    on_step: Callable[[int, int], object] | None = None,
    tensorboard: bool | PathLike = False,
    **settings: Any,
) -> Run:
    """Trains `model` (by default "rhkh"), keeps its best epoch on valid, and ranks test.

    `data` is anything that `load_dataset` takes, and the reader's options may be among the
    keywords. The other keywords are `Settings`; they override `config`, which overrides `preset`.
    With `out` the run is kept in that folder as it goes, and `resume` continues it.
    `callback` gets each epoch's record and may return True to stop. `on_step` gets the number of
    steps done and planned. Under `torchrun` every process makes this call, and they share the work.
    """
    request = Request(data, model, preset, config, settings, warm_start)
    if resume and overwrite:
        raise UserError("pass `resume=True` or `overwrite=True`, not both")
    if out is None and (resume or tensorboard is True):
        raise UserError("`resume=True` and `tensorboard=True` need a run folder: give `out`")
    place, home = choose_device(device), None if out is None else RunFolder(out)

    with ExitStack() as stack:
        stack.enter_context(on_backend(backend))
        kernels = "native" if has_kernels(place) else "torch"
        group = stack.enter_context(process_group(place))
        if group.rank > 0:  # only rank 0 reads, writes and reports
            home, callback, on_step, tensorboard = None, None, None, False
        stored = job = None
        try:
            if home:
                stack.enter_context(home.locked())
                stored = _stored_run(home, resume, overwrite)
            if group.rank == 0:
                job = request.resumed(stored) if stored else request.fresh()
        finally:  # so that the others hear of an error on rank 0
            job = group.broadcast(job)
        if job is None:
            raise UserError("the first process could not start the run")
        recipe, dataset = job
        is_done = stored and stored.has(WEIGHTS) and recipe == stored.recipe(recipe.model)
        if done := group.broadcast(stored.path if stored and is_done else None):
            log.info("%s is already finished", done)
            return load_run(done, model=recipe.model, device=place, backend=backend)

        log.info(
            "training %s on %s (%s backend): %s", name_of(recipe.model), place, kernels, dataset
        )
        trainer = Trainer(recipe.model, dataset, recipe.settings, place, group)
        if stored and stored.has_model:
            _restore(trainer, stored)
        elif recipe.warm_start is not None and group.rank == 0:
            copy_weights(request.older_run(recipe), trainer.model, dataset.vocabulary)
        trainer.synchronise()

        if tensorboard is True and home:
            tensorboard = home.path / "tensorboard"
        writer = tensorboard_writer(tensorboard, trainer)
        if writer:
            stack.callback(writer.close)
        folder = home and _workplace(home, stored, recipe, dataset)
        journal = Journal(trainer, folder, writer)
        try:
            journal.follow(callback, on_step)
        except KeyboardInterrupt:
            if home:
                log.warning(
                    "stopped; to continue %s from epoch %d, pass `resume=True`",
                    *(home.path, journal.saved_epochs + 1),
                )
            raise

        trainer.restore_best()
        path = home.path if home else None
        run = Run(trainer.model, trainer.graph, dataset, recipe, trainer.history, {}, path, backend)
        run.evidence, fitted = fit_evidence(run.ranker(), trainer.valid_facts, trainer.known)
        run.metrics = {
            **{
                s: run.evaluate(split=s, group=group) if len(dataset.splits[s]) else None
                for s in SPLITS[1:]
            },
            "epochs": len(trainer.history),
            "best_epoch": trainer.best_epoch,
            "train_seconds": trainer.train_seconds,
            "evidence": fitted,
            "backend": kernels,
            "device": str(place),
            "precision": "bf16" if trainer.step.bf16 else "float32",
            "processes": group.size,
            "threads": torch.get_num_threads(),
        }
        if home and folder:
            folder.finish(run.model, run.history, run.metrics, run.evidence)
            if folder is not home:
                home.take_over()
        return run


def _stored_run(home: RunFolder, resume: bool, overwrite: bool) -> RunFolder | None:
    """The run to continue, if any."""
    if home.successor.has(WEIGHTS):  # finished, but killed before it could take over
        home.take_over()
    if resume:
        for folder in home.successor, home:
            if folder.has(MANIFEST):
                return folder
        log.info("%s holds no run to resume: starting one", home.path)
    home.check_free(
        overwrite, "pass `resume=True` to continue it or `overwrite=True` to replace it"
    )
    return None


def _workplace(
    home: RunFolder, stored: RunFolder | None, recipe: Recipe, data: Dataset
) -> RunFolder:
    """The folder to train in. A model that is there already stays until the new one is finished."""
    if stored and not stored.has(WEIGHTS):
        stored.amend(recipe)
        return stored
    successor = home.begin(recipe, data)
    if home.has_model:
        return successor
    home.take_over()
    return home


def _restore(trainer: Trainer, folder: RunFolder) -> None:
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
    if len(trainer.history) > trainer.settings.epochs:
        raise UserError(f"the run has trained {len(trainer.history)} epochs: ask for no fewer")
    log.info("resuming after epoch %d", len(trainer.history))
