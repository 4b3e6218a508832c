import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from python_tests.ops.oracle import assert_matches_reference, normal, widths, with_gradients
from rhkh_ext import ops


def some_answers(count, candidates, device):
    answers = torch.arange(count, device=device) * 7919 % candidates
    answers[3::4] = -1
    return answers


@given(
    count=st.integers(0, 70),
    candidates=st.integers(1, 450),
    d=widths,
    smoothing=st.sampled_from([0.0, 0.2]),
    biased=st.booleans(),
    bf16=st.booleans(),
)
@example(count=300, candidates=401, d=24, smoothing=0.1, biased=True, bf16=False)
@example(count=300, candidates=401, d=24, smoothing=0.1, biased=True, bf16=True)
def test_matches_reference(device, count, candidates, d, smoothing, biased, bf16):
    answers = some_answers(count, candidates, device)

    def loss(queries, table, bias=None):
        return ops.softmax_loss(queries, table, answers, bias=bias, label_smoothing=smoothing)

    inputs = [
        normal(count, d, device=device) / d**0.5,
        normal(candidates, d, seed=1, device=device),
    ]
    assert_matches_reference(
        loss, *inputs, *[normal(candidates, device=device)] * biased, bf16=bf16
    )


def test_survives_huge_scores(device):
    answers = some_answers(20, 300, device)
    queries, table = normal(20, 8, device=device) * 300, normal(300, 8, device=device)
    assert_matches_reference(lambda q, t: ops.softmax_loss(q, t, answers), queries, table)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_a_bias_of_minus_infinity_removes_candidates(device, backend, smoothing):
    inputs = [normal(*shape, device=device) for shape in ((21, 8), (400, 8), (400,))]
    answers, ids = some_answers(21, 10, device), torch.arange(400, device=device)
    is_kept = (ids < 10) | (ids == 390)

    def removed(queries, table, bias):
        bias = bias.masked_fill(~is_kept, -torch.inf)
        with ops.use_backend(backend):
            return ops.softmax_loss(queries, table, answers, bias=bias, label_smoothing=smoothing)

    def expected(queries, table, bias):
        scores = (queries @ table.T + bias)[:, is_kept]
        return cross_entropy(scores, answers, ignore_index=-1, label_smoothing=smoothing)

    outcomes = (with_gradients(f, inputs, torch.float32) for f in (removed, expected))
    torch.testing.assert_close(*outcomes)


def test_a_nan_reaches_the_loss(device):
    table = normal(300, 8, device=device)
    table[250, 3] = torch.nan
    assert ops.softmax_loss(table[:4], table, torch.arange(4, device=device)).isnan()


def test_log_probabilities(device):
    queries, table = normal(9, 8, device=device), normal(30, 8, device=device)
    answers = torch.arange(9, device=device)
    expected = (queries @ table.T).log_softmax(1).diagonal()
    torch.testing.assert_close(ops.log_probabilities(queries, table, answers), expected)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("answer", [-2, 6, 2**40])
def test_refuses_an_answer_out_of_range(device, backend, answer):
    table = normal(6, 4, device=device)
    with ops.use_backend(backend), pytest.raises(IndexError, match=f"holds {answer}"):
        ops.softmax_loss(table[:1], table, torch.tensor([answer], device=device))
