"""Runs `rhkh train` as a user would, and reports accuracy, time and peak memory.

Arguments that it does not know, such as `--preset best`, go to the command.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from benchmarks.timing import command_line, report


def by_arity(result: dict[str, Any]) -> str:
    return " ".join(f"{arity}: {part['mrr']:.3f}" for arity, part in result["by_arity"].items())


def train(data: str, seed: int, options: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rhkh_ext", "train", data, "--out", f"{folder}/run"]
        start = time.perf_counter()
        process = subprocess.Popen(
            [*command, "--json", "--seed", str(seed), *options], stdout=subprocess.PIPE
        )
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"training on {data} failed")
    metrics = json.loads(output)
    test = metrics["test"]
    alone = test.get("without_evidence", test)
    return {
        "data": data,
        "seed": seed,
        "valid MRR": metrics["valid"]["mrr"],
        "test MRR": test["mrr"],
        "model alone": alone["mrr"],
        **{key: test[key] for key in ("hits@1", "hits@10", "queries")},
        "steps s": metrics["train_seconds"],
        "evidence s": metrics["evidence"].get("seconds", 0.0),
        "command s": seconds,
        "CPU s": usage.ru_utime + usage.ru_stime,
        "peak GB": usage.ru_maxrss * 1024 / 1e9,
        "by arity": by_arity(test),
        "alone by arity": by_arity(alone),
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=1)
    arguments, options = parser.parse_known_args()
    options += ["--device", str(arguments.device)]
    rows = [train(arguments.data, seed, options) for seed in range(arguments.seeds)]
    if len(rows) > 1:
        numbers = [key for key, value in rows[0].items() if isinstance(value, float)]
        rows.append(
            {"seed": "mean", **{k: statistics.mean(row[k] for row in rows) for k in numbers}}
        )
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
