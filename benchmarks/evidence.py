"""Fits overlap evidence to trained runs afresh: what it gains, and what it costs."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import rhkh_ext
from benchmarks.timing import command_line, report, seconds_of
from rhkh_ext import ops
from rhkh_ext.ops.fact_index import Questions
from rhkh_ext.training.evidence import fit_evidence


def measure(run: rhkh_ext.Run) -> dict[str, Any]:
    run.model.settings = run.settings.replace({"evidence": "on"})
    valid = run.data.valid
    valid = valid[np.random.default_rng(0).permutation(len(valid))[: run.settings.valid_facts]]
    run.evidence, record = fit_evidence(run.ranker(), valid, run.known)
    assert run.evidence is not None
    test = run.evaluate()

    questions = Questions.of(rhkh_ext.Batch.of(valid, run.model.graph)).pick(slice(256))
    shifts, microseconds = partial(run.evidence.shifts, questions), {}
    for backend in "native", "torch":
        with ops.use_backend(backend):
            shifts()
            microseconds[f"{backend} µs"] = seconds_of(shifts) / len(questions.slots) * 1e6
    return {
        "data": run.data.benchmark or str(run.path),
        "fit s": record["seconds"],
        "beta": record["beta"],
        "valid gain": record["valid_gain"],
        "test MRR alone": test["without_evidence"]["mrr"],
        "with": test["mrr"],
        "test s alone": test["without_evidence"]["seconds"],
        "s with": test["seconds"],
        **microseconds,
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="folders that `rhkh train` wrote")
    arguments = parser.parse_args()
    runs = (rhkh_ext.load_run(path, device=arguments.device) for path in arguments.runs)
    report([measure(run) for run in runs], arguments.json)


if __name__ == "__main__":
    main()
