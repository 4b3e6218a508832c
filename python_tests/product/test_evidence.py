import dataclasses
import math

import numpy as np
import pytest
import torch

import rhkh_ext
from python_tests.ops.oracle import normal, random_graph
from python_tests.product.small import TINY, curve, named, same_weights
from python_tests.training.worlds import PLAIN
from rhkh_ext import Facts, Settings, ops
from rhkh_ext.evaluation import KnownAnswers, Ranker
from rhkh_ext.evaluation import shifted as shifting
from rhkh_ext.evidence import fitting as choosing
from rhkh_ext.evidence import weights as fitting
from rhkh_ext.evidence.evidence import Betas, Evidence
from rhkh_ext.graph.queries import Queries
from rhkh_ext.models import MODELS

ENTITIES = 30


@pytest.fixture(scope="module")
def graph():
    graph = random_graph([2, 3], 60, ENTITIES)
    return rhkh_ext.Hypergraph(rhkh_ext.data.distinct(graph.facts), ENTITIES)


@pytest.fixture(scope="module")
def evidence(graph):
    return Evidence(graph, normal(4096, 2) / 2, normal(4096, 2, seed=1) / 20, Betas(0.7, 0.5, 0.3))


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
    monkeypatch.setattr(shifting, "SCORES_CHUNK", {hardware.type: 1})
    facts, known = graph.facts[:12], KnownAnswers(graph.facts, graph.to(hardware))
    answers = torch.tensor(facts.entities)[:, None]
    network = MODELS[model](graph, Settings(**PLAIN | {"dim": 9, "filters": 2, "loss": loss})).to(
        hardware
    )
    with ops.use_backend(backend):
        plain = Ranker(network, graph)
        scores, ids = plain.topk(facts, ENTITIES)
        total = scores.gather(1, ids.argsort(1))
        total += dense(evidence.shifts(Queries.of(facts, graph)))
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
        margins = plain.margins(facts, known, evidence)
        assert torch.equal(1 + (margins[..., 0] > 0).sum(1), plain.rank(facts, known)[0])
        assert torch.equal(1 + (margins.sum(2) > 0).sum(1), filtered)
        assert ranker.rank(facts[:0])[0].shape == (0,)


@pytest.mark.parametrize("path_beta", [0, 1])
def test_the_gradient_is_that_of_the_masked_softmax_over_all_entities(
    graph, evidence, monkeypatch, path_beta
):
    monkeypatch.setattr(fitting, "NEGLIGIBLE", 0)
    questions = Queries.of(graph.facts, graph, np.arange(len(graph.facts)))
    rows, grads = fitting.gradients(evidence, fitting.SlotPrior(graph), questions)[path_beta]

    tables = [table.clone().requires_grad_() for table in (evidence.weights, evidence.path_weights)]
    logits = dense(Evidence(graph, *tables, Betas(1, path_beta)).shifts(questions)).double()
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
    torch.testing.assert_close(got, tables[path_beta].grad, rtol=1e-4, atol=1e-4)


def test_a_sampled_query_is_blind_to_its_own_fact(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_QUERIES", 100)
    rows = torch.arange(400).view(-1, 2)  # no entity is in two facts
    graph = rhkh_ext.Hypergraph(torch.nn.functional.pad(rows, (1, 0)), 400)
    shifts = fitting.fit_weights(graph).shifts(Queries.of(graph.facts, graph))
    assert shifts.values.max() == 0 > shifts.values.min()  # only an entity's own repeat is learnt


def margins_of(*kinds):
    """One rival for each query. It leads by 1, less the answer's evidence, or else trails by 1."""
    return torch.tensor([margins for count, margins in kinds for _ in range(count)])[:, None]


def test_auto_wants_a_gain_beyond_noise():
    margins = margins_of((21, [1.0, -3, 0, 0]), (20, [-1.0, 9, 0, 0]), (59, [1.0, 0, 0, 0]))
    assert choosing.choose_betas(margins, forced=False) == ((0, 0, 0), 0)
    assert choosing.choose_betas(margins, forced=True) == ((0.4, 0, 0), pytest.approx(0.005))


def test_each_source_has_its_own_strength_and_must_earn_its_cost():
    overlaps, paths = (20, [1.0, -3, 0, 0]), (20, [1.0, 0, -0.6, 0])
    peers = (3, [1.0, 0, 0, -3]), (2, [-1.0, 0, 0, 9])
    chosen, gain = choosing.choose_betas(margins_of(overlaps, paths, *peers), forced=False)
    assert (chosen, gain) == ((0.4, 2.0, 0), pytest.approx(20 / 45))


def test_paths_learn_a_chain_and_explain_by_it():
    rows = [
        fact
        for a, b, c in np.random.default_rng(0).permutation(900).reshape(-1, 3).astype(str).tolist()
        for fact in (["parent", a, b], ["parent", b, c], ["grandparent", a, c])
    ]
    run = rhkh_ext.train(rows, **TINY)
    assert run.metrics["evidence"]["path_beta"] > 0
    train, test = (named(facts, run.data.vocabulary) for facts in (run.data.train, run.data.test))
    first, second, (_, a, c) = next(
        rows[i : i + 3]
        for i in range(0, len(rows), 3)
        if rows[i] in train and rows[i + 1] in train and rows[i + 2] in test
    )
    assert run.metrics["test"]["mrr"] > 0.9
    assert run.explain("grandparent", [a, None], [c])[0].facts == [first, second]


def test_peers_fill_in_a_block_and_explain_by_it():
    rows = [["likes", f"a{k}.{i}", f"b{k}.{j}"] for k, i, j in np.ndindex(40, 4, 4)]
    run = rhkh_ext.train(rows, evidence="on", **TINY)
    run.evidence.betas = Betas(0.0, 0.0, 4.0)
    assert run.evaluate()["hits@1"] > 0.9
    _, a, b = named(run.data.test, run.data.vocabulary)[0]
    (reason,) = run.explain("likes", [a, None], [b])
    assert reason.evidence > 0 and reason.facts
    assert all(other != a and answer == b for _, other, answer in reason.facts)


def test_a_state_holds_every_source(graph, evidence):
    questions = Queries.of(graph.facts, graph)
    restored = Evidence.from_state(graph, evidence.state())
    torch.testing.assert_close(restored.shifts(questions), evidence.shifts(questions))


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


def test_test_facts_reach_nothing_that_is_fitted(copying):
    data = copying.data
    # The new test facts hold rivals of valid's answers, which a filter would remove.
    rivals = data.valid.padded()
    rivals[:, 2] = np.roll(rivals[:, 2], 1)
    replaced = Facts.concatenate([Facts.from_padded(rivals), data.test[:5]])
    other = rhkh_ext.train(dataclasses.replace(data, test=replaced), **TINY)
    assert same_weights(other, copying) and curve(other) == curve(copying)
    torch.testing.assert_close(other.evidence.state(), copying.evidence.state(), rtol=0, atol=0)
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
        assert all(fact in train for fact in prediction["facts"])
        assert all(fact in train and name in fact for fact in own[name]["facts"])
    assert f"likes({a}, {b})" in rhkh(*query, "--explain").out
    assert "one query" in rhkh("predict", copying.path, "--queries", "x", "--explain").err
