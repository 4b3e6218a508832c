"""`load_run`: from a run folder to a `Run`."""

from __future__ import annotations

import logging
from collections.abc import Mapping

import torch
from torch import Tensor

from rhkh_ext.errors import UserError
from rhkh_ext.evidence.evidence import Evidence
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.hardware import on_backend
from rhkh_ext.models import Model
from rhkh_ext.runs import files
from rhkh_ext.runs.folder import CHECKPOINT, EVIDENCE, METRICS, WEIGHTS, RunFolder
from rhkh_ext.runs.growing import blank_model, with_aux
from rhkh_ext.runs.recipe import model_class
from rhkh_ext.runs.run import PathLike, Run
from rhkh_ext.runs.versions import migrated_evidence
from rhkh_ext.training.memory import device_with_room
from rhkh_ext.training.seeding import seeded, with_autograd

log = logging.getLogger("rhkh_ext")


@with_autograd()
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
    folder = RunFolder(path)
    kind = None if model is None else model_class(model)
    return folder.consistently(lambda: _load(folder, kind, device, backend))


def _load(
    folder: RunFolder, model: type[Model] | None, device: str | torch.device, backend: str | None
) -> Run:
    recipe = folder.recipe(model)
    data = folder.data()
    if folder.has(WEIGHTS) or (folder.has(METRICS) and not folder.has(CHECKPOINT)):
        weights, notes = folder.tensors(source := WEIGHTS)
        history, metrics = folder.history(), folder.metrics()
    elif folder.has(CHECKPOINT):
        state, notes = folder.tensors(source := CHECKPOINT)
        weights = {k.removeprefix("best/"): v for k, v in state.items() if k.startswith("best/")}
        history = notes["history"]
        metrics = {"epochs": len(history), "best_epoch": notes["best_epoch"]}
        log.warning(
            "%s is unfinished: using the best of its first %d epoch(s)", folder.path, len(history)
        )
    else:
        raise UserError(f"{folder.path} has no weights yet: finish its training with `resume=True`")

    graph = Hypergraph.of(data)
    with on_backend(backend), seeded(0):
        place = device_with_room(device, data, recipe.settings)
    network = blank_model(recipe, graph, backend)
    with files.reading(folder.file(source)):
        if misfit := first_misfit(network, weights):
            raise ValueError(f"its {misfit!r} does not fit the model and settings in run.json")
    network.load_state_dict(weights)
    run = Run(
        network.to(place).eval(),
        graph.to(place),
        data,
        recipe,
        history,
        metrics,
        folder.path,
        backend,
    )
    if notes.get("evidence"):
        state = migrated_evidence(folder.tensors(EVIDENCE)[0], folder.manifest()["version"], graph)
        with files.reading(folder.file(EVIDENCE)):
            run.evidence = Evidence.from_state(state)
    return with_aux(run)


def first_misfit(model: Model, weights: Mapping[str, Tensor]) -> str | None:
    """Names a tensor that the model or `weights` lacks, or whose shape differs between them."""
    ours, theirs = (
        {(k, v.shape) for k, v in side.items()} for side in (model.state_dict(), weights)
    )
    return min((name for name, _ in ours ^ theirs), default=None)
