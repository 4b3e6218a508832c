import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import normal, random_exclusions, small_integers
from rhkh_ext import ops
from rhkh_ext.ops.target_scores import Shifts


def random_shifts(count, candidates, device):
    mask = normal(count, candidates, seed=3, device=device) > 1
    offsets = torch.nn.functional.pad(mask.sum(1).cumsum(0), (1, 0))
    return Shifts(offsets, mask.nonzero()[:, 1], small_integers(int(mask.sum()), device=device))


@given(
    count=st.sampled_from([0, 1, 5, 17, 40]),
    candidates=st.sampled_from([1, 7, 193, 500]),
    k=st.sampled_from([0, 3, 48]),
    given_lists=st.sets(st.sampled_from(["bias", "exclude", "shifts", "skip"])),
)
@example(count=300, candidates=400, k=48, given_lists={"bias", "exclude", "shifts", "skip"})
def test_matches_reference_ties_included(device, threads, count, candidates, k, given_lists):
    queries, table = (
        small_integers(rows, 5, seed=rows, device=device) for rows in (count, candidates)
    )
    answers = (torch.arange(count, device=device) * 7919 + 1) % (candidates + 1) - 1
    options = {
        "bias": small_integers(candidates, device=device),
        "exclude": random_exclusions(count, candidates, device),
        "shifts": random_shifts(count, candidates, device),
        "skip": random_exclusions(count, candidates, device, seed=1),
    }
    options = {name: options[name] for name in given_lists}
    with ops.use_backend("torch"):
        expected = ops.survey(queries, table, answers, k, **options)
    threads(2)
    torch.testing.assert_close(ops.survey(queries, table, answers, k, **options), expected)


def test_agrees_with_rank_topk_and_the_softmax(hardware):
    queries, table = normal(9, 6, device=hardware), normal(300, 6, seed=1, device=hardware)
    answers, shifts = torch.arange(9, device=hardware) * 31, random_shifts(9, 300, hardware)
    exclude, skip = (random_exclusions(9, 300, hardware, seed) for seed in range(2))
    found = ops.survey(queries, table, answers, 4, exclude=exclude, shifts=shifts, skip=skip)
    torch.testing.assert_close(found.plain[:2], ops.rank(queries, table, answers, exclude=exclude))
    torch.testing.assert_close(
        found.shifted[:2], ops.rank(queries, table, answers, exclude=exclude, shifts=shifts)
    )
    torch.testing.assert_close(found[2:], ops.topk(queries, table, 4, exclude=skip, shifts=shifts))
    whole = ops.survey(queries, table, answers).plain
    torch.testing.assert_close(
        whole.log_probability.float(), ops.log_probabilities(queries, table, answers)
    )
    torch.testing.assert_close(whole.confidence.float(), (queries @ table.T).softmax(1).amax(1))


def test_refuses_a_score_that_is_not_finite_and_an_id_out_of_range(hardware):
    queries, table = normal(2, 6, device=hardware), normal(30, 6, device=hardware)
    answers, lists = (
        torch.tensor([0, -1], device=hardware),
        torch.tensor([0, 0, 1], device=hardware),
    )
    with pytest.raises(IndexError):
        ops.survey(queries, table, answers, 2, skip=(lists, lists[2:] + 29))
    table[7, 0] = torch.nan
    with pytest.raises(FloatingPointError):
        ops.survey(queries, table, answers)
