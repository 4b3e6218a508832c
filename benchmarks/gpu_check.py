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
from pathlib import Path

from benchmarks.timing import report

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build" / "gpu-check"
PYTEST = [sys.executable, "-m", "pytest", "-q", "--capture=sys"]
KERNEL_TESTS = ["python_tests/ops", "python_tests/test_cuda_shapes.py"]
REQUIRED = ("configure", "build", "device")  # nothing else means anything without these
BENCHMARKS = ("ops", "training", "nconve_scores")

# With no GPU the tests would skip, and an installed module could hide the one just built.
PROBE = f"""
import sys, torch, _rhkh_native as native
if not native.__file__.startswith({str(BUILD)!r}):
    sys.exit(f"{{native.__file__}} hides this build: uninstall rhkh_ext first")
if not torch.cuda.is_available():
    sys.exit(f"torch {{torch.__version__}} sees no GPU")
print(torch.cuda.get_device_name(), "with torch", torch.__version__)
"""


def sanitized(tool: str) -> list[str]:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    return [
        # Without torch's cache each tensor is its own allocation, whose ends the tool knows.
        *["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"],
        shutil.which("compute-sanitizer") or str(toolkit / "compute-sanitizer"),
        *["--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=rhkh"],
        *["--report-api-errors", "no"],  # torch probes with failing calls; ours raise
        *[*PYTEST, *KERNEL_TESTS, "-k", "cuda and not cpu and not torch_integration"],
    ]


def commands() -> dict[str, list[str]]:
    import pybind11  # here, so that --help works without it

    options = ["-DCMAKE_BUILD_TYPE=Release", "-DRHKH_CUDA=ON"]
    options += [
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    return {
        "configure": ["cmake", "-S", str(ROOT), "-B", str(BUILD), *options],
        "build": ["cmake", "--build", str(BUILD), "--parallel", str(os.cpu_count())],
        "device": [sys.executable, "-c", PROBE],
        "tests": [*PYTEST, "-k", "cuda and not cpu and not emulated"],
        "memcheck": sanitized("memcheck"),
        "racecheck": sanitized("racecheck"),
        **{
            name: [sys.executable, "-m", f"benchmarks.{name}", "--device", "cuda"]
            for name in BENCHMARKS
        },
    }


def run(name: str, command: list[str], logs: Path) -> dict[str, object]:
    log, start = logs / f"{name}.log", time.perf_counter()
    print(f"{name}: writing {log}", flush=True)
    path = os.pathsep.join(filter(None, [str(BUILD), os.environ.get("PYTHONPATH")]))
    with log.open("w") as output:
        status = subprocess.call(
            command, cwd=ROOT, env={**os.environ, "PYTHONPATH": path}, stdout=output, stderr=output
        )
    lines = log.read_text(errors="replace").strip().splitlines() or [""]
    is_table = name in BENCHMARKS and status == 0
    if is_table or status != 0:
        print(*lines[-25:], sep="\n", flush=True)
    return {
        "step": name,
        "result": "FAILED" if status else "ok",
        "seconds": round(time.perf_counter() - start),
        "last line": "" if is_table else lines[-1][:100],
    }


def main() -> None:
    optional = ["tests", "memcheck", "racecheck", *BENCHMARKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=optional, default=optional)
    parser.add_argument("--logs", type=Path, default=BUILD / "logs", help="a folder for the output")
    arguments = parser.parse_args()
    if not shutil.which("cmake"):
        parser.error("cmake is not on PATH: pip install cmake")
    arguments.logs.mkdir(parents=True, exist_ok=True)
    rows = []
    for name, command in commands().items():
        if name in REQUIRED or name in arguments.only:
            rows.append(run(name, command, arguments.logs))
            if name in REQUIRED and rows[-1]["result"] != "ok":
                break
    report(rows)
    sys.exit(any(row["result"] != "ok" for row in rows))


if __name__ == "__main__":
    main()
