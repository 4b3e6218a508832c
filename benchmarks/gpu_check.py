"""Builds the CUDA kernels offline, then tests, sanitizes and times them on this machine's GPU.

Needs nvcc, CMake, pybind11 and the `test` extra. The benchmarks read their data from RHKH_DATA or
the download cache.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks.timing import report

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build" / "gpu-check"
PYTEST = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "--tb=short"]
KERNEL_TESTS = ["python_tests/ops", "python_tests/test_cuda_shapes.py"]
CORES = os.cpu_count() or 1

# The steps of one stage run side by side. Each benchmark has the machine to itself.
REQUIRED = ("configure", "build", "device")  # nothing else means anything without these
CHECKS = ("tests", "huge", "nccl", "memcheck", "racecheck")
BENCHMARKS = ("devices", "training", "ops", "nconve_scores")
STAGES = [*((name,) for name in REQUIRED), CHECKS, *((name,) for name in BENCHMARKS)]

# The optional stages share the time that is left in these proportions.
SHARES = {CHECKS: 4, ("devices",): 3, ("training",): 1, ("ops",): 1.5, ("nconve_scores",): 0.5}
GRACE = 5  # seconds from asking a step to stop until it is killed

# An installed module could hide the one just built.
PROBE = f"""
import sys, torch, _rhkh_native as native
if not native.__file__.startswith({str(BUILD)!r}):
    sys.exit(f"{{native.__file__}} hides this build: uninstall rhkh_ext first")
print(torch.cuda.get_device_name(), "as sm", native.compiled_architecture(0), torch.__version__)
"""


def tests(selection: str, share: int, *paths: str) -> list[str]:
    """Runs the CUDA cases that match `selection`, on one in `share` of the cores."""
    workers = ["--numprocesses", str(min(CORES // share, 6))]
    return [*PYTEST, *workers, *paths, "-k", f"cuda and not cpu and {selection}"]


def sanitized(tool: str) -> list[str]:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    return [
        # Without torch's cache each tensor is its own allocation, whose ends the tool knows.
        *["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"],
        shutil.which("compute-sanitizer") or str(toolkit / "compute-sanitizer"),
        *["--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=rhkh"],
        *["--report-api-errors", "no"],  # torch probes with failing calls; ours raise
        *tests("not torch_integration", 5, *KERNEL_TESTS),
    ]


def commands(compiled: bool) -> dict[str, list[str]]:
    import pybind11  # here, so that --help works without it

    options = ["-DCMAKE_BUILD_TYPE=Release", "-DRHKH_CUDA=ON"]
    options += ["-GNinja"] if shutil.which("ninja") else []
    gpus = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    architectures = sorted({f"{major}{minor}-real" for major, minor in gpus})
    options += [
        f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(architectures)}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    found = {
        "configure": ["cmake", "-S", str(ROOT), "-B", str(BUILD), *options],
        "build": ["cmake", "--build", str(BUILD), "--parallel", str(CORES)],
        "device": [sys.executable, "-c", PROBE],
        "tests": tests("not (emulated or distributed or billion)", 2),
        "huge": [*PYTEST, "python_tests/test_cuda_device.py", "-k", "billion"],
        "nccl": [*PYTEST, "python_tests/test_cuda_distributed.py"],
        "memcheck": sanitized("memcheck"),
        "racecheck": sanitized("racecheck"),
    }
    for name in BENCHMARKS:
        found[name] = [sys.executable, "-m", f"benchmarks.{name}", "--device", "cuda"]
        if name in ("ops", "nconve_scores") and not compiled:
            found[name].append("--no-compile")
    return found


def run(name: str, command: list[str], logs: Path, limit: float) -> dict[str, object]:
    log, start = logs / f"{name}.log", time.perf_counter()
    print(f"{name}: writing {log}", flush=True)
    path = os.pathsep.join(filter(None, [str(BUILD), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    if name in CHECKS:
        environment["OMP_NUM_THREADS"] = "1"
    with log.open("w") as output:
        # `timeout` also ends the processes that the command starts.
        limited = ["timeout", f"--kill-after={GRACE}", f"{limit:.1f}", *command]
        status = subprocess.call(limited, cwd=ROOT, env=environment, stdout=output, stderr=output)
    lines = log.read_text(errors="replace").strip().splitlines() or [""]
    is_table = name in BENCHMARKS and status == 0
    if is_table or status != 0:
        print("\n".join(lines[-5 if is_table and name == "devices" else -25 :]), flush=True)
    return {
        "step": name,
        "result": {0: "ok", 124: "TIMED OUT"}.get(status, "FAILED"),
        "seconds": round(time.perf_counter() - start),
        "last line": "" if is_table else lines[-1][:100],
    }


def run_stages(steps: dict[str, list[str]], logs: Path, limit: float) -> list[dict[str, object]]:
    """Ends within `limit` seconds. A stage that ends early leaves its time to the later ones."""
    stages = [stage for stage in STAGES if steps.keys() & stage]
    deadline = time.perf_counter() + limit - GRACE
    rows: list[dict[str, object]] = []
    with ThreadPoolExecutor(len(CHECKS)) as pool:
        for number, stage in enumerate(stages):
            seconds = deadline - time.perf_counter()
            if stage in SHARES:
                seconds *= SHARES[stage] / sum(SHARES[later] for later in stages[number:])
            seconds = max(seconds, 0.1)  # to `timeout`, 0 means no limit
            jobs = [pool.submit(run, n, steps[n], logs, seconds) for n in stage if n in steps]
            rows += [job.result() for job in jobs]
            if stage[0] in REQUIRED and rows[-1]["result"] != "ok":
                break
    return rows


def main() -> None:
    optional = [*CHECKS, *BENCHMARKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=optional, default=optional)
    parser.add_argument("--logs", type=Path, default=BUILD / "logs", help="a folder for the output")
    parser.add_argument("--limit", type=float, default=590, help="seconds for all the steps")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    arguments = parser.parse_args()
    if not shutil.which("cmake"):
        parser.error("cmake is not on PATH: pip install cmake")
    if not torch.cuda.is_available():  # the tests would skip
        parser.error(f"torch {torch.__version__} sees no GPU")
    arguments.logs.mkdir(parents=True, exist_ok=True)
    steps = commands(arguments.compile)
    chosen = {name: steps[name] for name in (*REQUIRED, *arguments.only)}
    rows = run_stages(chosen, arguments.logs, arguments.limit)
    report(rows)
    sys.exit(any(row["result"] != "ok" for row in rows))


if __name__ == "__main__":
    main()
