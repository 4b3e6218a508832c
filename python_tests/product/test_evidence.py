import dataclasses
import math

import numpy as np
import pytest
import torch

import rhkh_ext
from python_tests.ops.oracle import normal, random_graph
from python_tests.product.small import TINY, named
from rhkh_ext import Batch, Facts, Settings, ops
from rhkh_ext.evaluation import KnownAnswers, Ranker
from rhkh_ext.evaluation import evidence as shifting
from rhkh_ext.models import MODELS
from rhkh_ext.models.evidence import Evidence
from rhkh_ext.ops.fact_index import Questions
from rhkh_ext.training import evidence as fitting

ENTITIES = 30


@pytest.fixture(scope="module")
def graph():
    graph = random_graph([2, 3], 60, ENTITIES)
    return rhkh_ext.Hypergraph(rhkh_ext.data.distinct(graph.facts), ENTITIES)


@pytest.fixture(scope="module")
def evidence(graph):
    return Evidence(graph, normal(4096, 2) / 2, beta=0.7)


@pytest.fixture(scope="module")
def copying(tmp_path_factory):
    """A run on pairs that stand in two relations, which a tiny model cannot memorise."""
    pairs = np.random.default_rng(0).integers(300, size=(500, 2))
    rows = [[name, f"a{a}", f"b{b}"] for a, b in pairs for name in ("knows", "likes")]
    return rhkh_ext.train(rows, out=tmp_path_factory.mktemp("copying") / "run", **TINY)


def dense(shifts):
    matrix = torch.zeros(len(shifts.offsets) - 1, ENTITIES)
    return matrix.index_put((shifts.owners, shifts.ids), shifts.values)


@pytest.mark.parametrize(
    ("model", "loss", "backend"),
    [
        ("rhkh", "softmax", "native"),
        ("rhkh", "softmax", "torch"),
        ("rhkh", "bce", "native"),
        ("m-transh", "softmax", "native"),
    ],
)
def test_every_question_sees_the_same_sum(
    graph, evidence, hardware, monkeypatch, model, loss, backend
):
    monkeypatch.setattr(shifting, "SCORES_AT_ONCE", {hardware.type: 1})
    facts, known = graph.facts[:12], KnownAnswers(graph.facts, graph.to(hardware))
    answers = torch.tensor(facts.entities)[:, None]
    network = MODELS[model](graph, Settings(dim=9, filters=2, loss=loss)).to(hardware)
    with ops.use_backend(backend):
        plain = Ranker(network)
        scores, ids = plain.topk(facts, ENTITIES)
        total = scores.gather(1, ids.argsort(1))
        total += dense(evidence.shifts(Questions.of(Batch.of(facts, graph))))
        ranker = plain.with_evidence(evidence)

        scores, ids = ranker.topk(facts, ENTITIES)
        torch.testing.assert_close(scores, total.gather(1, ids))
        assert torch.equal(ranker.rank(facts)[0], 1 + (ids == answers).nonzero()[:, 1])
        expected = total.log_softmax(1).gather(1, answers)[:, 0]
        torch.testing.assert_close(ranker.log_probabilities(facts), expected)

        some = torch.arange(0, ENTITIES, 3)
        for lists in some, some.expand(len(ids), -1):
            best = ranker.topk(facts, 10, candidates=lists)
            assert torch.equal(best[1], ids[ids % 3 == 0].view(-1, 10))
            torch.testing.assert_close(best[0], total.gather(1, best[1]))

        rivals = ranker.topk(facts, ENTITIES, known)[0]
        filtered = 1 + (rivals > scores[ids == answers][:, None]).sum(1)
        assert torch.equal(ranker.rank(facts, known)[0], filtered)
        by_beta = ranker.ranks_by_beta(facts, known, torch.tensor([0.0, 1.0]))
        assert by_beta.T.tolist() == [plain.rank(facts, known)[0].tolist(), filtered.tolist()]
        assert ranker.rank(facts[:0])[0].shape == (0,)


def test_the_gradient_is_that_of_the_masked_softmax_over_all_entities(graph, evidence):
    questions = Questions.of(Batch.of(graph.facts, graph), hide_own=True)
    found = ops.overlap_evidence(evidence.index, questions)
    rows, grads = fitting.gradient(evidence, fitting.SlotPrior(graph), questions, found)

    leaf = dataclasses.replace(evidence, weights=evidence.weights.clone().requires_grad_())
    owners = torch.repeat_interleave(found.candidate_offsets.diff())
    logits = torch.zeros(len(graph.slots), ENTITIES, dtype=torch.float64)
    logits[owners, found.candidates] = leaf.totals(found, leaf.rows(questions, found))
    answers = torch.nn.functional.one_hot(graph.entities, ENTITIES).double()
    counts = (graph.slots[:, None] == graph.slots).double() @ answers
    floor = (fitting.NEWCOMERS * counts.sum(1, keepdim=True) + 1) / ENTITIES
    logits = logits + (counts - answers + floor).log()
    stored = {tuple(row) for row in graph.facts.padded().tolist()}
    for query, (fact, place) in enumerate(zip(graph.owners, graph.facts.positions, strict=True)):
        row = graph.facts.padded()[fact].tolist()
        for other in set(range(ENTITIES)) - {row[1 + place]}:
            if (*row[: 1 + place], other, *row[2 + place :]) in stored:
                logits[query, other] = -math.inf
    torch.nn.functional.cross_entropy(logits, graph.entities, reduction="sum").backward()
    got = torch.zeros_like(evidence.weights).index_copy(0, rows, grads)
    torch.testing.assert_close(got, leaf.weights.grad, rtol=1e-4, atol=1e-4)


