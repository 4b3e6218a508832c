"""Times `add`, `discover` and `fill`, small and large, from Python and as whole commands.

`add` and `discover` use a run of JF17K, and `fill` one of `$RHKH_DATA/tables/birdstrikes.csv`.
A call from Python starts with a newly loaded run, so it includes the indexes that it builds.
"""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rhkh_ext
from benchmarks.interfaces import COMMAND, commands
from benchmarks.timing import command_line, report

COLUMNS = ["Airport Name", "Aircraft Airline Operator", "Origin State", "Wildlife Size"]
COLUMNS += ["Wildlife Species", "Aircraft Make Model", "Phase of flight", "Time of day"]


def new_facts(data: rhkh_ext.Dataset, count: int) -> list[list[str]]:
    """Training facts whose first entity is replaced by a new one."""
    names = data.vocabulary
    return [
        [names.relations[relation], f"new {number}", *(names.entities[i] for i in ids if i >= 0)]
        for number, (relation, _, *ids) in enumerate(data.train[:count].padded().tolist())
    ]


def timed(job: str, path: Path, call: Callable[[rhkh_ext.Run], Any]) -> dict[str, Any]:
    run, row = rhkh_ext.load_run(path, device="cpu"), dict[str, Any](job=job)
    for turn in "first", "again":
        wall, cpu = time.perf_counter(), time.process_time()
        call(run)
        row[f"{turn} s"] = time.perf_counter() - wall
        row[f"{turn} CPU s"] = time.process_time() - cpu
    return row


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--run", type=Path, help="use this run instead of training on JF17K")
    parser.add_argument("--repeats", type=int, default=2, help="of each command; 0 skips them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        graph, table = arguments.run or folder / "graph", folder / "table"
        if not arguments.run:
            rhkh_ext.train("JF17K", out=graph, epochs=1)
        source = Path(os.environ["RHKH_DATA"], "tables", "birdstrikes.csv")
        strikes = pd.read_csv(source, usecols=COLUMNS, dtype=str, keep_default_na=False)
        rhkh_ext.train(strikes, relation="strike", out=table, epochs=1)

        data = rhkh_ext.load_run(graph).data
        facts, sizes = new_facts(data, 10_000), np.bincount(data.train.relations)
        order = sizes.argsort()
        usual, largest = (data.vocabulary.relations[order[i]] for i in (len(order) // 2, -1))
        query = facts[0][0], [facts[0][1], None, *facts[0][3:]]
        gaps = strikes.mask(np.arange(len(strikes))[:, None] % 8 == np.arange(8))
        calls: dict[str, tuple[Path, Callable[[rhkh_ext.Run], Any]]] = {
            "add 1 fact, then predict": (graph, lambda run: run.add(facts[:1]).predict(*query)),
            "add 10,000 facts, then predict": (graph, lambda run: run.add(facts).predict(*query)),
            "discover, the median relation": (graph, lambda run: run.discover(usual)),
            "discover, the largest relation": (graph, lambda run: run.discover(largest)),
            "fill 1 row": (table, lambda run: run.fill(gaps[:1])),
            f"fill {len(gaps):,} rows": (table, lambda run: run.fill(gaps)),
        }
        rows = [timed(job, *call) for job, call in calls.items()]

        (folder / "new.tsv").write_text("".join("\t".join(f) + "\n" for f in facts), "utf-8")
        gaps.to_csv(folder / "gaps.csv", index=False)
        jobs = {
            "rhkh add, 10,000 facts": ["add", graph, folder / "new.tsv", "--out", folder / "more"],
            "rhkh discover": ["discover", graph, largest, "--out", folder / "out.csv"],
            "rhkh fill": ["fill", table, folder / "gaps.csv", "--out", folder / "out.csv"],
        }
        if arguments.repeats:
            whole = {job: [COMMAND, *line, "--overwrite"] for job, line in jobs.items()}
            rows += commands(whole, arguments.repeats)
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
