"""Two processes on loopback, beside one."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import rhkh_ext
from python_tests.training.trainers import NO_DROPOUT, dense, small_data, trainer
from rhkh_ext import distributed
from rhkh_ext.evaluation import Ranker, evaluate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback device")

CASES = [
    {},
    {"batch_size": 1},  # leaves one process without a share
    {"loss": "sampled", "negatives": 20_000, "fanout": 10**6},  # sparse gradients
]


def torchrun(*arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return subprocess.Popen(
        [sys.executable, *launcher, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out


def gradients_and_metrics(group=distributed.ONE_PROCESS):
    results = []
    for changes in CASES:
        run = trainer(group=group, **NO_DROPOUT, **changes)
        loss, gradients = run.step.gradients(next(run.batches(np.random.default_rng(0))))
        results.append((loss, dense(gradients, run.optimizer.parameters)))
    metrics = evaluate(Ranker(run.model, run.graph), small_data().test, run.known, group=group)
    return results, metrics | {"seconds": 0}


def test_gradients_and_metrics_agree_with_one_process(tmp_path):
    output_of(torchrun("-m", __name__, tmp_path))
    gradients, metrics = gradients_and_metrics()
    for rank in range(2):
        shared_gradients, shared_metrics = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(shared_gradients, gradients)
        assert shared_metrics == metrics


def test_a_run_resumes_after_a_worker_is_killed(tmp_path):
    def train(out, *more):
        options = ["--epochs", 12, "--set", "dim=16", "--set", "evidence=off", "--device", "cpu"]
        return torchrun("-m", "rhkh_ext", "train", "demo", "--out", out, "--json", *options, *more)

    whole, broken = tmp_path / "whole", tmp_path / "broken"
    launcher = train(broken)
    history, deadline = broken / "history.jsonl", time.monotonic() + 200
    while not (history.exists() and history.stat().st_size):
        assert launcher.poll() is None, launcher.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    stats = [path / "stat" for path in Path("/proc").iterdir() if path.name.isdigit()]
    workers = [int(stat.parent.name) for stat in stats if parent_of(stat) == launcher.pid]
    os.kill(max(workers), signal.SIGKILL)
    launcher.communicate(timeout=200)
    assert launcher.returncode != 0
    assert not (broken / "metrics.json").exists()

    resumed, unbroken = (json.loads(output_of(train(out, "--resume"))) for out in (broken, whole))
    assert resumed["processes"] == 2
    assert resumed["test"]["mrr"] == unbroken["test"]["mrr"]
    weights = [rhkh_ext.load_run(out).model.state_dict() for out in (broken, whole)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def parent_of(stat):
    try:
        return int(stat.read_text().rpartition(")")[2].split()[1])
    except OSError:  # it has exited since the listing
        return None


if __name__ == "__main__":
    with distributed.process_group(torch.device("cpu")) as group:
        torch.save(gradients_and_metrics(group), Path(sys.argv[1]) / f"{group.rank}.pt")
