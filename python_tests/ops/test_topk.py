import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import normal, random_exclusions, small_integers, widths
from rhkh_ext import ops


@given(
    count=st.integers(0, 70),
    candidates=st.integers(1, 450),
    d=widths,
    k=st.sampled_from([0, 1, 10, 33, 500]),
    biased=st.booleans(),
    filtered=st.booleans(),
)
@example(count=300, candidates=401, d=9, k=10, biased=True, filtered=True)
def test_matches_reference_ties_included(device, count, candidates, d, k, biased, filtered):
    queries = small_integers(count, d, device=device)
    table = small_integers(candidates, d, seed=1, device=device)
    options = {
        "bias": small_integers(candidates, device=device) if biased else None,
        "exclude": random_exclusions(count, candidates, device) if filtered else None,
    }
    with ops.use_backend("torch"):
        expected = ops.topk(queries, table, k, **options)
    torch.testing.assert_close(ops.topk(queries, table, k, **options), expected, rtol=0, atol=0)


def test_ties_go_by_id_and_a_short_row_is_padded(device):
    table = torch.tensor([[1.0], [2], [2], [0]], device=device)
    exclude = tuple(torch.tensor(x, device=device) for x in ([0, 1], [0]))
    scores, ids = ops.topk(table[:1], table, 9, exclude=exclude)
    assert (scores.tolist(), ids.tolist()) == ([[2, 2, 0, -torch.inf]], [[1, 2, 3, -1]])


def test_is_a_prefix_of_the_order_that_rank_gives(device):
    queries, table = normal(5, 33, device=device), normal(300, 33, device=device)
    order = ops.topk(queries, table, 300)[1]
    assert torch.equal(ops.topk(queries, table, 7)[1], order[:, :7])
    assert ops.rank(queries, table, order[:, 41])[0].tolist() == [42] * 5


@pytest.mark.parametrize("fault", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("place", ["table", "bias"])
def test_a_fault_late_in_the_table_is_noticed(fault, place):
    inputs = {"table": normal(1500, 8), "bias": normal(1500)}
    inputs[place][1400] = fault
    with pytest.raises(FloatingPointError):
        ops.topk(normal(150, 8), k=1, **inputs)
