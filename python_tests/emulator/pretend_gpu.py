"""Makes torch act as if it had a GPU, so that the Python side of the GPU path runs anywhere.

Every tensor really lives on the CPU and uses the CPU's kernels. A mark on its storage says where it
pretends to be. A dispatch mode passes the marks on, counts each wait for the device, and raises
`Fault` where a real GPU would fail. A CUDA graph is a list of operators, which a replay runs again
on the same tensors.
"""

import enum
import functools
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from rhkh_ext import hardware
from rhkh_ext.ops import backend, threads

aten, Real = torch.ops.aten, Tensor.__base__
GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
FACTORIES = "arange empty eye full linspace ones rand randint randn randperm tensor zeros"
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
CPU_KERNELS = ("linear",)
SM80_KERNELS = ("nconve", "rank", "softmax_loss", "survey", "topk")


class Fault(BaseException):
    """This is no `Exception`, so that the code under test cannot catch it."""


class Place(enum.Enum):
    HOST = enum.auto()
    DEVICE = enum.auto()
    # Torch's C++ made the tensor "on the same device" as another, which we cannot see. It takes the
    # place of the first tensor that it meets.
    EITHER = enum.auto()


def storages_of(tensor):
    if tensor.layout == torch.strided:
        return [tensor.untyped_storage()]
    with _disable_current_modes():
        return [tensor._values().untyped_storage(), tensor._indices().untyped_storage()]


def place_of(tensor):
    return getattr(storages_of(tensor)[0], "place", Place.HOST)


def put(tensor, place):
    for storage in storages_of(tensor) if Real.device.__get__(tensor) == CPU else ():
        storage.place = place


def on_device(tensor):
    return place_of(tensor) is Place.DEVICE


def place_named(device):
    is_gpu = device is not None and (isinstance(device, int) or torch.device(device).type == "cuda")
    return Place.DEVICE if is_gpu else Place.HOST


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class Graph:
    """Stands in for `torch.cuda.CUDAGraph`."""

    def __init__(self):
        self.calls, self.operators = [], []

    def replay(self):
        with _disable_current_modes(), torch.no_grad(), torch.autocast("cpu", enabled=False):
            for op, args, kwargs, outputs in self.calls:
                results = tensors_in(execute(op, args, kwargs))
                for output, result in zip(outputs, results, strict=True):
                    output.copy_(result)


class InlinePool(Executor):
    """A dispatch mode sees only its own thread, so this runs the workers' jobs there."""

    def __init__(self, _workers):
        pass

    def submit(self, function, *args):
        future = Future()
        future.set_result(function(*args))
        return future


def execute(op, args, kwargs):
    if op is aten.mm.dtype:  # torch has this one only for GPUs
        return torch.mm(args[0].float(), args[1].float())
    return op(*args, **kwargs)


