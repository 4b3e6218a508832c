"""Answers that MRR would not show to be wrong."""

import csv
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest

import rhkh_ext
from python_tests.product.small import TINY, named


@pytest.fixture(scope="module")
def airports(tmp_path_factory):
    """Each airport is in one state, and is struck by many birds."""
    pairs = np.random.default_rng(0).integers([60, 25], size=(900, 2))
    table = pd.DataFrame([(f"port{a}", f"state{a % 9}", f"bird{b}") for a, b in pairs])
    table.columns = ["airport", "state", "bird"]
    out = tmp_path_factory.mktemp("airports") / "run"
    return rhkh_ext.train(table, relation="strike", out=out, **TINY), table


def test_a_role_that_takes_one_answer_gives_the_known_one_first(airports, rhkh):
    run, table = airports
    airport, state, bird = table.iloc[0]
    best = run.predict("strike", [airport, None, bird], 3)
    assert (best[0].entity, best[0].known, best.known) == (state, True, [state])
    assert best[0].probability > 0.99 and sum(p.probability for p in best) <= 1
    assert [p.known for p in best] == [True, False, False] and best[0].score >= best[1].score
    assert run.predict("strike", [airport, None, bird], 3, include_known=True) == best

    new = run.predict("strike", [airport, None, bird], 2, include_known=False)
    assert (new, new.known) == (best[1:], [state])
    assert [
        p.entity for p in run.predict("strike", [airport, None, bird], candidates=["bird0"])
    ] == ["bird0"]

    query = ["predict", run.path, "strike", airport, "?", bird]
    assert f"{state} (known)" in rhkh(*query).out
    printed = rhkh(*query, "--json").json
    assert printed["known"] == [state] and printed["predictions"][0] == best[0]._asdict()
    assert state not in {
        p["entity"] for p in rhkh(*query, "--exclude-known", "--json").json["predictions"]
    }
    rows = run.predict_many(table.head(40).assign(state=None), top=1)
    assert rows.entity.tolist() == table.state[:40].tolist() and rows.known.all()


def test_a_role_with_many_answers_reports_the_known_ones_beside_the_list(airports, rhkh):
    run, table = airports
    airport, state, _ = table.iloc[0]
    birds = sorted(set(table.bird[table.airport == airport]))
    best = run.predict("strike", [airport, state, None], 1000)
    assert best.known == birds and not {p.entity for p in best} & set(birds)
    assert sum(p.probability for p in best) == pytest.approx(1, abs=1e-4)
    everything = run.predict("strike", [airport, state, None], 1000, include_known=True)
    assert sorted(p.entity for p in everything if p.known and p.probability == 0) == birds
    assert (
        f"Already known: {birds[0]}, "
        in rhkh("predict", run.path, "strike", airport, state, "?").out
    )
    out = io.StringIO()
    run.predict_many([["strike", airport, state, None]], out=out, to="jsonl")
    assert json.loads(out.getvalue())["known"] == birds


def test_a_prediction_is_still_a_pair(airports):
    best = airports[0].predict("strike", ["port1", "state1", None], 2)
    entity, score = best[0]
    assert best[0] == (entity, score) and dict(best)[entity] == score
    copied = pickle.loads(pickle.dumps(best))
    assert (copied[0]._asdict(), copied.known) == (best[0]._asdict(), best.known)


def test_a_name_that_train_lacks_is_marked_in_every_form(rhkh, tmp_path, caplog):
    train = [["likes", f"a{i % 9}", f"b{i % 7}"] for i in range(60)]
    test = [["likes", "stranger", "b1"], ["fears", "a1", "b2"]]
    run = rhkh_ext.train({"train": train, "test": test}, format="relation-first", out="run", **TINY)
    assert run.predict("likes", ["a1", None]).unseen == []
    assert (
        run.predict("likes", ["stranger", None]).unseen == ["stranger"] and "guesses" in caplog.text
    )
    assert run.predict("fears", ["stranger", None]).unseen == ["fears", "stranger"]
    assert "Unseen in training" in rhkh("predict", "run", "likes", "stranger", "?").out
    assert rhkh("predict", "run", "fears", "a1", "?", "--json").json["unseen"] == ["fears"]

    (tmp_path / "ask.csv").write_text("likes,a1,?\nlikes,stranger,?\n")
    many = ["predict", "run", "--queries", "ask.csv", "--top", 1]
    assert [row["unseen"] for row in csv.DictReader(io.StringIO(rhkh(*many).out))] == [
        "",
        "stranger",
    ]
    assert [query["unseen"] for query in rhkh(*many, "--json").json["queries"]] == [
        [],
        ["stranger"],
    ]
    assert run.score([train[0], *test])["unseen"].to_pylist() == [False, True, True]


