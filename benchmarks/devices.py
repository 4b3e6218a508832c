"""A whole default `rhkh train` command on the GPU and on the CPU, which must be as accurate.

The two draw different random numbers, so their MRRs differ as those of two seeds do.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from typing import Any

from benchmarks.timing import command_line, report

TOLERANCE = 0.015  # in test MRR


def train(data: str, device: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--out", f"{folder}/run", "--device", device, "--json"]
        start = time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, "-m", "rhkh_ext", "train", data, *options]
        )
        seconds = time.perf_counter() - start
    metrics = json.loads(output)
    return {
        "data": data,
        "device": metrics["device"],
        "threads": metrics["threads"],
        "precision": metrics["precision"],
        "command s": seconds,
        "epoch s": metrics["train_seconds"] / metrics["epochs"],
        "test MRR": metrics["test"]["mrr"],
        "model alone": metrics["test"].get("without_evidence", metrics["test"])["mrr"],
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("data", nargs="*", default=["FB-AUTO", "JF17K"])
    parser.set_defaults(device="cuda")
    arguments = parser.parse_args()
    pairs = [(train(data, str(arguments.device)), train(data, "cpu")) for data in arguments.data]
    report([row for pair in pairs for row in pair], arguments.json)
    for ours, cpu in pairs:
        if any(abs(ours[key] - cpu[key]) > TOLERANCE for key in ("test MRR", "model alone")):
            sys.exit(f"the devices' MRRs on {cpu['data']} differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
