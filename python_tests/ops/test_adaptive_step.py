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
