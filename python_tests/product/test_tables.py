"""Filling a table, finding its errors, ranking relations and discovering facts."""

import csv
import io
import json
import os
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rhkh_ext
from python_tests.product.small import AWKWARD_RELATION, TINY, named
from rhkh_ext import UserError
from rhkh_ext.prediction import cells, judge

COLUMNS = ["port", "state", "bird", "size", "day"]


def strikes(rows, seed):
    """The state follows from the port, and the size from the bird. The day is unpredictable."""
    port, bird, day = np.random.default_rng(seed).integers([30, 20, 200], size=(rows, 3)).T
    parts = port, port % 7, bird, bird % 3, day
    table = {name: [f"{name}{i}" for i in ids] for name, ids in zip(COLUMNS, parts, strict=True)}
    return pd.DataFrame(table).assign(day=day)


@pytest.fixture(scope="module")
def spoilt():
    table = strikes(1500, 0)
    table.loc[:9, "state"] = [
        f"state{(int(name[5:]) + 1 + i % 5) % 7}" for i, name in enumerate(table.state[:10])
    ]
    return table


@pytest.fixture(scope="module")
def run(spoilt, tmp_path_factory):
    out = tmp_path_factory.mktemp("strikes") / "run"
    return rhkh_ext.train(spoilt, relation="strike", out=out, dim=32, epochs=8)


@pytest.fixture(scope="module")
def screen(tmp_path_factory):
    """Drugs of one family work well together. Gives a run, and the rows that it has not seen."""
    random, rows = np.random.default_rng(0), []
    for (a, b), cell in ((pair, c) for pair in combinations(range(16), 2) for c in range(14)):
        is_good = random.random() < (0.9 if a % 3 == b % 3 else 0.05)
        rows.append(["good" if is_good else "bad", f"d{a}", f"d{b}", f"cell{cell}"])
    table = pd.DataFrame(rows, columns=["relation", "a", "b", "cell"])
    held = table.sample(frac=0.15, random_state=0)
    out = tmp_path_factory.mktemp("screen") / "run"
    run = rhkh_ext.train(table.drop(held.index), symmetric="a,b", out=out, dim=32, epochs=8)
    return run, held


def auc(scores, is_true):
    scores, is_true = np.asarray(scores), np.asarray(is_true)
    return (scores[is_true, None] > scores[~is_true]).mean()


def test_a_frame_comes_back_with_only_its_gaps_changed(run):
    whole = strikes(60, 1).assign(note=" as given ", weight=1.5).set_axis(range(200, 140, -1))
    gaps = whole.astype({"day": "Int64"})
    gaps.iloc[:30, 1] = gaps.iloc[20:40, 3] = gaps.iloc[50:, 4] = None
    gaps.iloc[:5, 2] = "dodo"
    before, filled = gaps.copy(), run.fill(gaps)
    assert list(filled) == [*gaps, "state_probability", "size_probability", "day_probability"]
    pd.testing.assert_frame_equal(gaps, before)
    pd.testing.assert_frame_equal(filled[list(gaps)].where(gaps.notna()), gaps)
    assert filled[["state", "size"]].equals(whole[["state", "size"]])
    assert filled.day.notna().all() and (filled.day_probability < 0.2)[50:].all()
    assert filled.state_probability.notna().equals(gaps.state.isna())
    assert filled.state_probability.min() > 0.8

    sure = run.fill(gaps, min_probability=0.5)
    assert sure.day.equals(gaps.day) and sure.state.equals(whole.state)
    assert sure.day_probability.isna().all()
    pd.testing.assert_frame_equal(run.fill(whole), whole)
    with pytest.raises(UserError, match="from 0 to 1"):
        run.fill(gaps, min_probability=90)


def test_a_row_with_nothing_to_go_by_gets_its_columns_usual_values(run, spoilt):
    (row,) = run.fill(pa.table({"port": ["nowhere"], "size": [None], "state": ["?"]})).to_pylist()
    assert (row["port"], row["state"][:5], row["size"][:4]) == ("nowhere", "state", "size")
    assert row["size_probability"] == pytest.approx(
        spoilt["size"].value_counts().max() / 1500, abs=0.03
    )


