import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import assert_matches_reference, normal, widths
from python_tests.ops.test_softmax_loss import some_answers
from rhkh_ext import ops


@given(count=st.integers(0, 70), candidates=st.integers(1, 90), d=widths)
@example(count=600, candidates=50, d=300)
def test_matches_reference(device, count, candidates, d):
    answers = some_answers(count, candidates, device)
    assert_matches_reference(
        lambda queries, table: ops.trace_bound(queries, table, answers),
        normal(count, d, device=device),
        normal(candidates, d, seed=1, device=device),
    )


def test_a_column_of_zeros_has_no_gradient(device):
    queries = torch.tensor([[0.0, 3], [0, 4], [9, 9]], device=device, requires_grad=True)
    table = torch.tensor([[1.0, 0], [1, 2]], device=device)
    bound = ops.trace_bound(queries, table, torch.tensor([0, 1, -1], device=device))
    bound.backward()
    assert bound.item() == 5 * 2 / 2
    torch.testing.assert_close(queries.grad, queries.new_tensor([[0, 0.6], [0, 0.8], [0, 0]]))


def test_refuses_an_answer_out_of_range(device):
    table = normal(6, 4, device=device)
    with pytest.raises(IndexError, match="holds 6"):
        ops.trace_bound(table[:1], table, torch.tensor([6], device=device))
