"""Runs two jobs at a time, so that one's Python overlaps with the other's kernels."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from typing import ParamSpec, TypeVar

import torch

from rhkh_ext.ops.backend import active_backend, active_isa, use_backend, use_isa
from rhkh_ext.workers import Workers

Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

WORKERS = 2  # more would mostly wait for Python's interpreter lock

_thread = threading.local()


def kernel_threads() -> int:
    """Gives the number of threads for a CPU kernel: torch's, or a worker's share of them."""
    return getattr(_thread, "share", 0) or torch.get_num_threads()


def with_thread_settings(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Lets another thread run `function` with this thread's backend and autograd mode."""
    backend, isa = active_backend(), active_isa()
    is_inference, has_grad = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with (
            use_backend(backend),
            use_isa(isa),
            torch.inference_mode(is_inference),
            torch.set_grad_enabled(has_grad),
        ):
            return function(*args, **kwargs)

    return call


def overlapped(
    function: Callable[[Item], Result], items: Iterable[Item], device: torch.device
) -> Iterator[Result]:
    """Gives what `map` would, but calls `function` in two workers that share the CPU's threads.

    On a GPU, one worker then prepares its input while the other waits for its results. The first
    call runs alone, so that whatever it builds and caches is built only once.
    """
    items, threads = iter(items), kernel_threads()
    yield from map(function, itertools.islice(items, 1))
    firsts = list(itertools.islice(items, WORKERS))
    items = itertools.chain(firsts, items)
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
    if len(firsts) < WORKERS or (threads == 1 and stream is None):
        yield from map(function, items)
        return

    @with_thread_settings
    def work(item: Item) -> Result:
        with ExitStack() as stack:
            _thread.share = -(-threads // WORKERS)
            stack.callback(setattr, _thread, "share", 0)  # `Workers` may use the caller's thread
            if stream is not None:
                stack.enter_context(torch.cuda.stream(stream))
            return function(item)

    pending: deque[Future[Result]] = deque()
    with Workers(WORKERS) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > 2 * WORKERS:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
