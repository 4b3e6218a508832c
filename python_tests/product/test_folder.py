import dataclasses
import itertools
import json
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from python_tests.product.small import (
    DATA,
    TINY,
    TINY_OPTIONS,
    curve,
    interrupt_after,
    same_weights,
)
from rhkh_ext import Settings, UserError, load_run, train
from rhkh_ext.runs import files
from rhkh_ext.runs.folder import FILES, RunFolder


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(DATA, out=tmp_path_factory.mktemp("unbroken"), **TINY)


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken.path, tmp_path / "copy")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_resumes_as(expected, folder, data=None, **settings):
    resumed = train(data, out=folder, resume=True, **settings)
    assert same_weights(resumed, expected)
    assert curve(load_run(folder)) == curve(expected)
    assert resumed.metrics["test"]["mrr"] == expected.metrics["test"]["mrr"]


@pytest.mark.parametrize("step", [1, 3, 6])
def test_resuming_after_ctrl_c_matches_an_unbroken_run(unbroken, tmp_path, step):
    def on_step(done, _):
        if done == step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(DATA, out=tmp_path, on_step=on_step, **TINY)
    assert_resumes_as(unbroken, tmp_path)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_real_signal_under_another_hash_seed(tmp_path, stop):
    command = [sys.executable, "-m", "rhkh_ext", "train", "demo", "--out", tmp_path, *TINY_OPTIONS]
    environment = os.environ | {"PYTHONHASHSEED": str(int(stop)), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [*command, "--epochs", "6"],
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # background jobs ignore it
    ) as process:
        next(line for line in process.stderr if line.startswith("epoch 1/"))
        process.send_signal(stop)
        rest = process.stderr.read()
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert "--resume" in rest
        assert "Traceback" not in rest
    assert len(load_run(tmp_path).history) < 6
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        assert_resumes_as(train("demo", **TINY | {"epochs": 6}), tmp_path, "demo")
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("replacing", [False, True])
def test_a_kill_at_any_rename_leaves_a_whole_run(unbroken, tmp_path, monkeypatch, replacing):
    folder, snapshots = tmp_path / "run", []
    old = train("demo", out=folder, **TINY | {"epochs": 1}) if replacing else None

    def with_snapshot(function):
        def call(*arguments, **keywords):
            snapshots.append(shutil.copytree(folder, tmp_path / str(len(snapshots))))
            return function(*arguments, **keywords)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", with_snapshot(Path.replace))
        patch.setattr(Path, "rename", with_snapshot(Path.rename))
        train(DATA, out=folder, overwrite=True, **TINY)

    assert len(snapshots) > 12
    for snapshot in snapshots:
        if replacing:
            found = load_run(snapshot)
            assert same_weights(found, old) or same_weights(found, unbroken)
        if not replacing or (snapshot / ".rhkh-next/run.json").exists():
            assert_resumes_as(unbroken, snapshot, DATA, **TINY)
            assert sorted(path.name for path in snapshot.iterdir()) == sorted(FILES)


