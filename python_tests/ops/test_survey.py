import math
import os

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import normal, random_exclusions, small_integers
from rhkh_ext import ops
from rhkh_ext.ops.target_scores import Shifts, rows_of

too_slow_to_emulate = pytest.mark.skipif("RHKH_EMULATED" in os.environ, reason="too slow")


def random_shifts(count, candidates, device):
    mask = normal(count, candidates, seed=3, device=device) > 1
    offsets = torch.nn.functional.pad(mask.sum(1).cumsum(0), (1, 0))
    return Shifts(offsets, mask.nonzero()[:, 1], small_integers(int(mask.sum()), device=device))


def assert_same(found, expected, log_sum_error=1e-3):
    """Only the log-sum-exp may add up rough scores."""
    close = torch.testing.assert_close
    close(found.levels[..., 2], expected.levels[..., 2], rtol=0, atol=log_sum_error)
    close(
        *(part._replace(levels=part.levels[..., :2]) for part in (found, expected)), rtol=0, atol=0
    )


@given(
    count=st.sampled_from([0, 1, 5, 17, 40]),
    candidates=st.sampled_from([1, 7, 193, 500]),
    k=st.sampled_from([0, 3, 48]),
    given_lists=st.sets(st.sampled_from(["bias", "exclude", "shifts", "skip", "counts"])),
)
@example(count=300, candidates=400, k=48, given_lists={"bias", "exclude", "shifts", "skip"})
@example(count=40, candidates=500, k=3, given_lists={"exclude", "shifts", "counts"})
def test_matches_reference_ties_included(device, threads, count, candidates, k, given_lists):
    queries, table = (
        small_integers(rows, 5, seed=rows, device=device) for rows in (count, candidates)
    )
    counts = 1 + torch.arange(count) % 4 * 3 * ("counts" in given_lists)
    answers = (torch.arange(int(counts.sum()), device=device) * 7919 + 1) % (candidates + 1) - 1
    options = {
        "counts": counts,
        "bias": small_integers(candidates, device=device),
        "exclude": random_exclusions(count, candidates, device),
        "shifts": random_shifts(count, candidates, device),
        "skip": random_exclusions(count, candidates, device, seed=1),
    }
    options = {name: options[name] for name in given_lists}
    with ops.use_backend("torch"):
        expected = ops.survey(queries, table, answers, k, **options)
    threads(2)
    assert_same(ops.survey(queries, table, answers, k, **options), expected)


@too_slow_to_emulate
@pytest.mark.parametrize("k", [1, 128, 5000])
def test_rough_scores_change_no_rank_in_a_table_of_several_spans(device, k):
    """Sums of these integers are exact in float32, but 16 bits cannot tell neighbours apart."""
    count, candidates, random = 7, 70_001, torch.Generator().manual_seed(k)
    queries = torch.randint(-300, 300, (count, 9), generator=random).float()
    table = torch.randint(-3, 4, (candidates, 9), generator=random).float() + 2000
    answers = torch.randint(candidates, (count,), generator=random)
    queries, table, answers = (tensor.to(device) for tensor in (queries, table, answers))
    exclude, skip = (random_exclusions(count, candidates, device, seed) for seed in range(2))
    options = {"exclude": exclude, "skip": skip, "shifts": random_shifts(count, candidates, device)}
    with ops.use_backend("torch"):
        expected = ops.survey(queries, table, answers, k, **options)
    assert_same(ops.survey(queries, table, answers, k, **options), expected, log_sum_error=200)


@too_slow_to_emulate
def test_the_log_sum_exp_is_close_and_ignores_the_other_queries(threads):
    threads(2)
    queries, table, answers = normal(60, 200) / 4, normal(3000, 200, seed=1), torch.arange(60)
    found = ops.survey(queries, table, answers, 48)
    scores = (queries.double() @ table.double().T).fill_diagonal_(-torch.inf)
    assert (found.plain.log_sum - scores.logsumexp(1)).abs().max() < 2e-4
    alone = ops.survey(queries[51:52], table, answers[51:52], 48)
    torch.testing.assert_close(tuple(alone), tuple(x[51:52] for x in found), rtol=0, atol=0)


@pytest.mark.parametrize("size", [1e-25, 1e-12, 1e12, 1e25])
def test_ranks_survive_very_long_and_very_short_rows(size):
    queries, table = small_integers(5, 8), small_integers(700, 8, seed=1)
    scale, answers = 2.0 ** round(math.log2(size)), torch.arange(5)
    expected = ops.rank(queries, table, answers)
    torch.testing.assert_close(ops.rank(queries * scale, table / scale, answers), expected)


@given(
    isa=st.sampled_from(ops.available_isas()),
    d=st.sampled_from([1, 7, 200]),
    sizes=st.tuples(st.sampled_from([0, 1e-38, 1e-20, 1, 1e14]), st.sampled_from([1e-22, 1, 1e15])),
    spread=st.sampled_from([1e-5, 1]),
    offsets=st.tuples(*[st.sampled_from([0, 1e7])] * 2),
)
def test_rough_scores_give_the_results_of_exact_ones(isa, d, sizes, spread, offsets):
    """Up to four queries get exact scores throughout. Each row of the table occurs 15 times."""
    queries, rows = normal(8, d) * sizes[0], normal(41, d, seed=1) * sizes[1]
    table = (rows[:1] + spread * rows[1:]).repeat(15, 1)
    bias, shifts = torch.full((600,), float(offsets[0])), random_shifts(8, 600, "cpu")
    shifts = shifts._replace(values=shifts.values * offsets[1])

    def results(some):
        given = {"bias": bias, "shifts": Shifts(*rows_of(shifts, some))}
        ranks = ops.rank(queries[some], table, torch.arange(8)[some], **given)
        return *ranks, *ops.topk(queries[some], table, 20, **given)

    with ops.use_isa(isa):
        rough, *halves = map(results, (slice(8), slice(4), slice(4, 8)))
    exact = tuple(map(torch.cat, zip(*halves, strict=True)))
    torch.testing.assert_close(rough, exact, rtol=0, atol=0)
    assert offsets[1] or (rough[1] - rough[0]).min() >= 14


def test_refuses_a_shift_that_makes_a_score_overflow(hardware):
    large = torch.tensor([[3e38], [1]], device=hardware)
    offsets = torch.tensor([0, 1], device=hardware)
    shifts = Shifts(offsets, offsets[:1], large[0])
    with pytest.raises(FloatingPointError):
        ops.topk(large[1:], large, 1, shifts=shifts)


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
    expected = (
        ops.log_probabilities(queries, table, answers),
        (queries @ table.T).softmax(1).amax(1),
    )
    found = whole.log_probability.float(), whole.confidence.float()
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-4)


def test_several_answers_stand_as_each_would_with_the_others_excluded(hardware):
    queries, table = normal(2, 6, device=hardware), normal(300, 6, seed=1, device=hardware)
    answers = torch.tensor([5, 9, 200, 9], device=hardware)
    found = ops.survey(queries, table, answers, counts=torch.tensor([3, 1]))
    exclude = torch.tensor([0, 3, 6, 9, 9], device=hardware), answers[:3].repeat(3)
    expected = ops.survey(queries[[0, 0, 0, 1]], table, answers, exclude=exclude)
    torch.testing.assert_close(found[:2], expected[:2])
    for counts in [4, 0], [2, 1]:
        with pytest.raises((IndexError, ValueError)):
            ops.survey(queries, table, answers, counts=torch.tensor(counts))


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
