"""How long facts and queries take to read, and how much memory that needs.

python -m benchmarks.reading [--facts 1000000 10000000]

Every reading runs in a fresh process that never imports torch, so its peak memory is its own.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.timing import command_line, medians, report
from rhkh_ext.data import convert, load_dataset, read_queries, synthetic

FACTS_PER_ENTITY = 10
QUERIES = 100_000

# VmHWM, unlike ru_maxrss, does not inherit the parent's peak.
LOAD = """
import sys, time
from rhkh_ext.data import load_dataset
load_dataset("demo")  # finishes the imports
start = time.perf_counter()
data = load_dataset(sys.argv[1])
seconds = time.perf_counter() - start
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds, peak, sum(map(len, data.splits.values())))
"""


def measure(name: str, source: Path, repeats: int) -> dict[str, Any]:
    command = [sys.executable, "-c", LOAD, str(source)]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(repeats)]
    return {
        "input": name,
        "rows": int(runs[0][2]),
        "seconds": statistics.median(float(run[0]) for run in runs),
        "peak MB": round(max(int(run[1]) for run in runs) * 1024 / 1e6),
    }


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
    arguments = parser.parse_args()

    rows = []
    if root := os.environ.get("RHKH_DATA"):
        for name in "FB-AUTO", "JF17K", "M-FB15K":
            if Path(root, name).is_dir():
                rows.append(measure(name, Path(root, name), arguments.repeats))
    with tempfile.TemporaryDirectory() as scratch:
        folder, smallest = arguments.keep or Path(scratch), min(arguments.facts)
        for count in arguments.facts:
            for suffix in ["txt", "csv", "parquet"] if count == smallest else ["txt"]:
                path = folder / f"{count}.{suffix}"
                if not path.exists():
                    convert(synthetic(count // FACTS_PER_ENTITY, count), path)
                rows.append(measure(suffix, path, arguments.repeats))
        rows.append(measure_queries(folder / f"{smallest}.txt"))
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
