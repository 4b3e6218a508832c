import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import assert_matches_reference, normal, small_integers, widths
from rhkh_ext import ops
from rhkh_ext.ops.gather import add_rows


def skewed_ids(count, rows, device):
    return (normal(count, device=device).abs().remainder(1) ** 3 * rows).long()


@given(count=st.integers(0, 200), rows=st.integers(1, 90), d=widths)
def test_both_match_their_references(device, count, rows, d):
    ids, table = skewed_ids(count, rows, device), normal(rows, d, device=device)
    assert_matches_reference(lambda table: ops.gather(table, ids), table)
    assert_matches_reference(
        lambda table, values: add_rows(table, ids, values), table, normal(count, d, device=device)
    )


@given(count=st.sampled_from([63, 64, 65, 300]), rows=st.sampled_from([1, 5, 9000]))
@example(count=8192 + 65, rows=3)  # past one of CUDA's large windows, with a copy in each small one
def test_adds_every_row_once(device, count, rows):
    ids, values = skewed_ids(count, rows, device), small_integers(count, 2, device=device)
    table = small_integers(rows, 2, seed=1, device=device)
    assert torch.equal(add_rows(table, ids, values), table.index_add(0, ids, values))


@pytest.mark.parametrize("shape", [(7,), (7, 2, 3)])
def test_tables_and_ids_may_have_any_shape(device, shape):
    ids = skewed_ids(12, 7, device).view(3, 4).int()
    assert_matches_reference(lambda table: ops.gather(table, ids), normal(*shape, device=device))


def test_gather_has_a_second_derivative(hardware):
    table, ids = normal(3, 2, device=hardware).requires_grad_(), torch.tensor([2, 0, 2])
    cubes = ops.gather(table, ids.to(hardware)).pow(3).sum()
    (slope,) = torch.autograd.grad(cubes, table, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), table)
    torch.testing.assert_close(curvature, 6 * table * table.new_tensor([[1], [0], [2]]))


def test_add_rows_refuses_an_id_outside_the_table(device):
    table = normal(3, 2, device=device)
    with pytest.raises(IndexError):
        add_rows(table, torch.tensor([3], device=device), table[:1])
