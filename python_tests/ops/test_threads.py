import threading

import pytest
import torch

from rhkh_ext import ops
from rhkh_ext.hardware import CPU
from rhkh_ext.ops.backend import active_backend
from rhkh_ext.ops.threads import kernel_threads, overlapped


def test_two_jobs_run_at_once_with_the_callers_settings(threads):
    threads(4)
    meeting = threading.Barrier(2, timeout=30)

    def job(item):
        if item > 0:
            meeting.wait()
        return item, kernel_threads(), active_backend(), ops.active_isa(), torch.is_grad_enabled()

    with torch.no_grad(), ops.use_backend("torch"), ops.use_isa("baseline"):
        found = list(overlapped(job, range(13), CPU))
    assert found[1:] == [(item, 2, "torch", "baseline", False) for item in range(1, 13)]
    assert kernel_threads() == 4


@pytest.mark.parametrize(("count", "items"), [(1, 5), (4, 2)])
def test_one_thread_or_two_jobs_need_no_worker(threads, count, items):
    threads(count)
    found = set(overlapped(lambda _: threading.get_ident(), range(items), CPU))
    assert found == {threading.get_ident()}


def test_an_error_reaches_the_caller_and_stops_the_rest(threads):
    threads(2)
    started = []

    def job(item):
        started.append(item)
        return 1 / (item - 3)

    with pytest.raises(ZeroDivisionError):
        list(overlapped(job, range(1000), CPU))
    assert len(started) < 10
