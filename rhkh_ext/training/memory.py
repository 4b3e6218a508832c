"""Stops the C allocator from handing a step's tensors back to the system after every step."""

from __future__ import annotations

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt(3)


def keep_freed_memory() -> None:
    """Lets glibc keep up to 1 GiB of freed memory for reuse, for the rest of the process.

    By default each table-sized tensor arrives as fresh pages, and faulting those in can take as
    long as the kernels that fill them.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 1 << 28)
        mallopt(_TRIM_THRESHOLD, 1 << 30)