class PretendGpu(TorchDispatchMode):
    def __init__(self, architecture):
        super().__init__()
        self.architecture = architecture
        self.waits, self.operators, self.graphs = [], [], []
        self._recording, self._overwritten = None, []
        self._in_kernel = False
        self._destination = ContextVar("destination", default=None)  # each thread has its own

    def wait(self, reason):
        if self._recording:
            raise Fault(f"{reason} waits for the device during capture")
        self.waits.append(reason)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with self:  # in inference mode and inside our operators, composite ones arrive whole
            result = op.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
        place = self._destination.get() or self._check(op, args, kwargs)
        is_view = op.is_view or torch.Tag.inplace_view in op.tags or op is aten._unsafe_view.default
        does_work = not is_view and "empty" not in op.name() and op.namespace != "profiler"
        if does_work and place is not Place.HOST:
            self.operators.append(op.name())
        records = does_work and self._recording and not self._in_kernel
        if records:
            if place is Place.HOST and op is not aten.scalar_tensor.default:
                raise Fault(f"{op} runs on the host during capture, and would not be replayed")
            self._back_up(op, args)
            inputs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
        if op.namespace == "rhkh" and place is Place.DEVICE:
            result = self._run_kernel(op, args)
        else:
            result = execute(op, args, kwargs)
        if not (is_view or op._schema.is_mutable) or op is aten.lift_fresh.default:
            for tensor in tensors_in(result):
                put(tensor, place)
        if records:
            self._recording.calls.append((op, *inputs, [x.detach() for x in tensors_in(result)]))
        return result

    def _check(self, op, args, kwargs):
        """Gives the place of an operator's results."""
        inputs = tensors_in((args, kwargs))
        places = {place_of(tensor) for tensor in inputs}
        if Place.DEVICE not in places:
            is_known = any(place_of(x) is Place.HOST and x.dim() for x in inputs)
            return Place.HOST if is_known or places == {Place.HOST} else Place.EITHER
        for tensor in inputs:
            if place_of(tensor) is Place.EITHER and tensor.dim():
                put(tensor, Place.DEVICE)
        strays = [tensor for tensor in inputs if place_of(tensor) is Place.HOST]
        if op is aten.copy_.default:
            if strays and not any(args[2:]):
                self.wait("a copy")
            return place_of(args[0])
        if op.overloadpacket in INDEXING:
            if not on_device(args[0]) or any(
                x.dim() and not on_device(x) for x in tensors_in(args[2:])
            ):
                raise Fault(f"{op} mixes devices")
            if strays or any(ids.dtype == torch.bool for ids in tensors_in(args[1])):
                self.wait(f"{op} with a mask or a host's tensor")
        elif (
            any(x.dim() for x in strays)
            and op is not aten._has_compatible_shallow_copy_type.default
        ):
            raise Fault(f"{op} mixes devices")
        elif NEEDS_VALUES & set(op.tags) and kwargs.get("output_size") is None:
            self.wait(str(op))
        if kwargs.get("generator") is not None:
            raise Fault(f"{op} takes a CPU generator")
        return Place.DEVICE

    def _run_kernel(self, op, args):
        """Runs one of our operators with the mode still on, to see the checks around its kernel."""
        name = op.name().removeprefix("rhkh::")
        if name in CPU_KERNELS or self.architecture < (80 if name.startswith(SM80_KERNELS) else 75):
            raise Fault(f"{name} has no kernel for this GPU")
        with self, mock.patch.object(self, "_in_kernel", True):
            return op.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args)

    def _back_up(self, op, args):
        for argument, value in zip(op._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self._overwritten += [(x.detach(), x.clone()) for x in tensors_in(value)]

    @contextmanager
    def capture(self, graph, **_):
        """A real capture runs nothing, so this undoes whatever the block writes or draws."""
        self.graphs.append(graph)
        self._recording, first, state = graph, len(self.operators), torch.get_rng_state()
        try:
            yield
        finally:
            self._recording, graph.operators = None, self.operators[first:]
            with _disable_current_modes():
                while self._overwritten:
                    tensor, before = self._overwritten.pop()
                    tensor.data.copy_(before)
            torch.set_rng_state(state)

    @contextmanager
    def _making_on(self, place):
        token = self._destination.set(place)
        try:
            yield
        finally:
            self._destination.reset(token)

    def make(self, factory, *args, device=None, **kwargs):
        place = place_named(device)
        if place is Place.DEVICE and kwargs.get("generator") is not None:
            raise Fault(f"{factory.__name__} takes a CPU generator")
        if place is Place.DEVICE and factory.__name__.endswith("tensor"):
            self.wait("an upload")
        with self._making_on(place):
            return factory(*args, device=CPU if place is Place.DEVICE else device, **kwargs)

    def move(self, tensor, *args, copy=False, **kwargs):
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            device = args[0].device
        if device is not None and device.type == "meta":
            return Real.to(tensor, device, dtype)
        place = place_named(device)
        if device is None or (place is Place.DEVICE) == on_device(tensor):
            return Real.to(tensor, dtype=dtype, copy=copy)
        if not non_blocking or self._recording:
            self.wait("a transfer")
        with self._making_on(place):
            return Real.to(tensor, dtype=dtype, copy=True)

    def read(self, method, tensor, **options):
        if on_device(tensor):
            if method is Real.numpy and not options.get("force"):
                raise Fault("numpy() of a tensor on the device")
            self.wait(method.__name__)
        with _disable_current_modes():
            return method(tensor.clone() if on_device(tensor) else tensor, **options)


@contextmanager
def pretend_gpu(architecture=90, memory=80e9):
    """Within the block there is one GPU. With `architecture` 0, its kernels fail to load."""
    gpu = PretendGpu(architecture)
    # A mode's first call makes torch.compile list torch's functions, which must be the real ones.
    with PretendGpu(architecture):
        torch.ones(1)
    stream = SimpleNamespace(cuda_stream=0, wait_stream=lambda _: None)
    card = SimpleNamespace(major=architecture // 10 or 9, minor=0, total_memory=memory)
    answers = {
        **dict.fromkeys(["manual_seed", "manual_seed_all", "get_rng_state", "set_rng_state"]),
        **dict.fromkeys(["synchronize", "empty_cache", "graph_pool_handle", "set_device"]),
        **{"is_available": True, "device_count": 1, "current_device": 0},
        **{"get_device_properties": card, "get_device_name": "Pretend GPU"},
        **{"current_stream": stream, "Stream": stream, "mem_get_info": (memory, memory)},
        **{"stream": nullcontext(), "device": nullcontext()},
    }
    methods = {
        "device": property(lambda x: GPU if on_device(x) else Real.device.__get__(x)),
        "is_cuda": property(on_device),
        "is_cpu": property(lambda x: x.device == CPU),
        "to": lambda x, *args, **kwargs: gpu.move(x, *args, **kwargs),
        "cpu": lambda x: gpu.move(x, CPU),
        "numpy": lambda x, **options: gpu.read(Real.numpy, x, **options),
        "tolist": lambda x: gpu.read(Real.tolist, x),
        "new_tensor": lambda x, data, dtype=None: torch.tensor(
            data, dtype=dtype or x.dtype, device=x.device
        ),
    }

    def compiled_architecture(_):
        if not architecture:
            raise RuntimeError("CUDA error: CUDA driver version is insufficient")
        return architecture

    def as_tensor(data, dtype=None, device=None, real=torch.as_tensor):
        return (data if isinstance(data, Tensor) else real(data, dtype=dtype)).to(device, dtype)

    def start_autocast(self, device_type, *args, real=torch.autocast.__init__, **kwargs):
        real(self, "cpu", *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        for name, method in methods.items():
            patch.setattr(Tensor, name, method)
        for name in FACTORIES.split():
            patch.setattr(torch, name, functools.partial(gpu.make, getattr(torch, name)))
        for name in "is_autocast_enabled", "get_autocast_dtype":
            real = getattr(torch, name)
            patch.setattr(torch, name, lambda *_, real=real: real("cpu"))
        patch.setattr(torch, "as_tensor", as_tensor)
        patch.setattr(torch.autocast, "__init__", start_autocast)
        patch.setattr(torch.cuda, "CUDAGraph", Graph)
        patch.setattr(torch.cuda, "graph", gpu.capture)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: bool(gpu._recording))
        patch.setattr(backend, "CUDA_COMPILED", True)
        patch.setattr(threads, "Workers", InlinePool)
        patch.setattr(backend, "_probes", {})
        patch.setattr(backend.native, "compiled_architecture", compiled_architecture, raising=False)
        for cached in hardware.torch_obstacle, hardware.use_cpu_because, backend._warn_of_slow_path:
            cached.cache_clear()
            stack.callback(cached.cache_clear)
        with gpu:
            yield gpu
