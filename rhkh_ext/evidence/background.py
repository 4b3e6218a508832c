"""Fits the sources of evidence on the CPU while a GPU trains the model."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from rhkh_ext.evidence.fitting import FittedOnGraph, fit_on_graph
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.ops.threads import with_thread_settings
from rhkh_ext.settings import Settings
from rhkh_ext.workers import Workers


@contextmanager
def fitting_in_background(indexes: Indexes, settings: Settings) -> Iterator[Future[FittedOnGraph]]:
    """Runs `fit_on_graph` in a thread, and stops it if the block ends first.

    The graph of `indexes` must be on the CPU: a call to the GPU from another thread would spoil a
    CUDA graph that is being recorded.
    """
    stop = threading.Event()
    with Workers(1) as pool:
        try:
            yield pool.submit(with_thread_settings(fit_on_graph), indexes, settings, stop)
        finally:
            stop.set()
