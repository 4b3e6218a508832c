"""What a user waits for, as a call from Python and as a whole command."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import rhkh_ext
from benchmarks.timing import Job, command_line, medians, report

Row = dict[str, Any]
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


def calls(path: Path, data: str, queries: list[list[str]], device: torch.device) -> list[Row]:
    """Each call after its first, which also builds what the run then keeps."""
    run, (relation, *cells) = rhkh_ext.load_run(path, device=device), queries[0]
    entities = [None if cell == "?" else cell for cell in cells]
    best = [prediction.entity for prediction in run.predict(relation, entities)]
    jobs: dict[str, Job] = {
        "load_dataset": lambda: rhkh_ext.load_dataset(data),
        "load_run": lambda: rhkh_ext.load_run(path, device=device),
        "run.save": lambda: run.save(path.with_name("copy"), overwrite=True),
        "run.evaluate, 5,000 facts": lambda: run.evaluate(limit=5000),
        "run.predict": lambda: run.predict(relation, entities),
        "run.explain": lambda: run.explain(relation, entities, best),
        "run.predict_many, 4,096 queries": lambda: run.predict_many(queries[:4096]),
    }
    return [{"job": job, "seconds": s} for job, s in medians(jobs, device, budget=0.1).items()]


def commands(jobs: dict[str, list[Any]], repeats: int) -> list[Row]:
    """Each job is a statement and its command line. They take turns, each in a new process."""
    samples: dict[str, list[tuple[float, int]]] = {label: [] for label in jobs}
    for _ in range(repeats):
        for label, (statement, *arguments) in jobs.items():
            command = [sys.executable, "-c", MEASURED.format(statement), *map(str, arguments)]
            start = time.perf_counter()
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            samples[label].append((time.perf_counter() - start, int(done.stdout.split()[-1])))
    middles = {label: np.median(values, axis=0).tolist() for label, values in samples.items()}
    return [{"job": job, "seconds": s, "peak MB": kb / 1e3} for job, (s, kb) in middles.items()]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--data", default="JF17K", help="to train on for one epoch")
    parser.add_argument("--run", type=Path, help="use this run instead")
    parser.add_argument("--queries", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, device = Path(scratch), arguments.device
        run = folder / "run"
        if arguments.run:
            rhkh_ext.load_run(arguments.run).save(run)
        else:
            rhkh_ext.train(arguments.data, out=run, epochs=1, device=device)
        queries = distinct_queries(rhkh_ext.load_run(run).data, arguments.queries)
        file = folder / "queries.tsv"
        file.write_text("".join("\t".join(query) + "\n" for query in queries), encoding="utf-8")
        predict = [COMMAND, "predict", run, "--device", device]
        many = [*predict, "--queries", file, "--overwrite", "--out"]
        jobs: dict[str, list[Any]] = {
            "rhkh --help": [COMMAND, "--help"],
            "import torch": ["import torch"],
            "import rhkh_ext.ops": ["import rhkh_ext.ops"],
            "rhkh inspect": [COMMAND, "inspect", arguments.data],
            "rhkh evaluate": [COMMAND, "evaluate", run, "--device", device],
            "rhkh export": [COMMAND, "export", run, "--overwrite", "--out", folder / "out.npz"],
            "rhkh predict": [*predict, "--", *queries[0]],
            f"rhkh predict, {len(queries):,} queries to CSV": [*many, folder / "out.csv"],
        }
        rows = calls(run, arguments.data, queries, device) + commands(jobs, arguments.repeats)
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
