"""The command tunes its own process. The library leaves its host's process alone."""

import os
import platform
import subprocess
import sys

import pytest

from rhkh_ext.ops.backend import native

HOST = """
import os, rhkh_ext

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

environment = {k: v for k, v in os.environ.items() if "OMP_" in k}
rhkh_ext.train("demo", dim=8, epochs=1, evidence="off")
assert environment == {k: v for k, v in os.environ.items() if "OMP_" in k}
before = resident()
blocks = [b"x" * 50_000_000 for _ in range(4)]
assert resident() - before > 150e6
del blocks
assert resident() - before < 20e6
"""
THREADS = """
import os, torch
from rhkh_ext import ops

torch.set_num_threads(3)
rows = torch.rand(4096, 64).exp()  # large enough to start torch's threads
before = len(os.listdir("/proc/self/task"))
ops.fourier(rows)
assert len(os.listdir("/proc/self/task")) == before, "the kernels started threads of their own"
torch.set_num_threads(8)
before = len(os.listdir("/proc/self/task"))
ops.fourier(rows)
assert len(os.listdir("/proc/self/task")) > before, "the kernels ran on one thread"
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's behaviour from /proc")
def test_memory_that_the_host_frees_after_training_is_returned():
    subprocess.run([sys.executable, "-c", HOST], check=True)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only GNU OpenMP has this setting")
@pytest.mark.parametrize(("own", "spins"), [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7)])
def test_the_command_stops_openmp_from_spinning_unless_the_user_chose(tmp_path, own, spins):
    environment = {k: v for k, v in os.environ.items() if "OMP_" not in k}
    outcome = subprocess.run(
        [sys.executable, "-m", "rhkh_ext", "evaluate", str(tmp_path)],
        env=environment | own | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in outcome.stderr


@pytest.mark.skipif(not native.openmp_compiled, reason="the kernels were built without OpenMP")
def test_the_kernels_run_on_the_threads_of_torch():
    subprocess.run([sys.executable, "-c", THREADS], check=True)
