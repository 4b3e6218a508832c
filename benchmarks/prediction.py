"""What a user waits for: the help, one prediction and a file of queries, each a whole command."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import rhkh_ext
from benchmarks.timing import command_line, report, seconds_of

# Runs the command as `rhkh` does. Last, it prints the seconds since torch was imported, which vary
# far less than the difference of two processes would, and the peak memory in kilobytes (Linux).
PROGRAM = """
import sys, time
if "--help" not in sys.argv:
    import torch
start = time.perf_counter()
from rhkh_ext.cli import main
try:
    main()
finally:
    peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
    print(time.perf_counter() - start, peak, file=sys.stderr)
"""


def distinct_queries(data: rhkh_ext.Dataset, count: int) -> list[list[str]]:
    """Known facts with one position open. None repeats, so none can share its work."""
    facts, names = rhkh_ext.Facts.concatenate(list(data.splits.values())), data.vocabulary
    rows, owners, positions = facts.padded(), facts.owners, facts.positions
    queries: dict[tuple[str, ...], None] = {}
    for place in np.random.default_rng(0).permutation(len(owners)):
        relation, *ids = rows[owners[place]].tolist()
        cells = [names.entities[i] for i in ids if i >= 0]
        cells[positions[place]] = "?"
        queries[names.relations[relation], *cells] = None
        if len(queries) == count:
            break
    return list(map(list, queries))


def measure(label: str, arguments: list[Any], repeats: int) -> dict[str, Any]:
    inside = []

    def job() -> None:
        command = [sys.executable, "-c", PROGRAM, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        inside.append([float(word) for word in done.stderr.split()[-2:]])

    whole = statistics.median(seconds_of(job) for _ in range(repeats))
    seconds, kilobytes = np.median(inside, axis=0).tolist()
    return {"job": label, "seconds": whole, "after torch": seconds, "peak MB": kilobytes / 1e3}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--data", default="JF17K", help="to train on for one epoch")
    parser.add_argument("--run", type=Path, help="use this run instead")
    parser.add_argument("--queries", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, device = Path(scratch), arguments.device
        run = arguments.run or folder / "run"
        if not arguments.run:
            rhkh_ext.train(arguments.data, out=run, epochs=1, device=device)
        queries = distinct_queries(rhkh_ext.load_run(run).data, arguments.queries)
        file = folder / "queries.tsv"
        file.write_text("".join("\t".join(query) + "\n" for query in queries), encoding="utf-8")
        predict = ["predict", run, "--device", device]
        rows = [
            measure("--help", ["--help"], 5),
            measure("one prediction", [*predict, "--", *queries[0]], 5),
        ]
        for suffix in "csv", "jsonl":
            many = [*predict, "--queries", file, "--out", folder / f"out.{suffix}", "--overwrite"]
            rows.append(measure(f"{len(queries):,} queries to {suffix}", many, 3))
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
