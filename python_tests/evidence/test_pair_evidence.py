import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.evidence.walks import GRAPHS, assert_kernels_give, links_of, queries_of
from python_tests.ops.oracle import random_graph
from rhkh_ext import Hypergraph
from rhkh_ext.evidence.pairs import Pairs, pair_evidence, reference
from rhkh_ext.graph.indexes import Indexes


@given(**GRAPHS, limit=st.sampled_from([0, 9, 2048]))
@example(arities=[20, 3], facts=80, entities=4, workers=2, limit=2048)
def test_matches_reference_on_every_instruction_set(
    threads, arities, facts, entities, workers, limit
):
    graph = random_graph(arities, facts, entities)
    arguments = Indexes(graph), queries_of(graph.facts, graph), limit
    threads(workers)
    assert_kernels_give(reference(*arguments), lambda: pair_evidence(*arguments))


def test_a_key_belongs_to_one_given_entity_and_one_answer():
    graph = Hypergraph(torch.tensor([[0, i % 2, 2 + i, 20 + i % 3] for i in range(12)]), 23)
    found = pair_evidence(Indexes(graph), queries_of(graph.facts, graph))
    first, second, third = (
        {link[:2] for link in links_of(found, 3 * fact + 2)} for fact in range(3)
    )
    assert {answer for answer, _ in first} == {20, 21, 22}
    assert (len(first), len(first & second), len(first & third)) == (6, 0, 3)
    assert not links_of(found, 1)  # no entity recurs in that column


def test_binary_facts_have_no_pairs():
    assert Pairs.unfitted(Indexes(random_graph([2, 2], 200, 5))) is None
