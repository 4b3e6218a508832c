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
    biased=st.booleans(),
    filtered=st.booleans(),
)
@example(count=300, candidates=401, d=9, biased=True, filtered=True)
def test_matches_reference_ties_included(device, count, candidates, d, biased, filtered):
    queries = small_integers(count, d, device=device)
    table = small_integers(candidates, d, seed=1, device=device)
    answers = torch.arange(count, device=device) * 7919 % (candidates + 1) - 1
    options = {
        "bias": small_integers(candidates, device=device) if biased else None,
        "exclude": random_exclusions(count, candidates, device) if filtered else None,
    }
    with ops.use_backend("torch"):
        expected = ops.rank(queries, table, answers, **options)
    torch.testing.assert_close(ops.rank(queries, table, answers, **options), expected)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_by_hand(device, backend):
    table = torch.tensor([[5.0], [3], [3], [3], [1]], device=device)
    exclude = tuple(torch.tensor(x, device=device) for x in ([0, 0, 3, 3], [0, 1, 2]))
    with ops.use_backend(backend):
        best, worst = ops.rank(
            table.new_ones(3, 1), table, torch.tensor([2, 2, -1], device=device), exclude=exclude
        )
    assert (best.tolist(), worst.tolist()) == ([2, 1, 0], [4, 2, 0])


@pytest.mark.parametrize("count", [1, 2, 4, 5, 16])
def test_a_few_queries_get_the_scores_that_they_get_among_many(device, threads, count):
    threads(3)
    queries, table, bias = (normal(*s, device=device) for s in ((40, 37), (4001, 37), (4001,)))
    scores, ids = ops.topk(queries, table, 401, bias=bias)
    alone = ops.topk(queries[:count], table, 401, bias=bias)
    torch.testing.assert_close(alone, (scores[:count], ids[:count]), rtol=0, atol=0)
    assert ops.rank(queries[:count], table, ids[:count, 200], bias=bias)[1].unique() == 201


def test_equal_rows_tie_wherever_they_lie(device):
    table = normal(1, 200, device=device).repeat(401, 1)
    best, worst = ops.rank(normal(37, 200, device=device), table, torch.arange(37).to(device) * 11)
    assert (best.unique().tolist(), worst.unique().tolist()) == ([1], [401])


def test_ranks_ignore_autocast_and_the_other_queries(device):
    queries = normal(40, 64, device=device)
    table = normal(1, 64, device=device) + normal(300, 64, device=device) * 1e-6  # near ties
    answers = torch.arange(40, device=device)
    together = ops.rank(queries, table, answers)
    with torch.autocast(device.type, torch.bfloat16):
        alone = ops.rank(queries[33:34], table, answers[33:34])
    assert [int(x[33]) for x in together] == [int(x) for x in alone]


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("row", [0, 299])
def test_a_score_that_is_not_finite_is_an_error(device, backend, value, row):
    queries, table = torch.ones(2, 4, device=device), normal(300, 4, device=device)
    table[row, 0] = value
    with ops.use_backend(backend):
        with pytest.raises(FloatingPointError):
            ops.rank(queries, table, torch.arange(2, device=device))
        with pytest.raises(FloatingPointError):
            ops.topk(queries, table, 3)


@pytest.mark.parametrize(
    ("offsets", "ids"),
    [([0, 1, 2], [0, 6]), ([0, 1, 2], [0, -1]), ([0, 3, 2], [0, 1]), ([0, 1, 9], [0]), ([0], [])],
)
def test_refuses_bad_exclusions(device, offsets, ids):
    table = normal(6, 4, device=device)
    exclude = tuple(torch.tensor(x, dtype=torch.int64, device=device) for x in (offsets, ids))
    with pytest.raises((ValueError, IndexError)):
        ops.rank(table[:2], table, torch.arange(2, device=device), exclude=exclude)
    with pytest.raises((ValueError, IndexError)):
        ops.topk(table[:2], table, 1, exclude=exclude)
