"""New facts, new entities and other graphs, with no retraining."""

import copy
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import rhkh_ext
from python_tests.product.small import DATA, TINY, named, on_train, write_rows
from rhkh_ext import UserError
from rhkh_ext.evidence.inductive import GraphRanker
from rhkh_ext.evidence.overlaps import Overlaps
from rhkh_ext.evidence.weights import spread_masses
from rhkh_ext.graph.queries import Queries
from rhkh_ext.models import MODELS

QUICK = TINY | {"epochs": 1}
NEWCOMERS = [["parent", "x", "y"], ["parent", "y", "z"]]


def families(prefix, count):
    """Gives the parents of each family, and the grandparent that follows from them."""
    names = [[f"{prefix}{i}.{age}" for age in range(3)] for i in range(count)]
    parents = [fact for a, b, c in names for fact in (["parent", a, b], ["parent", b, c])]
    return parents, [["grandparent", a, c] for a, _, c in names]


@pytest.fixture(scope="module")
def kin(tmp_path_factory):
    parents, grandparents = families("old", 300)
    return rhkh_ext.train(parents + grandparents, out=tmp_path_factory.mktemp("kin"), **QUICK)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_add_gives_a_run_that_knows_new_entities_and_leaves_the_old_one(kin, rhkh, tmp_path):
    before = contents(kin.path)
    file = write_rows(tmp_path / "new.tsv", [*NEWCOMERS, *NEWCOMERS])
    added = rhkh("add", kin.path, file, "--out", "new", "--json").json["added"]
    assert added == {"facts": 2, "entities": 3} and contents(kin.path) == before
    result = rhkh("predict", "new", "grandparent", "x", "?", "--json").json
    assert (result["predictions"][0]["entity"], result["unseen"]) == ("z", [])
    assert result["predictions"][0]["probability"] > 0.8
    assert rhkh("predict", "new", "parent", "x", "?", "--json").json["known"] == ["y"]

    grown = kin.add(NEWCOMERS)
    assert [p._asdict() for p in grown.predict("grandparent", ["x", None])] == result["predictions"]
    (reason,) = grown.explain("grandparent", ["x", None], ["z"])
    assert reason.facts == NEWCOMERS and reason.parts["paths"] > 0
    for name, weight in kin.model.state_dict().items():
        assert torch.equal(grown.model.state_dict()[name][: len(weight)], weight)
    with pytest.raises(UserError, match="unknown entity 'x'"):
        kin.predict("grandparent", ["x", None])


def test_a_new_entity_answers_a_query_about_an_old_one(kin):
    grown = kin.add([["parent", "old0.2", "baby"]])
    assert grown.predict("grandparent", ["old0.1", None])[0].entity == "baby"


def test_adding_twice_is_adding_once(kin):
    twice, once = kin.add(NEWCOMERS[:1]).add(NEWCOMERS), kin.add(NEWCOMERS)
    assert twice.data.fingerprint == once.data.fingerprint
    assert twice.predict("grandparent", [None, "z"]) == once.predict("grandparent", [None, "z"])


def test_a_new_relation_takes_epochs_which_also_learn_what_was_added_before(kin, rhkh, tmp_path):
    start = kin.add(NEWCOMERS, out="start").path
    file = write_rows(tmp_path / "new.tsv", [["parent", "z", "w"], ["cousin", "x", "old0.0"]])
    failed = rhkh("add", start, file, "--out", "new")
    assert failed.code == 1 and not (tmp_path / "new").exists()
    assert all(part in failed.err for part in ("line 2", "'cousin'", "--epochs"))
    assert "--overwrite" in rhkh("add", kin.path, file, "--out", start, "--epochs", 1).err

    assert rhkh("add", start, file, "--out", "new", "--epochs", 1).code == 0
    run = rhkh_ext.load_run("new")
    assert (len(run.data.train), len(run.data.aux)) == (len(kin.data.train) + 4, 0)
    assert named(run.data.test, run.data.vocabulary) == named(kin.data.test, kin.data.vocabulary)
    assert run.data.drawn == ("valid", "test")
    assert run.predict("cousin", ["x", None]).known == ["old0.0"]


