"""Runs under qemu, and calls the aarch64 kernels for plugin.py. It needs no torch.

Each request on standard input is a function's name and its arguments, with a copy of every tensor.
The reply on standard output has the result, and the new contents of the tensors that changed.
"""

import ctypes
import pickle
import platform
import sys
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint64, c_void_p, py_object
from types import SimpleNamespace

ALIGNMENT = 64


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("dtype", c_uint8 * 4),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Memory:
    """Bytes with torch's alignment. The native module takes this for a tensor of scratch memory."""

    def __init__(self, content):
        self.size, self._block = len(content), ctypes.create_string_buffer(len(content) + ALIGNMENT)
        ctypes.memmove(self.data_ptr(), content, self.size)

    def data_ptr(self):
        return -(-ctypes.addressof(self._block) // ALIGNMENT) * ALIGNMENT

    def read(self):
        return ctypes.string_at(self.data_ptr(), self.size)


def run_kernel(native, name, threads, arguments, contents):
    memories = {key: Memory(content) for key, content in contents.items()}
    tensors = []  # a capsule does not keep its tensor alive

    def rebuild(item):
        if not isinstance(item, SimpleNamespace):
            return list(map(rebuild, item)) if isinstance(item, list) else item
        rank, address = len(item.shape), memories[item.key].data_ptr()
        shape, strides = (c_int64 * rank)(*item.shape), (c_int64 * rank)(*item.strides)
        tensors.append(DLTensor(address, item.device, rank, item.dtype, shape, strides))
        return new_capsule(ctypes.addressof(tensors[-1]), b"dltensor", None)

    # Scratch memory starts as NaN, so that a kernel fails if it reads what it has not written.
    call = native.Call(name, -1, 0, threads, lambda size: Memory(b"\xff" * size))
    getattr(native, name)(call, *rebuild(arguments))
    changed = {key: now for key, old in contents.items() if (now := memories[key].read()) != old}
    return changed, [memory.read() for memory in call.results()]


def send(stream, message):
    pickle.dump(message, stream, protocol=5)
    stream.flush()


def main():
    import _rhkh_native as native

    members = {key: value for key, value in vars(native).items() if not key.startswith("_")}
    constants = {key: value for key, value in members.items() if not callable(value)}
    functions = list(members.keys() - constants.keys())
    send(sys.stdout.buffer, (platform.machine(), constants, functions))
    while sys.stdin.buffer.peek(1):
        name, is_kernel, arguments = pickle.load(sys.stdin.buffer)
        try:
            if is_kernel:
                reply = run_kernel(native, name, *arguments)
            else:
                reply = getattr(native, name)(*arguments)
        except Exception as error:
            reply = error
        send(sys.stdout.buffer, reply)


if __name__ == "__main__":
    main()
