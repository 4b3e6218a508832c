"""Runs that earlier releases wrote, each on about 80 generated facts."""

import gzip
import json
import shutil
import tomllib
from pathlib import Path

import pytest

import rhkh_ext
from python_tests.product.small import DATA, TINY
from rhkh_ext.data.merging import restate
from rhkh_ext.models import RHKH

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=sorted(STORED.iterdir()), ids=lambda p: p.name)
def stored(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "run"))


def test_gives_the_results_that_it_recorded(stored):
    recorded = json.loads((stored / "metrics.json").read_text())["test"]
    result = rhkh_ext.load_run(stored).evaluate()
    assert result["evidence"] and result["mrr"] == pytest.approx(recorded["mrr"])
    assert result["without_evidence"]["mrr"] == pytest.approx(recorded["without_evidence"]["mrr"])


@pytest.mark.parametrize("is_finished", [True, False])
def test_resumes_with_its_own_settings(stored, is_finished):
    before = rhkh_ext.load_run(stored)
    if not is_finished:
        (stored / "weights.safetensors").unlink()
    rhkh_ext.train(out=stored, resume=True, epochs=3)
    after = rhkh_ext.load_run(stored)
    assert after.settings == before.settings.replace({"epochs": 3})
    assert after.history[:2] == before.history and len(after.history) == 3
    assert json.loads((stored / "run.json").read_text())["version"] == 3


@pytest.mark.parametrize("stored", [STORED / "version-1"], indirect=True)
def test_a_full_config_trains_without_the_later_settings(stored):
    before = rhkh_ext.load_run(stored)
    config = json.loads((stored / "run.json").read_text())["settings"]
    assert rhkh_ext.train(before.data, config=config).settings == before.settings
    del config["seed"]  # a partial one is the user's own, and gets today's defaults
    assert rhkh_ext.train(before.data, config=config).settings.averaging


@pytest.mark.parametrize("stored", [STORED / "version-1"], indirect=True)
def test_a_study_resumes_on_its_own_terms(stored, tmp_path):
    optuna = pytest.importorskip("optuna")
    before, saved = rhkh_ext.load_run(stored), json.loads((stored / "run.json").read_text())
    study = optuna.create_study(
        storage=f"sqlite:///{tmp_path}/study.db", study_name="rhkh", direction="maximize"
    )
    terms = {"data set": before.data.fingerprint, "model": "rhkh", **saved["settings"]}
    study.set_user_attr("terms", terms | {"search space": {"dropout": "(0.0, 0.7)"}})
    result = rhkh_ext.tune(before.data, out=tmp_path, resume=True, trials=1, epochs=2)
    assert result.config == {"model": "rhkh", **before.settings.to_json()}
    with pytest.raises(rhkh_ext.UserError, match="different averaging"):
        rhkh_ext.tune(before.data, out=tmp_path, resume=True, trials=2, averaging=0.5)


def test_a_study_of_version_2_resumes_after_the_defaults_have_changed(tmp_path, monkeypatch):
    pytest.importorskip("optuna")
    source = STORED.with_name("stored_studies") / "version-2"
    (tmp_path / "study.db").write_bytes(gzip.decompress((source / "study.db.gz").read_bytes()))
    best = tomllib.loads((source / "best.toml").read_text())
    monkeypatch.setitem(RHKH.presets, "default", {"learning_rate": 0.1, "averaging": 0.5})
    result = rhkh_ext.tune("demo", out=tmp_path, resume=True, trials=2, epochs=1, dim=4)
    assert result.config.items() >= best.items()
    assert len(rhkh_ext.tune("demo", out=tmp_path, resume=True, trials=3).trials) == 3
    settings = rhkh_ext.train("demo", config=source / "best.toml").settings
    assert {"model": "rhkh", **settings.to_json()} == result.config


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[f"a{i % 9}", "P1", f"b{i % 11}", "P7", f"c{i % 4}"] for i in range(90)], "qualifiers"),
        ([["r", f"a{i}", f"a{j}"] for i in range(12) for j in range(12)], "symmetric="),
    ],
)
def test_an_older_study_says_when_its_data_is_now_read_differently(tmp_path, rows, message):
    pytest.importorskip("optuna")
    source = STORED.with_name("stored_studies") / "version-2" / "study.db.gz"
    (tmp_path / "study.db").write_bytes(gzip.decompress(source.read_bytes()))
    with pytest.raises(rhkh_ext.UserError, match=message):
        rhkh_ext.tune(rows, out=tmp_path, resume=True)


def test_a_config_is_migrated_by_the_version_in_its_header(tmp_path):
    def averaging(version):
        (tmp_path / "best.toml").write_text(f"# rhkh_ext settings, format version {version}\n")
        return rhkh_ext.train(DATA, config=tmp_path / "best.toml", **TINY).settings.averaging

    assert (averaging(1), averaging(2)) == (0, 0.2)
    with pytest.raises(rhkh_ext.UserError, match="format version 99"):
        averaging(99)


@pytest.mark.parametrize("stored", [STORED / "version-2-qualifiers"], indirect=True)
def test_a_run_with_a_relation_for_each_mix_of_qualifiers_knows_its_file(stored, tmp_path):
    file, before = stored / "statements.txt", rhkh_ext.load_run(stored).data
    assert len(rhkh_ext.train(file, out=stored, resume=True, epochs=3).history) == 3
    assert rhkh_ext.train(file, warm_start=stored).data.fingerprint == before.fingerprint
    folded = rhkh_ext.train(file, warm_start=stored, forget=True).data
    assert "P1+P7" not in folded.vocabulary.relations
    trained, _ = restate(before.train, before.vocabulary, folded.vocabulary)
    assert len(trained) == len(before.train) and not folded.split_of(trained).any()
    (tmp_path / "fewer.txt").write_text(file.read_text().split("\n", 1)[1])
    with pytest.raises(rhkh_ext.UserError, match="not the facts"):
        rhkh_ext.train(tmp_path / "fewer.txt", out=stored, resume=True)
