import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from python_tests.ops.oracle import assert_matches_reference, normal, widths
from rhkh_ext import ops


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_by_hand(device, backend):
    """The first row's own value would swamp a sum that it was subtracted from."""
    x = torch.tensor([[1e30], [2], [1], [1], [1], [7]], device=device)
    weights = torch.tensor([[0.0, 10], [2, 0]], device=device)
    slots, offsets = (torch.tensor(v, device=device) for v in ([0, 1, 1, 1, 1, 0], [0, 5, 5, 6]))
    with ops.use_backend(backend):
        found = ops.bilinear(x, weights, slots, offsets)[:, 0].tolist()
    assert found == pytest.approx([0.3 * 10 * (3 * 5) / 2, 0, 0, 0, 0, 0])


@given(lengths=st.lists(st.integers(0, 9), max_size=30), d=widths)
def test_matches_reference(device, lengths, d):
    offsets = torch.tensor([0, *lengths], device=device).cumsum(0)
    x, weights = normal(sum(lengths), d, device=device), normal(5, 2 * d, device=device)
    slots = torch.arange(len(x), device=device) * 3 % 5
    assert_matches_reference(lambda *own: ops.bilinear(*own, slots, offsets), x, weights)


@pytest.mark.parametrize(("slots", "offsets"), [([0, 2], [0, 2]), ([0, 1], [0, 3])])
def test_refuses_a_slot_or_an_offset_out_of_range(slots, offsets):
    with pytest.raises((ValueError, IndexError)):
        ops.bilinear(normal(2, 3), normal(2, 6), torch.tensor(slots), torch.tensor(offsets))
