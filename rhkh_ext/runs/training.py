"""`train`, which takes the user's data and arguments to a finished run."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from rhkh_ext.data import SPLITS, Dataset
from rhkh_ext.distributed import process_group
from rhkh_ext.errors import UserError
from rhkh_ext.evidence import fit_evidence
from rhkh_ext.evidence.background import fitting_in_background
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.hardware import choose_device, on_backend
from rhkh_ext.models import Model
from rhkh_ext.ops.backend import has_kernels
from rhkh_ext.runs.folder import CHECKPOINT, WEIGHTS, RunFolder
from rhkh_ext.runs.growing import with_aux, with_entities
from rhkh_ext.runs.journal import Journal, tensorboard_writer
from rhkh_ext.runs.loading import load_run
from rhkh_ext.runs.recipe import Config, Recipe, name_of
from rhkh_ext.runs.request import Request
from rhkh_ext.runs.resuming import restore_checkpoint, stored_run, work_left
from rhkh_ext.runs.run import PathLike, Run
from rhkh_ext.runs.warm_start import copy_weights
from rhkh_ext.training import Trainer
from rhkh_ext.training.memory import device_with_room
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
    forget: bool = False,
    callback: Callable[[Record], object] | None = None,
    on_step: Callable[[int, int], object] | None = None,
    tensorboard: bool | PathLike = False,
    **settings: Any,
) -> Run:
    """Trains `model` (by default "rhkh"), keeps its best epoch on valid, and ranks test.

    `data` is anything that `load_dataset` takes, and the reader's options may be among the
    keywords. The other keywords are `Settings`; they override `config`, which overrides `preset`.
    With `out` the run is kept in that folder as it goes, and `resume` continues it.
    `warm_start` takes an older run's weights and facts; `forget` drops those that `data` lacks.
    `callback` gets each epoch's record and may return True to stop. `on_step` gets the number of
    steps done and planned. Under `torchrun` every process makes this call, and they share the work.
    """
    request = Request(data, model, preset, config, settings, warm_start, forget)
    if resume and overwrite:
        raise UserError("pass `resume=True` or `overwrite=True`, not both")
    if out is None and (resume or tensorboard is True):
        raise UserError("`resume=True` and `tensorboard=True` need a run folder: give `out`")
    place, home = choose_device(device), None if out is None else RunFolder(out)

    with ExitStack() as stack:
        stack.enter_context(on_backend(backend))
        group = stack.enter_context(process_group(place))
        if group.rank > 0:  # only rank 0 reads, writes and reports
            home, callback, on_step, tensorboard = None, None, None, False
        stored = job = None
        try:
            if home:
                stack.enter_context(home.locked())
                stored = stored_run(home, resume, overwrite)
            if group.rank == 0:
                recipe, dataset = request.resumed(stored) if stored else request.fresh()
                job = recipe, dataset, work_left(stored, recipe)
        finally:  # so that the others hear of an error on rank 0
            job = group.broadcast(job)
        if job is None:
            raise UserError("the first process could not start the run")
        recipe, dataset, work = job
        if group.size == 1:
            place = device_with_room(device, dataset, recipe.settings)
        kernels = "native" if has_kernels(place) else "torch"
        path = home.path if home else None
        if work == "nothing" and out is not None:
            log.info("%s is already finished", out)
            return load_run(out, model=recipe.model, device=place, backend=backend)

        if work == "epochs":
            model_name = name_of(recipe.model)
            log.info("training %s on %s (%s backend): %s", model_name, place, kernels, dataset)
        trainer = Trainer(recipe.model, dataset, recipe.settings, place, group)
        indexes, started = Indexes(trainer.graph.to("cpu")), None
        # The sources must learn from train alone, and the run's own graph also has aux.
        if (place.type == "cuda" or len(dataset.aux)) and recipe.settings.evidence != "off":
            started = stack.enter_context(fitting_in_background(indexes, recipe.settings))
        earlier: dict[str, Any] = {}  # the metrics of a run that is not trained again
        if stored and work == "results":
            finished = load_run(stored.path, model=recipe.model, device=place, backend=backend)
            trainer.history, trainer.best_weights = finished.history, finished.model.state_dict()
            earlier = finished.metrics
        elif stored and stored.has_model:
            restore_checkpoint(trainer, stored)
        elif recipe.warm_start is not None and group.rank == 0:
            copy_weights(request.older_run(recipe), trainer.model, dataset.vocabulary)
        trainer.synchronise()

        if tensorboard is True and home:
            tensorboard = home.path / "tensorboard"
        writer = tensorboard_writer(tensorboard, trainer)
        if writer:
            stack.callback(writer.close)
        folder = home and _workplace(home, stored, recipe, dataset)
        if work == "epochs":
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
        elif folder and stored and stored.has(CHECKPOINT):
            state, notes = stored.tensors(CHECKPOINT)
            folder.write_tensors(CHECKPOINT, state, **notes)

        if work == "epochs" and len(trainer.history) > 1 and not trainer.can_choose:
            count = len(trainer.valid_facts)
            log.warning("valid has %d fact(s), too few to choose an epoch: the last is kept", count)
        trainer.restore_best()
        trainer.release()
        run = Run(trainer.model, trainer.graph, dataset, recipe, trainer.history, {}, path, backend)
        run.indexes = indexes
        run = with_aux(with_entities(run, dataset.vocabulary, dataset.aux))
        if recipe.settings.evidence != "off":
            run.indexes.build()  # before the encoded table takes up memory too
        run.evidence, fitted = fit_evidence(
            run.ranker(), run.indexes, dataset.valid, trainer.known, started
        )
        results = {
            split: run.evaluate(split=split, group=group) if len(dataset.splits[split]) else None
            for split in SPLITS[1:]
        }
        run.metrics = (earlier or results | _training_metrics(trainer, kernels)) | results
        run.metrics["evidence"] = fitted
        if home and folder:
            folder.finish(run.model, run.history, run.metrics, run.evidence)
            if folder is not home:
                home.take_over()
        return run


def _training_metrics(trainer: Trainer, kernels: str) -> dict[str, Any]:
    return {
        "epochs": len(trainer.history),
        "best_epoch": trainer.best_epoch,
        "train_seconds": trainer.train_seconds,
        "backend": kernels,
        "device": str(trainer.device),
        "precision": "bf16" if trainer.step.bf16 else "float32",
        "processes": trainer.group.size,
        "threads": torch.get_num_threads(),
    }


def _workplace(
    home: RunFolder, stored: RunFolder | None, recipe: Recipe, data: Dataset
) -> RunFolder:
    """Chooses the folder to train in. An existing model stays until the new one is finished."""
    if stored and not stored.has(WEIGHTS):
        stored.amend(recipe)
        return stored
    successor = home.begin(recipe, data)
    if home.has_model:
        return successor
    home.take_over()
    return home
