"""Gathers what a run's HTML page shows, and writes the page."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rhkh_ext import outputs
from rhkh_ext.data import SPLITS
from rhkh_ext.errors import UserError
from rhkh_ext.hardware import on_backend
from rhkh_ext.report import draw_examples, render
from rhkh_ext.runs.recipe import name_of

if TYPE_CHECKING:
    from rhkh_ext.runs.run import PathLike, Run


def write_report(run: Run, out: PathLike | None, overwrite: bool) -> Path:
    if out is None:
        if run.path is None:
            raise UserError("this run has no folder: give the report a path")
        out, overwrite = run.path / "report.html", True
    results = {split: _result(run, split) for split in SPLITS[1:] if len(run.data.splits[split])}
    model = name_of(run.recipe.model)
    subject = run.data.benchmark or (run.path.resolve().name if run.path else "run")
    details = {"model": model, "preset": run.recipe.preset, **run.settings.to_json()}
    details |= {k: run.metrics[k] for k in ("device", "backend") if k in run.metrics}
    details["training time"] = f"{sum(record['seconds'] for record in run.history):,.1f} s"
    with on_backend(run.backend):
        shown = draw_examples(run.ranker(), run.data, run.known)
    title, best_epoch = f"{subject}: {model}", run.metrics["best_epoch"]
    page = render(title, run.data, results, shown, run.history, best_epoch, details)
    with outputs.new_files([path := Path(out).expanduser()], overwrite) as (draft,):
        draft.write_bytes(page.encode(errors="backslashreplace"))
    return path


def _result(run: Run, split: str) -> dict[str, Any]:
    """Runs of formats 1 and 2 did not store all that the page shows, so they are ranked again."""
    stored = run.metrics.get(split) or {}
    return stored if "most_frequent" in stored else run.evaluate(split=split)