def test_a_known_row_gets_its_own_value_back(run, spoilt):
    assert run.fill(spoilt[:10].assign(state=None)).state.tolist() == spoilt.state[:10].tolist()


def test_a_row_counts_as_often_as_it_occurs(tmp_path):
    """Every combination occurs, so only the repeats say that a shift goes with its port."""
    grid = pd.DataFrame(product(range(8), range(5), range(2)), columns=["port", "bird", "shift"])
    grid = grid.loc[grid.index.repeat(np.where(grid.port % 2 == grid["shift"], 9, 1))]
    table = grid.apply(lambda column: column.name + column.astype(str))
    rhkh_ext.train(table, relation="r", out=tmp_path / "run", **TINY)
    run = rhkh_ext.load_run(tmp_path / "run")
    filled = run.fill(table.assign(shift=None))
    assert (filled["shift"] == table["shift"]).mean() == 0.9
    assert filled.shift_probability.mean() == pytest.approx(0.9, abs=0.07)
    for again in run.add(table), run.add(table, epochs=1):
        assert len(again.data.repeats) == len(table) - 80
    assert len(run.add(pd.concat([table[:1].assign(bird="dodo")] * 3)).data.repeats) == 322


def test_a_table_that_is_given_twice_over_is_no_surer_of_itself(run, spoilt):
    twice = rhkh_ext.train(pd.concat([spoilt, spoilt]), relation="strike", dim=32, epochs=8)
    assert twice.score(spoilt[:40]).score.tolist() == run.score(spoilt[:40]).score.tolist()


