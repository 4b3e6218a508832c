"""Fits evidence to trained runs afresh: what each source gains on valid, and what it costs."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import rhkh_ext
from benchmarks.timing import Job, command_line, medians, report
from rhkh_ext import ops
from rhkh_ext.evidence.evidence import Betas
from rhkh_ext.evidence.fitting import choose_betas
from rhkh_ext.evidence.overlaps import overlap_evidence
from rhkh_ext.evidence.paths import path_evidence
from rhkh_ext.evidence.peers import peer_evidence
from rhkh_ext.evidence.weights import fit_weights
from rhkh_ext.graph.queries import Queries


def on_references(job: Job) -> None:
    with ops.use_backend("torch"):
        job()


def measure(run: rhkh_ext.Run) -> Iterator[dict[str, Any]]:
    valid = run.data.valid
    valid = valid[np.random.default_rng(0).permutation(len(valid))[: run.settings.valid_facts]]
    start = time.perf_counter()
    evidence = fit_weights(run.graph)
    seconds, evidence.betas = time.perf_counter() - start, Betas(1.0, 1.0, 1.0)
    margins = run.ranker().margins(valid, run.known, evidence)

    questions = Queries.of(valid, run.graph).pick(slice(256))
    walks: dict[str, Job] = {
        "overlaps": partial(overlap_evidence, evidence.index, questions),
        "paths": partial(path_evidence, evidence.index, questions, evidence.hops),
        "peers": partial(peer_evidence, evidence.answers, questions),
    }
    for count, (source, walk) in enumerate(walks.items(), 1):
        so_far = margins.clone()
        so_far[:, :, 1 + count :] = 0
        times = medians({"kernel": walk, "reference": partial(on_references, walk)}, budget=0.1)
        yield {
            "data": run.data.benchmark or str(run.path),
            "fitting s": seconds,
            "adding": source,
            "valid gain so far": choose_betas(so_far, forced=True)[1],
            **{f"{kind} µs": 1e6 * s / len(questions.slots) for kind, s in times.items()},
        }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="folders that `rhkh train` wrote")
    arguments = parser.parse_args()
    runs = (rhkh_ext.load_run(path, device=arguments.device) for path in arguments.runs)
    report([row for run in runs for row in measure(run)], arguments.json)


if __name__ == "__main__":
    main()
