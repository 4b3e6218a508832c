import dataclasses
import itertools
import sys
import tomllib

import pytest

import rhkh_ext
from rhkh_ext import UserError
from rhkh_ext.tuning import search

pytest.importorskip("optuna")

SMALL = {"dim": 8, "filters": 1, "epochs": 2, "batch_size": 4096, "valid_facts": 50}
SET = [f"--set={name}={value}" for name, value in SMALL.items()]
RATES = {"learning_rate": (0.001, 0.1, "log")}


@pytest.fixture(scope="module")
def data():
    return rhkh_ext.load_dataset("demo")


def test_the_command_writes_a_config_that_train_reads(rhkh, tmp_path):
    folder = "what? 100%#"
    result = rhkh("tune", "demo", "--out", folder, "--trials", 3, *SET, "--json").json
    first, *others = result["trials"]
    assert "batch_size" not in first["settings"] and len(others) == 2
    assert result["valid_mrr"] == max(trial["valid_mrr"] for trial in result["trials"])
    assert tomllib.loads((tmp_path / result["path"]).read_text()) == result["config"]
    assert rhkh("train", "demo", "--out", "run", "--config", result["path"]).code == 0
    assert {"model": "rhkh", **rhkh_ext.load_run("run").settings.to_json()} == result["config"]
    assert "--resume" in rhkh("tune", "demo", "--out", folder, *SET).err
    assert (
        "different dim"
        in rhkh("tune", "demo", "--out", folder, "--resume", *SET, "--set=dim=9").err
    )


def test_starts_from_the_preset_and_scores_as_train_does_without_test(data):
    result = rhkh_ext.tune(data, trials=1, **SMALL)
    bare = dataclasses.replace(data, test=data.test[:0])
    with pytest.MonkeyPatch.context() as patch:  # or `train` would carve a new test split
        patch.setattr("rhkh_ext.data.loading.load_dataset", lambda source, **_: source)
        run = rhkh_ext.train(bare, evidence="off", **SMALL)
    assert result.config == {"model": "rhkh", **run.settings.to_json(), "evidence": "auto"}
    assert result.valid_mrr == max(record.get("valid_mrr", 0) for record in run.history)


def test_a_study_that_ran_out_of_time_resumes_as_an_unbroken_one(data, tmp_path, monkeypatch):
    whole = rhkh_ext.tune(data, search=RATES, trials=4, **SMALL)
    with monkeypatch.context() as patch:
        clock = itertools.count(step=8)  # read before each trial and after each step
        patch.setattr(search, "monotonic", lambda: next(clock))
        part = rhkh_ext.tune(data, out=tmp_path, search=RATES, minutes=1, **SMALL)
    assert 1 <= len(part.trials) < 4
    resumed = rhkh_ext.tune(data, out=tmp_path, search=RATES, trials=4, resume=True, **SMALL)
    assert resumed[:3] == whole[:3]


def test_prunes_hopeless_trials_and_survives_diverging_ones(data):
    rates = {"learning_rate": [0.0, 0.03, 0.05, 1e38]}
    settings = SMALL | {"epochs": 3, "validate_every": 1}
    result = rhkh_ext.tune(data, search=rates, trials=9, **settings)
    pruned = {t["settings"]["learning_rate"] for t in result.trials if t["pruned"]}
    assert pruned >= {0.0, 1e38}
    assert result.config["learning_rate"] in (0.03, 0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--search", "dropot=0:1"], "try dropout"),
        (["--search", "dropout=0:2"], "between 0 and"),
        (["--search", "dropout=0.5:0.1"], "must rise"),
        (["--search", "dropout=0:0.5:log"], "above 0"),
        (["--search", "dropout=0:0.5:3"], "LOW:HIGH"),
        (["--search", "activation=relu:tanh"], "list its choices"),
        (["--search", "dropout"], "KEY=VALUE"),
        (["--search", "seed=1,2"], "cannot be searched"),
        (["--search", "dim=4,8", "--set", "dim=4"], "both set and searched"),
        (["--minutes", "0"], "above 0"),
        (["--minutes", "1e-9"], "no trial finished"),
        (["--trials", "0"], "error: --trials is 0"),
        (["--set", "valid_facts=49"], "--set valid_facts=50"),
    ],
)
def test_mistakes_get_a_message(rhkh, arguments, message):
    outcome = rhkh("tune", "demo", "--out", "study", *arguments)
    assert outcome.code == 1 and message in outcome.err


@pytest.mark.parametrize(("name", "message"), [("study.db", "cannot use"), ("best.toml", "lost")])
def test_leaves_other_files_alone(data, tmp_path, name, message):
    (tmp_path / name).write_text("mine " * 100)
    with pytest.raises(UserError, match=message):
        rhkh_ext.tune(data, out=tmp_path, resume=True)
    assert (tmp_path / name).read_text() == "mine " * 100


def test_says_how_to_get_optuna(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(UserError, match="pip install optuna"):
        rhkh_ext.tune("demo")
