import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

import rhkh_ext
from python_tests.product.small import DATA, TINY, interrupt_after, same_weights
from rhkh_ext import UserError, load_run, setting, train
from rhkh_ext.models import MODELS, RHKH
from rhkh_ext.presets import choose_settings


class Zeros(rhkh_ext.Model):
    def queries(self, table, batch):
        return batch.pick(table[batch.entities]) * 0


class Scaled(RHKH):
    @dataclass(frozen=True)
    class Settings(rhkh_ext.Settings):
        scale: float = setting(2, 0, 10, off=1.0)
        symmetric: bool = False
        dropout: float = 0.5

    def queries(self, table, batch):
        return super().queries(table, batch) * self.settings.scale


def test_the_defaults_are_those_that_the_docs_list():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text("utf-8")
    table = page.split("## Every setting")[1].split("\n## ")[0].replace("`", "")
    listed = {}
    for names, values in re.findall(r"^\| ([a-z_, ]+) \| (.+?) \|", table, re.M):
        names, values = names.split(", "), values.split(", ")
        listed |= dict(zip(names, values * (len(names) // len(values)), strict=True))
    defaults = rhkh_ext.Settings()
    assert listed.keys() == defaults.fields().keys()
    fixed = {name: value for name, value in listed.items() if value != "sized"}
    assert defaults.replace(fixed) == defaults
    own = choose_settings(Zeros, DATA)
    assert own == choose_settings(RHKH, DATA).replace({"evidence": "off", "bilinear": False})
    assert own.replace(fixed | {"evidence": "off"}) == own


def test_evidence_does_not_flatter_an_own_class_unless_asked(demo):
    quick = {"dim": 8, "epochs": 1}
    result = train("demo", Zeros, **quick).metrics["test"]
    assert not result["evidence"] and result["mrr"] < 0.02
    assert train("demo", Zeros, evidence="auto", **quick).metrics["test"]["mrr"] > 0.2
    assert train("demo", Scaled, warm_start=demo, epochs=1).settings.evidence == "off"


def test_own_settings_are_saved_resumed_and_loaded(tmp_path):
    (tmp_path / "config.toml").write_text("scale = 3\nsymmetric = true")
    with pytest.raises(KeyboardInterrupt):
        stop = interrupt_after(1)
        train(DATA, Scaled, out=tmp_path, config=tmp_path / "config.toml", callback=stop, **TINY)
    with pytest.raises(UserError, match=r"scale=3\.0, not 4\.0"):
        train(model=Scaled, out=tmp_path, resume=True, scale=4)
    train(model=Scaled, out=tmp_path, resume=True)
    loaded = load_run(tmp_path, model=Scaled)
    assert (loaded.settings.scale, loaded.settings.symmetric) == (3, True)
    assert loaded.settings.dropout == 0.5
    assert same_weights(loaded, train(DATA, Scaled, scale=3, **TINY))
    assert not same_weights(loaded, train(DATA, Scaled, **TINY))


def test_a_run_from_before_an_own_setting_has_it_switched_off(tmp_path):
    train(DATA, Scaled, out=tmp_path, **TINY)
    manifest = json.loads((tmp_path / "run.json").read_text())
    del manifest["settings"]["scale"], manifest["settings"]["averaging"]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    settings = load_run(tmp_path, model=Scaled).settings
    assert (settings.scale, settings.averaging) == (1, 0)


def test_own_settings_work_in_the_commands(rhkh, monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.setitem(MODELS, "scaled", Scaled)
    quick = ["demo", "--model=scaled", "--set=dim=4", "--epochs=1", "--set=batch_size=4096"]
    assert rhkh("tune", *quick, "--out=study", "--search=scale=4,5", "--trials=1").code == 0
    assert rhkh("train", "demo", "--out=a", "--config=study/best.toml").code == 0
    assert load_run("a").settings.scale in (4, 5)
    assert rhkh("train", *quick, "--out=b", "--set=scale=0.5").code == 0
    assert rhkh("train", "--out=b", "--resume", "--set=scale=0.5").code == 0
    assert load_run("b").settings.scale == 0.5
    assert "no setting 'scale'" in rhkh("train", "demo", "--out=c", "--set=scale=1").err


@pytest.mark.parametrize("change", [{"scale": 11}, {"scale": "big"}, {"dropout": 2}])
def test_own_and_inherited_limits_hold(change):
    with pytest.raises(UserError, match="it must be"):
        train(DATA, Scaled, **change)


@pytest.mark.parametrize(
    ("body", "decorate", "message"),
    [
        ({"__annotations__": {"x": int}, "x": 1}, lambda kind: kind, "decorator"),
        ({"__annotations__": {"x": tuple}, "x": ()}, dataclass(frozen=True), "'x' needs a type"),
        ({"layers": 0}, dataclass(frozen=True), "'layers' needs a type"),
    ],
)
def test_a_wrong_declaration_is_explained(body, decorate, message):
    declared = decorate(type("Settings", (rhkh_ext.Settings,), body))
    with pytest.raises(UserError, match=message):
        train(DATA, type("Wrong", (RHKH,), {"Settings": declared}))


def test_a_new_loss_does_not_inherit_the_negatives_of_another():
    def counts(*arguments, **keywords):
        settings = train(DATA, *arguments, **keywords, **TINY | {"epochs": 1}).settings
        return settings.negatives, settings.fanout

    old = train(DATA, loss="sampled", fanout=4, **TINY)
    assert old.settings.negatives == 1024
    assert counts(warm_start=old, loss="sampled") == (1024, 4)
    assert counts(warm_start=old, loss="bce") == (0, 0)
    assert counts(warm_start=old, loss="bce", negatives=3) == (3, 0)
    assert counts(config=old.settings.to_json(), loss="contrastive") == (0, 0)
    assert counts("hype", preset="paper", loss="sampled") == (1024, 0)


def test_a_searched_loss_gets_its_own_negatives():
    pytest.importorskip("optuna")
    config = {"loss": "sampled", "negatives": 1024}
    quick = TINY | {"epochs": 1, "valid_facts": 50}
    result = rhkh_ext.tune("demo", config=config, search={"loss": ["bce"]}, trials=1, **quick)
    assert (result.config["loss"], result.config["negatives"]) == ("bce", 0)
