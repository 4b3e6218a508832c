"""Settings of the whole process. The command owns its process, so it may change them.

The library never does: docs/python.md tells a Python program how to set them itself.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt(3)


def configure_process() -> None:
    """Call this before torch is imported, which reads the environment only once."""
    # By default an idle OpenMP thread spins for milliseconds. If another program needs that core,
    # both then run many times slower.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    keep_freed_memory(1 << 26)  # keeping larger blocks would raise the peak on a large graph
    # torch then asks Linux for huge pages, which speed up random reads of a large entity table.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Importing torch makes a great many objects and little garbage. Collecting again and again,
    # and once more at exit, takes longer than a prediction does.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def keep_freed_memory(largest_block: int = 1 << 28) -> None:
    """Lets glibc keep up to 1 GiB of freed memory for reuse, for the rest of the process.

    By default each large tensor arrives as fresh pages, and faulting those in can take as long as
    the kernels that fill them.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, largest_block)
        mallopt(_TRIM_THRESHOLD, 1 << 30)
