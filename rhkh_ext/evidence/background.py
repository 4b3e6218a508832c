"""Fits the sources of evidence on the CPU while a GPU trains the model."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from rhkh_ext import ops
from rhkh_ext.evidence.fitting import FittedOnGraph, fit_on_graph
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.ops.backend import active_backend
from rhkh_ext.settings import Settings


@contextmanager
def fitting_in_background(indexes: Indexes, settings: Settings) -> Iterator[Future[FittedOnGraph]]:
    """Runs `fit_on_graph` in a thread, and stops it if the block ends first.

    The graph of `indexes` must be on the CPU: a call to the GPU from another thread would spoil a
    CUDA graph that is being recorded.
    """
    stop, backend, isa = threading.Event(), active_backend(), ops.active_isa()

    def fit() -> FittedOnGraph:
        with ops.use_backend(backend), ops.use_isa(isa):  # each thread has its own choice
            return fit_on_graph(indexes, settings, stop)

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(fit)
        finally:
            stop.set()
