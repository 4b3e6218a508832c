"""Every way of asking the combined ranker sees the same scores."""

import numpy as np
import pytest
import torch

from python_tests.evidence.walks import queries_of, random_sources
from python_tests.ops.oracle import random_graph
from python_tests.training.trainers import PLAIN
from rhkh_ext import Facts, Hypergraph, Settings, ops
from rhkh_ext.data import distinct
from rhkh_ext.evaluation import KnownAnswers, Ranker, chunks
from rhkh_ext.evidence import Evidence, EvidenceRanker
from rhkh_ext.evidence.combiner import Combiner
from rhkh_ext.evidence.network import FOLDS, Networks
from rhkh_ext.evidence.shortlist import candidate_width
from rhkh_ext.graph.indexes import Indexes
from rhkh_ext.graph.queries import query_keys
from rhkh_ext.models import MODELS

ENTITIES = 30
FACTS = distinct(random_graph([2, 3], 160, ENTITIES).facts)
TRAIN, HELD_OUT = FACTS[:70], FACTS[70:]
ROWS = TRAIN.padded().tolist()
GRAPH = Hypergraph(TRAIN, ENTITIES)


def ranker_of(device, length, model="rhkh", loss="softmax", valid=TRAIN[:0]):
    """The combiner has random weights and a shortlist of `length`. With 0 there is no combiner.

    With 1, a query that has several answers in the graph is a hub.
    """
    torch.manual_seed(0)
    indexes = Indexes(GRAPH)
    sources = random_sources(indexes)
    evidence = Evidence(sources, torch.linspace(0.3, 1, len(sources)).double())
    if length:
        networks = Networks.of_zeros(FOLDS, candidate_width(sources), GRAPH.num_slots, 16)
        networks.weights.normal_(0, 0.1)
        evidence.combiner = Combiner(networks, length)
        evidence.hub_combiner = Combiner(networks._replace(weights=-networks.weights), 6 * length)
    evidence = Evidence.from_state(evidence.state())
    network = MODELS[model](GRAPH, Settings(**PLAIN | {"dim": 9, "loss": loss})).to(device)
    return EvidenceRanker(Ranker(network, GRAPH), evidence, indexes, valid)


def opened(facts):
    """A query for each position."""
    queries = facts[facts.owners]
    queries.entities[queries.offsets[:-1] + facts.positions] = -1
    return queries


def all_scores(ranker, facts, known=None):
    best = ranker.topk(opened(facts), ENTITIES, known, include_known=True)
    return best.scores.gather(1, best.ids.argsort(1))


@pytest.mark.parametrize("length", [0, 1, 6, 48])
@pytest.mark.parametrize(
    ("model", "loss", "backend"),
    [
        ("rhkh", "softmax", "native"),
        ("rhkh", "softmax", "torch"),
        ("rhkh", "bce", "native"),
        ("m-transh", "softmax", "native"),
    ],
)
def test_predictions_have_the_order_and_chances_that_evaluation_sees(
    hardware, length, model, loss, backend
):
    facts, known = FACTS[66:82], KnownAnswers(FACTS, GRAPH)  # the first four are in the graph
    answers = torch.tensor(facts.entities)[:, None]
    with ops.use_backend(backend):
        ranker = ranker_of(hardware, length, model, loss)
        scores, found = all_scores(ranker, facts), ranker.survey(facts, known)
        new = ranker.topk(opened(facts), ENTITIES, known)
        few = ranker.topk(opened(facts), 4, known, candidates=torch.arange(0, ENTITIES, 3))
        alone = Ranker(ranker.model, GRAPH).rank(facts, known)
        assert ranker.rank(facts[:0])[0].shape == (0,)

    # No held-out fact changes a score.
    is_new = new.ids >= 0
    torch.testing.assert_close(new.scores[is_new], scores.gather(1, new.ids.clamp(min=0))[is_new])
    own = scores.gather(1, answers)
    assert (found.shifted.best >= 1 + (new.scores > own + 1e-5).sum(1)).all()
    assert (found.shifted.worst <= 1 + (new.scores > own - 1e-5).sum(1)).all()
    assert torch.equal(found.plain.best, alone[0])

    close = {"rtol": 1e-3, "atol": 1e-5}
    torch.testing.assert_close(new.probabilities, new.scores.softmax(1), **close)
    chances = torch.cat([own, new.scores], 1).softmax(1).double()
    torch.testing.assert_close(found.shifted.log_probability.exp(), chances[:, 0], **close)
    torch.testing.assert_close(found.shifted.confidence, chances.amax(1), **close)
    for row, ids in zip(few.ids.tolist(), new.ids.tolist(), strict=True):
        assert [i for i in row if i >= 0] == [i for i in ids if i >= 0 and i % 3 == 0][:4]


def test_a_valid_fact_is_ranked_by_the_network_that_was_fitted_without_it():
    ranker, facts = ranker_of("cpu", 48, valid=HELD_OUT[:10]), HELD_OUT[:12]
    before = ranker.survey(facts).shifted.log_probability
    ranker.evidence.combiner.networks.weights[1] += 0.1
    changed = (ranker.survey(facts).shifted.log_probability != before).numpy()
    assert np.array_equal(changed, (facts.owners % 2 == 1) | (facts.owners >= 10))


