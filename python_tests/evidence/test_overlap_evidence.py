from collections import Counter

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.evidence.walks import GRAPHS, assert_kernels_give, many_and_one, questions_of
from python_tests.ops.oracle import random_graph
from rhkh_ext import ops
from rhkh_ext.data import Facts
from rhkh_ext.evidence.overlaps import overlap_evidence, reference
from rhkh_ext.evidence.paths import path_evidence
from rhkh_ext.graph.hypergraph import Hypergraph

LAST = slice(2, None, 3)  # positions of ternary facts


def links_of(found, query):
    """{(entity, its slot in the fact, shared positions): count}"""
    some = slice(*found.link_offsets[query : query + 2].tolist())
    patterns = found.link_patterns[some]
    columns = found.candidates[found.link_candidates[some]], found.slots[patterns]
    counts = Counter()
    for *key, count in zip(*columns, found.shared[patterns], found.link_counts[some], strict=True):
        counts[tuple(map(int, key))] += int(count)
    return counts


@given(**GRAPHS, limit=st.sampled_from([0, 5, 40, 2048]), hide=st.booleans())
@example(arities=[67, 2], facts=40, entities=300, limit=500, hide=True, workers=2)
def test_matches_reference_on_every_instruction_set(
    threads, arities, facts, entities, limit, hide, workers
):
    graph = random_graph(arities, facts, entities)
    index, questions = graph.index, questions_of(graph.facts, graph, hide).pick(slice(20))
    expected = reference(index, questions, limit)
    threads(workers)
    assert_kernels_give(expected, lambda: overlap_evidence(index, questions, limit))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_worked_example(backend):
    # Relation 0 has slots 0 to 2, and relation 1 has slots 3 and 4.
    rows = [[0, 0, 1, 2], [0, 0, 3, 2], [0, 0, 4, 2], [1, 5, 1, -1], [1, 6, 7, -1]]
    graph = Hypergraph(torch.tensor(rows), 8)
    with ops.use_backend(backend):
        seen, hidden = (
            links_of(overlap_evidence(graph.index, questions), 2)  # 0(0, 1, ?)
            for questions in (questions_of(graph.facts, graph, hide) for hide in (False, True))
        )
    own = {(0, -1, 0): 1, (1, -1, 0): 1}
    assert hidden == own | {(2, 2, 1): 2, (3, 1, 1): 1, (4, 1, 1): 1, (5, 3, 1): 1}
    assert seen == hidden | {(2, 2, 2): 1}


def test_a_pattern_tells_apart_places_but_not_entities():
    rows = [[0, 0, 1, 2], [0, 3, 4, 5], [0, 7, 6, 8]]
    graph = Hypergraph(torch.tensor(rows), 9)
    asked = Facts.from_padded([[0, 0, 1, 0], [0, 3, 4, 0], [0, 6, 7, 0]])
    found = overlap_evidence(graph.index, questions_of(asked, graph).pick(LAST))
    first, renamed, swapped = found.keys[found.slots >= 0]
    assert first == renamed != swapped


@given(limit=st.sampled_from([10, 300]), seed=st.integers(0, 99))
def test_a_query_ignores_its_batch_and_its_answer(limit, seed):
    index, questions, alone = many_and_one(seed)
    together = overlap_evidence(index, questions, limit)
    assert links_of(overlap_evidence(index, alone, limit), 0) == links_of(together, seed)


def test_a_hub_is_sampled_evenly_and_after_the_rare_entity():
    spokes = torch.arange(2, 20_002)
    hub = torch.stack([spokes * 0, spokes * 0, spokes, spokes], 1)
    graph = Hypergraph(torch.cat([hub, torch.tensor([[0, 0, 1, 7]])]), 20_002, lazy=True)
    asked = questions_of(Facts.from_padded([[0, 0, 1, 0]]), graph).pick(LAST)
    found = overlap_evidence(graph.index, asked, 900)
    assert links_of(found, 0)[7, 2, 2] == 1
    assert 290 < len(found.candidates) <= 302
    assert 8000 < found.candidates.float().mean() < 12_000


@pytest.mark.parametrize(
    ("column", "value", "error"),
    [("entities", 9, IndexError), ("ends", 99, IndexError), ("opens", 99, ValueError)],
)
@pytest.mark.parametrize("op", [overlap_evidence, path_evidence])
def test_refuses_what_would_read_out_of_bounds(op, column, value, error):
    graph = random_graph([2], 5, 9)
    questions = questions_of(graph.facts, graph)
    wrong = questions._replace(**{column: torch.full_like(getattr(questions, column), value)})
    with pytest.raises(error, match=op.__name__):
        op(graph.index, wrong)
