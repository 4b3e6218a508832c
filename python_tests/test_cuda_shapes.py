"""Shapes on either side of the CUDA kernels' own limits, for the emulator and for a GPU."""

import os

import pytest
import torch

from python_tests.ops.oracle import (
    assert_matches_reference,
    normal,
    random_exclusions,
    small_integers,
)
from python_tests.ops.test_shifts import shifts_of
from python_tests.ops.test_survey import assert_same
from rhkh_ext import ops
from rhkh_ext.ops.binding import launch


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize(
    ("count", "candidates", "d"),
    [
        (3, 33, 112),  # one stage exactly
        (33, 3, 113),
        (17, 65, 224),  # one slab exactly
        (17, 129, 500),  # three slabs
        (700, 20, 225),  # the queries are split as well
        (20, 4200, 5),
    ],
)
def test_softmax_loss_across_stages_slabs_and_splits(hardware, count, candidates, d, bf16):
    answers = (torch.arange(count, device=hardware) * 7919 + 5) % (candidates + 1) - 1
    assert_matches_reference(
        lambda q, t, b: ops.softmax_loss(q, t, answers, bias=b, label_smoothing=0.1),
        normal(count, d, device=hardware) / d**0.5,
        normal(candidates, d, seed=1, device=hardware),
        normal(candidates, device=hardware),
        bf16=bf16,
    )


@pytest.mark.parametrize("bf16", [False, True])
def test_both_sweeps_round_a_score_alike(hardware, bf16):
    # One unit in the last place of such a score would turn a probability of 1 into 0 or infinity.
    # Few scores depend on the order of the products, so this takes many queries.
    count = 16384
    queries, table = normal(count, 16, device=hardware) * 1e9, normal(2, 16, device=hardware)
    answers, bias = torch.arange(count, device=hardware) % 2, table.new_zeros(2).requires_grad_()
    with torch.autocast(hardware.type, torch.bfloat16, enabled=bf16):
        ops.softmax_loss(queries, table, answers, bias=bias).backward()
    assert bias.grad.sum().abs() < 0.1 / count


def test_scores_keep_float32_accuracy_over_a_long_row(hardware):
    # Equal signs, so that sums rounded towards zero would drift.
    queries, table = (normal(16, 4000, seed=i, device=hardware).abs() for i in range(2))
    scores, ids = ops.topk(queries, table, 16)
    exact = (queries.double() @ table.double().T).gather(1, ids)
    assert ((scores - exact) / exact).abs().max() < 5e-6


@pytest.mark.parametrize("shifted", [False, True])
def test_rank_in_batches(hardware, shifted):
    queries, table = (small_integers(rows, 7, device=hardware) for rows in (270, 1100))
    answers = torch.arange(270, device=hardware) * 4
    options = {
        "exclude": random_exclusions(270, 1100, hardware),
        "shifts": shifts_of(small_integers(270, 1100, device=hardware)) if shifted else None,
    }
    with ops.use_backend("torch"):
        expected = ops.rank(queries, table, answers, **options)
    torch.testing.assert_close(ops.rank(queries, table, answers, **options), expected)


LISTS = {
    "an id past the table": ([0, 1, 2], [0, 6]),
    "a negative id": ([0, 1, 2], [-1, 0]),
    "falling offsets": ([0, 3, 2], [0, 1]),
    "offsets past the ids": ([0, 1, 9], [0, 1]),
    "offsets short of the ids": ([0, 1, 1], [0, 1]),
    "offsets from below 0": ([-4, 1, 2], [0, 1]),
    "offsets from above 0": ([1, 1, 2], [0, 1]),
}


@pytest.mark.parametrize("kind", ["exclude", "shifts"])
@pytest.mark.parametrize("fault", LISTS)
def test_the_kernels_report_bad_lists_themselves(hardware, fault, kind):
    if hardware.type == "cpu" and not os.environ.get("RHKH_EMULATED"):
        pytest.skip("the CPU's kernels rely on Python's checks")
    table, answers = normal(6, 4, device=hardware), torch.tensor([-1, -1], device=hardware)
    good, bad = ([answers.new_tensor(x) for x in xs] for xs in (([0, 1, 2], [3, 4]), LISTS[fault]))
    lists = [*bad, *good] if kind == "exclude" else [*good, *bad]
    best, scores, ids = torch.empty_like(answers), table.new_empty(2, 1), answers.new_empty(2, 1)
    launch("rank", table[:2], table, None, answers, *lists, table[0, :2], best, best.clone())
    launch("topk", table[:2], table, None, *lists, table[0, :2], scores, ids)
    assert (best < 0).any()
    assert scores.isnan().any()
    ranks, levels = answers.new_empty(2, 2, 2), table.new_empty(2, 2, 3)
    for some, skipped in (lists, good), (good * 2, bad):
        inputs = table[:2], table, None, good[0], answers, *some, table[0, :2], *skipped
        launch("survey", *inputs, ranks, levels, scores, ids)
        assert (ranks < 0).any()


