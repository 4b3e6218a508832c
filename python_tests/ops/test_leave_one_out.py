import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from python_tests.ops.oracle import assert_matches_reference, normal, widths
from rhkh_ext import ops


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_by_hand(device, backend):
    x = torch.tensor([[2.0], [0], [5], [1e30], [3]], device=device)
    offsets = torch.tensor([0, 3, 3, 5], device=device)
    huge = x[3].item()
    with ops.use_backend(backend):
        assert ops.leave_one_out(x, offsets)[:, 0].tolist() == [5, 7, 2, 3, huge]
        assert ops.leave_one_out(x, offsets, product=True)[:, 0].tolist() == [0, 10, 0, 3, huge]


@given(lengths=st.lists(st.integers(0, 9), max_size=30), d=widths, product=st.booleans())
def test_matches_reference(device, lengths, d, product):
    offsets = torch.tensor([0, *lengths], device=device).cumsum(0)
    x = normal(sum(lengths), d, device=device)
    x[::5] = 0
    assert_matches_reference(lambda x: ops.leave_one_out(x, offsets, product), x)


@pytest.mark.parametrize("offsets", [[0, 5], [1, 4], [0, 3, 2, 4], []])
def test_refuses_offsets_that_do_not_cover_the_rows(device, offsets):
    with pytest.raises((ValueError, IndexError)):
        ops.leave_one_out(normal(4, 3, device=device), torch.tensor(offsets).long().to(device))
