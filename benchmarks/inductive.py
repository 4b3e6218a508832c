"""Measures answers about new facts and new entities, with the default preset.

docs/growing.md describes each case. The inductive sets must be in the folder $RHKH_DATA.
"""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import rhkh_ext
from benchmarks.timing import command_line, report
from rhkh_ext import Run
from rhkh_ext.data import Dataset, Facts, spell

Row = dict[str, Any]
Train = Callable[[str, Any], Run]
CASES = ("JF-IND", "fb237_v1", "WN18RR_v1", "valid-added", "new-entities")
NEW_SHARE, TIMED_FACTS = 0.05, 1000


def row_of(case: str, result: dict[str, Any]) -> Row:
    figures = {key: result[key] for key in ("mrr", "hits@10", "calibration_error", "queries")}
    return {"case": case, **figures, "model alone": result["without_evidence"]["mrr"]}


def rows_of(facts: Facts, data: Dataset) -> list[list[Any]]:
    return [[fact.relation, *fact.cells] for fact in spell(facts, data.vocabulary)]


def other_graph(name: str, train: Train) -> list[Row]:
    """The second graph is NAME/aux.txt, or else NAME_ind/train.txt with facts of its own."""
    folder, run = Path(os.environ["RHKH_DATA"], name), train(name, name)
    if (aux := folder / "aux.txt").exists():
        both = row_of(f"{name}, train and aux", run.evaluate(ties="pessimistic"))
        return [row_of(name, run.evaluate(graph=aux, ties="pessimistic")), both]
    graph, *parts = (Path(f"{folder}_ind", f"{split}.txt") for split in run.data.splits)
    facts = [line.split() for part in parts for line in part.read_text().splitlines()]
    return [row_of(name, run.evaluate(facts, graph=graph, ties="pessimistic"))]


def valid_added(train: Train) -> list[Row]:
    run = train("JF17K-RAM", "JF17K-RAM")
    grown = run.add(rows_of(run.data.valid, run.data))
    return [row_of("JF17K-RAM", run.metrics["test"]), row_of("with valid", grown.evaluate())]


def new_entities(train: Train) -> list[Row]:
    """Takes some entities out of every split, and adds their train facts after training."""
    data = rhkh_ext.load_dataset("JF17K")
    is_new = np.random.default_rng(0).random(data.num_entities) < NEW_SHARE

    def has_new(facts: Facts) -> np.ndarray:
        return np.logical_or.reduceat(is_new[facts.entities], facts.offsets[:-1])

    kept = {name: rows_of(facts[~has_new(facts)], data) for name, facts in data.splits.items()}
    run, retrained = train("JF17K-without", kept), train("JF17K", data)
    can_add = np.isin(data.vocabulary.relations, run.data.vocabulary.relations)
    added, valid, test = (
        rows_of(facts[has_new(facts) & can_add[facts.relations]], data)
        for facts in data.splits.values()
    )

    start = time.perf_counter()
    relation, *names = added[0]
    run.add(added[:TIMED_FACTS]).predict(relation, [None, *names[1:]])
    seconds = time.perf_counter() - start
    timing = {"seconds": seconds, "of training": seconds / sum(r["seconds"] for r in run.history)}

    # Both runs must filter the same facts, so valid's join the test facts but are not ranked.
    # Naming the run's own graph lets those facts hold entities that it lacks.
    grown = run.add(added)
    result = grown.evaluate(
        test + valid, graph=rows_of(grown.graph.facts, grown.data), limit=len(test)
    )
    return [
        row_of("JF17K, retrained", retrained.evaluate(test)),
        row_of("JF17K, entities added", result),
        {"case": f"adding {TIMED_FACTS:,} facts and one answer", **timing},
    ]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", nargs="*", choices=CASES, default=CASES)
    parser.add_argument("--runs", type=Path, help="keep the runs in this folder, and reuse them")
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:

        def train(name: str, data: Any) -> Run:
            out = Path(arguments.runs or scratch, name)
            return rhkh_ext.train(data, out=out, resume=True, device=arguments.device)

        for case in arguments.only:
            special = {"valid-added": valid_added, "new-entities": new_entities}.get(case)
            rows += special(train) if special else other_graph(case, train)
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
