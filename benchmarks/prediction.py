"""What a user waits for: the help, one prediction and a file of queries, each a whole command."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import rhkh_ext
from benchmarks.timing import command_line, report

COMMAND = "from rhkh_ext.cli import main; main()"  # as the `rhkh` script has it
# Ends by printing the process's peak memory in kilobytes, which Linux keeps.
MEASURED = """
try:
    {}
finally:
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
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


def measure(jobs: dict[str, list[Any]], repeats: int) -> list[dict[str, Any]]:
    """Each job is a statement and its command line. They take turns, each in a new process."""
    samples: dict[str, list[tuple[float, int]]] = {label: [] for label in jobs}
    for _ in range(repeats):
        for label, (statement, *arguments) in jobs.items():
            command = [sys.executable, "-c", MEASURED.format(statement), *map(str, arguments)]
            start = time.perf_counter()
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            samples[label].append((time.perf_counter() - start, int(done.stdout.split()[-1])))
    medians = {label: np.median(values, axis=0).tolist() for label, values in samples.items()}
    return [{"job": job, "seconds": s, "peak MB": kb / 1e3} for job, (s, kb) in medians.items()]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--data", default="JF17K", help="to train on for one epoch")
    parser.add_argument("--run", type=Path, help="use this run instead")
    parser.add_argument("--queries", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, device = Path(scratch), arguments.device
        run = arguments.run or folder / "run"
        if not arguments.run:
            rhkh_ext.train(arguments.data, out=run, epochs=1, device=device)
        queries = distinct_queries(rhkh_ext.load_run(run).data, arguments.queries)
        file = folder / "queries.tsv"
        file.write_text("".join("\t".join(query) + "\n" for query in queries), encoding="utf-8")
        predict = [COMMAND, "predict", run, "--device", device]
        many = [*predict, "--queries", file, "--overwrite", "--out"]
        jobs: dict[str, list[Any]] = {
            "rhkh --help": [COMMAND, "--help"],
            "import torch": ["import torch"],
            "one prediction": [*predict, "--", *queries[0]],
            f"{len(queries):,} queries to CSV": [*many, folder / "out.csv"],
            f"{len(queries):,} queries to JSON lines": [*many, folder / "out.jsonl"],
        }
        rows = measure(jobs, arguments.repeats)
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
