"""What only a real GPU can show: streams, devices, graphs, repeatability and 64-bit offsets."""

import numpy as np
import pytest
import torch

from python_tests.ops.oracle import normal, random_exclusions, small_integers
from python_tests.ops.test_shifts import shifts_of
from python_tests.ops.test_torch_integration import ALL, DIFFERENTIABLE, case
from python_tests.training.trainers import trainer
from rhkh_ext import ops
from rhkh_ext.ops import checks
from rhkh_ext.ops.binding import launch
from rhkh_ext.training.optimizer import coefficients

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = torch.device("cuda", 0)
WIDTH = 256
TAIL = 8  # rows that start at or past element 2^31
HUGE_ROWS = 2**31 // WIDTH + TAIL


@pytest.fixture(autouse=True)
def kernels_only():
    with ops.use_backend("native"):
        yield


@pytest.fixture
def room():
    """Skips unless the GPU has room for five tensors of over 2^31 floats."""
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info(GPU)[0] < 5.5 * 4 * 2**31:
        pytest.skip("needs 48 GB of free GPU memory")
    yield
    torch.cuda.empty_cache()


def results(function, inputs):
    """The outputs and any gradients, with no copy from the host."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    out = function(*leaves)
    if isinstance(out, tuple):
        return list(out)
    return [out.detach(), *torch.autograd.grad(out, leaves, out.detach().cos())]


def assert_same_bits(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, check_device=False)


def scoring_inputs(count, candidates, make=normal):
    queries, table = make(count, 200, device=GPU), make(candidates, 200, seed=1, device=GPU)
    return queries, table, torch.arange(count, device=GPU) * 7919 % candidates


@pytest.mark.parametrize("name", ALL)
def test_follows_the_current_stream(name):
    function, inputs = case(name, GPU, rows=300)
    expected = results(function, inputs)
    late = [torch.zeros_like(x) for x in inputs]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # a kernel on another stream would read the zeros
        for blank, x in zip(late, inputs, strict=True):
            blank.copy_(x)
        got = results(function, late)
    torch.cuda.synchronize()
    assert_same_bits(got, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("name", ALL)
def test_runs_on_a_device_that_is_not_current(name):
    with torch.cuda.device(0):
        got = results(*case(name, torch.device("cuda", 1), rows=300))
        assert torch.cuda.current_device() == 0
    assert {x.device.index for x in got} == {1}
    expected = results(*case(name, GPU, rows=300))
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4, check_device=False)


def assert_replays(work, inputs):
    """A recorded graph must follow its inputs. Recording fails if `work` waits for the device."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        replayed = work()
    for _ in range(2):
        for x in inputs:
            x.normal_()
        graph.replay()
        torch.testing.assert_close(replayed, work())


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_replays_in_a_graph(name):
    function, inputs = case(name, GPU, rows=300)
    assert_replays(lambda: results(function, inputs), inputs)


def test_the_ranking_kernels_replay_in_a_graph():
    # The public ops read a flag back to raise on NaN, so this calls their kernels.
    queries, table, answers = scoring_inputs(300, 500)
    exclude = random_exclusions(300, 500, GPU)
    shifts = shifts_of(small_integers(300, 500, device=GPU))

    def work():
        ranks = [torch.empty_like(answers) for _ in range(2)]
        top = [queries.new_empty(300, 10), answers.new_empty(300, 10)]
        launch("rank", queries, table, None, answers, *exclude, *shifts, *ranks)
        launch("topk", queries, table, None, *exclude, *shifts, *top)
        found = [answers.new_empty(300, 2, 2), queries.new_empty(300, 2, 3), *map(torch.clone, top)]
        launch("survey", queries, table, None, answers, *exclude, *shifts, *exclude, *found)
        return ranks + top + found

    assert_replays(work, [queries, table])


STEPS = {
    "softmax": {},
    "sampled": {"loss": "sampled", "negatives": 32, "entity_bias": True},
    "bce": {"loss": "bce", "negatives": 3},
    "contrastive": {"loss": "contrastive", "negatives": 3},
}


@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("kind", STEPS)
def test_a_replayed_training_step_equals_the_eager_one(monkeypatch, kind, precision):
    replayed, eager = (trainer(GPU, precision=precision, **STEPS[kind]) for _ in range(2))
    works = list(replayed.batches(np.random.default_rng(0)))
    # Two recordings take turns, with new facts, dropout masks and coefficients in every step.
    ids, size = torch.stack([work.ids for work in works[1::2]]), works[0].size + 256
    works[1::2] = replayed.step.padded_work(works[0].facts, ids, size)
    eager.step._widths = replayed.step._widths
    schedule = coefficients(eager.settings, 1 + torch.arange(len(works)), len(works)).to(GPU)

    def outcome(run, step):
        torch.manual_seed(0)
        return [step(*pair) for pair in zip(works, schedule, strict=True)], run.state()

    got = outcome(replayed, replayed.step)
    assert len(replayed.step._recordings) == 2
    monkeypatch.setattr(checks, "can_read", lambda _: False)  # for the recording's shapes
    torch.testing.assert_close(got, outcome(eager, eager.step.run))


@pytest.mark.parametrize("name", ALL)
def test_repeats_bit_for_bit(name):
    function, inputs = case(name, GPU, rows=50_000)
    first = results(function, inputs)
    for _ in range(5):
        assert_same_bits(results(function, inputs), first)


