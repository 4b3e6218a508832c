"""The ops that sum, describe and fit the links of all sources."""

import copy
import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.evidence.walks import GRAPHS, queries_of, random_sources
from python_tests.ops.oracle import random_graph
from rhkh_ext import Hypergraph, ops
from rhkh_ext.data import distinct
from rhkh_ext.evidence import weights
from rhkh_ext.evidence.fitting import fit_sources
from rhkh_ext.evidence.overlaps import Overlaps
from rhkh_ext.evidence.scoring import OTHERS, describe_candidates, sum_links
from rhkh_ext.graph.indexes import Indexes


def everything(indexes, queries, sources):
    """Gives the sums, the descriptions and the weights after two steps."""
    sources, total = copy.deepcopy(sources), indexes.graph.num_entities
    states = weights.initial_states(sources)
    for _ in range(2):
        links = [source.links(indexes, queries) for source in sources]
        shifts = sum_links(sources, links, torch.linspace(0.3, 1, len(sources)))
        ids = torch.arange(-1, total).expand(queries.size, -1)
        described = describe_candidates(indexes, queries, sources, links, ids)
        weights.fit_links(indexes, queries, sources, links, states)
    return shifts, described, [source.tables for source in sources]


@given(**GRAPHS | {"facts": st.integers(1, 80)}, hide=st.booleans())
@example(arities=[2, 3, 4] * 3, facts=300, entities=8, workers=2, hide=True)
def test_match_their_references_on_every_instruction_set(
    threads, monkeypatch, arities, facts, entities, workers, hide
):
    monkeypatch.setattr(weights, "NEGLIGIBLE", 0)
    graph = random_graph(arities, facts, entities)
    indexes = Indexes(graph)
    arguments = (
        indexes,
        queries_of(graph.facts, graph, hide).pick(slice(20)),
        random_sources(indexes),
    )
    with ops.use_backend("torch"):
        expected = everything(*arguments)
    threads(workers)
    for isa in ops.available_isas():
        with ops.use_backend("native"), ops.use_isa(isa):
            torch.testing.assert_close(everything(*arguments), expected, rtol=1e-3, atol=1e-3)


def test_fitting_gives_the_same_bits_with_any_number_of_threads(threads):
    indexes, found = Indexes(random_graph([2, 3], 400, 50)), []
    for count in 1, 2, 9:
        threads(count)
        found.append([source.tables for source in fit_sources(indexes, 0)])
    torch.testing.assert_close(found[1:], [found[0]] * 2, rtol=0, atol=0)


def test_a_step_follows_the_gradient_of_the_masked_softmax_over_all_entities(monkeypatch):
    monkeypatch.setattr(weights, "NEGLIGIBLE", 0)
    graph = Hypergraph(distinct(random_graph([2, 3], 60, 30).facts), 30)
    indexes, queries = Indexes(graph), queries_of(graph.facts, graph, hide=True)
    source = next(source for source in random_sources(indexes) if source.name == "overlaps")
    leaves = Overlaps([table.clone().requires_grad_() for table in source.tables], {})
    links = source.links(indexes, queries).unpacked()

    answers = torch.nn.functional.one_hot(graph.entities, 30).double()
    counts = (graph.slots[:, None] == graph.slots).double() @ answers
    sizes, singletons = (x.sum(1, keepdim=True) for x in (counts, counts == 1))
    floor = (sizes * (singletons / (sizes - singletons + 1)).clamp(*weights.NEWCOMERS) + 1) / 30
    logits = (
        (counts - answers + floor).log().index_put(links[:2], leaves.terms(links), accumulate=True)
    )
    is_known = (queries.keys[:, None] == queries.keys).double() @ answers > answers
    logits = logits.masked_fill(is_known, -math.inf)
    torch.nn.functional.cross_entropy(logits, graph.entities, reduction="sum").backward()

    weights.fit_links(
        indexes,
        queries,
        [source],
        [source.links(indexes, queries)],
        weights.initial_states([source]),
    )
    for table, leaf in zip(source.tables, leaves.tables, strict=True):
        step = leaf.grad / (source.initial_accumulator + leaf.grad.square()).sqrt()
        torch.testing.assert_close(table, leaf.detach() - step, rtol=1e-4, atol=1e-4)


def test_a_sampled_query_is_blind_to_its_own_fact(monkeypatch):
    monkeypatch.setattr(weights, "MAX_QUERIES", 100)
    rows = torch.arange(400).view(-1, 2)  # no entity is in two facts
    indexes = Indexes(Hypergraph(torch.nn.functional.pad(rows, (1, 0)), 400))
    sources, queries = fit_sources(indexes, 0), queries_of(indexes.graph.facts, indexes.graph)
    shifts = sum_links(
        sources, [s.links(indexes, queries) for s in sources], torch.ones(len(sources))
    )
    assert shifts.values.max() == 0 > shifts.values.min()  # it only learns that nothing repeats


@pytest.mark.parametrize("hide", [False, True])
def test_describes_a_worked_example(hide):
    # 0, 1 and 2 live somewhere, 0 and 1 also work, and 3 only works.
    rows = [[0, 0, 4], [0, 1, 4], [0, 2, 4], [1, 0, 5], [1, 1, 5], [1, 3, 5]]
    indexes = Indexes(graph := Hypergraph(torch.tensor(rows), 6))
    query, sources = queries_of(graph.facts, graph, hide).pick(slice(1)), random_sources(indexes)
    links = [source.links(indexes, query) for source in sources]
    described = describe_candidates(indexes, query, sources, links, torch.tensor([[0, 3, 4]]))
    expected = [
        [1 - hide, 2 - hide, 0, 1 / 3, 1 / 3],
        [0, 1, 0, 2 / 3, 2 / 3],
        [0, 3 - hide, 1, 0, 0],
    ]
    torch.testing.assert_close(described[0, :, -len(OTHERS) :], torch.tensor(expected))
