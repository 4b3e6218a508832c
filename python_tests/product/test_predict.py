import csv
import io
import json

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

from python_tests.product.small import (
    AWKWARD,
    AWKWARD_RELATION,
    FORMULAS,
    TINY,
    named,
    on_train,
    write_rows,
)
from rhkh_ext import Batch, UserError, load_run, train
from rhkh_ext.data import Facts


@pytest.fixture(scope="module")
def held_out(demo):
    return named(demo.data.test, demo.data.vocabulary)


@pytest.fixture(scope="module")
def queries(held_out):
    """Every relation, and every position."""
    rows = [list(row) for row in held_out[::8]]
    for i, row in enumerate(rows):
        row[1 + i % (len(row) - 1)] = "?"
    return rows


def test_predictions_are_the_models_scores_in_order(demo, held_out):
    relation, *names = held_out[0]
    batch = Batch.of(demo.data.test[:1], demo.graph)
    table = demo.model.encode(demo.whole.graph)
    expected = (demo.model.queries(table, batch) @ table.T).detach().cpu()
    for place in range(len(names)):
        query = [None if i == place else name for i, name in enumerate(names)]
        best = demo.predict(relation, query, 5, include_known=True, evidence=False)
        scores, ids = expected[place].topk(5)
        assert [p.entity for p in best] == [demo.data.vocabulary.entities[i] for i in ids]
        assert [p.score for p in best] == pytest.approx(scores.tolist(), abs=1e-4)


def test_known_facts_of_every_split_are_left_out_unless_asked_for(demo):
    facts = named(Facts.concatenate(list(demo.data.splits.values())), demo.data.vocabulary)
    known = {row[1] for row in facts if row[::2] == ["skilled_in", "piano"]}
    everyone = demo.predict("skilled_in", [None, "piano"], 10**30, include_known=True)
    assert len(everyone) == demo.data.num_entities
    new = demo.predict("skilled_in", {"Skill": "piano"}, 1000)
    assert new == [prediction for prediction in everyone if prediction.entity not in known]
    for top in 1, 7, 100:
        assert demo.predict("skilled_in", ["?", " piano "], top) == new[:top]


@pytest.mark.parametrize("scoring", ["target", "full"])
def test_candidates_keep_their_order_and_scores(demo, scoring):
    query, chosen = ("knows", ["ada_berg", None]), demo.data.vocabulary.entities[::3]
    everyone = demo.predict(*query, 1000, scoring=scoring)
    best = demo.predict(*query, 1000, candidates=chosen[::-1] * 2, scoring=scoring)
    assert best == [prediction for prediction in everyone if prediction.entity in chosen]
    many = demo.predict_many([["knows", "ada_berg", "?"]], 3, candidates=chosen, scoring=scoring)
    assert many["entity"].to_pylist() == [prediction.entity for prediction in best[:3]]
    for faulty, message in ([], "empty"), (["olso"], "'oslo'"), ("oslo", "as a list"):
        with pytest.raises(UserError, match=message):
            demo.predict(*query, candidates=faulty)


def test_reranking_orders_the_target_scorings_best_by_full_scoring(demo):
    query = "skilled_in", [None, "piano"]
    shortlist = [prediction.entity for prediction in demo.predict(*query, 5, evidence=False)]
    expected = demo.predict(*query, 5, candidates=shortlist, scoring="full")
    assert [p.entity for p in demo.predict(*query, 5, rerank=5)] == [p.entity for p in expected]


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_one_query_and_any_block_of_them_agree_exactly(demo, queries, backend, monkeypatch):
    run = load_run(demo.path, backend=backend)
    whole = run.predict_many(queries, top=3)
    single = [p for relation, *names in queries[:3] for p in run.predict(relation, names, 3)]
    assert single == list(
        zip(*whole.select(["entity", "score"])[:9].to_pydict().values(), strict=True)
    )
    monkeypatch.setattr("rhkh_ext.prediction.completions._ROWS_CHUNK", 50)
    monkeypatch.setattr(run.model, "encode", lambda: pytest.fail("encoded twice"))
    assert run.predict_many(queries, top=3).to_pydict() == whole.to_pydict()


@pytest.mark.parametrize(
    ("relation", "entities", "message"),
    [
        ("knwos", ["ada_berg", None], "'knwos'; did you mean 'knows'"),
        ("knows", ["Ada Berg", None], "'Ada Berg'; did you mean 'ada_berg'"),
        ("knows", {"persn": "ada_berg"}, "did you mean 'person'"),
        ("knows", [None], r"takes 2 entities \(person, friend\), not 1"),
        ("knows", [None, None], "one open position, not 2"),
        ("knows", ["ada_berg", "ada_chen"], "one open position, not 0"),
        ("knows", "ada_berg", "as a list"),
    ],
)
def test_a_faulty_query_is_explained(demo, relation, entities, message):
    with pytest.raises(UserError, match=message):
        demo.predict(relation, entities)