def test_survey_across_chunks_and_batches(hardware):
    queries, table = (small_integers(rows, 3, device=hardware) for rows in (130, 4200))
    answers = torch.arange(130, device=hardware) * 32 - 1
    options = {
        "exclude": random_exclusions(130, 4200, hardware),
        "shifts": shifts_of(small_integers(130, 4200, device=hardware)),
        "skip": random_exclusions(130, 4200, hardware, seed=1),
    }
    with ops.use_backend("torch"):
        expected = ops.survey(queries, table, answers, 48, **options)
    assert_same(ops.survey(queries, table, answers, 48, **options), expected)


@pytest.mark.parametrize("spread", ["equal", "a few threads"])
def test_topk_when_many_scores_pass_the_first_bar(hardware, spread):
    ids = torch.arange(40_000, device=hardware)
    table = ids * (ids % 1024 < 160) if spread == "a few threads" else ids * 0
    scores, best = ops.topk(torch.ones(1, 1, device=hardware), table[:, None].float(), 64)
    expected = table.float().sort(descending=True, stable=True)
    assert torch.equal(scores[0], expected.values[:64])
    assert torch.equal(best[0], expected.indices[:64])


@pytest.mark.parametrize("rising", [False, True])  # then every score beats all before it
@pytest.mark.parametrize("k", [1, 96, 256, 257, 2016, 2017, 7000])  # from 2017, in global memory
def test_topk_across_chunks(hardware, k, rising):
    queries, table = (small_integers(rows, 3, device=hardware) for rows in (3, 7000))
    options = {
        "bias": torch.arange(7000.0, device=hardware) * 100 if rising else None,
        "exclude": random_exclusions(3, 7000, hardware),
    }
    with ops.use_backend("torch"):
        expected = ops.topk(queries, table, k, **options)
    torch.testing.assert_close(ops.topk(queries, table, k, **options), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("lengths", "d", "shift"),
    [
        ([256, 0, 257, 255, 0, 512, 1, 513, 0], 264, 0),  # two warps a row, 16-byte loads
        ([256, 0, 257, 255, 0, 512, 1, 513, 0], 72, 1),  # misaligned, so 4-byte loads
        ([5, 257 * 256, 300, 256 * 256 + 300], 2, 0),  # two levels of folding
    ],
)
def test_aggregate_across_pieces(hardware, lengths, d, shift):
    lengths = torch.tensor(lengths, device=hardware)
    entries = torch.arange(int(lengths.sum()), device=hardware)
    rows = torch.repeat_interleave(lengths)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    i, j = entries * 7 % 11, (entries - offsets[rows]) * 13 // lengths[rows]
    weights = small_integers(len(entries), device=hardware)
    left = small_integers(11 * d + 1, device=hardware)[shift:][: 11 * d].view(11, d)
    right = small_integers(13, d, device=hardware)
    out = left.new_empty(len(lengths), d)
    launch("rhnn_aggregate", left, right, offsets, torch.stack([i, j], 1).int(), weights, True, out)

    a, b = left[i] * weights[:, None], right[j]
    spectra = torch.complex(*a.chunk(2, 1)).conj() * torch.complex(*b.chunk(2, 1))
    products = torch.cat([spectra.real, spectra.imag], 1)
    products[:, :: d // 2] = (a * b)[:, :: d // 2]
    assert torch.equal(out, torch.zeros_like(out).index_add(0, rows, products))


@pytest.mark.parametrize(("rows", "d"), [(4200, 3), (17, 600)])
def test_norm_gradients_across_groups(hardware, rows, d):
    gain, shift = (normal(d, seed=i, device=hardware) for i in range(2))
    assert_matches_reference(ops.norm_activate, normal(rows, d, device=hardware), gain, shift)


def test_conv_gradients_with_many_weights_and_pixels(hardware):
    assert_matches_reference(
        ops.conv_features,
        normal(3, 20, 20, device=hardware),
        normal(33, 3, 3, device=hardware) / 3,
        normal(33, device=hardware),
    )
