import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from python_tests.ops.oracle import normal
from rhkh_ext import ops
from rhkh_ext.evidence.network import Networks
from rhkh_ext.evidence.shortlist import QUERY_INPUTS, Labels, Shortlist

SLOTS = 3


def random_case(count, length, inputs, hidden, spread=3, seed=0):
    """Some lists run out early, and some lack their answer. Some have several labels."""
    random = torch.Generator().manual_seed(seed)
    sizes, answers = torch.randint(2 * length, (2, count, 1), generator=random)
    is_listed = torch.arange(length) < sizes
    scores = (spread * normal(count, length, seed=seed)).sort(descending=True).values
    scores = scores.where(is_listed, -torch.inf)
    owners = torch.randint(count, (count,), generator=random)
    is_listed = is_listed[owners]
    is_answer = is_listed & (torch.arange(length) == answers)
    is_rival = is_listed & ~is_answer & (torch.rand(count, length, generator=random) < 0.8)
    is_sibling = is_listed & ~is_answer & ~is_rival & (torch.arange(length) % 2 == 0)
    shortlist = Shortlist(
        scores,
        5 * normal(count, length, inputs, seed=seed + 1),
        3 * normal(count, QUERY_INPUTS, seed=seed + 2),
        torch.randint(SLOTS, (count,), generator=random),
        -normal(count, length, seed=seed + 3).abs(),
    )
    levels = scores[owners, -1] + 1, normal(count, seed=seed + 4)
    labels = Labels(owners, is_answer, is_rival, is_sibling, *levels)
    networks = Networks.of_zeros(2, inputs, SLOTS, hidden)
    networks.weights.normal_(0, 0.07, generator=random)
    for scale in networks.candidate_scale, networks.query_scale:
        scale.uniform_(0.5, 1.5, generator=random)
    return networks, shortlist, labels, torch.randint(count, (count + 3,), generator=random)


def results(networks, shortlist, labels, rows):
    gradient = torch.empty_like(networks.weights[1])
    losses = networks.losses(1, shortlist, labels, rows, gradient)
    return (
        networks.corrections(shortlist),
        losses,
        networks.losses(1, shortlist, labels, rows),
        gradient,
    )


@given(
    count=st.integers(1, 30),
    length=st.sampled_from([1, 7, 48]),
    inputs=st.sampled_from([1, 16, 37]),
    hidden=st.sampled_from([0, 16, 32]),
    spread=st.sampled_from([0, 3, 40]),
    seed=st.integers(0, 99),
)
def test_matches_reference_on_every_instruction_set(count, length, inputs, hidden, spread, seed):
    case = random_case(count, length, inputs, hidden, spread, seed)
    with ops.use_backend("torch"):
        expected = results(*case)
    for isa in ops.available_isas():
        with ops.use_backend("native"), ops.use_isa(isa):
            torch.testing.assert_close(results(*case), expected, rtol=1e-3, atol=1e-4)


def test_no_bit_depends_on_the_threads_or_on_the_other_queries(threads):
    networks, shortlist, labels, rows = random_case(100, 48, 20, 32)
    threads(1)
    expected = results(networks, shortlist, labels, rows)
    threads(3)
    torch.testing.assert_close(results(networks, shortlist, labels, rows), expected, rtol=0, atol=0)
    assert torch.equal(networks.corrections(shortlist.pick(slice(7, 8))), expected[0][:, 7:8])


def test_refuses_weights_that_are_too_few_for_the_slots():
    networks, shortlist, *_ = random_case(4, 5, 6, 16)
    with ops.use_backend("native"), pytest.raises(ValueError, match="too few"):
        networks.corrections(shortlist._replace(slots=shortlist.slots + SLOTS))


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("has_rivals", [False, True])
@pytest.mark.parametrize("level", [-50, 0, 50])
def test_scores_that_lie_far_apart_give_a_finite_loss(backend, has_rivals, level):
    networks, shortlist, labels, rows = random_case(40, 7, 5, 16, spread=3000)
    networks.parts(networks.weights[1])["level"].fill_(level)
    lowest = shortlist.scores[labels.owners, -1]
    labels = labels._replace(
        is_rival=labels.is_rival & has_rivals, answer_scores=lowest.clamp(min=-2e4) - 1
    )
    with ops.use_backend(backend):
        assert all(found.isfinite().all() for found in results(networks, shortlist, labels, rows))
