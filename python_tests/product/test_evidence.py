import dataclasses

import numpy as np
import pytest
import torch

import rhkh_ext
from python_tests.product.small import TINY, curve, named, on_train, same_weights
from rhkh_ext import Facts
from rhkh_ext.evidence import Evidence


@pytest.fixture(scope="module")
def copying(tmp_path_factory):
    """A run on pairs that stand in two relations, which a tiny model cannot memorise."""
    pairs = np.random.default_rng(0).integers(300, size=(500, 2))
    rows = [[name, f"a{a}", f"b{b}"] for a, b in pairs for name in ("knows", "likes")]
    return rhkh_ext.train(rows, out=tmp_path_factory.mktemp("copying") / "run", **TINY)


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
    assert on_train(run).explain("grandparent", [a, None], [c])[0].facts == [first, second]


def test_peers_fill_in_a_block_and_explain_by_it():
    rows = [["likes", f"a{k}.{i}", f"b{k}.{j}"] for k, i, j in np.ndindex(40, 4, 4)]
    run = rhkh_ext.train(rows, evidence="on", **TINY)
    betas = torch.tensor([4.0 * (source.name == "peers") for source in run.evidence.sources])
    run.evidence = Evidence(run.evidence.sources, betas.double())
    assert run.evaluate()["hits@1"] > 0.9
    _, a, b = named(run.data.test, run.data.vocabulary)[0]
    (reason,) = run.explain("likes", [a, None], [b])
    assert reason.evidence > 0
    assert reason.facts[0][1] != a and reason.facts[0][2] == b


def test_hubs_get_a_combiner_that_is_saved_and_finds_more_of_their_answers(tmp_path):
    """Each club has every member of its town, so a tenth of 600 answers overflow a shortlist."""
    places = {"club": "joined", "town": "lives_in"}
    rows = [[name, f"p{i}", f"{kind}{i % 6}"] for i in range(3600) for kind, name in places.items()]
    rhkh_ext.train(rows, out=tmp_path, **TINY)
    run = rhkh_ext.load_run(tmp_path)
    assert run.evidence.hub_combiner.length == 6 * run.evidence.combiner.length
    longer = run.evaluate(positions=[0])
    run.evidence.hub_combiner = None
    usual = run.evaluate(positions=[0])
    assert longer["mrr"] > usual["mrr"] + 0.05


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
    query = [
        "predict",
        on_train(copying).save("run"),
        "knows",
        a,
        "?",
        "--include-known",
        "--top",
        600,
    ]
    result = rhkh(*query, "--explain", "--json").json
    alone = rhkh(*query, "--explain", "--no-evidence", "--json").json
    assert (result["evidence"], alone["evidence"]) == (True, False)
    mine, own = ({p["entity"]: p for p in r["predictions"]} for r in (result, alone))
    assert mine[b]["facts"][:1] == own[b]["facts"] == [["likes", a, b]]
    assert mine[b]["evidence"] > 0 == own[b]["evidence"]
    for name, prediction in mine.items():
        assert prediction["model_score"] == pytest.approx(own[name]["score"], abs=1e-5)
        assert all(fact in train for fact in prediction["facts"])
        assert all(fact in train and name in fact for fact in own[name]["facts"])
    assert f"likes({a}, {b})" in rhkh(*query, "--explain").out


def test_facts_too_wide_for_the_combiners_budget_still_fill_both_folds(copying, monkeypatch):
    monkeypatch.setattr("rhkh_ext.evidence.fitting.MAX_POSITIONS", 1)
    assert rhkh_ext.train(copying.data, **TINY).metrics["test"]["mrr"] > 0.5


def test_one_wide_row_of_valid_is_too_few_to_fit_on():
    cells = np.random.default_rng(0).choice(["yes", "no"], size=(12, 110)).tolist()
    run = rhkh_ext.train([["row", *row] for row in cells], **TINY)
    assert len(run.data.valid) == 1
    assert not run.metrics["evidence"]["calibrated"]
