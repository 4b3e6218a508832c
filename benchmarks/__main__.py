"""Times the whole product beside its rivals, and writes results.json and chart.svg.

Each section is a process of its own, and can also be run as `python -m benchmarks.MODULE`.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks import chart
from rhkh_ext import ops


class Section(NamedTuple):
    module: str
    options: tuple[str, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()  # a limit holds for PyTorch as much as for us
    cpu_only: bool = False


FEWER_ROWS = ("--rows", "1", "64", "1024")
AVX2 = (
    ("ATEN_CPU_CAPABILITY", "avx2"),
    ("ONEDNN_MAX_CPU_ISA", "AVX2"),
    ("MKL_ENABLE_INSTRUCTIONS", "AVX2"),
)
SECTIONS = {
    "ceilings": Section("ceilings"),
    "ops": Section("ops"),
    "full-scoring": Section("nconve_scores"),
    "shapes": Section("shapes"),
    "one-thread": Section("shapes", FEWER_ROWS, (("OMP_NUM_THREADS", "1"),), cpu_only=True),
    "avx2": Section("shapes", (*FEWER_ROWS, "--isa", "avx2"), AVX2, cpu_only=True),
    "training": Section("training"),
    "steps": Section("steps"),
    "interfaces": Section("interfaces"),
    "features": Section("features", cpu_only=True),
    "pykeen": Section("peers"),
}


def measure(section: Section, device: torch.device) -> list[dict[str, Any]] | None:
    with tempfile.TemporaryDirectory() as scratch:
        rows = Path(scratch, "rows.json")
        options = [*section.options, "--device", str(device), "--json", str(rows)]
        command = [sys.executable, "-m", f"benchmarks.{section.module}", *options]
        failed = subprocess.call(command, env=os.environ | dict(section.environment))
        return None if failed else json.loads(rows.read_bytes())


def machine(device: torch.device) -> dict[str, Any]:
    is_gpu = device.type == "cuda"
    return {
        "device": torch.cuda.get_device_name(device) if is_gpu else platform.machine(),
        "instruction set": ops.active_isa(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="a folder")
    parser.add_argument(
        "--only", nargs="*", choices=SECTIONS, help="renew these, and keep the folder's others"
    )
    arguments = parser.parse_args()
    device, path = arguments.device, arguments.out / "results.json"
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = {"machine": machine(device), "sections": {}}
    if arguments.only is not None and path.exists():
        earlier = json.loads(path.read_bytes())
        if earlier["machine"] != results["machine"]:
            parser.error(f"{path} is from another machine or device: choose another --out")
        results = earlier

    failed = []
    for name in SECTIONS if arguments.only is None else arguments.only:
        section, start = SECTIONS[name], time.perf_counter()
        if section.cpu_only and device.type != "cpu":
            continue
        if name == "avx2" and name not in ops.available_isas():
            continue
        print(f"\n{name}", flush=True)
        results["sections"].pop(name, None)
        if (rows := measure(section, device)) is None:
            failed.append(name)
        else:
            results["sections"][name] = rows
        path.write_text(json.dumps(results, indent=1))
        print(f"{name} took {time.perf_counter() - start:.0f} s", flush=True)
    chart.draw(results, arguments.out / "chart.svg")
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
