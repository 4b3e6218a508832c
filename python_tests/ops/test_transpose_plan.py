import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from rhkh_ext import ops
from rhkh_ext.ops.transpose_plan import Plan, transpose_plan


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_by_hand(backend):
    rows, i, j = torch.tensor([[0, 0, 2], [5, 6, 7], [1, 0, 1]])
    with ops.use_backend(backend):
        got = transpose_plan(Plan.of(rows, i, j, torch.tensor([1.0, 2, 3]), 3), 1, 3)
    assert [x.tolist() for x in got] == [[0, 1, 3, 3], [[6, 0], [5, 0], [7, 2]], [2, 1, 3]]


@given(entries=st.integers(0, 200), size=st.integers(1, 40), column=st.integers(0, 1))
@example(entries=40_000, size=30_000, column=0)  # many empty rows
@example(entries=40_000, size=50, column=1)  # several threads
def test_matches_reference(device, threads, entries, size, column):
    threads(3)
    rows, i, j = torch.randint(size, (3, entries), device=device)
    plan = Plan.of(rows.sort().values, i, j, torch.rand(entries, device=device), size)
    with ops.use_backend("torch"):
        expected = transpose_plan(plan, column, size)
    torch.testing.assert_close(transpose_plan(plan, column, size), expected, rtol=0, atol=0)


def test_refuses_a_key_out_of_range():
    ids = torch.arange(3)
    with pytest.raises(IndexError, match="holds 2"):
        transpose_plan(Plan.of(ids, ids, ids, torch.ones(3), 3), 0, 2)
