"""A pytest plugin that replaces the native module with its aarch64 build, which runs under qemu.

The tests, torch and the references run on this machine as usual, and only the kernels are
emulated. scripts/test-aarch64 builds the module and loads this plugin.
"""

import ctypes
import os
import pickle
import subprocess
import sys
import threading
from collections import Counter
from functools import partial
from types import ModuleType, SimpleNamespace

from python_tests.aarch64 import server

process = subprocess.Popen(
    [os.environ["RHKH_AARCH64_PYTHON"], server.__file__],
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
)
machine, constants, functions = pickle.load(process.stdout)
assert machine == "aarch64", machine
lock, calls = threading.Lock(), Counter()
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Call:
    def __init__(self, op, device, stream, threads, allocate):
        self.threads, self.allocate, self.outputs = threads, allocate, []

    def results(self):
        return self.outputs


def request(name, is_kernel, *arguments):
    with lock:
        server.send(process.stdin, (name, is_kernel, arguments))
        reply = pickle.load(process.stdout)
    if isinstance(reply, Exception):
        raise reply
    return reply


def describe(item, contents):
    """Replaces each DLPack capsule by its layout, and copies its bytes into `contents`."""
    if type(item).__name__ != "PyCapsule":
        return [describe(part, contents) for part in item] if isinstance(item, list) else item
    tensor = server.DLTensor.from_address(capsule_pointer(item, b"dltensor"))
    shape, strides = tensor.shape[: tensor.rank], tensor.strides[: tensor.rank]
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    size = 0 if 0 in shape else (last + 1) * tensor.dtype[1] // 8
    key = (tensor.data or 0) + tensor.byte_offset, size
    contents[key] = ctypes.string_at(*key)
    device, dtype = tuple(tensor.device), tuple(tensor.dtype)
    return SimpleNamespace(key=key, shape=shape, strides=strides, device=device, dtype=dtype)


def forward(name, *arguments):
    if not arguments or not isinstance(call := arguments[0], Call):
        return request(name, False, *arguments)
    calls[name] += 1
    contents = {}
    described = describe(list(arguments[1:]), contents)
    changed, results = request(name, True, call.threads, described, contents)
    for (address, size), content in changed.items():
        ctypes.memmove(address, content, size)
    for content in results:
        call.outputs.append(call.allocate(len(content)))
        ctypes.memmove(call.outputs[-1].data_ptr(), content, len(content))
    return None


sys.modules["_rhkh_native"] = native = ModuleType("_rhkh_native")
vars(native).update(constants | {name: partial(forward, name) for name in functions}, Call=Call)


def pytest_terminal_summary(terminalreporter):
    kernels = set(functions) - {"Call", "active_isa", "available_isas", "select_isa"}
    terminalreporter.line(
        f"{calls.total():,} calls of {len(calls)} kernels ran on {machine}. "
        f"Not called: {', '.join(sorted(kernels - set(calls))) or 'none'}"
    )
