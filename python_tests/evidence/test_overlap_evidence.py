import math
from collections import Counter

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
from rhkh_ext import ops
from rhkh_ext.data import Facts
from rhkh_ext.evidence.overlaps import overlap_evidence, reference, sightings
from rhkh_ext.evidence.paths import path_evidence
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.graph.indexes import Indexes

LAST = slice(2, None, 3)  # positions of ternary facts


@given(**GRAPHS, limit=st.sampled_from([0, 5, 40, 2048]), hide=st.booleans())
@example(arities=[67, 2], facts=40, entities=300, limit=500, hide=True, workers=2)
def test_matches_reference_on_every_instruction_set(
    threads, arities, facts, entities, limit, hide, workers
):
    graph = random_graph(arities, facts, entities)
    index, queries = Indexes(graph), queries_of(graph.facts, graph, hide).pick(slice(20))
    expected = reference(index, queries, limit)
    threads(workers)
    assert_kernels_give(expected, lambda: overlap_evidence(index, queries, limit))


def test_a_worked_example():
    # Relation 0 has slots 0 to 2, and relation 1 has slots 3 and 4.
    rows = [[0, 0, 1, 2], [0, 0, 3, 2], [0, 0, 4, 2], [1, 5, 1, -1], [1, 6, 7, -1]]
    graph = Hypergraph(torch.tensor(rows), 8)

    def counted(hide):
        """Counts each (entity, its slot in the fact, shared positions) for the query 0(0, 1, ?)."""
        seen = sightings(graph.index, queries_of(graph.facts, graph, hide).pick(slice(2, 3)))
        return Counter(
            map(tuple, torch.stack([seen.candidates, seen.slots, seen.shared], 1).tolist())
        )

    own = {(0, -1, 0): 1, (1, -1, 0): 1}
    assert counted(True) == own | {(2, 2, 1): 2, (3, 1, 1): 1, (4, 1, 1): 1, (5, 3, 1): 1}
    assert counted(False) == dict(counted(True)) | {(2, 2, 2): 1}
    links = links_of(overlap_evidence(Indexes(graph), queries_of(graph.facts, graph, True)), 2)
    assert {c: math.exp(log) for c, _, _, log in links} == pytest.approx(
        {0: 1, 1: 1, 2: 2, 3: 1, 4: 1, 5: 1}
    )


def test_a_pattern_tells_apart_places_but_not_entities():
    rows = [[0, 0, 1, 2], [0, 3, 4, 5], [0, 7, 6, 8]]
    graph = Hypergraph(torch.tensor(rows), 9)
    asked = Facts.from_padded([[0, 0, 1, 0], [0, 3, 4, 0], [0, 6, 7, 0]])
    found = overlap_evidence(Indexes(graph), queries_of(asked, graph).pick(LAST))
    first, renamed, swapped = (links_of(found, query)[-1][1] for query in range(3))
    assert first == renamed != swapped


@given(limit=st.sampled_from([10, 300]), seed=st.integers(0, 99))
def test_a_query_ignores_its_batch_and_its_answer(limit, seed):
    index, queries, alone = many_and_one(seed)
    together = overlap_evidence(index, queries, limit)
    assert links_of(overlap_evidence(index, alone, limit), 0) == links_of(together, seed)


def test_a_hub_is_sampled_evenly_and_after_the_rare_entity():
    spokes = torch.arange(2, 20_002)
    hub = torch.stack([spokes * 0, spokes * 0, spokes, spokes], 1)
    graph = Hypergraph(torch.cat([hub, torch.tensor([[0, 0, 1, 7]])]), 20_002, lazy=True)
    asked = queries_of(Facts.from_padded([[0, 0, 1, 0]]), graph).pick(LAST)
    found = overlap_evidence(Indexes(graph), asked, 900)
    candidates = found.unpacked().candidates
    assert candidates[:3].tolist() == [1, 0, 7]
    assert 290 < len(candidates.unique()) <= 302
    assert 8000 < candidates.float().mean() < 12_000


@pytest.mark.parametrize("column", ["entities", "begins", "ends", "opens", "slots", "hidden"])
@pytest.mark.parametrize("value", [-2, 99])
@pytest.mark.parametrize("op", [overlap_evidence, path_evidence])
def test_refuses_what_would_read_out_of_bounds(op, column, value):
    graph = random_graph([2], 5, 9)
    queries = queries_of(graph.facts, graph)
    wrong = queries._replace(**{column: torch.full_like(getattr(queries, column), value)})
    with ops.use_backend("native"), pytest.raises(ValueError, match=op.__name__):
        op(Indexes(graph), wrong)