@pytest.fixture(scope="module")
def weighings(tmp_path_factory):
    """A small table as R writes it. A bird of 4,000 g or more is male, and no mass repeats."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("birds") / "birds.csv"
    table = pd.DataFrame({c: random.choice([c + "1", c + "2", c + "3"], 300) for c in "abc"})
    table["mass"] = random.permutation(np.arange(3100, 4900, 6))
    table["sex"] = np.where(table.mass < 4000, "female", "male")
    table.assign(sex=table.sex.where(table.index >= 40)).to_csv(path, index=False, na_rep="NA")
    return path, table


@pytest.mark.parametrize("ordered", [None, "mass"])
def test_near_numbers_fill_the_cells_that_are_spelt_as_missing(weighings, ordered):
    path, table = weighings
    run = rhkh_ext.train(path, missing="NA", ordered=ordered, dim=16, epochs=5)
    assert "NA" not in run.data.vocabulary.entities
    assert "paths" not in run.metrics["evidence"]["betas"]
    filled = run.fill(path).to_pandas()
    assert (filled.sex == table.sex)[:40].mean() >= 0.9
    assert filled.sex_probability.notna().sum() == 40
    assert len(run.data.valid) == 30 and run.metrics["evidence"]["calibrated"]
    if ordered:
        assert not any("occurs twice" in note for note in run.data.notes)
        new = run.fill(table[:4].assign(mass=[1, 3333.3, 4777.7, 9000], sex=None))
        assert new.sex.tolist() == ["female", "female", "male", "male"]
        assert new.sex_probability.min() > 0.8


def test_a_likely_spelling_of_a_gap_is_pointed_out(weighings, rhkh):
    assert "pass --missing NA" in rhkh("inspect", weighings[0]).err
    assert "--missing" not in rhkh("inspect", weighings[0], "--missing", "NA").err


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl"])
def test_a_file_is_filled_block_by_block(run, rhkh, suffix, monkeypatch):
    monkeypatch.setattr("rhkh_ext.data.blocks.ROWS_CHUNK", 4)
    rows = [[' a, "b"\n', "007", f"port{i}", f"state{i % 7}"] for i in range(10)]
    header = ["note", "code", "Port", "state"]
    with Path("gaps.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *rows[:9], rows[9][:3]])
    assert rhkh("fill", run.path, "gaps.csv", "--out", f"full.{suffix}").code == 0
    if suffix == "jsonl":
        full = pd.DataFrame(map(json.loads, Path("full.jsonl").read_text().splitlines()))
    elif suffix == "parquet":
        full = pd.read_parquet("full.parquet")
        assert run.fill("full.parquet").to_pandas().equals(full)
    else:
        full = pd.read_csv(f"full.{suffix}", sep="," if suffix == "csv" else "\t", dtype=str)
    assert full[header].to_numpy().tolist() == rows
    assert full.state_probability.notna().tolist() == [False] * 9 + [True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"port1,,bird1,size1,5\n", "needs a header"),
        (b"", "needs a header"),
        (b"port,state\nport1,\nport2,state2,more\n", "line 3: 3 cells"),
        (b'port,state\n"port1,\n', "does not end properly"),
        (b"port,state\nS\xe3o Paulo,\n", "--encoding"),
    ],
)
def test_a_faulty_table_is_explained_and_nothing_is_written(run, rhkh, text, message):
    Path("gaps.csv").write_bytes(text)
    assert message in rhkh("fill", run.path, "gaps.csv", "--out", "full.csv").err
    assert not Path("full.csv").exists()


def test_filled_formulas_stay_text(awkward):
    out, table = io.StringIO(), {"relation": [None], "entity_1": ["=SUM(A1)"], "entity_2": ["@cmd"]}
    awkward.fill(pa.table(table), out=out)
    (row,) = csv.DictReader(io.StringIO(out.getvalue()))
    assert [row[name] for name in table] == ["'" + AWKWARD_RELATION, "'=SUM(A1)", "'@cmd"]


def test_errors_in_training_rows_come_first_with_the_right_suggestion(run, spoilt):
    worst, right = run.score(spoilt, sort=True)[:10], strikes(1500, 0)
    assert sorted(worst.row) == list(range(1, 11)) and (worst.known_in == "train").sum() > 5
    assert set(worst.worst_position) <= {"port", "state"}
    blamed = worst[worst.worst_position == "state"]
    assert len(blamed) >= 5 and blamed.suggestion.tolist() == right.state[blamed.row - 1].tolist()


def test_rare_values_do_not_crowd_out_the_errors(spoilt):
    planes = np.random.default_rng(0).zipf(1.4, len(spoilt))
    table = spoilt.assign(day=[f"plane{i}" for i in planes])
    worst = rhkh_ext.train(table, relation="r", dim=32, epochs=6).score(table, sort=True)[:10]
    assert (worst.row <= 10).sum() >= 8


def test_a_typing_error_is_found_in_a_column_that_nothing_predicts(spoilt):
    table = spoilt[10:].assign(day=np.random.default_rng(0).choice(["Day", "Night"], 1490))
    table.iloc[7, 4] = "Nihgt"
    worst = rhkh_ext.train(table, relation="r", dim=32, epochs=4).score(table, sort=True).iloc[0]
    assert (worst.row, worst.worst_entity) == (8, "Nihgt") and worst.score < -0.7


def test_a_fact_of_the_graph_does_not_support_itself(run, spoilt, monkeypatch):
    wrong = spoilt[20:21].assign(state="bird7")
    before, grown = run.score(wrong).score[0], run.add(wrong)
    assert grown.score(wrong).score[0] == pytest.approx(before, rel=0.15)
    for module in cells, judge:
        monkeypatch.setattr(module, "graph_ids", lambda _, facts: np.full(len(facts), -1))
    assert grown.score(wrong).score[0] > 0.5 * before


def test_relations_are_ranked_and_filled(screen, rhkh):
    run, held = screen
    filled = run.fill(held.assign(relation=None))
    is_right = filled.relation == held.relation
    assert is_right.mean() > 0.88
    assert filled.relation_probability.mean() == pytest.approx(is_right.mean(), abs=0.06)
    _, a, b, cell = held.iloc[0]
    best = run.predict("?", [b, a, cell])
    assert best == run.predict(None, {"a": a, "b": b, "cell": cell}) and best.known == []
    assert best[0].relation == filled.relation.iloc[0]
    assert best[0].probability == pytest.approx(filled.relation_probability.iloc[0])
    assert sum(p.probability for p in best) == pytest.approx(1)
    printed = rhkh("predict", run.path, "?", a, b, cell, "--json").json["predictions"]
    assert printed == [p._asdict() for p in best]

    relation, *names = named(run.data.train, run.data.vocabulary)[0]
    assert f"{relation} (known)" in rhkh("predict", run.path, "?", *names).out.splitlines()[2]
    assert [p.known for p in run.predict("?", names, include_known=False)] == [False]
    assert "unknown entity 'd99'" in rhkh("predict", run.path, "?", a, "d99", cell).err
    assert "takes 3 entities" in rhkh("predict", run.path, "?", a, b).err


def test_a_label_that_varies_among_equal_rows_is_filled_by_its_frequency():
    rows = [
        [f"a{a}", f"b{b}", "yes" if copy < (9 if (a + b) % 2 else 2) else "no"]
        for a, b, copy in product(range(6), range(6), range(10))
    ]
    table = pd.DataFrame(rows, columns=["a", "b", "relation"])
    filled = rhkh_ext.train(table, **TINY).fill(table.assign(relation=None))
    assert (filled.relation == table.relation).mean() == 0.85
    assert filled.relation_probability.mean() == pytest.approx(0.85, abs=0.08)


def test_a_table_that_is_given_twice_over_keeps_its_known_labels():
    rows = [[f"a{i}", f"b{i % 4}", "yes" if i % 5 else "no"] for i in range(20)]
    table = pd.DataFrame(rows, columns=["a", "b", "relation"])
    filled = rhkh_ext.train(pd.concat([table, table]), **TINY).fill(table.assign(relation=None))
    assert (filled.relation == table.relation).all() and filled.relation_probability.min() > 0.9


def test_relations_that_do_not_exclude_each_other_are_ranked_by_kind(demo):
    assert demo.predict("?", ["ada_berg", "piano"], include_known=True)[0].relation == "skilled_in"
    held = named(demo.data.test, demo.data.vocabulary)[::25]
    right = [demo.predict("?", names, include_known=True)[0].relation == r for r, *names in held]
    assert np.mean(right) > 0.9


def test_a_score_weighs_the_relation_itself(screen):
    run, held = screen
    combined, alone = (run.score(held.assign(relation="good"), evidence=e) for e in (True, False))
    is_good = held.relation == "good"
    assert auc(combined.score, is_good) > max(0.88, auc(alone.score, is_good) - 0.01)
    assert ((combined.likelier_relation == "bad") != is_good.to_numpy()).mean() > 0.88


def test_evidence_improves_the_ranking_of_real_drug_synergies():
    path = Path(os.environ.get("RHKH_DATA", "none"), "tables", "oneil.csv")
    if not path.exists():
        pytest.skip("tables/oneil.csv is not in RHKH_DATA")
    table = pd.read_csv(path, dtype={"drug_a": str, "drug_b": str})
    table = table[table.cell_line.isin(sorted(set(table.cell_line))[:14])]
    labels = np.select([table.synergy >= 30, table.synergy < 0], ["synergy", "antagonism"], "none")
    table = table.assign(relation=labels).drop(columns="synergy")
    held = table.sample(frac=0.2, random_state=0)
    rest = table.drop(held.index)
    mirrored = rest.rename(columns={"drug_a": "drug_b", "drug_b": "drug_a"})
    run = rhkh_ext.train(pd.concat([rest, mirrored]), dim=32, epochs=8)
    combined, alone = (
        auc(
            run.score(held.assign(relation="synergy"), evidence=e).score, held.relation == "synergy"
        )
        for e in (True, False)
    )
    assert combined >= alone > 0.85


def test_discovery_finds_withheld_facts_and_nothing_known(screen, rhkh):
    run, held = screen
    facts = rhkh("discover", run.path, "good", "--top", 10**6, "--json").json["facts"]
    found = [(frozenset(fact["entities"][:2]), fact["entities"][2]) for fact in facts]
    labels = {(frozenset([a, b]), cell): label for label, a, b, cell in held.to_numpy()}
    # Every other combination is known, under this relation or under one that excludes it.
    assert len(set(found)) == len(found) and set(found) <= set(labels)
    assert np.mean([labels[fact] == "good" for fact in found[:40]]) > 0.8
    scores = [fact["score"] for fact in facts]
    assert scores == sorted(scores, reverse=True)
    assert run.discover("good", 3)["score"].to_pylist() == pytest.approx(scores[:3])


def test_discovery_offers_facts_of_the_right_kind_or_none(demo):
    train = named(demo.data.train, demo.data.vocabulary)
    found = demo.discover("lives_in", 5).to_pydict()
    assert set(found["city"]) <= {row[2] for row in train if row[0] == "lives_in"}
    assert demo.score(pa.table(found).drop("score"))["known_in"].null_count == 5
    full = [["r", f"a{i}", f"b{j}"] for i in range(5) for j in range(5)]
    assert len(rhkh_ext.train(full, format="relation-first", **TINY).discover("r")) == 0


def test_an_explanation_has_both_sides_and_its_parts_add_up(run, rhkh):
    query = {"port": "port3", "bird": "bird4", "size": "?"}
    best = run.predict("strike", query, 3)
    right, wrong, _ = reasons = run.explain("strike", query, [p.entity for p in best])
    for prediction, reason in zip(best, reasons, strict=True):
        assert reason.model_score + sum(reason.parts.values()) == pytest.approx(prediction.score)
    rows = sum("bird4" in row for row in named(run.whole.graph.facts, run.data.vocabulary))
    assert f"{rows} of the {rows} facts with bird=bird4 have" in " ".join(right.lines())
    assert f"0 of the {rows} facts with bird=bird4 have" in " ".join(wrong.lines())
    assert {argument.source for reason in reasons for argument in reason.opposing} == {"pairs"}
    assert "day" not in " ".join(right.lines()) and "0.00:" not in " ".join(right.lines())
    assert wrong.opposing[0].adds < 0 < right.supporting[0].adds and right.facts
    states = run.explain("strike", {"port": "port3", "state": "?"}, [f"state{i}" for i in range(7)])
    opposed = [r for r in states if r.evidence < r.parts["combiner"] + r.parts["shortlist"]]
    assert opposed and not any(r.facts or r.fact_count for r in opposed)

    Path("ask.csv").write_text("port,bird,size\nport3,bird4,?\n")
    many = "predict", run.path, "--queries", "ask.csv", "--explain", "--top", 3
    (found,) = rhkh(*many, "--json").json["queries"]
    assert [p["opposing"] for p in found["predictions"]] == [
        r.to_json()["opposing"] for r in reasons
    ]
    assert "against -" in list(csv.DictReader(io.StringIO(rhkh(*many).out)))[1]["explanation"]


def test_each_column_stands_beside_its_most_frequent_value(run, rhkh):
    train, test = (
        pd.DataFrame(named(facts, run.data.vocabulary), columns=["relation", *COLUMNS])
        for facts in (run.data.train, run.data.test)
    )
    size = run.metrics["test"]["by_column"]["size"]
    assert size["most_frequent"] == (test["size"] == train["size"].mode()[0]).mean()
    assert size["hits@1"] == 1
    assert f"1.0000         {size['most_frequent']:.4f}" in rhkh("evaluate", run.path).out
    page = run.report("page.html").read_text()
    assert f"{size['most_frequent']:.3f}" in page and page.count("=?") == 12


def test_guessing_is_filtered_like_the_model():
    train = [
        ["r", f"a{i}", f"b{j}"] for i in range(9) for j in range(4) if i % 3 >= j - 1 and i + j
    ]
    test = [["r", "a0", "b0"], ["r", "a3", "b2"], ["r", "a6", "b3"]]
    run = rhkh_ext.train({"train": train, "test": test}, format="relation-first", **TINY)
    assert run.evaluate(positions=[1])["most_frequent"] == pytest.approx(2 / 3)


def test_evaluation_among_candidates(run, rhkh):
    everything, names = run.evaluate(positions="day"), run.data.vocabulary.entities
    same = run.evaluate(positions="day", candidates=names)
    for key in "mrr", "mean_rank", "calibration_error", "most_frequent":
        assert same[key] == pytest.approx(everything[key], rel=0.01, abs=1e-3)
        assert same["without_evidence"][key] == pytest.approx(
            everything["without_evidence"][key], rel=0.01, abs=1e-3
        )
    Path("days.txt").write_text("\n".join(map(str, range(20))))
    few = rhkh("evaluate", run.path, "--candidates", "days.txt", "--json").json
    assert list(few["by_column"]) == ["day"] and few["queries"] < 40 and few["mean_rank"] < 20
    with pytest.raises(UserError, match="no position"):
        run.evaluate(positions="day", candidates=["port1"])
