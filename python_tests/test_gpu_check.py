"""The GPU check's timetable, with stand-ins for its steps."""

import shutil
from types import SimpleNamespace

import pytest

from benchmarks import gpu_check


def test_the_steps_share_one_time_limit(monkeypatch, tmp_path):
    clock, limits = [0.0], {}

    def run(name, command, logs, limit):
        limits[name] = limit
        if name not in gpu_check.CHECKS[1:]:  # those run beside the first
            clock[0] += {"configure": 10, "build": 90, "device": 5}.get(name, limit)
        return {"result": "ok"}

    monkeypatch.setattr(gpu_check, "run", run)
    monkeypatch.setattr(gpu_check, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    steps = {name: [] for stage in gpu_check.STAGES for name in stage}
    gpu_check.run_stages(steps, tmp_path, 600)
    assert clock[0] == pytest.approx(600 - gpu_check.GRACE)
    assert limits.keys() == steps.keys() and min(limits.values()) > 20


@pytest.mark.skipif(not shutil.which("timeout"), reason="needs GNU timeout")
def test_a_step_that_hangs_is_stopped_and_the_next_one_still_runs(tmp_path):
    steps = {"tests": ["sleep", "60"], "devices": ["true"]}
    rows = gpu_check.run_stages(steps, tmp_path, gpu_check.GRACE + 2)
    assert [row["result"] for row in rows] == ["TIMED OUT", "ok"]
