import importlib

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import activations, assert_matches_reference, normal, with_gradients
from rhkh_ext import ops
from rhkh_ext.ops.nconve_scores_bound import RoughScorer

module = importlib.import_module("rhkh_ext.ops.nconve_scores")


def offsets_of(counts, device):
    return torch.tensor([0, *counts], device=device).cumsum(0)


def case(device, lists=(2, 3), candidates=5, *, grid=(4, 5), d=17, channels=3, size=2, **options):
    """The op's arguments as a function of its floating-point tensors, and those tensors."""
    count = sum(lists) + options.get("padding", 0)
    readers = [(context + 1) % 3 for context in range(count)] if options.get("shared") else None
    features = channels * (grid[0] - size + 1) * (grid[1] - size + 1)
    shapes = [(count, *grid), (count, d), (sum(readers) if readers else count, d)]
    shapes += [(len(lists), candidates, d), (channels, size, size), (channels,), (features, d)]
    tensors = [normal(*s, seed=i, device=device) for i, s in enumerate([*shapes, (d,), (d,)])]
    tensors[4] /= size
    tensors[6] /= features**0.5
    mask = (normal(count, channels, device=device) > -0.5) * 1.25

    def arguments(images, base, vectors, shifts, *weights):
        contexts = ops.Contexts(
            images,
            base,
            vectors,
            offsets_of(lists, device),
            offsets_of(readers, device) if readers else None,
            mask.to(images.dtype) if options.get("masked") else None,
        )
        return contexts, shifts, ops.NConvEWeights(*weights, options.get("activation", "tanh"))

    return arguments, tensors


def check(arguments, tensors, bf16=False):
    """With gradients and without, which take different ways out of the kernel."""
    assert_matches_reference(lambda *x: ops.nconve_scores(*arguments(*x)), *tensors, bf16=bf16)

    def fused(scale):
        with torch.no_grad():
            scores = ops.nconve_scores(*arguments(*(x.to(scale.dtype) for x in tensors)))
        return scores + 0 * scale

    assert_matches_reference(fused, tensors[0].new_ones(()), bf16=bf16)


@st.composite
def shapes(draw):
    size = draw(st.integers(1, 4))
    grid = size + draw(st.integers(0, 5)), size + draw(st.integers(2, 18))
    d = draw(st.integers(3, grid[0] * grid[1]))
    return {"grid": grid, "size": size, "d": d, "channels": draw(st.integers(1, 5))}


PAPER = {"grid": (12, 20), "size": 3, "d": 200, "channels": 8}


@given(
    lists=st.lists(st.integers(0, 5), max_size=4),
    candidates=st.integers(0, 53),
    shape=shapes(),
    padding=st.integers(0, 2),
    flags=st.tuples(st.booleans(), st.booleans()),
    activation=activations,
)
@example(lists=[4, 1], candidates=26, shape=PAPER, padding=0, flags=(1, 1), activation="tanh")
def test_matches_reference(device, lists, candidates, shape, padding, flags, activation):
    options = {"masked": flags[0], "shared": flags[1], "padding": padding, "activation": activation}
    check(*case(device, lists, candidates, **shape, **options))


def test_bf16_products(device):
    check(*case(device, (2, 3), 25, **PAPER, masked=True), bf16=True)


def test_large_halves_that_cancel(device):
    """e^2a and e^2b leave float32's range at a = 60 and b = -59.5, but tanh(a + b) is ordinary."""
    arguments, tensors = case(device, grid=(4, 5), d=20, size=1)
    tensors[0][::2] += 60
    tensors[3][:, ::2] -= 59.5
    tensors[4].fill_(1)
    got = with_gradients(lambda *x: ops.nconve_scores(*arguments(*x)), tensors, torch.float32)
    with ops.use_backend("torch"):
        want = with_gradients(lambda *x: ops.nconve_scores(*arguments(*x)), tensors, torch.float64)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4, check_dtype=False)


def test_a_score_does_not_depend_on_its_neighbours(device, threads):
    arguments, tensors = case(device, (70,), 60)
    contexts, shifts, weights = arguments(*tensors)
    threads(2)
    together = ops.nconve_scores(contexts, shifts, weights)
    columns = torch.arange(70, device=device) % 60
    alone = contexts._replace(list_offsets=torch.arange(71, device=device))
    scores = ops.nconve_scores(alone, shifts[0, columns, None], weights)
    assert torch.equal(scores, together.gather(1, columns[:, None]))


def test_threads_share_out_the_backward_pass(device, threads):
    threads(3)
    check(*case(device, (1, 40, 0, 7, 30), 9, masked=True))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_long_lists_go_through_in_pieces(hardware, backend, monkeypatch):
    arguments, tensors = case(hardware, candidates=11)

    def run():
        with ops.use_backend(backend):
            return with_gradients(
                lambda *x: ops.nconve_scores(*arguments(*x)), tensors, torch.float32
            )

    whole = run()
    monkeypatch.setattr(module, "MAX_VALUES", 400)
    torch.testing.assert_close(run(), whole, rtol=1e-4, atol=1e-4)


@given(shape=shapes(), activation=activations, scale=st.sampled_from([1e-3, 1, 100]))
@example(shape=PAPER, activation="tanh", scale=1)
def test_bf16_scores_keep_within_their_bound(device, shape, activation, scale):
    arguments, tensors = case(device, (6,), 30, **shape, activation=activation, shared=True)
    tensors[6] *= scale
    contexts, shifts, weights = arguments(*tensors)
    scores, bounds = RoughScorer(weights)(contexts, shifts)
    assert ((scores - ops.nconve_scores(contexts, shifts, weights)).abs() <= bounds).all()


def test_the_bound_is_nearly_reached(device):
    """One feature that bf16 rounds by all it can, moving a score as directly as it can."""
    one, value = torch.ones(1, device=device), 1 + 2**-8 - 2**-20
    along, across = torch.tensor([[[1.0, -1, 0, 0]], [[0, 0, 1, -1]]], device=device)
    images = torch.zeros(1, 2, 2, device=device)
    contexts = ops.Contexts(images, across - along, along, offsets_of([1], device))
    weights = ops.NConvEWeights(images, value * one, along, one.repeat(4), one.repeat(4), "relu")
    scores, bounds = RoughScorer(weights)(contexts, images.view(1, 1, 4))
    error = (scores - ops.nconve_scores(contexts, images.view(1, 1, 4), weights)).abs()
    assert error <= bounds
    assert bounds < 1.05 * 2 * 2**0.5 * 2**-8
    assert error > 0.9 * bounds or not (device.type == "cuda" or "bf16" in ops.active_isa())


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_refuses_offsets_that_leave_the_tensors(hardware, backend):
    arguments, tensors = case(hardware)
    contexts, shifts, weights = arguments(*tensors)
    for change in (
        {"list_offsets": offsets_of([2, 4], hardware)},
        {"list_offsets": offsets_of([4, -1], hardware)},
        {"reader_offsets": offsets_of([1, 1, 1, 1, 2], hardware)},
    ):
        with ops.use_backend(backend), pytest.raises(ValueError, match="offsets must rise"):
            ops.nconve_scores(contexts._replace(**change), shifts, weights)


@pytest.mark.parametrize("bf16", [False, True])
def test_more_columns_and_terms_than_one_pass_holds(hardware, bf16):
    check(*case(hardware, (3,), 7, grid=(15, 16), d=240, channels=1, size=8), bf16=bf16)
    check(*case(hardware, (45, 30), 19, padding=30), bf16=bf16)
