"""Folders, splits, ids and the generated data sets."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from python_tests.data.samples import CAST, PLAYED, RAGGED, delimited, split_rows, tabbed
from rhkh_ext.data import Facts, Vocabulary, distinct, hashing, inspect, load_dataset, synthetic
from rhkh_ext.errors import UserError

PUBLISHED = {  # train, valid, test, entities, relations, test queries
    "FB-AUTO": (6_778, 2_255, 2_180, 3_388, 8, 8_564),
    "JF17K": (61_911, 15_822, 24_915, 29_177, 327, 68_273),
    "JF17K-RAM": (61_104, 15_275, 24_568, 28_645, 322, 67_573),
    "JF17K-3": (27_635, 3_454, 3_455, 11_541, 104, 10_365),
    "M-FB15K": (415_375, 39_348, 38_797, 10_314, 71, 111_668),
    "WN18RR": (86_835, 3_034, 3_134, 40_943, 11, 6_268),
    "FB15k-237": (272_115, 17_535, 20_466, 14_541, 237, 40_932),
    "WN18": (141_442, 5_000, 5_000, 40_943, 18, 10_000),
    "FB15k": (483_142, 50_000, 59_071, 14_951, 1_345, 118_142),
    "WD50K_100": (22_738, 3_279, 5_297, 18_791, 204, 18_438),
    "ICEWS14": (72_826, 8_941, 8_963, 7_493, 230, 26_889),
    "WD50K": (166_435, 23_913, 46_159, 47_155, 487, 101_046),
}


def sizes(data):
    return [len(facts) for facts in data.splits.values()]


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_benchmarks_need_no_flags(name):
    root = os.environ.get("RHKH_DATA")
    if not root or not Path(root, name).is_dir():
        pytest.skip(f"{name} is not in RHKH_DATA")
    data = load_dataset(name.lower())
    found = (*sizes(data), data.num_entities, data.num_relations, len(data.test.entities))
    assert found == PUBLISHED[name]
    assert data.benchmark == name


def test_other_facts_under_a_benchmarks_name_are_not_that_benchmark(save, monkeypatch):
    monkeypatch.setenv("RHKH_DATA", str(save(tabbed(RAGGED), "JF17K/train.txt").parents[1]))
    data = load_dataset("JF17K")
    assert data.benchmark is None
    assert data.notes[-1] == "the facts found for JF17K are not the published ones"


@pytest.mark.parametrize(
    "names",
    [
        ("Train.CSV", "dev.csv", "test.csv"),
        ("n-ary_train.txt", "n-ary_valid.txt", "n-ary_test.txt"),
        ("train", "validation.tsv.gz", "test.txt"),
    ],
)
def test_split_file_names(save, names):
    for name, rows in zip(names, [RAGGED[5:], RAGGED[:2], RAGGED[2:5]], strict=True):
        text = delimited(rows).encode()
        path = save(gzip.compress(text) if name.endswith(".gz") else text, name)
    save("not facts", "README.txt")
    save("\0", "._train.txt")
    assert sizes(load_dataset(path.parent)) == [len(RAGGED) - 5, 2, 3]


@pytest.mark.parametrize(
    ("names", "problem"),
    [(["train.txt", "train.csv"], "more than one train"), (["a.csv", "b.csv"], "no train file")],
)
def test_unclear_folders(save, names, problem):
    paths = [save(tabbed(RAGGED), name) for name in names]
    with pytest.raises(UserError, match=problem):
        load_dataset(paths[0].parent)


def test_a_misspelt_source():
    with pytest.raises(UserError, match="Did you mean 'FB-AUTO'"):
        load_dataset("FB_AUTO")


def test_a_folder_called_demo_without_facts_does_not_hide_the_demo(save, monkeypatch):
    monkeypatch.chdir(save("{}", "demo/metrics.json").parents[1])
    data = load_dataset("demo")
    assert sum(sizes(data)) > 3_000
    assert set(data.arities) == {2, 3, 4}
    assert data.vocabulary.columns[data.vocabulary.relation_id("lives_in")] == ["person", "city"]


def test_valid_is_carved_from_train_with_the_seed(save):
    save(tabbed(RAGGED[:8]), "test.txt")
    folder = save(tabbed(RAGGED[8:]), "train.txt").parent
    first, again, other = (split_rows(load_dataset(folder, seed=seed)) for seed in (1, 1, 2))
    assert first == again
    assert first["valid"] != other["valid"]
    assert first["test"] == RAGGED[:8]
    assert len(first["valid"]) == 4
    assert sorted(first["train"] + first["valid"]) == sorted(RAGGED[8:])


def test_duplicates_count_once_and_overlap_is_reported():
    source = {
        "train": PLAYED + PLAYED[:2],
        "valid": RAGGED[:2],
        "test": [*RAGGED[1:3], PLAYED[4]] * 2,
    }
    report = inspect(source)
    assert report["splits"] == {"train": len(PLAYED) - 1, "valid": 1, "test": 3}
    assert report["facts"] == len(PLAYED) + 3
    assert report["duplicates"] == {"train": 2, "valid": 0, "test": 3}
    assert report["overlap"] == {"train_valid": 0, "train_test": 1, "valid_test": 1}
    assert any("row 3: 1 test fact(s) are also in train" in note for note in report["notes"])


@pytest.mark.parametrize("valid", [None, RAGGED[:6], RAGGED[3:9]], ids=["none", "as test", "part"])
def test_what_is_held_out_is_never_trained_on(valid):
    found = split_rows(load_dataset({"train": RAGGED, "valid": valid, "test": RAGGED[:6]}))
    assert found["test"] == RAGGED[:6]
    assert found["valid"]
    assert sorted(found["train"] + found["valid"]) == sorted(RAGGED[6:])


def test_a_train_file_that_is_all_held_out():
    source = {"train": RAGGED, "test": RAGGED}
    assert inspect(source)["overlap"]["train_test"] == len(RAGGED)
    with pytest.raises(UserError, match="every train fact is also in"):
        load_dataset(source)


@pytest.mark.parametrize("source", [None, {"train": None}, {"train": None, "test": RAGGED}])
def test_nothing_is_not_the_demo(source):
    with pytest.raises(UserError, match="give a"):
        load_dataset(source)


def test_inspect_counts_what_only_valid_or_test_hold():
    train = [["r", "hub", "a"], ["r", "hub", "b"], ["r", "a", "hub"]]
    report = inspect({"train": train, "valid": [["r", "c", "d"]], "test": [["s", "a", "b", "a"]]})
    assert json.loads(json.dumps(report)) == report
    assert (report["entities"], report["relations"], report["benchmark"]) == (5, 2, None)
    assert report["unseen"] == {"entities": 2, "relations": 1, "facts": {"valid": 1, "test": 1}}
    assert report["arities"] == {"2": 4, "3": 1}
    assert report["degrees"]["hubs"] == {"hub": 3, "a": 2, "b": 1}
    assert report["by_relation"]["s"] == {"arity": 3, "columns": None, "facts": 1}


def test_too_few_facts_can_be_inspected_but_not_split():
    assert inspect(RAGGED[:2], format="relation-first")["facts"] == 2
    with pytest.raises(UserError, match="too few"):
        load_dataset(RAGGED[:2], format="relation-first")


def test_ids_and_splits_ignore_form_and_row_order(save):
    first = load_dataset(save(tabbed(RAGGED)))
    second = load_dataset(save(delimited(RAGGED[::-1] + RAGGED[:3], ";")))
    assert first.vocabulary == second.vocabulary
    assert first.fingerprint == second.fingerprint
    assert first.fingerprint != load_dataset(RAGGED, seed=1).fingerprint
    assert first.fingerprint != load_dataset([[r, *rest[::-1]] for r, *rest in RAGGED]).fingerprint


@pytest.mark.parametrize("header", [[], [["actor", "role", "film"]]])
def test_read_options_read_the_same_facts_again(save, header):
    path = save(delimited(header + CAST))
    data = load_dataset(path, relation="played")
    assert load_dataset(path, **data.read_options).fingerprint == data.fingerprint


def test_the_demo_is_the_same_in_any_process_and_needs_no_torch():
    code = (
        "import sys, rhkh_ext.data as data; assert 'pyarrow' not in sys.modules;"
        "print(data.load_dataset('demo').fingerprint); assert 'torch' not in sys.modules"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == load_dataset("demo").fingerprint


def test_facts_that_share_a_hash_stay_apart(monkeypatch):
    real = hashing.fact_hashes
    monkeypatch.setattr(hashing, "fact_hashes", lambda f, salt: real(f, salt) * np.uint64(salt))
    facts = Facts.from_padded([[0, 1, 2], [0, 2, 1], [0, 1, 2]])
    assert distinct(facts).padded().tolist() == [[0, 1, 2], [0, 2, 1]]


def test_vocabulary_lookup_and_round_trip():
    vocabulary = load_dataset(RAGGED).vocabulary
    assert Vocabulary.from_json(json.loads(json.dumps(vocabulary.to_json()))) == vocabulary
    assert vocabulary.entities[vocabulary.entity_id(" Sa\u0303o\xa0Paulo ")] == "São Paulo"
    with pytest.raises(UserError, match="unknown relation 'studeid'; did you mean 'studied'"):
        vocabulary.relation_id("studeid")
    with pytest.raises(UserError, match="damaged"):
        Vocabulary.from_json({**vocabulary.to_json(), "arities": ["2", "3"]})


def test_near_matches_among_many_entities():
    entities = [*(f"person_{i}" for i in range(20_000)), "Ada Lovelace"]
    with pytest.raises(UserError, match=r"'ada lovlace'; did you mean 'Ada Lovelace'\?"):
        Vocabulary(entities, [], [], []).entity_id("ada lovlace")


def test_synthetic_is_seeded_skewed_and_exact_in_size():
    data = synthetic(5_000, 40_000, seed=3)
    facts = Facts.concatenate(list(data.splits.values()))
    assert (data.num_entities, len(distinct(facts)), len(data.test)) == (5_000, 40_000, 2_000)
    assert facts.arities.tolist() == [data.arities[relation] for relation in facts.relations]
    degrees = np.bincount(data.train.entities, minlength=5_000)
    assert degrees.max() > 20 * np.median(degrees)
    assert degrees[data.test.entities].all()
    assert data.fingerprint == synthetic(5_000, 40_000, seed=3).fingerprint
    assert data.fingerprint != synthetic(5_000, 40_000, seed=4).fingerprint
    with pytest.raises(UserError, match="too few"):
        synthetic(32, 1_000, relations=1)