def test_a_relation_that_was_split_by_arity_keeps_its_name():
    rows = [["r", f"a{i % 5}", f"b{i % 7}", *["c"] * (i % 2)] for i in range(70)]
    run = train(rows, mixed_arity="split", format="relation-first", **TINY)
    assert run.predict("r", ["a1", None, "c"]) == run.predict("r/3", ["a1", None, "c"])


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.parquet", "a.jsonl", "a.json"])
def test_every_format_holds_the_same_predictions(demo, queries, tmp_path, name, monkeypatch):
    monkeypatch.setattr("rhkh_ext.prediction.completions._ROWS_CHUNK", 50)
    expected, path = demo.predict_many(queries, top=3).to_pandas(), tmp_path / name
    demo.predict_many(write_rows(tmp_path / "queries.txt", queries), top=3, out=path)
    if "json" in name:
        text = path.read_text()
        lines = name.endswith("l")
        records = list(map(json.loads, text.splitlines())) if lines else json.loads(text)["queries"]
        assert [[r["relation"], *(e or "?" for e in r["entities"])] for r in records] == queries
        found = pd.DataFrame([p for record in records for p in record["predictions"]])
    else:
        separator = "\t" if "tsv" in name else ","
        found = pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, sep=separator)
        assert list(found) == list(expected)
        assert found["query"].tolist() == np.repeat(np.arange(len(queries)) + 1, 3).tolist()
    assert found.entity.tolist() == expected.entity.tolist()
    assert np.array_equal(found.score.astype("float32"), expected.score)


def test_a_query_with_no_candidate_left_has_no_predictions(demo, held_out):
    relation, name, *rest = held_out[0]
    ask, lines, rows = [[relation, "?", *rest]], io.StringIO(), io.StringIO()
    assert demo.predict(relation, [None, *rest], candidates=[name]) == []
    demo.predict_many(ask, candidates=[name], out=lines, to="jsonl")
    demo.predict_many(ask, candidates=[name], out=rows)
    assert json.loads(lines.getvalue())["predictions"] == []
    assert len(rows.getvalue().splitlines()) == 1


def test_rows_show_each_query_under_its_columns(demo, queries):
    vocabulary = demo.data.vocabulary
    rows = demo.predict_many(queries, top=1).to_pylist()
    for (relation, *names), row in zip(queries, rows, strict=True):
        assert [row[c] for c in vocabulary.columns[vocabulary.relation_id(relation)]] == names
        assert sum(cell is not None for cell in row.values()) == len(names) + 8


def test_a_faulty_row_or_a_taken_name_writes_nothing(demo, queries, tmp_path):
    source = write_rows(tmp_path / "queries.tsv", [*queries, ["nothing", "ada_berg", "?"]])
    before = source.read_bytes()
    with pytest.raises(UserError, match="nothing"):
        demo.predict_many(source, out=tmp_path / "out.csv")
    with pytest.raises(UserError, match="exists"):
        demo.predict_many(queries, out=source)
    assert (list(tmp_path.iterdir()), source.read_bytes()) == ([source], before)


def test_scores_tell_true_facts_from_spoilt_ones_across_relations(demo, held_out):
    people = [row[1] for row in held_out]
    spoilt = [[row[0], people[i - 100], *row[2:]] for i, row in enumerate(held_out)]
    true, false = (demo.score(rows).to_pandas() for rows in (held_out, spoilt))
    assert (true.known_in == "test").all()
    false = false[false.known_in.isna()]
    assert (true.score.to_numpy()[:, None] > false.score.to_numpy()).mean() > 0.8
    assert (false.worst_position[false.relation == "works_as"] == "person").mean() > 0.8
    ordered = demo.score(spoilt, sort=True)["score"].to_pylist()
    assert ordered == sorted(demo.score(spoilt)["score"].to_pylist())


