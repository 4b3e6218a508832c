"""A pool of threads that still works after the host program's main thread has ended."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


class Workers(ThreadPoolExecutor):
    """Python's pools refuse all jobs once the main thread ends, although a server's other threads
    may go on for days. This pool then runs each job in the thread that submits it."""

    def submit(self, job: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        try:
            return super().submit(job, *args, **kwargs)
        except RuntimeError as error:
            if "after interpreter shutdown" not in str(error):
                raise
        done: Future[Result] = Future()
        done.set_result(job(*args, **kwargs))
        return done
