import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.evidence.walks import GRAPHS, candidates, queries_of
from python_tests.ops.oracle import random_graph
from rhkh_ext import Facts, Hypergraph, ops
from rhkh_ext.evidence.traits import reference, trait_inputs
from rhkh_ext.graph.indexes import Indexes


@given(
    **GRAPHS,
    width=st.sampled_from([1, 19, 48]),
    limit=st.sampled_from([1, 6, 128]),
    sample=st.sampled_from([1, 3, 32]),
    hide=st.booleans(),
)
@example(arities=[2, 3], facts=900, entities=50, workers=2, width=48, limit=40, sample=8, hide=True)
def test_matches_reference_on_every_instruction_set(
    threads, arities, facts, entities, workers, width, limit, sample, hide
):
    graph = random_graph(arities, facts, entities)
    index, queries = Indexes(graph), queries_of(graph.facts, graph, hide).pick(slice(40))
    arguments = index, queries, candidates(queries, entities, width), limit, sample
    threads(workers)
    expected = reference(*arguments)
    for isa in ops.available_isas():
        with ops.use_backend("native"), ops.use_isa(isa):
            torch.testing.assert_close(trait_inputs(*arguments), expected, rtol=1e-4, atol=1e-4)


def test_counts_the_rules_of_a_small_graph():
    """Entities 0 to 3 live in town 4. Two of them speak language 5, and one speaks 6."""
    rows = [[0, person, 4] for person in range(4)] + [[1, 1, 5], [1, 2, 5], [1, 3, 6]]
    graph = Hypergraph(torch.tensor(rows), 7)
    query = queries_of(Facts.from_padded([[1, 0, 5]]), graph).pick(slice(1, 2))
    found = trait_inputs(Indexes(graph), query, torch.tensor([[5, 6, 4, 1]]))[0].expm1() / 30
    assert found[:, 0].tolist() == pytest.approx([2 / 8, 1 / 8, 0, 0])
    assert found[:, 2].tolist() == pytest.approx([2 / 6, 1 / 6, 0, 0])
    assert found[:, 11].tolist() == pytest.approx([0, 0, 1, 0])  # only the town is a neighbour
    assert found[:, 13].tolist() == pytest.approx([0, 0, 0, 1 / 4])  # and entity 1 shares it


@given(seed=st.integers(0, 99))
def test_a_hidden_fact_makes_no_rule_and_no_edge(seed):
    graph = random_graph([2, 3], 60, 12, seed)
    rest = Hypergraph(graph.facts[1:], 12, graph.arities)
    first = graph.facts[:1]
    ids = torch.arange(12).repeat(len(first.entities), 1)
    hidden = trait_inputs(Indexes(graph), queries_of(first, graph, hide=True), ids)
    absent = trait_inputs(Indexes(rest), queries_of(first, rest), ids)
    counted = np.r_[0:5, 10, 11, 14]  # the other columns also weigh by degree
    torch.testing.assert_close(hidden[..., counted], absent[..., counted])


def test_a_fact_that_makes_one_edge_twice_can_be_hidden():
    """Entity 1 stands twice in one role, as it may in symmetric columns."""
    fact = Facts(*map(np.array, ([0], [0, 3], [0, 1, 1], [0, 1, 1])))
    graph = Hypergraph(fact, 2, [3])
    arguments = Indexes(graph), queries_of(fact, graph, hide=True), torch.arange(2).repeat(3, 1)
    assert not trait_inputs(*arguments).any()
    assert trait_inputs(arguments[0], queries_of(fact, graph), arguments[2]).any()
