"""Training on GPUs in several processes. Two GPUs talk through NCCL, which refuses to share one."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed as dist

from python_tests.training.test_distributed import CASES, output_of, torchrun
from python_tests.training.trainers import NO_DROPOUT, dense, trainer
from rhkh_ext.distributed import ONE_PROCESS, ProcessGroup, process_group
from rhkh_ext.hardware import choose_device

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")


def gradients(device, group=ONE_PROCESS):
    results = []
    for changes in CASES:
        run = trainer(device, group=group, **NO_DROPOUT, **changes)
        loss, found = run.step.gradients(next(run.batches(np.random.default_rng(0))))
        results.append((loss, dense(found, run.optimizer.parameters)))
    return results


def test_two_processes_give_the_gradients_of_one(tmp_path):
    output_of(torchrun("-m", __name__, tmp_path))
    expected = gradients("cpu")
    for rank in range(2):
        shared = torch.load(tmp_path / f"{rank}.pt", map_location="cpu")
        torch.testing.assert_close(shared, expected, rtol=1e-4, atol=1e-5)


def test_nccl_carries_a_steps_messages(tmp_path):
    # The group claims a second process, so that it sends its messages through NCCL.
    dist.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        group, tensors = ProcessGroup(0, 2), [torch.rand(n, device="cuda") for n in ((), (3, 5))]
        expected = [tensor.clone() for tensor in tensors]
        group.broadcast_tensors(tensors)
        torch.testing.assert_close(group.sum(tensors), expected)
        assert group.broadcast({"epoch": 1}) == {"epoch": 1}
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    is_shared = torch.cuda.device_count() == 1
    gpu = choose_device("cuda:0" if is_shared else "auto")
    if is_shared:
        dist.init_process_group("gloo")
    with process_group(gpu) as group:
        torch.save(gradients(gpu, group), Path(sys.argv[1]) / f"{group.rank}.pt")