def test_predictions_draw_on_held_out_facts_only_if_the_user_did_not_split_them(kin, tmp_path):
    splits = {name: named(facts, kin.data.vocabulary) for name, facts in kin.data.splits.items()}
    _, b, c = next(fact for fact in splits["test"] if fact[0] == "parent")
    query = "grandparent", [b.replace(".1", ".0"), None], [c]
    assert ["parent", b, c] in rhkh_ext.load_run(kin.path).explain(*query)[0].facts
    assert ["parent", b, c] not in on_train(kin).explain(*query)[0].facts
    assert kin.evaluate()["mrr"] == on_train(kin).evaluate()["mrr"]
    assert rhkh_ext.load_dataset(splits).drawn == ()
    assert rhkh_ext.load_dataset({**splits, "valid": None}).drawn == ("valid",)


def test_a_warm_start_keeps_the_facts_that_it_holds_out_of_a_supplied_split(kin):
    rows = [fact for part in families("new", 50) for fact in part]
    run = rhkh_ext.train(rows, warm_start=on_train(kin), evidence="off", epochs=1)
    assert len(run.data.test) > len(kin.data.test)
    assert len(run.whole.graph.facts) == len(kin.data.train) + len(rows)
    assert len(run.graph.facts) == len(run.data.train)


def test_an_added_fact_never_helps_to_rank_itself(kin):
    valid, test = (named(facts, kin.data.vocabulary) for facts in (kin.data.valid, kin.data.test))
    grown = kin.add(test)
    for choice in {}, {"split": "valid"}, {"facts": test}:
        assert grown.evaluate(**choice)["mrr"] == kin.evaluate(**choice)["mrr"]
    train = named(kin.data.train, kin.data.vocabulary)
    assert kin.evaluate(graph=train + test)["mrr"] == kin.evaluate()["mrr"]
    assert kin.add(valid).evaluate(split="valid")["mrr"] == kin.evaluate(split="valid")["mrr"]


def test_another_graph_is_ranked_as_its_predictions_are_ordered(kin, rhkh, tmp_path):
    parents, grandparents = families("new", 60)
    graph, facts = parents[20:] + grandparents[30:], grandparents[:30]
    files = [write_rows(tmp_path / name, rows) for name, rows in (("g", graph), ("f", facts[10:]))]
    result = rhkh("evaluate", kin.path, "--graph", files[0], "--facts", files[1], "--json").json
    assert result["mrr"] == 1 > 0.3 > result["without_evidence"]["mrr"]
    assert result["calibration_error"] < 0.1
    alone = kin.evaluate(facts[10:], graph=graph, evidence=False)
    assert alone["mrr"] == result["without_evidence"]["mrr"]

    grown, (_, a, _), wrong = on_train(kin).add(graph), facts[10], "new40.2"
    order = [p.entity for p in grown.predict("grandparent", [a, None], 10_000)]
    ranked = grown.evaluate([["grandparent", a, wrong]], positions=[1], ties="optimistic")
    scores = dict(grown.predict("grandparent", [a, None], 10_000))
    assert ranked["mean_rank"] == 1 + sum(scores[name] > scores[wrong] for name in order) > 1


def test_a_graph_without_training_facts_is_ranked_without_the_model(kin):
    graph = [["parent", "old1.2", "old2.0"], ["parent", "old2.0", "old3.1"]]
    other = replace(kin, model=copy.deepcopy(kin.model))
    other.model.entities.data.normal_()
    first, second = (
        run.evaluate([["grandparent", "old1.2", "old3.1"]], graph=graph) for run in (kin, other)
    )
    assert first["mrr"] == 1 and first["calibration"] == second["calibration"]
    assert first["without_evidence"]["calibration"] != second["without_evidence"]["calibration"]


def test_aux_facts_are_used_and_not_trained_on(kin, rhkh, tmp_path):
    parents, grandparents = families("new", 20)
    parts = {name: named(facts, kin.data.vocabulary) for name, facts in kin.data.splits.items()}
    (tmp_path / "data").mkdir()
    for name, rows in (parts | {"test": grandparents, "aux": parents}).items():
        write_rows(tmp_path / "data" / f"{name}.txt", rows)
    run = rhkh_ext.train("data", out="run", **QUICK)
    assert run.metrics["test"]["mrr"] == 1 and len(run.data.train) == len(kin.data.train)
    outcome = rhkh("evaluate", "run", "--json")
    assert outcome.json["mrr"] == 1 and "40 aux" in outcome.err


