"""Fits evidence to trained runs afresh: what each source adds on valid, and what it costs."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import rhkh_ext
from benchmarks.timing import Job, command_line, medians, report
from rhkh_ext import Facts, ops
from rhkh_ext.evaluation import KnownAnswers, evaluate
from rhkh_ext.evidence import Evidence, EvidenceRanker
from rhkh_ext.evidence.fitting import fit_combiners, fit_sources
from rhkh_ext.graph.queries import Queries


def on_references(job: Job) -> None:
    with ops.use_backend("torch"):
        job()


def measure(run: rhkh_ext.Run) -> Iterator[dict[str, Any]]:
    valid, start = run.data.valid, time.perf_counter()
    sources = fit_sources(run.indexes, run.settings.seed)
    seconds = time.perf_counter() - start
    known = KnownAnswers(Facts.concatenate([run.data.train, valid]), run.graph)
    queries = Queries.of(valid, run.graph).pick(slice(256))
    for count, source in enumerate(sources, 1):
        evidence = Evidence(
            sources[:count], torch.tensor([s.beta for s in sources[:count]]).double()
        )
        ranker = EvidenceRanker(run.ranker(evidence=False), evidence, run.indexes, valid)
        fit_combiners(ranker, valid, known, run.settings.seed)
        result = evaluate(ranker, valid, run.known)
        walk = partial(source.links, run.indexes, queries)
        times = medians({"kernel": walk, "reference": partial(on_references, walk)}, budget=0.1)
        yield {
            "data": run.data.benchmark or str(run.path),
            "weights s": seconds,
            "adding": source.name,
            "valid gain so far": result["mrr"] - result["without_evidence"]["mrr"],
            **{f"{kind} µs": 1e6 * s / queries.size for kind, s in times.items()},
        }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="folders that `rhkh train` wrote")
    arguments = parser.parse_args()
    runs = (rhkh_ext.load_run(path, device=arguments.device) for path in arguments.runs)
    report([row for run in runs for row in measure(run)], arguments.json)


if __name__ == "__main__":
    main()
