import math
from functools import partial

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.evidence.walks import (
    GRAPHS,
    assert_kernels_give,
    links_of,
    many_and_one,
    queries_of,
)
from python_tests.ops.oracle import random_graph
from rhkh_ext import Facts, Hypergraph, ops
from rhkh_ext.evidence.paths import path_evidence, reference
from rhkh_ext.graph.indexes import Indexes


@given(**GRAPHS, hops=st.integers(2, 4), limit=st.sampled_from([0, 5, 40, 512]), hide=st.booleans())
@example(arities=[67, 2], facts=40, entities=300, workers=2, hops=3, limit=500, hide=True)
@example(arities=[2], facts=900, entities=20, workers=2, hops=4, limit=30, hide=True)
def test_matches_reference_on_every_instruction_set(
    threads, arities, facts, entities, workers, hops, limit, hide
):
    graph = random_graph(arities, facts, entities)
    index, queries = Indexes(graph), queries_of(graph.facts, graph, hide).pick(slice(20))
    threads(workers)
    for pooled in 0, 1:
        arguments = index, queries, hops, limit, pooled
        assert_kernels_give(reference(*arguments), partial(path_evidence, *arguments))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_worked_example(backend):
    # 0 reaches 3 through 1 and through 2, by the same slots. 3 leads on to 4.
    rows = [[0, 0, 1], [0, 0, 2], [1, 1, 3], [1, 2, 3], [2, 3, 4]]
    graph = Hypergraph(torch.tensor(rows), 5)
    with ops.use_backend(backend):
        seen, hidden = (
            links_of(path_evidence(Indexes(graph), queries, hops=3), 1)  # 0(0, ?)
            for queries in (queries_of(graph.facts, graph, hide) for hide in (False, True))
        )
    # Without 0(0, 1), only the way through 2 is left. 1 and 2 have degree 2, and 3 has 3.
    one_way = [(3, 2**-0.5), (1, 6**-0.5), (4, 6**-0.5)]
    assert sorted((c, pytest.approx(root**2)) for c, _, _, root in hidden) == sorted(one_way)
    features = math.log1p(1000 * 2**0.5) / 3, 2**0.25
    assert seen[0] == (3, hidden[0][1], *map(pytest.approx, features))
    assert len({key for _, key, *_ in hidden}) == 3


@given(limit=st.sampled_from([10, 300]), seed=st.integers(0, 99))
def test_a_query_ignores_its_batch_and_its_answer(limit, seed):
    index, queries, alone = many_and_one(seed)
    together = path_evidence(index, queries, limit=limit)
    assert links_of(path_evidence(index, alone, limit=limit), 0) == links_of(together, seed)


def test_a_hub_is_crossed_last_and_only_in_part():
    hub = [[0, 1, spoke] for spoke in range(4, 5000)]
    graph = Hypergraph(torch.tensor([[0, 0, 1], [0, 0, 2], [0, 2, 3], *hub]), 5000, lazy=True)
    asked = queries_of(Facts.from_padded([[0, 0, 0]]), graph).pick(slice(1, 2))
    found = path_evidence(Indexes(graph), asked, hops=2, limit=100).unpacked()
    assert found.candidates[0] == 3 and len(found.candidates) == 50