def test_a_row_with_an_unknown_name_is_answered_from_its_other_cells(demo, rhkh, tmp_path):
    rows = [["lives_in", "ada_berg", "?"], ["studied", "nobody", "?", "university_of_austin"]]
    file = write_rows(tmp_path / "queries.tsv", [*rows, ["lives_in", "no one", "?"]])
    outcome = rhkh("predict", demo.path, "--queries", file, "--top", 10_000, "--json")
    known, partly, unknown = outcome.json["queries"]
    assert [q["unseen"] for q in (known, partly, unknown)] == [[], ["nobody"], ["no one"]]
    assert "2 queries" in outcome.err and partly["entities"][0] == "nobody"
    assert {p["entity"] for p in unknown["predictions"]} == set(demo.data.vocabulary.entities)
    facts = named(demo.data.train, demo.data.vocabulary)
    assert partly["predictions"][0]["entity"] in {f[2] for f in facts if f[0] == "studied"}
    assert unknown["predictions"][0]["entity"] in {f[2] for f in facts if f[0] == "lives_in"}
    assert unknown["predictions"][0]["probability"] < 0.5
    alone = demo.predict("lives_in", ["ada_berg", None], 3)
    assert [p["entity"] for p in known["predictions"][:3]] == [p.entity for p in alone]
    assert "did you mean 'ada_berg'" in rhkh("predict", demo.path, "lives_in", "ada_burg", "?").err


def test_added_facts_may_be_longer_and_bring_a_qualifier_to_another_predicate(tmp_path):
    rows = [f"s{i},won,o{i % 7},year,y{i % 5}" for i in range(60)]
    rows += [f"s{i},knows,s{i + 1}" for i in range(60)]
    (tmp_path / "old.txt").write_text("\n".join(rows))
    (tmp_path / "new.txt").write_text("n,knows,s1,year,y1\nn,won,o1,year,y1,year,y2,year,y9\n")
    run = rhkh_ext.train(tmp_path / "old.txt", **QUICK)
    run.add(tmp_path / "new.txt", out=tmp_path / "run")
    grown = rhkh_ext.load_run(tmp_path / "run")
    assert grown.graph.num_slots == run.graph.num_slots
    assert grown.predict("knows+year", [None, "s1", "y1"]).known == ["n"]
    assert grown.predict("won+year+year+year", [None, "o1", "y1", "y2", "y9"]).known == ["n"]
    (tmp_path / "more.txt").write_text("n,knows,s2,place,oslo\n")
    with pytest.raises(UserError, match=r"qualifier 'place'.*`epochs`"):
        grown.add(tmp_path / "more.txt")
    learnt = grown.add(tmp_path / "more.txt", epochs=1)
    assert learnt.predict("knows+year", [None, "s1", "y1"]).known == ["n"]


def test_a_new_name_in_a_separate_column_belongs_to_that_column():
    pairs = np.random.default_rng(0).integers(20, size=(150, 2))
    frame = pd.DataFrame(pairs, columns=["user", "movie"])
    run = rhkh_ext.train(frame, relation="saw", separate="user,movie", **QUICK)
    grown = run.add(pd.DataFrame({"movie": [3], "user": [99]}))
    assert grown.data.vocabulary.entities[run.data.num_entities :] == ["user=99"]
    assert grown.predict("saw", {"user": "99"}).known == ["3"]


@pytest.mark.parametrize("model", MODELS)
def test_every_model_takes_new_entities(model, tmp_path):
    run = rhkh_ext.train(DATA, model, dim=12, epochs=1, evidence="off")
    relation, _, *others = named(DATA.train, DATA.vocabulary)[0]
    grown = run.add([[relation, "new", *others]], out=tmp_path)
    query = relation, ["new", None, *others[1:]]
    assert grown.predict(*query) == rhkh_ext.load_run(tmp_path).predict(*query)
    assert grown.predict(*query).known == others[:1]


def test_a_hidden_fact_does_not_count_towards_its_answers_prior(demo):
    indexes, facts = demo.indexes, demo.graph.facts
    queries = Queries.of(facts[:200], demo.graph, hidden=np.arange(200))
    found = GraphRanker([Overlaps.unfitted(indexes)], None, indexes).own_examples(queries, 8)
    slots, entities = demo.graph.slots.cpu(), demo.graph.entities.cpu()
    expected = []
    for slot, answer in zip(queries.slots, queries.answers, strict=True):
        fillers = entities[slots == slot]
        floor = spread_masses(indexes)[slot] / demo.data.num_entities
        expected.append(math.log((fillers == answer).sum() - 1 + floor))
    assert sorted(found.labels.answer_scores.tolist()) == pytest.approx(sorted(expected), abs=1e-4)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_graph_that_has_only_the_ranked_facts_is_empty_and_tells_nothing(demo, backend):
    facts = [["knows", "p", "q"]]
    with rhkh_ext.ops.use_backend(backend):
        assert demo.evaluate(facts, graph=facts)["mrr"] < 0.02
