"""The one timer and memory gauge that every benchmark uses."""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.table import Table

Job = Callable[[], object]
CPU = torch.device("cpu")


def seconds_of(job: Job, device: torch.device = CPU) -> float:
    """One call, waiting for the device before and after."""
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda _: None
    wait(device)
    start = time.perf_counter()
    job()
    wait(device)
    return time.perf_counter() - start


def medians(
    jobs: Mapping[str, Job], device: torch.device = CPU, budget: float = 0.6
) -> dict[str, float]:
    """Median seconds of each job after a warm-up call, side by side.

    The jobs take three turns each, so that a drift in the machine's speed reaches all of them.
    A turn is at least one call and lasts a third of `budget`.
    """
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for job in jobs.values():
        job()
    for _ in range(3):
        for name, job in jobs.items():
            end = time.perf_counter() + budget / 3
            samples[name].append(seconds_of(job, device))
            while time.perf_counter() < end:
                samples[name].append(seconds_of(job, device))
    return {name: statistics.median(times) for name, times in samples.items()}


def peak_megabytes(job: Job, device: torch.device = CPU) -> float:
    """The most that one call holds of torch's allocator, which the kernels' scratch comes from."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        job()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        job()
    held = peak = 0
    for event in sorted(profile.kineto_results.events(), key=lambda event: event.start_ns()):
        if event.name() == "[memory]":
            held += event.nbytes()
            peak = max(peak, held)
    return peak / 1e6


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    return parser


def report(rows: Sequence[Mapping[str, Any]], path: Path | None = None) -> None:
    """Prints rows as a table, and writes them as JSON if given a path."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    table = Table(*columns, box=None)
    for row in rows:
        cells = [row.get(name, "") for name in columns]
        table.add_row(*(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells))
    Console(width=200, markup=False).print(table)
    if path:
        path.write_text(json.dumps(list(rows), indent=1))
