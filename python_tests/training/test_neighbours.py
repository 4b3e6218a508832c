import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from python_tests.ops.oracle import assert_matches_reference, normal, random_graph
from python_tests.training.worlds import trainer
from rhkh_ext import ops
from rhkh_ext.graph import neighbours
from rhkh_ext.graph.neighbours import exact_blocks, sample_neighbours


@given(arities=st.lists(st.integers(2, 10), min_size=1, max_size=3), facts=st.integers(0, 50))
def test_a_block_gives_its_rows_of_the_whole_aggregation(hardware, arities, facts):
    graph = random_graph(arities, facts, 30, device=hardware)
    entities, roles = normal(30, 9, device=hardware), normal(graph.num_slots, 9, device=hardware)
    wanted = torch.tensor([7, 0, 29], device=hardware)
    sources, (block,) = sample_neighbours(graph, wanted, 1, fanout=1000)
    torch.testing.assert_close(
        ops.rhnn_aggregate(entities[sources], roles, block),
        ops.rhnn_aggregate(entities, roles, graph)[wanted],
        atol=1e-4,
        rtol=1e-4,
    )
    assert_matches_reference(lambda e, r: ops.rhnn_aggregate(e, r, block), entities[sources], roles)


def test_a_hub_is_sampled_within_the_fanout_and_without_bias():
    torch.manual_seed(0)
    graph = random_graph([3], 40, 30)
    hub = torch.tensor([0])

    def weight_by_sender(fanout):
        sources, (block,) = sample_neighbours(graph, hub, 1, fanout)
        assert len(block.rows) <= 3 * fanout
        return torch.zeros(30).index_add(0, sources[block.senders], block.weights)

    assert graph.degrees[0] > 20
    mean = torch.stack([weight_by_sender(7) for _ in range(600)]).mean(0)
    torch.testing.assert_close(mean, weight_by_sender(1000), rtol=0.2, atol=0)


@pytest.mark.parametrize("layers", [1, 2])
def test_evaluation_in_blocks_is_exact(hardware, monkeypatch, layers):
    monkeypatch.setattr(neighbours, "MESSAGES_CHUNK", 500)
    run = trainer(hardware, layers=layers)
    in_blocks = trainer(hardware, layers=layers, loss="sampled", fanout=1).model.eval()
    assert len(list(exact_blocks(run.graph))) > 10
    with torch.no_grad():
        torch.testing.assert_close(in_blocks.encode(run.graph), run.model.eval().encode(run.graph))
