"""Runs the unchanged CUDA kernels on the CPU, under AddressSanitizer. See docs/cuda.md."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pybind11 = pytest.importorskip("pybind11")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cmake") or not shutil.which("g++"),
    reason="the emulator needs Linux, CMake and GCC",
)

ROOT = Path(__file__).parents[1]
# Every allocation, and so every output and all scratch memory, starts as NaN.
SANITIZER = "detect_leaks=0:malloc_fill_byte=255:max_malloc_fill_size=1000000000"
SANITIZER += ":malloc_context_size=0:detect_stack_use_after_return=0"
FAULTS = {
    "no_barrier": "wrong result",
    "no_wait": "wrong result",
    "early_exit": "never reached a barrier",
    "divergent_shuffle": "diverged",
    "global_overrun": "heap-buffer-overflow",
    "shared_overrun": "heap-buffer-overflow",
    "misaligned": "misaligned address",
    "default_stream": "CUDA error",
    "too_much_shared": "CUDA error",
}


def run(*command, **environment):
    """The exit status and all the output."""
    result = subprocess.run(
        command,
        cwd=ROOT,
        env={**os.environ, "ASAN_OPTIONS": SANITIZER, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return result.returncode, result.stdout


def succeed(*command, **environment):
    status, output = run(*command, **environment)
    assert status == 0, output


def build(target, folder):
    options = [
        "-DCMAKE_CXX_COMPILER=g++",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    succeed("cmake", "-S", "python_tests/emulator", "-B", folder, *options)
    succeed("cmake", "--build", folder, "--target", target, "--parallel", "2")


def test_the_kernels_pass_the_tests_of_the_ops(tmp_path):
    build("_rhkh_native", tmp_path)
    # The module is imported by its path, so that an installed one cannot be tested in its place.
    (module,) = tmp_path.glob("_rhkh_native*.so")
    program = (
        "import sys, pytest, torch, importlib.util as util;"
        "spec = util.spec_from_file_location('_rhkh_native', sys.argv[1]);"
        "sys.modules[spec.name] = module = util.module_from_spec(spec);"
        "spec.loader.exec_module(module);"
        "sys.exit(pytest.main(sys.argv[2:]))"
    )
    tests = ["python_tests/ops", "python_tests/test_cuda_shapes.py"]
    # These are about torch's tracing and the CPU's threads, and would double the time.
    selection = ["-k", "not opcheck and not compiles and not threads"]
    succeed(
        *[sys.executable, "-c", program, module, *tests, *selection],
        *["-q", "--capture=sys", "-p", "no:cacheprovider"],
        LD_PRELOAD=" ".join((tmp_path / "preload.txt").read_text().split()),
        CUDA_VISIBLE_DEVICES="",
        PYTEST_ADDOPTS="",
        RHKH_EMULATED="1",
    )


def test_the_emulator_notices_planted_faults(tmp_path):
    build("faults", tmp_path)
    succeed(tmp_path / "faults")
    for fault, report in FAULTS.items():
        status, output = run(tmp_path / "faults", fault)
        assert status != 0, fault
        assert report in output, f"{fault}: {output}"