def test_a_sampled_query_is_blind_to_its_own_fact(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_QUERIES", 100)
    rows = torch.arange(400).view(-1, 2)  # no entity is in two facts
    graph = rhkh_ext.Hypergraph(torch.nn.functional.pad(rows, (1, 0)), 400)
    shifts = fitting.fit_weights(graph).shifts(Questions.of(Batch.of(graph.facts, graph)))
    assert shifts.values.max() == 0 > shifts.values.min()  # only an entity's own repeat is learnt


def test_auto_wants_a_gain_beyond_noise():
    ranks = torch.full((100, len(fitting.BETAS)), 2.0)
    ranks[:21, 3] = 1
    ranks[21:41, 3] = 1000
    assert fitting.choose_beta(ranks, forced=False) == (0, 0)
    assert fitting.choose_beta(ranks, forced=True)[0] == fitting.BETAS[3]
    ranks[:20, 5] = 1
    assert fitting.choose_beta(ranks, forced=False) == (fitting.BETAS[5], pytest.approx(0.1))


def test_a_run_keeps_its_evidence_and_shows_the_models_own_figure(copying, rhkh):
    test = copying.metrics["test"]
    assert test["evidence"] and test["mrr"] > 0.5 > 0.2 > test["without_evidence"]["mrr"]
    assert rhkh("evaluate", copying.path, "--json").json["mrr"] == test["mrr"]
    alone = rhkh("evaluate", copying.path, "--no-evidence", "--json").json
    assert (alone["evidence"], alone["mrr"]) == (False, test["without_evidence"]["mrr"])
    assert "model alone" in rhkh("evaluate", copying.path).out
    assert "model alone" in copying.report("page.html").read_text()
    assert not copying.evaluate(scoring="full", limit=2)["evidence"]  # beta is target scoring's

    path = copying.save("copy")
    assert rhkh_ext.load_run(path).evaluate()["mrr"] == test["mrr"]
    (path / "evidence.safetensors").unlink()
    assert "evidence.safetensors is missing" in rhkh("evaluate", path).err


def test_held_out_facts_do_not_reach_the_weights(copying):
    data = copying.data
    swapped = dataclasses.replace(data, valid=data.test, test=data.valid)
    assert torch.equal(rhkh_ext.train(swapped, **TINY).evidence.weights, copying.evidence.weights)
    off = rhkh_ext.train(data, evidence="off", **TINY)
    assert off.evidence is None
    assert off.metrics["test"]["mrr"] == copying.metrics["test"]["without_evidence"]["mrr"]


def test_resuming_changes_the_setting_without_training(copying, tmp_path):
    rhkh_ext.train(copying.data, out=tmp_path, evidence="off", **TINY)
    run = rhkh_ext.train(out=tmp_path, resume=True, evidence="on", on_step=pytest.fail)
    assert run.metrics["test"]["mrr"] == copying.metrics["test"]["mrr"]
    rhkh_ext.train(out=tmp_path, resume=True, evidence="off")
    assert rhkh_ext.load_run(tmp_path).evidence is None
    assert not (tmp_path / "evidence.safetensors").exists()


def test_explains_a_prediction_by_training_facts(copying, rhkh):
    vocabulary = copying.data.vocabulary
    train = named(copying.data.train, vocabulary)
    held_out = named(Facts.concatenate([copying.data.valid, copying.data.test]), vocabulary)
    a, b = next((a, b) for r, a, b in held_out if r == "knows" and ["likes", a, b] in train)
    query = ["predict", copying.path, "knows", a, "?", "--include-known", "--top", 600]
    result = rhkh(*query, "--explain", "--json").json
    alone = rhkh(*query, "--explain", "--no-evidence", "--json").json
    assert (result["evidence"], alone["evidence"]) == (True, False)
    mine, own = ({p["entity"]: p for p in r["predictions"]} for r in (result, alone))
    assert mine[b]["facts"] == own[b]["facts"] == [["likes", a, b]]
    assert mine[b]["evidence"] > 0 == own[b]["evidence"]
    for name, prediction in mine.items():
        assert prediction["model_score"] == pytest.approx(own[name]["score"], abs=1e-5)
        assert all(fact in train and name in fact for fact in prediction["facts"])
    assert f"likes({a}, {b})" in rhkh(*query, "--explain").out
    assert "one query" in rhkh("predict", copying.path, "--queries", "x", "--explain").err