@pytest.mark.parametrize("bf16", [False, True])
def test_a_full_size_loss_is_right_and_repeats(bf16):
    queries, table, answers = scoring_inputs(1300, 29_000)
    inputs = [queries / 14, table]

    def loss(queries, table):
        with torch.autocast("cuda", torch.bfloat16, enabled=bf16):
            return ops.softmax_loss(queries, table, answers, label_smoothing=0.1)

    first = results(loss, inputs)
    assert_same_bits(results(loss, inputs), first)
    with ops.use_backend("torch"):
        exact = results(loss, [x.double() for x in inputs])
    for got, want in zip(first, exact, strict=True):
        assert (got - want).norm() < (2e-2 if bf16 else 2e-5) * want.norm()


def test_full_size_ranking_is_exact_in_every_batch():
    queries, table, answers = scoring_inputs(30_000, 29_000, small_integers)
    sample = slice(None, None, 101)
    got = [x[sample] for x in (*ops.rank(queries, table, answers), *ops.topk(queries, table, 10))]
    with ops.use_backend("torch"):
        ranks = ops.rank(queries[sample], table, answers[sample])
        assert_same_bits(got, [*ranks, *ops.topk(queries[sample], table, 10)])


def huge(tail):
    """Zeros up to element 2^31, then `tail`."""
    tensor = tail.new_zeros(HUGE_ROWS, WIDTH)
    tensor[-TAIL:] = tail
    return tensor


@pytest.mark.parametrize("name", ["circular_correlation", "conv_features", "leave_one_out", "norm"])
def test_rows_past_two_billion_elements(room, name):
    vector = normal(WIDTH, device=GPU)
    function = {
        "circular_correlation": lambda x: ops.circular_correlation(x, x),
        "conv_features": lambda x: ops.conv_features(
            x.view(-1, 16, 16), vector[:1].view(1, 1, 1), vector[1:2]
        ),
        "leave_one_out": lambda x: ops.leave_one_out(x, torch.arange(0, len(x) + 1, 4, device=GPU)),
        "norm": lambda x: ops.norm_activate(x, vector, vector),
    }[name]

    def last_rows(x):
        out = function(x.requires_grad_())
        (grad,) = torch.autograd.grad(out, x, out.detach())
        return [out[-TAIL:].detach().clone(), grad[-TAIL:].clone()]

    tail = normal(TAIL, WIDTH, device=GPU)
    assert_same_bits(last_rows(huge(tail)), last_rows(tail.clone()))


def test_a_step_past_two_billion_elements(room):
    rates = torch.tensor([0.1, 0.9, 0.99, 0.01, 1, 1e-8, 1], device=GPU)
    small = [normal(TAIL, WIDTH, seed=i, device=GPU).abs() for i in range(4)]
    large = [huge(x) for x in small]
    for state in (small, large):
        ops.adaptive_step(*state, rates)
    assert_same_bits([x[-TAIL:] for x in large], small)


def test_an_aggregation_past_two_billion_elements(room):
    def last_row(table):
        last, out = len(table) - 1, torch.empty_like(table)
        offsets = (torch.arange(len(table) + 1, device=GPU) > last).long() * 300
        indices = torch.full((300, 2), last, dtype=torch.int32, device=GPU)
        launch("rhnn_aggregate", table, table, offsets, indices, table.new_ones(300), False, out)
        return out[-1].clone()

    tail = normal(TAIL, WIDTH, device=GPU)
    assert_same_bits(last_row(huge(tail)), last_row(tail))


def test_scoring_past_two_billion_elements(room):
    # Positive, so that the tail's scores leave the zero rows no probability.
    queries, tail = (normal(TAIL, WIDTH, seed=i, device=GPU).abs() * 0.7 for i in range(2))

    def outcome(table):
        first = len(table) - TAIL
        answers = torch.arange(first, len(table), device=GPU)
        scores, ids = ops.topk(queries, table, TAIL)
        ranks = ops.rank(queries, table, answers)
        loss, *grads = results(lambda q, t: ops.softmax_loss(q, t, answers), [queries, table])
        return [scores, ids - first, *ranks, loss, grads[0], grads[1][-TAIL:].clone()]

    torch.testing.assert_close(outcome(huge(tail)), outcome(tail))


def test_linear_rounds_its_operands_to_bf16_and_not_its_result():
    x, weight, bias = (normal(*shape, device=GPU) for shape in ((300, 200), (200, 70), (70,)))
    with torch.autocast("cuda", torch.bfloat16):
        got = ops.linear(x, weight, bias)
    expected = x.bfloat16().double() @ weight.bfloat16().double() + bias
    torch.testing.assert_close(got, expected.float(), rtol=1e-4, atol=1e-4)


def test_the_gradient_of_gather_is_right_repeats_and_replays():
    ids = (normal(30_000, device=GPU).abs() * 40).long().clamp(max=99)
    inputs = [normal(100, 200, device=GPU)]

    def work():
        return results(lambda table: ops.gather(table, ids), inputs)

    expected = inputs[0].cos() * ids.bincount(minlength=100)[:, None]
    torch.testing.assert_close(work()[1], expected, rtol=1e-5, atol=1e-5)
    assert_same_bits(work(), work())
    assert_replays(work, inputs)
