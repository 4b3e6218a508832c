import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import assert_matches_reference, normal, random_graph
from python_tests.training.trainers import NO_DROPOUT, dense, trainer
from rhkh_ext import Hypergraph, ops
from rhkh_ext.graph import neighbours
from rhkh_ext.graph.neighbours import exact_blocks, sample_blocks, suits_blocks
from rhkh_ext.graph.sample_messages import sample_messages
from rhkh_ext.ops.aggregate_block import aggregate_block

arities = st.lists(st.integers(2, 10), min_size=1, max_size=3)


@given(arities=arities, facts=st.integers(0, 80), fanout=st.integers(1, 12), hides=st.booleans())
@example(arities=[2, 3], facts=5000, fanout=20, hides=True)
def test_the_sampler_matches_its_reference(device, threads, arities, facts, fanout, hides):
    threads(3)
    count = facts // 10 + 9
    graph = random_graph(arities, facts, count, device=device)
    receivers = torch.randperm(count, device=device)[2:]
    draws = torch.randint(2**62, receivers.shape, device=device)
    hidden = torch.arange(0, facts, 3, device=device) if hides else None
    got = sample_messages(graph.index, receivers, fanout, draws, hidden)
    with ops.use_backend("torch"):
        expected = sample_messages(graph.index, receivers, fanout, draws, hidden)
    torch.testing.assert_close(got, expected)


@pytest.mark.parametrize(
    ("receiver", "fanout", "draw", "message"),
    [(4, 1, 0, "receivers"), (-1, 1, 0, "receivers"), (0, 0, 0, "fanout"), (0, 1, -1, "draws")],
)
def test_the_sampler_refuses_bad_input(receiver, fanout, draw, message):
    index = random_graph([2], 9, 4).index
    with pytest.raises((IndexError, ValueError), match=message):
        sample_messages(index, torch.tensor([receiver]), fanout, torch.tensor([draw]))


@given(arities=arities, facts=st.integers(0, 50))
def test_a_block_gives_its_rows_of_the_whole_aggregation(hardware, arities, facts):
    graph = random_graph(arities, facts, 30, device=hardware)
    spectra, roles = normal(30, 9, device=hardware), normal(graph.num_slots, 9, device=hardware)
    wanted = torch.tensor([7, 0, 29], device=hardware)
    (block,) = sample_blocks(graph, wanted, 1, fanout=1000)
    whole = ops.rhnn_aggregate(spectra, roles, graph, spectral=True)
    got = aggregate_block(spectra, roles, block)
    torch.testing.assert_close(got, (spectra[wanted], whole[wanted]), atol=1e-4, rtol=1e-4)


@given(arities=arities, facts=st.integers(0, 50), gradient_fanout=st.integers(0, 3))
def test_a_block_matches_its_reference(device, arities, facts, gradient_fanout):
    graph = random_graph(arities, facts, 30, device=device)
    (block,) = sample_blocks(graph, torch.tensor([7, 0, 29], device=device), 1, 5, gradient_fanout)
    assert_matches_reference(
        lambda e, r: torch.cat(aggregate_block(e + 0, r, block)),
        normal(30, 9, device=device),
        normal(graph.num_slots, 9, device=device),
    )


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_table_gets_a_gradient_for_only_the_rows_that_learn(hardware, backend):
    graph = random_graph([3], 300, 200, device=hardware)
    table, roles = normal(200, 8, device=hardware).requires_grad_(), normal(3, 8, device=hardware)
    (block,) = sample_blocks(graph, torch.tensor([0, 199], device=hardware), 1, 50, 2)
    with ops.use_backend(backend):
        sparse, whole = (
            torch.autograd.grad(torch.cat(aggregate_block(x, roles, block)).sum(), table)[0]
            for x in (table, table + 0)
        )
    torch.testing.assert_close(sparse.to_dense(), whole)
    senders = block.gradient_messages.indices[:, 0].tolist()
    assert sparse.coalesce().indices()[0].tolist() == sorted({0, 199, *senders})
    assert len(senders) < len(block.messages.weights) / 5


def test_a_hub_is_sampled_within_the_fanouts_and_without_bias():
    torch.manual_seed(0)
    graph = random_graph([3], 40, 30)

    def weight_by_sender(*fanouts):
        (block,) = sample_blocks(graph, torch.tensor([0]), 1, *fanouts)
        plans = block.messages, block.gradient_messages
        assert all(len(plan.weights) <= 3 * most for plan, most in zip(plans, fanouts, strict=True))
        return torch.stack([torch.zeros(30).index_add(0, i[:, 0], w) for _, i, w in plans])

    assert graph.degrees[0] > 20
    mean = torch.stack([weight_by_sender(9, 5) for _ in range(1000)]).mean(0)
    torch.testing.assert_close(mean, weight_by_sender(1000, 1000), rtol=0.2, atol=0)


@pytest.mark.parametrize("layers", [1, 2])
def test_evaluation_in_blocks_is_exact(hardware, monkeypatch, layers):
    monkeypatch.setattr(neighbours, "MESSAGES_CHUNK", 500)
    run = trainer(hardware, layers=layers)
    in_blocks = trainer(hardware, layers=layers, loss="sampled", fanout=1).model.eval()
    assert len(list(exact_blocks(run.graph))) > 10
    with torch.no_grad():
        torch.testing.assert_close(in_blocks.encode(run.graph), run.model.eval().encode(run.graph))


def test_long_facts_are_not_evaluated_pair_by_pair():
    assert suits_blocks(random_graph([2, 9], 50, 30))
    assert not suits_blocks(Hypergraph(torch.arange(101)[None], 101))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_step_repeats_exactly_and_both_backends_take_the_same_one(threads, backend):
    threads(3)
    sampling = {"loss": "sampled", "negatives": 16, "fanout": 4, "gradient_fanout": 2}
    found = []
    for name in "native", backend:
        with ops.use_backend(name):
            run = trainer(torch.device("cpu"), **NO_DROPOUT, **sampling, chunk_size=8)
            torch.manual_seed(0)
            _, gradients = run.step.gradients(next(run.batches(np.random.default_rng(0))))
        found.append((dense(gradients, run.optimizer.parameters), gradients["entities"].ids))
    exactly = {"rtol": 0, "atol": 0} if backend == "native" else {"rtol": 1e-3, "atol": 1e-5}
    torch.testing.assert_close(*found, **exactly)
