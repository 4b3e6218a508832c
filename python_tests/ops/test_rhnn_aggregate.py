import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.ops.oracle import assert_matches_reference, normal, random_graph, widths
from rhkh_ext import ops
from rhkh_ext.graph.hypergraph import Hypergraph


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_figure_4_by_hand(device, backend):
    # r1(e1, e2, e3), r2(e2, e5, e4, e3), r3(e1, e5, e2); e0 is in no fact.
    facts = torch.tensor([[0, 1, 2, 3, -1], [1, 2, 5, 4, 3], [2, 1, 5, 2, -1]])
    graph = Hypergraph(facts, 6).to(device)
    assert graph.degrees.tolist() == [0, 2, 3, 2, 1, 2]
    entities = torch.tensor([[9.0, 9, 9], [1, 1, 1], [1, 0, 0], [0, 1, 0], [2, 2, 2], [0, 0, 1]])
    roles = torch.arange(30.0).view(10, 3)  # r11 = (0, 1, 2), r12 = (3, 4, 5), ...
    with ops.use_backend(backend):
        got = ops.rhnn_aggregate(entities.to(device), roles.to(device), graph).cpu()

    # e2, e3 and e5 are one-hot, so they turn a role left by 0, 1 and 2 places.
    e2_r12, e3_r13, e5_r32, e2_r33 = torch.tensor(
        [[3, 4, 5], [7, 8, 6], [26, 24, 25], [27, 28, 29]]
    )
    e2_r21, e5_r22, e3_r24 = torch.tensor([[9, 10, 11], [14, 12, 13], [19, 20, 18]])
    root2, root3 = 2**0.5, 3**0.5
    torch.testing.assert_close(got[0], torch.zeros(3))
    torch.testing.assert_close(
        got[1], ((e2_r12 + e2_r33) / root3 + (e3_r13 + e5_r32) / root2) / root2
    )
    torch.testing.assert_close(got[4], e2_r21 / root3 + (e5_r22 + e3_r24) / root2)


def test_an_entity_twice_in_a_fact_hears_itself_and_has_degree_one(device):
    graph = Hypergraph(torch.tensor([[0, 0, 0]]), 1).to(device)
    entity, roles = normal(1, 6, device=device), normal(2, 6, device=device)
    expected = ops.circular_correlation(entity, roles).sum(0, keepdim=True)
    torch.testing.assert_close(ops.rhnn_aggregate(entity, roles, graph), expected)


@given(
    arities=st.lists(st.integers(2, 11), min_size=1, max_size=4),
    facts=st.integers(0, 60),
    entities=st.integers(1, 40),
    d=widths,
    spectral=st.booleans(),
)
@example(arities=[2, 3], facts=3000, entities=900, d=18, spectral=False)  # rows in many pieces
@example(arities=[67, 2], facts=20, entities=90, d=5, spectral=False)
def test_matches_reference(device, arities, facts, entities, d, spectral):
    graph = random_graph(arities, facts, entities, device=device)
    assert_matches_reference(
        lambda e, r: ops.rhnn_aggregate(e, r, graph, spectral=spectral),
        normal(entities, d, device=device),
        normal(graph.num_slots, d, seed=1, device=device),
    )


def test_the_sum_takes_rows_that_are_too_wide_for_our_fft(device):
    with ops.use_backend("auto"):
        test_matches_reference.hypothesis.inner_test(device, [3], 9, 5, 515, False)


def test_plans_grow_linearly_with_arity():
    graph = Hypergraph(torch.arange(1001)[None], 1001)
    assert sum(len(plans.forward[2]) for plans in graph.plans) == 3 * 1000


def test_refuses_tables_that_do_not_fit_the_graph(device):
    graph = random_graph([2], 5, 4, device=device)
    with pytest.raises(ValueError, match=r"entities has shape \(3, 8\)"):
        ops.rhnn_aggregate(normal(3, 8, device=device), normal(2, 8, device=device), graph)
    with pytest.raises(ValueError, match=r"roles has shape \(1, 8\)"):
        ops.rhnn_aggregate(normal(4, 8, device=device), normal(1, 8, device=device), graph)


@pytest.mark.parametrize(
    ("rows", "arities", "message"),
    [
        ([[0, 0, 4]], None, "entity id 4"),
        ([[0, 0, -2]], None, "entity id -2"),
        ([[-1, 0, 1]], None, "relation id -1"),
        ([[1, 0, 1]], None, "relation 0 has no fact"),
        ([[1, 0, 1]], [2], "relation id 1"),
        ([[0, 0, 1]], [3], "has arity 3"),
        ([[0, 0, -1]], None, "below 2"),
        ([[0, 0, -1, 1]], None, "padding before"),
        ([[0, 0, 1, -1], [0, 0, 1, 2]], None, "fact 1 has 3"),
        ([[0.0, 0, 1]], None, "integer"),
    ],
)
def test_graph_refuses_bad_facts(rows, arities, message):
    with pytest.raises(ValueError, match=message):
        Hypergraph(torch.tensor(rows), 4, arities)