def test_too_few_valid_facts_choose_nothing_and_results_say_so(rhkh, tmp_path):
    train = [["r", f"a{i % 19}", f"b{i % 17}"] for i in range(200)]
    runs = [
        rhkh_ext.train(
            {"train": train, "valid": [["r", "a0", other]], "test": [["r", "a1", "b0"]]},
            format="relation-first",
            **TINY | {"epochs": 6, "patience": 1},
        )
        for other in ("a5", "a6")
    ]
    assert [run.metrics["best_epoch"] for run in runs] == [6, 6]
    assert runs[0].predict("r", ["a3", None]) == runs[1].predict("r", ["a3", None])
    assert runs[0].predict("r", ["a3", None])[0].entity.startswith("b")
    assert (
        runs[0].metrics["test"]["too_few_facts"] and not runs[0].metrics["evidence"]["calibrated"]
    )
    assert "too few to trust" in rhkh("evaluate", runs[0].save("run")).out
    assert "too few to trust" in runs[0].report("page.html").read_text()


def test_known_answers_do_not_crowd_out_a_plausible_fact():
    """A pair that is good on most cell lines has many known answers."""
    random = np.random.default_rng(0)
    pairs = [(a, b) for a in range(14) for b in range(a)]
    rows = [
        ["good" if random.random() < rate else "bad", f"d{a}", f"d{b}", f"cell{c}"]
        for (a, b), rate in zip(pairs, random.choice([0.05, 0.9], len(pairs)), strict=True)
        for c in range(16)
    ]
    held, train = rows[::7], [row for i, row in enumerate(rows) if i % 7]
    run = rhkh_ext.train(train, format="relation-first", dim=32, epochs=10)
    is_good = np.array([row[0] == "good" for row in held])

    def auc(evidence):
        scores = run.score([["good", *row[1:]] for row in held], evidence=evidence)[
            "score"
        ].to_numpy()
        return (scores[is_good, None] > scores[~is_good]).mean()

    assert auc(True) > 0.88 and auc(True) >= auc(False) - 0.01


@pytest.mark.parametrize("columns", [20, 30])
def test_a_copied_column_of_a_wide_table_is_found(columns):
    cells = np.random.default_rng(0).choice(["yes", "no"], (1200, columns))
    cells[:, 1] = cells[:, 0]
    table = pd.DataFrame(cells, columns=[f"c{i}" for i in range(columns)])
    run = rhkh_ext.train(table, relation="row", **TINY | {"epochs": 1})
    by_column = run.metrics["test"]["by_column"]
    assert by_column["c1"]["hits@1"] >= 0.99 and by_column["c2"]["hits@1"] < 0.7
    chosen = run.evaluate(positions="c1,2")
    assert chosen["by_column"] == {name: by_column[name] for name in ("c1", "c2")}
    with pytest.raises(rhkh_ext.UserError, match="c0"):
        run.evaluate(positions="c00")


def test_top_answers_are_of_the_right_kind(demo):
    facts = named(demo.data.train, demo.data.vocabulary)
    people = sorted({name for fact in facts if fact[0] == "knows" for name in fact[1:]})
    cities = {fact[2] for fact in facts if fact[0] == "lives_in"}
    for relation, kind in ("knows", people), ("lives_in", cities):
        rows = demo.predict_many([[relation, name, None] for name in people], top=2).to_pylist()
        absurd = [
            row["entity"] not in kind or row["entity"] == people[row["query"] - 1] for row in rows
        ]
        assert len(absurd) > 500 and np.mean(absurd) <= 0.02


def test_an_entity_that_really_repeats_is_given():
    pairs = np.random.default_rng(0).integers(400, size=(1500, 2))
    rows = [["paid", f"e{a}", f"e{b}", f"e{a}"] for a, b in pairs]
    run = rhkh_ext.train(rows, format="relation-first", **TINY)
    assert run.metrics["test"]["by_position"]["2"]["hits@1"] > 0.95