def test_only_a_hub_gets_the_longer_shortlist():
    ranker, keys = ranker_of("cpu", 1), query_keys(HELD_OUT, GRAPH)
    before = all_scores(ranker, HELD_OUT)
    ranker.evidence.hub_combiner = None
    changed = (all_scores(ranker, HELD_OUT) != before).sum(1)
    is_hub = (keys[:, None] == query_keys(TRAIN, GRAPH)).sum(1) > 1
    assert torch.equal(changed > 0, is_hub) and changed.max() == 6


def test_a_network_learns_only_the_answers_of_its_own_fold():
    valid = Facts.from_padded([[0, 29, answer] for answer in range(6)])
    valid = valid[~np.isin(valid.entities[1::2], [b for r, a, b, _ in ROWS if (r, a) == (0, 29)])]
    ranker = ranker_of("cpu", 48, valid=valid)

    def siblings(chunk):
        _, labels, _ = ranker.examples(chunk, 48, torch.tensor(valid.owners % FOLDS))
        second = chunk.copies.numbers == 1
        ids = ranker.shortlist(chunk, 48)[1].ids[labels.owners[second]]
        return ids[labels.is_sibling[second]]

    (found,) = ranker.map(siblings, valid, KnownAnswers(valid, GRAPH))
    assert sorted(found.tolist()) == valid.entities[1::2][2::2].tolist() != []


def test_a_hidden_fact_gives_itself_no_evidence():
    ranker, rest = ranker_of("cpu", 0), Hypergraph(TRAIN[1:], ENTITIES, GRAPH.arities)
    number = [source.name for source in ranker.evidence.sources].index("overlaps")
    ranker.evidence = Evidence([ranker.evidence.sources[number]], torch.ones(1).double())
    hidden = ranker.survey(TRAIN[:1], hidden=np.array([0])).shifted.score
    assert not torch.allclose(hidden, ranker.survey(TRAIN[:1]).shifted.score)
    ranker.indexes = Indexes(rest)
    torch.testing.assert_close(hidden, ranker.survey(TRAIN[:1]).shifted.score)


@pytest.mark.parametrize(("most", "many"), [(2, 1024), (256, 1024), (256, 0)])
@pytest.mark.parametrize("length", [0, 1, 6, 48])
def test_copies_of_a_query_are_scored_once_with_the_same_results(
    hardware, monkeypatch, length, most, many
):
    """Valid holds some of the answers, and the last facts are not known and come twice."""
    ranker, known = (
        ranker_of(hardware, length, valid=HELD_OUT[:40]),
        KnownAnswers(FACTS[:-40], GRAPH),
    )

    asked = Facts.concatenate([FACTS, FACTS[-40:]])

    def results():
        alone = Ranker(ranker.model, GRAPH).rank(asked, known)
        best = [
            ranker.topk(facts, 8, known, include_known=True) for facts in (asked, opened(asked))
        ]
        return alone, ranker.survey(asked, known), best, ranker.topk(asked, 8, known)

    def scored():
        return sum(ranker.map(lambda chunk: chunk.queries.size, asked, known))

    monkeypatch.setattr(chunks, "MAX_COPIES", 1)
    expected, before = results(), scored()
    monkeypatch.setattr(chunks, "MAX_COPIES", most)
    monkeypatch.setattr(chunks, "MANY_ANSWERS", many)
    torch.testing.assert_close(results(), expected, rtol=1e-5, atol=1e-5)
    assert scored() < 0.95 * before


def test_two_gaps_of_one_fact_are_different_queries():
    ranker, facts = ranker_of("cpu", 0).alone, FACTS[FACTS.relations == 1][:1]
    facts.entities[:2] = -1
    apart = [ranker.topk(facts, 5, places=np.array([place])).ids for place in range(2)]
    assert torch.equal(ranker.topk(facts, 5).ids, torch.cat(apart))
    assert not torch.equal(*apart)


def test_asking_afresh_changes_nothing_where_no_answer_is_known():
    ranker, known = ranker_of("cpu", 6), KnownAnswers(TRAIN, GRAPH)
    places = np.flatnonzero(known.find(query_keys(HELD_OUT, GRAPH)) < 0)
    found = (ranker.survey(HELD_OUT, known, places=places, afresh=on) for on in (False, True))
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_more_effort_takes_smaller_chunks_and_no_more_memory(monkeypatch):
    ranker = ranker_of("cpu", 6)
    paths = next(source for source in ranker.evidence.sources if source.name == "paths")
    monkeypatch.setattr("rhkh_ext.evidence.ranker.LINKS_CHUNK", 160 * paths.max_links)
    paths.options["limit"] *= 16
    assert max(ranker.map(lambda chunk: chunk.queries.size, HELD_OUT, None)) == 10
    one = queries_of(TRAIN, GRAPH).pick(slice(1))
    assert len(paths.links(ranker.indexes, one).items) == paths.max_links
