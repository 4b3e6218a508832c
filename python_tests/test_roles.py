"""Facts whose roles vary: gaps, repeated roles and qualifiers."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from python_tests.evidence.walks import assert_kernels_give, links_of, queries_of
from python_tests.models.cases import NAMES, recipe, shaken
from rhkh_ext import Facts, Hypergraph, Settings
from rhkh_ext.data import Vocabulary, distinct
from rhkh_ext.data.facts import offsets_of
from rhkh_ext.evaluation import KnownAnswers, Ranker
from rhkh_ext.evidence import overlaps, pairs, paths, peers
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import key_terms
from rhkh_ext.models import MODELS, build_model

NAMED = Vocabulary(
    [f"e{i}" for i in range(6)],
    ["P1", "P2"],
    [4, 3],
    [["subject", "object", "P7", "P8"], ["subject", "object", "P7"]],
    qualifiers=["P7", "P8"],
)


def facts_of(rows):
    """Each row is a relation and a list of (role, entity) pairs."""
    roles, entities = np.array([pair for _, items in rows for pair in items]).T.copy()
    offsets = offsets_of([len(items) for _, items in rows])
    return Facts(np.array([relation for relation, _ in rows]), offsets, entities, roles)


def random_graph(seed, count=150):
    random, rows = np.random.default_rng(seed), []
    for relation in random.integers(2, size=count).tolist():
        items = random.integers([NAMED.arities[relation], 6], size=(random.integers(2, 5), 2))
        rows.append((relation, items.tolist()))
    return Hypergraph(distinct(facts_of(rows)), 6, NAMED.arities, vocabulary=NAMED)


def answers_by_query(facts):
    """Lists each position's query, and maps each query to its answers."""
    queries, answers = [], {}
    for relation, start, end in zip(
        facts.relations, facts.offsets, facts.offsets[1:], strict=False
    ):
        items = list(zip(facts.roles[start:end], facts.entities[start:end].tolist(), strict=True))
        for place, (role, entity) in enumerate(items):
            queries.append((relation, role, *sorted(items[:place] + items[place + 1 :])))
            answers.setdefault(queries[-1], set()).add(entity)
    return queries, answers


def test_a_pair_that_occurs_twice_never_hashes_like_another_pair():
    slots, entities = torch.cartesian_prod(torch.arange(64), torch.arange(-1, 512)).T
    terms = key_terms(slots, entities)
    assert not any(torch.isin(count * terms, terms).any() for count in (0, 2, 3, 4))


@example(seed=52)
@given(seed=st.integers(0, 99))
def test_known_answers_and_known_overlaps_ignore_the_order_of_pairs(seed):
    graph = random_graph(seed)
    queries, answers = answers_by_query(graph.facts)
    asked = queries_of(graph.facts, graph)
    offsets, ids = KnownAnswers(graph.facts, graph).answers(asked.keys)
    expected = [answers[query] for query in queries]
    assert [set(part.tolist()) for part in ids.split(offsets.diff().tolist())] == expected

    seen = overlaps.sightings(graph.index, asked, 10**4)
    is_known = seen.known > 0
    found = [
        set(seen.candidates[is_known & (seen.queries == i)].tolist()) for i in range(asked.size)
    ]
    assert found == expected


@given(seed=st.integers(0, 99))
def test_the_evidence_kernels_match_their_references(seed):
    graph = random_graph(seed)
    asked = queries_of(graph.facts, graph, hide=True).pick(slice(40))
    for module, op, arguments in (
        (overlaps, overlaps.overlap_evidence, (Indexes(graph), asked, 200)),
        (paths, paths.path_evidence, (Indexes(graph), asked, 3, 100, 1)),
        (peers, peers.peer_evidence, (Indexes(graph), asked, 64, 500)),
        (pairs, pairs.pair_evidence, (Indexes(graph), asked, 500)),
    ):
        assert_kernels_give(module.reference(*arguments), lambda: op(*arguments))  # noqa: B023


def test_a_peer_is_found_wherever_sorting_puts_the_entities_of_a_shared_role():
    # 2 goes with 1 and 3 goes with 1, so 3's other partners are candidates for 2.
    graph = Hypergraph(facts_of([(0, [(0, a), (0, b)]) for a, b in ((2, 1), (1, 3), (0, 3))]), 4)
    asked = queries_of(facts_of([(0, [(0, 2), (0, -1)])]), graph)
    found = peers.peer_evidence(Indexes(graph), asked)
    assert sorted((c, root) for c, _, _, root in links_of(found, 0)) == [(0, 0.5), (1, 0.5)]


def model_of(name, graph, **changes):
    model, selection = recipe(name)
    settings = {**MODELS[model].presets.get("default", {}), "dim": 12, **selection, **changes}
    torch.manual_seed(0)
    return build_model(MODELS[model], graph, Settings().replace(settings)).eval()


@pytest.mark.parametrize("name", ["rhkh", *NAMES])
@pytest.mark.parametrize("scoring", ["target", "full"])
def test_scores_follow_roles_and_not_places(name, scoring):
    graph = random_graph(0)
    ranker = Ranker(shaken(model_of(name, graph)), graph, scoring)
    items = [(0, 1), (2, -1), (2, 4), (3, 5)]
    other_role = [(0, 1), (2, -1), (3, 4), (3, 5)]
    new_qualifier = [(0, 1), (1, -1), (3 + 1, 4)]  # P8 is not among P2's columns
    rows = [(0, items), (0, items[::-1]), (0, other_role), (1, new_qualifier)]
    scores, ids = ranker.topk(facts_of(rows), 6)[:2]
    scores = scores.gather(1, ids.argsort(1))
    torch.testing.assert_close(scores[0], scores[1], rtol=1e-4, atol=1e-4)
    assert name == "m-distmult" or not torch.allclose(scores[0], scores[2], atol=1e-4)
    assert scores[3].isfinite().all()


def test_a_qualifier_starts_with_one_vector_in_every_relation():
    roles = model_of("rhkh", random_graph(0)).role_vectors()
    p7_in_p1, p8_in_p1, p7_in_p2, p7_alone, p8_alone = roles[[2, 3, 6, 7, 8]]
    assert torch.equal(p7_in_p1, p7_in_p2) and torch.equal(p7_in_p1, p7_alone)
    assert torch.equal(p8_in_p1, p8_alone) and not torch.equal(p7_alone, p8_alone)
