"""Qualifiers, gaps and separate columns through the commands."""

import shutil
from itertools import product
from pathlib import Path

import pytest

from python_tests.data.samples import delimited
from python_tests.product.small import TINY, TINY_OPTIONS
from rhkh_ext import UserError, load_dataset, train

STORED = Path(__file__).with_name("stored") / "version-2-qualifiers"


def test_a_run_gives_its_splits_back(rhkh, demo):
    assert rhkh("inspect", demo.path, "--json").json["fingerprint"] == demo.data.fingerprint
    assert rhkh("convert", demo.path, "--out", "splits").code == 0
    assert load_dataset("splits").fingerprint == demo.data.fingerprint


def test_separate_columns_and_gaps_keep_the_users_words(rhkh):
    rows = [[u, m, ["good", "bad", ""][(u + m) % 3]] for u, m in product(range(9), range(5, 12))]
    Path("ratings.csv").write_text(delimited([["user", "movie", "verdict"], *rows]))
    reading = ["--relation", "rated", "--separate", "user,movie"]
    assert rhkh("train", "ratings.csv", "--out", "run", *reading, *TINY_OPTIONS).code == 0
    found = rhkh("predict", "run", "rated", "5", "movie=?", "--include-known", "--json").json
    assert (found["entities"], found["columns"]) == (["5", None], ["user", "movie"])
    assert sorted(int(p["entity"]) for p in found["predictions"]) == list(range(5, 12))
    scored = rhkh("score", "run", "ratings.csv", "--json").json["facts"]
    assert [fact["entities"] for fact in scored] == [[str(c) for c in r if c != ""] for r in rows]


def test_a_run_with_a_relation_for_each_mix_of_qualifiers_reads_its_own_file(rhkh):
    statements = STORED / "statements.txt"
    shutil.copytree(STORED, "run")
    scored = rhkh("score", "run", statements, "--json").json["facts"]
    assert all(fact["known_in"] for fact in scored)
    assert rhkh("predict", "run", "P1+P7", "Q1", "?", "Q2", "--json").json["relation"] == "P1+P7"
    assert rhkh("train", statements, "--out", "run", "--resume").code == 0


def test_each_query_of_a_file_gets_only_its_own_columns_entities():
    rows = [[u, m, (u + m) % 3] for u, m in product(range(9), range(5, 12)) if u * m % 4]
    header = ["user", "movie", "stars"]
    run = train([header, *rows], relation="rated", separate="user,movie", **TINY)
    queries = [["?", "7", "2"], ["1", "?", "0"], ["1", "7", "?"], ["?", "5", "0"], ["99", "?", "1"]]
    for options in {}, {"include_known": True}, {"evidence": False}:
        found = run.predict_many([header, *queries], top=50, **options).to_pylist()
        for number, query in enumerate(queries[:-1], 1):
            own = [row for row in found if row["query"] == number]
            alone = run.predict("rated", query, top=50, **options)
            assert sorted(row["entity"] for row in own) == sorted(p.entity for p in alone)
            assert {row["known_count"] for row in own} == {len(alone.known)}
        assert {row["query"] for row in found if row["unseen"]} == {5}
    found = run.predict_many([header, *queries[:2]], candidates=["7"], include_known=True)
    assert found["query"].to_pylist() == [1, 2]


@pytest.mark.parametrize("option", ["symmetric", "separate", "ordered"])
def test_a_column_option_that_comes_too_late_is_refused(option):
    data = load_dataset([["a", "b"], *product("pqrs", "tuvw")], relation="r")
    with pytest.raises(UserError, match=f"`{option}` applies as facts are read"):
        train(data, **{option: "a,b"})


def test_a_qualifier_that_train_lacks_is_marked():
    rows = [[f"Q{i}", f"P{i % 2}", f"Q{i % 5}", f"P{7 + i % 2}", f"Q{i % 3}"] for i in range(30)]
    run = train({"train": rows, "test": [["Q1", "P1", "Q2", "P9", "Q3"]]}, **TINY)
    assert run.predict("P1", ["Q1", None, "P9=Q4"]).unseen == ["P9"]
    assert run.predict("P1", ["Q1", None, "P7=Q4"]).unseen == []  # another relation has this one
