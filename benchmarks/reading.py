"""How long facts and queries take to read, and how much memory that needs.

python -m benchmarks.reading [--facts 1000000 10000000] [--against OTHER_CHECKOUT]

Every reading runs in a fresh process that never imports torch, so its peak memory is its own.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import command_line, medians, report
from rhkh_ext.data import convert, load_dataset, read_queries, synthetic

FACTS_PER_ENTITY = 10
QUERIES = 100_000

# VmHWM, unlike ru_maxrss, does not inherit the parent's peak.
LOAD = """
import sys, time
from rhkh_ext.data import load_dataset
load_dataset("demo")  # finishes the imports
start, cpu = time.perf_counter(), time.process_time()
data = load_dataset(sys.argv[1])
seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds, cpu, peak, sum(map(len, data.splits.values())))
"""


def measure(name: str, source: Path, repeats: int, against: Path | None) -> dict[str, Any]:
    """The two checkouts take turns. Python imports the package from the folder that it runs in."""
    command = [sys.executable, "-c", LOAD, str(source.absolute())]
    folders = [None, against] if against else [None]
    runs = [
        [subprocess.check_output(command, text=True, cwd=folder).split() for folder in folders]
        for _ in range(repeats)
    ]
    ours, *other = np.median(np.array(runs, dtype=float), axis=0).tolist()
    row = {"input": name, "rows": int(ours[3]), "seconds": ours[0], "CPU seconds": ours[1]}
    row["peak MB"] = round(ours[2] * 1024 / 1e6)
    for theirs in other:
        row |= {"time / other's": ours[0] / theirs[0], "CPU / other's": ours[1] / theirs[1]}
    return row


def measure_queries(facts: Path) -> dict[str, Any]:
    vocabulary = load_dataset(facts).vocabulary
    path = facts.with_name("queries.txt")
    lines = facts.read_text().splitlines()[:QUERIES]
    path.write_text("".join(line.rpartition("\t")[0] + "\t?\n" for line in lines))
    seconds = medians({"read": lambda: list(read_queries(path, vocabulary))})["read"]
    return {"input": "queries", "rows": len(lines), "seconds": seconds}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--facts", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder in which to reuse the generated files")
    parser.add_argument("--against", type=Path, help="another checkout to compare with")
    arguments = parser.parse_args()

    rows = []
    if root := os.environ.get("RHKH_DATA"):
        for name in "FB-AUTO", "JF17K", "M-FB15K":
            if Path(root, name).is_dir():
                rows.append(measure(name, Path(root, name), arguments.repeats, arguments.against))
    with tempfile.TemporaryDirectory() as scratch:
        folder, smallest = arguments.keep or Path(scratch), min(arguments.facts)
        for count in arguments.facts:
            for suffix in ["txt", "csv", "parquet"] if count == smallest else ["txt"]:
                path = folder / f"{count}.{suffix}"
                if not path.exists():
                    convert(synthetic(count // FACTS_PER_ENTITY, count), path)
                rows.append(measure(suffix, path, arguments.repeats, arguments.against))
        rows.append(measure_queries(folder / f"{smallest}.txt"))
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
