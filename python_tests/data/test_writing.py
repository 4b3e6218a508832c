"""`split`, `convert` and the spreadsheet-safe writer."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from python_tests.data.samples import PAIRS, RAGGED, rows_of, split_rows, tabbed
from rhkh_ext.data import FORMATS, Facts, RowWriter, convert, distinct, load_dataset, split, writing
from rhkh_ext.data.splitting import hold_out
from rhkh_ext.errors import UserError

NAMES = [
    '"Paris, TX"',
    '12" single',
    "=SUM(A1)",
    "'=1",
    "-5",
    "a;b|c",
    "nan",
    "007",
    "# 1",
    "[red]",
]
AWKWARD = [["r", a, b] for a in NAMES for b in NAMES[:4]]
QUALIFIED = [["P1+P2+P7+P7", *(f"Q{i * k % 11}" for k in range(1, 6))] for i in range(11)]
QUALIFIED += [["P1", f"Q{i}", f"Q{j}"] for i in range(11) for j in range(3)]
LONG = [["long", *(f"e{i * k % 29}" for k in range(1, 15))] for i in range(29)]
DATA_SETS = {"ragged": RAGGED, "awkward": AWKWARD, "qualified": QUALIFIED, "long": LONG}


@pytest.mark.parametrize("name", DATA_SETS)
@pytest.mark.parametrize("to", [*(f for f in FORMATS if f != "triples"), "parquet"])
def test_round_trip(tmp_path, name, to):
    data = load_dataset(DATA_SETS[name], format="relation-first")
    result = convert(data, tmp_path, to=to)
    assert result["splits"] == {name: len(facts) for name, facts in data.splits.items()}
    again = load_dataset(tmp_path)
    assert split_rows(again) == split_rows(data)
    assert again.fingerprint == data.fingerprint


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.txt", "a.jsonl", "a.json", "a.parquet"])
def test_one_file_takes_its_format_from_its_suffix(tmp_path, name):
    assert convert(AWKWARD, tmp_path / name)["splits"] == {"all": len(AWKWARD)}
    assert rows_of(tmp_path / name) == AWKWARD


def test_a_table_keeps_its_column_names(tmp_path):
    convert("demo", tmp_path, to="table")
    assert load_dataset(tmp_path).vocabulary == load_dataset("demo").vocabulary


def test_triples(tmp_path):
    convert(PAIRS, tmp_path / "a.txt", to="triples")
    assert (tmp_path / "a.txt").read_text("utf-8") == tabbed([h, r, t] for r, h, t in PAIRS)
    with pytest.raises(UserError, match='to="reified"'):
        convert(RAGGED, tmp_path / "b.txt", to="triples")
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


def test_a_line_break_in_a_name_needs_a_table(tmp_path):
    rows = [*PAIRS, ["born_in", "two\nlines", "oslo"]]
    with pytest.raises(UserError, match='to="table"'):
        convert(rows, tmp_path / "a.txt")
    convert(rows, tmp_path / "a.csv")
    assert rows_of(tmp_path / "a.csv") == rows


SMALL = {
    "train": [["r", "a", "b", "c"], ["r", "a", "b", "fact:0"]],
    "valid": [["s", "a", "a"]],
    "test": [["r", "a", "b", "d"]],
}


def triples(path):
    return [" ".join(line.split("\t")) for line in path.read_text().splitlines()]


def test_reification(tmp_path):
    convert(SMALL, tmp_path, to="reified")
    assert triples(tmp_path / "train.txt")[:3] == [
        "_fact:0 r_0 a",
        "_fact:0 r_1 b",
        "_fact:0 r_2 c",
    ]
    assert triples(tmp_path / "valid.txt") == ["_fact:2 s_0 a", "_fact:2 s_1 a"]


def test_star_to_clique_leaks_no_training_triple(tmp_path):
    convert(SMALL, tmp_path, to="clique")
    train = ["a r_0_1 b", "a r_0_2 c", "b r_1_2 c", "a r_0_2 fact:0", "b r_1_2 fact:0"]
    assert triples(tmp_path / "train.txt") == train
    assert triples(tmp_path / "test.txt") == ["a r_0_2 d", "b r_1_2 d"]


@pytest.mark.parametrize(("to", "count"), [("reified", 2), ("clique", 1), ("triples", 1)])
def test_pykeen_loads_the_triples(tmp_path, monkeypatch, to, count):
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path))
    factory = pytest.importorskip("pykeen.triples").TriplesFactory
    convert(AWKWARD, tmp_path / "all.txt", to=to)
    loaded = factory.from_path(tmp_path / "all.txt")
    assert loaded.num_triples == count * len(AWKWARD)
    assert set(NAMES) <= set(loaded.entity_to_id)


def test_split_pools_facts_and_keeps_the_format(save, tmp_path):
    save(tabbed([h, r, t] for r, h, t in PAIRS), "in/train.txt")
    save(tabbed([h, r, t] for r, h, t in PAIRS[:5]), "in/test.txt")
    result = split(tmp_path / "in", tmp_path / "out", valid=0.125, test=0.25)
    assert (result["format"], result["splits"]) == (
        "triples",
        {"train": 30, "valid": 6, "test": 12},
    )
    parts = split_rows(load_dataset(tmp_path / "out"))
    assert sorted(row for rows in parts.values() for row in rows) == sorted(PAIRS)


def test_split_writes_what_loading_one_file_would_choose(tmp_path):
    split(RAGGED, tmp_path, seed=5)
    assert load_dataset(tmp_path).fingerprint == load_dataset(RAGGED, seed=5).fingerprint


@pytest.mark.parametrize("shares", [(0.5, 0.5), (10, 10), (-0.1, 0.1), (float("nan"), 0.1)])
def test_bad_shares(tmp_path, shares):
    with pytest.raises(UserError, match="shares"):
        split(RAGGED, tmp_path, valid=shares[0], test=shares[1])


VISITS = [["who", "place", "day"]]
VISITS += [[f"p{i % 20}", f"c{i % 7}", f"2024-01-{i // 10 + 1:02}"] for i in range(200)]


@pytest.mark.parametrize(("by", "place"), [("Who", 1), ("day", 3)])
def test_split_by_a_column(tmp_path, by, place):
    split(VISITS, tmp_path, relation="visit", by=by, test=0.2)
    parts = split_rows(load_dataset(tmp_path)).values()
    assert [len(rows) for rows in parts] == [140, 20, 40]
    train, valid, test = ({row[place] for row in rows} for rows in parts)
    assert len(train | valid | test) == len(train) + len(valid) + len(test)
    assert (max(train) < min(valid) <= max(valid) < min(test)) == (by == "day")
    with pytest.raises(UserError, match="unknown column 'dya'"):
        split(VISITS, tmp_path, relation="visit", by="dya")


def test_split_names_the_relations_that_it_cannot_test(tmp_path):
    notes = split([*PAIRS, ["rare", "bob", "oslo"]], tmp_path, format="relation-first")["notes"]
    assert "1 relation(s) have no fact in test: 'rare'" in notes


def test_nothing_is_overwritten_unasked(save, tmp_path):
    mine = save("mine", "test.txt")
    for command in split, convert:
        with pytest.raises(UserError, match=r"test\.txt exists.*overwrite=True"):
            command(RAGGED, tmp_path)
    with pytest.raises(UserError, match="is a split already"):
        split(RAGGED, tmp_path, to="table", overwrite=True)
    assert list(tmp_path.iterdir()) == [mine]
    assert mine.read_text() == "mine"
    split(RAGGED, tmp_path, overwrite=True)
    assert len(load_dataset(tmp_path).test) == 5


def test_a_failed_write_keeps_the_old_files(tmp_path, monkeypatch):
    split(RAGGED, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def fill_the_disk(path, *_):
        path.write_text("half")
        if path.stem == "test":
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(writing, "write_facts", fill_the_disk)
    with pytest.raises(UserError, match="No space left"):
        split(RAGGED, tmp_path, seed=1, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@settings(max_examples=60)
@given(st.integers(2, 60), st.integers(3, 80), st.integers(-5, 2**70))
def test_holding_out_keeps_every_name_in_train_if_it_can(entities, count, seed):
    random = np.random.default_rng([entities, count])
    rows = np.column_stack([np.arange(count) % 3, random.integers(entities, size=(count, 2))])
    facts = distinct(Facts.from_padded(rows))
    train, valid, test = hold_out(facts, [0.2, 0.2], seed)
    pooled = Facts.concatenate([train, valid, test]).padded().tolist()
    assert sorted(pooled) == sorted(facts.padded().tolist())
    assert min(len(train), len(valid), len(test)) >= 1

    def names(part):
        return set(part.entities), set(part.relations)

    if len(valid) + len(test) > 2:
        assert names(train) == names(facts)
    if len(valid) + len(test) < 2 * round(0.2 * len(facts)) and names(train) == names(facts):
        assert all(
            names(train[np.arange(len(train)) != i]) != names(facts) for i in range(len(train))
        )


def test_formulas_stay_text_and_numbers_stay_numbers():
    text = io.StringIO()
    RowWriter(text).writerow(["=SUM(A1)", "+x", "-2+3", "@a", "\t=1", "-5", -0.5, "a=b", "x\r=1"])
    (row,) = csv.reader(io.StringIO(text.getvalue(), newline=""))
    assert row == ["'=SUM(A1)", "'+x", "'-2+3", "'@a", "'\t=1", "-5", "-0.5", "a=b", "x\n=1"]
