import pytest
import torch

from python_tests.ops.oracle import normal
from rhkh_ext import ops


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("size", [1, 37, 40_000])
def test_is_torchs_adamw(device, backend, size):
    ours = normal(size, device=device)
    theirs, mean, square = ours.clone(), torch.zeros_like(ours), torch.zeros_like(ours)
    optimizer = torch.optim.AdamW([theirs], lr=0.1, weight_decay=0.5)
    for step in range(1, 4):
        theirs.grad = normal(size, seed=step, device=device)
        optimizer.step()
        values = [0.1 / (1 - 0.9**step), 0.9, 0.999, 0.001, 1 / (1 - 0.999**step), 1e-8, 0.95]
        with ops.use_backend(backend):
            ops.adaptive_step(ours, theirs.grad, mean, square, torch.tensor(values, device=device))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("shape", [(9,), (9, 21)])
def test_ids_confine_the_step_to_their_rows(device, backend, shape):
    start, grad = normal(*shape, device=device), normal(*shape, seed=1, device=device)
    values = torch.tensor([0.1, 0.9, 0.999, 0.001, 1, 1e-8, 0.95], device=device)
    whole, some = ([start.clone(), start * 2, start**2] for _ in range(2))
    ids, rest = torch.tensor([7, 0, 3, 8], device=device), [1, 2, 4, 5, 6]
    with ops.use_backend(backend):
        ops.adaptive_step(whole[0], grad, *whole[1:], values)
        ops.adaptive_step(some[0], grad[ids], *some[1:], values, ids)
    torch.testing.assert_close([x[ids] for x in some], [x[ids] for x in whole])
    assert torch.equal(some[0][rest], start[rest])


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_without_momentum_the_mean_can_be_left_out(device, backend):
    start, grad = normal(9, 21, device=device), normal(2, 21, device=device)
    values = torch.tensor([0.1, 0, 0.999, 0.001, 1, 1e-8, 0.95], device=device)
    ids, found = torch.tensor([7, 0], device=device), []
    for mean in start * 2, None:
        found.append([start.clone(), start**2])
        with ops.use_backend(backend):
            ops.adaptive_step(found[-1][0], grad, mean, found[-1][1], values, ids)
    torch.testing.assert_close(*found)


def test_strided_tensors_are_updated_in_place(device):
    values = torch.tensor([0.1, 0.9, 0.999, 0.001, 1, 1e-8, 0.95], device=device)
    strided = [normal(4, 3, seed=i, device=device).abs().T for i in range(4)]
    plain = [x.contiguous() for x in strided]
    for tensors in strided, plain:
        ops.adaptive_step(*tensors, values)
    torch.testing.assert_close(strided, plain, rtol=0, atol=0)


def test_many_tensors_take_one_call_and_padding_is_skipped(device):
    def outcome():
        steps = []
        for i in range(35):
            state = [normal(5, 40 * i + 1, seed=j, device=device).abs() for j in range(4)]
            rates = torch.tensor([0.1 * i, 0.9, 0.99, 0.01, 1, 1e-8, 1], device=device)
            ids = torch.tensor([3, -1, 0, -1, 1], device=device) if i % 2 else None
            steps.append((*state, rates, ids))
        ops.adaptive_steps(steps)
        return [step[:4] for step in steps]

    with ops.use_backend("torch"):
        expected = outcome()
    torch.testing.assert_close(outcome(), expected)