@contextmanager
def files_limited_to(size):
    """Writes fail half-way, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_keeps_the_last_checkpoint(unbroken, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(DATA, out=tmp_path, callback=interrupt_after(1), **TINY)
    size = (tmp_path / "checkpoint.safetensors").stat().st_size
    with pytest.raises(UserError, match="cannot write"), files_limited_to(size // 2):
        train(out=tmp_path, resume=True)
    assert len(load_run(tmp_path).history) == 1
    assert_resumes_as(unbroken, tmp_path)


def test_a_full_disk_keeps_the_run_that_was_to_be_replaced(demo, copy):
    before = contents(copy)
    with pytest.raises(UserError, match="cannot write"), files_limited_to(50_000):
        demo.save(copy, overwrite=True)
    assert contents(copy) == before


def test_a_run_is_replaced_only_when_asked_and_other_files_stay(unbroken, copy):
    (copy / "notes.txt").write_text("mine")
    before = contents(copy)
    for attempt in lambda: train(DATA, out=copy, **TINY), lambda: unbroken.save(copy):
        with pytest.raises(UserError, match="already holds a run"):
            attempt()
    with pytest.raises(UserError, match="not a file"):
        train("no-such-data", out=copy, overwrite=True)
    assert contents(copy) == before
    new = train(DATA, out=copy, overwrite=True, seed=1, **TINY)
    assert same_weights(load_run(copy), new)
    assert (copy / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("option", ["overwrite", "resume"])
def test_another_programs_file_is_never_replaced(tmp_path, name, option):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(UserError, match="not a run"):
        train(DATA, out=tmp_path, **{option: True}, **TINY)
    assert contents(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def test_two_writers_cannot_share_a_folder(tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(UserError, match="another process"):
        train(DATA, out=tmp_path, **TINY)


def test_resuming_refuses_other_facts_and_settings(unbroken, copy):
    before = contents(copy)
    with pytest.raises(UserError, match="dim=8, not 9"):
        train(DATA, out=copy, resume=True, dim=9)
    with pytest.raises(UserError, match="no fewer"):
        train(out=copy, resume=True, epochs=2)
    with pytest.raises(UserError, match="not the facts"):
        train("demo", out=copy, resume=True)
    assert same_weights(train(DATA, out=copy, resume=True, **TINY), unbroken)
    assert contents(copy) == before


def test_a_finished_run_can_go_on_for_more_epochs(tmp_path):
    settings = TINY | {"schedule": "constant"}
    train(DATA, out=tmp_path, **settings)
    assert_resumes_as(train(DATA, **settings | {"epochs": 5}), tmp_path, epochs=5)
    assert load_run(tmp_path).settings.epochs == 5


def test_a_saved_and_moved_run_needs_nothing_else(hardware, tmp_path):
    run = train(DATA, device=hardware, **TINY)
    moved = run.save(tmp_path / "a").rename(tmp_path / "b")
    loaded = load_run(moved, device="cpu")
    assert loaded.evaluate()["mrr"] == pytest.approx(run.metrics["test"]["mrr"], abs=0.01)
    assert (loaded.settings, loaded.data.fingerprint) == (run.settings, DATA.fingerprint)
    assert len({path.stat().st_mode for path in moved.iterdir()}) == 1


def test_auxiliary_facts_are_saved(tmp_path):
    data = dataclasses.replace(DATA, aux=DATA.test[:5])
    assert load_run(train(data, out=tmp_path, **TINY).path).data.fingerprint == data.fingerprint


def edit_manifest(folder, change):
    manifest = json.loads((folder / "run.json").read_text())
    change(manifest)
    (folder / "run.json").write_text(json.dumps(manifest))


def test_a_setting_that_a_run_lacks_takes_its_default(copy):
    edit_manifest(copy, lambda manifest: manifest["settings"].pop("patience"))
    assert load_run(copy).settings.patience == Settings().patience


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(version=4), "format version 4"),
        (lambda manifest: manifest.update(format="other"), "another program"),
        (lambda manifest: manifest.update(model="os.system"), "unknown model"),
        (lambda manifest: manifest.update(settings=[]), "damaged"),
        (lambda manifest: manifest.pop("data"), "damaged"),
        (lambda manifest: manifest["settings"].update(dim=9), "does not fit"),
        (lambda manifest: manifest["settings"].update(novelty=1), "no setting 'novelty'"),
    ],
)
def test_a_wrong_manifest_is_explained(copy, change, message):
    edit_manifest(copy, change)
    with pytest.raises(UserError, match=message):
        load_run(copy)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "last byte": lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x07"),
    "pickle": lambda path: path.write_bytes(pickle.dumps(Trap())),
    "foreign": lambda path: save_file({"weight": torch.ones(2, dtype=torch.bfloat16)}, path),
    "other JSON": lambda path: path.write_text("{}"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_named(copy, name, damage):
    DAMAGE[damage](copy / name)
    with pytest.raises(UserError, match=name):
        load_run(copy)
        train(out=copy, resume=True, epochs=4)  # only this reads the checkpoint


def test_another_runs_weights_are_noticed(copy, tmp_path):
    other = train(DATA, out=tmp_path / "other", seed=1, **TINY)
    shutil.copy(other.path / "weights.safetensors", copy)
    with pytest.raises(UserError, match="another run wrote it"):
        load_run(copy)


def damaged_copies(value):
    """Copies of a JSON value, each with one key missing or one item of another type."""
    for key, item in value.items() if isinstance(value, dict) else ():
        yield {k: v for k, v in value.items() if k != key}
        for other in ["x" if not isinstance(item, str) else 5, *damaged_copies(item)]:
            yield value | {key: other}


@pytest.mark.parametrize("name", ["run.json", "metrics.json", "history.jsonl"])
def test_a_damaged_key_gives_a_message_or_does_no_harm(tmp_path, name):
    rows = [["r", f"a{i % 9}", f"b{i % 11}"] for i in range(90)]
    run = train(rows, out=tmp_path, evidence="on", **TINY | {"epochs": 1})
    refused = 0
    for damaged in damaged_copies(json.loads((tmp_path / name).read_text())):
        (tmp_path / name).write_text(json.dumps(damaged))
        try:
            loaded = load_run(run.path)
            loaded.report()
            if name == "run.json":
                loaded.evaluate(rows[:2], evidence=False)
        except UserError:
            refused += 1
    assert refused > 5


@pytest.mark.parametrize("moment", range(6))
@pytest.mark.parametrize("stage", ["whole", "renamed"])
def test_a_run_opens_while_another_takes_its_place(unbroken, copy, monkeypatch, moment, stage):
    """The writer acts just after the reader has chosen where to look for one of the files."""
    new, home = train(DATA, seed=1, evidence="on", **TINY | {"epochs": 1}), RunFolder(copy)
    new.save(home.successor.path)
    if stage == "renamed":
        home.successor.path.rename(copy / ".rhkh-ready")
    reads, honest = itertools.count(), files.reading

    def reading(path):
        if next(reads) == 3 * moment:
            home.take_over() if stage == "whole" else home._move_up()
        return honest(path)

    monkeypatch.setattr(files, "reading", reading)
    found = load_run(copy)
    assert next(reads) > 3 * moment
    expected = new if found.settings.seed else unbroken
    assert same_weights(found, expected) and found.metrics == expected.metrics


def test_more_epochs_after_patience_ended_a_run_say_why_they_cannot_help(rhkh):
    stalling = [*TINY_OPTIONS, "--set=learning_rate=0", "--set=averaging=0", "--set=patience=1"]
    assert rhkh("train", "demo", "--out=run", *stalling, "--json").json["epochs"] == 2
    before = contents(Path("run"))
    outcome = rhkh("train", "--out=run", "--resume", "--epochs=300", "--json")
    assert "stopped at epoch 2 of 300" in outcome.err and "--set patience=2" in outcome.err
    assert outcome.json["epochs"] == 2 and contents(Path("run")) == before
    more = rhkh("train", "--out=run", "--resume", "--epochs=300", "--set=patience=2", "--json")
    assert more.json["epochs"] == 3


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_evidence_is_switched_without_training(tmp_path, has_checkpoint):
    first = train(DATA, out=tmp_path, evidence="on", callback=lambda r: r["epoch"] == 2, **TINY)
    if not has_checkpoint:
        (tmp_path / "checkpoint.safetensors").unlink()
    for evidence in "off", "on":
        train(out=tmp_path, resume=True, evidence=evidence)
        run = load_run(tmp_path)
        assert same_weights(run, first) and run.history == first.history
        assert (run.settings.evidence, run.evidence is not None) == (evidence, evidence == "on")
        expected = first.evaluate(evidence=evidence == "on")["mrr"]
        assert run.evaluate()["mrr"] == run.metrics["test"]["mrr"] == expected
    if has_checkpoint:
        assert_resumes_as(train(DATA, evidence="on", **TINY | {"epochs": 4}), tmp_path, epochs=4)
