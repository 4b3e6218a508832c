"""Qualifiers, gaps and separate columns through the commands."""

import shutil
from itertools import product
from pathlib import Path

from python_tests.data.samples import delimited
from python_tests.product.small import TINY_OPTIONS
from rhkh_ext import load_dataset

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
