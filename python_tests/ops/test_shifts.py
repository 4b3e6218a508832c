import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import normal, random_exclusions, small_integers
from rhkh_ext import ops
from rhkh_ext.ops.target_scores import Shifts


def shifts_of(matrix):
    offsets = torch.nn.functional.pad((matrix != 0).sum(1).cumsum(0), (1, 0))
    return Shifts(offsets, matrix.nonzero()[:, 1], matrix[matrix != 0])


@given(count=st.integers(0, 70), candidates=st.integers(1, 450), filtered=st.booleans())
@example(count=300, candidates=401, filtered=True)
def test_rank_and_topk_match_references_ties_included(device, count, candidates, filtered):
    queries = small_integers(count, 9, device=device)
    table = small_integers(candidates, 9, seed=1, device=device)
    answers = torch.randint(-1, candidates, (count,), device=device)
    options = {
        "exclude": random_exclusions(count, candidates, device) if filtered else None,
        "shifts": shifts_of(small_integers(count, candidates, seed=2, device=device)),
    }

    def both():
        return ops.rank(queries, table, answers, **options), ops.topk(queries, table, 9, **options)

    with ops.use_backend("torch"):
        expected = both()
    torch.testing.assert_close(both(), expected, rtol=0, atol=0)


def test_rank_and_topk_round_alike(device):
    queries, table = normal(5, 33, device=device), normal(300, 33, device=device)
    matrix = normal(5, 300, device=device).relu()
    scores, order = ops.topk(queries, table, 300, shifts=shifts_of(matrix))
    torch.testing.assert_close(scores, (queries @ table.T + matrix).gather(1, order))
    assert ops.rank(queries, table, order[:, 41], shifts=shifts_of(matrix))[0].tolist() == [42] * 5


@pytest.mark.parametrize(
    ("id", "value", "error"), [(3, 1.0, IndexError), (0, torch.nan, FloatingPointError)]
)
def test_refuses_a_wrong_shift(id, value, error):
    shifts = Shifts(torch.tensor([0, 1]), torch.tensor([id]), torch.tensor([value]))
    with pytest.raises(error, match="topk"):
        ops.topk(normal(1, 2), normal(3, 2), 1, shifts=shifts)
