import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from python_tests.evidence.walks import GRAPHS, candidates, queries_of
from python_tests.ops.oracle import random_graph
from rhkh_ext import Facts, Hypergraph, ops
from rhkh_ext.evidence.parts import part_counts, reference
from rhkh_ext.graph.indexes import Indexes


@given(**GRAPHS, width=st.sampled_from([1, 19, 48]), hide=st.booleans())
def test_matches_reference_on_every_instruction_set(
    threads, arities, facts, entities, workers, width, hide
):
    graph = random_graph(arities, facts, entities)
    queries = queries_of(graph.facts, graph, hide).pick(slice(40))
    arguments = Indexes(graph), queries, candidates(queries, entities, width)
    threads(workers)
    expected = reference(*arguments)
    for isa in ops.available_isas():
        with ops.use_backend("native"), ops.use_isa(isa):
            torch.testing.assert_close(part_counts(*arguments), expected, rtol=1e-4, atol=1e-4)


def test_counts_the_parts_of_a_small_graph():
    """The query is (0, 1, ?). Entity 2 has met both given entities, and entity 3 only the first."""
    rows = [[0, 0, 4, 2], [0, 0, 5, 2], [0, 6, 1, 2], [0, 0, 4, 3]]
    graph = Hypergraph(torch.tensor(rows), 7)
    query = queries_of(Facts.from_padded([[0, 0, 1, 2]]), graph).pick(slice(2, 3))
    found = part_counts(Indexes(graph), query, torch.tensor([[2, 3, 4]]))[0]
    least, most = found[:, :4].expm1(), found[:, 4:8].expm1()
    assert least[0].tolist() == pytest.approx([1, 1, 30 / 2, 30 / 4], rel=1e-4)
    assert most[0].tolist() == pytest.approx([2, 2, 60 / 4, 60 / 4], rel=1e-4)
    assert found[:, 8].tolist() == [1, 0.5, 0]


@pytest.mark.parametrize("has_repeated_role", [False, True])
@given(seed=st.integers(0, 99))
def test_a_hidden_fact_is_not_counted(has_repeated_role, seed):
    rows = np.random.default_rng(seed).integers(5, size=(30, 4)) * [0, 1, 1, 1]
    if has_repeated_role:
        rows[:, 2:].sort(1)
    facts = Facts.from_padded(rows)
    if has_repeated_role:
        facts = Facts(facts.relations, facts.offsets, facts.entities, facts.positions.clip(max=1))
    graph, rest = Hypergraph(facts, 5, [3]), Hypergraph(facts[1:], 5, [3])
    ids = torch.arange(5).repeat(3, 1)
    hidden = part_counts(Indexes(graph), queries_of(facts[:1], graph, hide=True), ids)
    torch.testing.assert_close(hidden, part_counts(Indexes(rest), queries_of(facts[:1], rest), ids))