def test_a_score_weighs_a_fact_against_a_random_replacement(demo, held_out):
    demo = on_train(demo)
    relation, *names = next(row for row in held_out if row[0] == "knows")
    train = [row for row in named(demo.data.train, demo.data.vocabulary) if row[0] == relation]
    odds, ranks = [], []
    for place, name in enumerate(names):
        query = [None if i == place else other for i, other in enumerate(names)]
        own = dict(demo.predict(relation, query, 1000, include_known=True))
        rivals = [p.score for p in demo.predict(relation, query, 1000, include_known=False)]
        column = [row[1 + place] for row in train]
        share = (column.count(name) + 0.5) / (len(column) + 1)
        random = (min(1 / len(set(column)), 10 * share) + share) / 2
        chance = np.exp(own[name] - np.logaddexp.reduce([own[name], *rivals]))
        odds.append(random / (chance + share / 2 / (1 + (1000 * share) ** 2)))
        ranks.append(1 + sum(score >= own[name] for score in rivals))
    (row,) = demo.score([[relation, *names]]).to_pylist()
    assert row["score"] == pytest.approx(-np.log1p(np.mean(odds)), abs=1e-4)
    assert (row["worst_rank"], row["worst_entity"]) == (max(ranks), names[np.argmax(odds)])


def test_frames_come_back_as_frames(demo):
    frame = pd.DataFrame({"relation": "lives_in", "city": ["oslo", "lima"], "person": "ada_berg"})
    scored = demo.score(frame)
    assert scored[list(frame)].to_dict() == frame.to_dict()
    assert isinstance(demo.predict_many(frame.assign(person=None)), pd.DataFrame)


def test_a_file_of_facts_is_ranked_like_a_split(demo, held_out, tmp_path, caplog):
    result = demo.evaluate(write_rows(tmp_path / "facts.txt", held_out + held_out[:2]))
    assert result["mrr"] == demo.metrics["test"]["mrr"]
    assert "2 duplicate" in caplog.text
    assert demo.evaluate(limit=3)["queries"] == demo.data.test[:3].arities.sum()
    demo.evaluate(named(demo.data.train[:4], demo.data.vocabulary))
    assert "4 fact(s) are also in train" in caplog.text


def test_awkward_names_stay_themselves(awkward, tmp_path):
    run = load_run(awkward.path)
    for name in AWKWARD:
        best = run.predict(AWKWARD_RELATION, [name, None, "7"], 99, include_known=True)
        assert sorted(p.entity for p in best) == sorted(AWKWARD)
    ask = [[AWKWARD_RELATION, "nan", "?", "7"]]
    run.predict_many(ask, 99, include_known=True, out=tmp_path / "a.jsonl")
    best = json.loads((tmp_path / "a.jsonl").read_text())["predictions"]
    assert sorted(p["entity"] for p in best) == sorted(AWKWARD)
    run.export(tmp_path / "a.npz")
    run.export(tmp_path / "a.parquet")
    assert sorted(np.load(tmp_path / "a.npz")["names"]) == sorted(AWKWARD)
    table = pyarrow.parquet.read_table(tmp_path / "a.parquet")
    assert sorted(table["name"].to_pylist()) == sorted(AWKWARD)


def test_formulas_stay_text_in_csv(awkward):
    query, predicted, scored = (
        [AWKWARD_RELATION, "=SUM(A1)", "?", "@cmd"],
        *(io.StringIO(), io.StringIO()),
    )
    awkward.predict_many([query], 99, include_known=True, out=predicted)
    awkward.score([[AWKWARD_RELATION, *FORMULAS[:3]]], out=scored)
    rows = list(csv.DictReader(io.StringIO(predicted.getvalue())))
    assert {row["entity"] for row in rows} == {"'" * (n in FORMULAS) + n for n in AWKWARD}
    for row in rows + list(csv.DictReader(io.StringIO(scored.getvalue()))):
        assert not any(
            cell.startswith(tuple("=+-@")) for key, cell in row.items() if key != "score"
        )


def test_python_arguments_as_people_give_them(demo):
    best = demo.predict("skilled_in", [None, "piano"])
    for gap in pd.NA, np.float32("nan"), "":
        assert demo.predict("skilled_in", [gap, "piano"]) == best
    with pytest.raises(UserError, match="unknown entity"):
        demo.predict("skilled_in", [None, np.array(["piano", "chess"])])
    with pytest.raises(UserError, match="unknown option 'limt'"):
        demo.evaluate(limt=3)


def test_a_score_leads_back_to_its_row(demo, held_out, tmp_path):
    rows = [held_out[0], [], ["lives_in", "nobody", "oslo"], *held_out[1:9]]
    scored = demo.score(write_rows(tmp_path / "facts.txt", rows), sort=True, skip_unknown=True)
    assert sorted(scored["row"].to_pylist()) == [1, *range(4, 12)]
    for found in scored.to_pylist():
        assert demo.score([rows[found["row"] - 1]])["score"][0].as_py() == pytest.approx(
            found["score"]
        )
