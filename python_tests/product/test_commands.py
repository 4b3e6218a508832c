import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from python_tests.product.small import AWKWARD, AWKWARD_RELATION, TINY_OPTIONS, write_rows
from rhkh_ext import ops
from rhkh_ext.cli.app import COMMANDS


def test_from_a_spreadsheet_to_named_predictions(rhkh):
    rows = [f"actor {i % 7};rôle {i % 5};film {i % 11}" for i in range(80)]
    Path("cast.csv").write_text("\r\n".join(["Actor;Role;Film", *rows]), encoding="cp1252")
    reading = ["--relation", "cast", "--encoding", "cp1252"]
    trained = rhkh("train", "cast.csv", "--out", "run", *reading, *TINY_OPTIONS, "--json")
    assert trained.json == json.loads(Path("run/metrics.json").read_text())
    assert "epoch 3/3" in trained.err
    assert rhkh("train", "cast.csv", "--out", "run", "--resume").code == 0
    Path("cast.csv").unlink()

    evaluated = rhkh("evaluate", "run", "--json").json
    assert evaluated["mrr"] == trained.json["test"]["mrr"]
    assert f"{evaluated['mrr']:.4f}" in rhkh("evaluate", "run", "--by", "relation").out
    query = ["predict", "run", "cast", "actor 1", "rôle 2", "?", "--top", "2"]
    best = [p["entity"] for p in rhkh(*query, "--json").json["predictions"]]
    title, header, *lines = rhkh(*query).out.splitlines()[:4]
    assert (title, header.split()[-1]) == ("cast(Actor=actor 1, Role=rôle 2, Film=?)", "Film")
    assert [line.endswith(name) for line, name in zip(lines, best, strict=True)] == [True, True]

    Path("ask.csv").write_text("film,actor,role\n,actor 1,rôle 2\n", encoding="utf-8")
    many = ["predict", "run", "--queries", "ask.csv", "--top", "2"]
    assert [row["entity"] for row in csv.DictReader(io.StringIO(rhkh(*many).out))] == best
    assert [p["entity"] for p in rhkh(*many, "--json").json["queries"][0]["predictions"]] == best

    Path("check.csv").write_text("actor,role,film\nactor 0,rôle 0,film 0\nx,y,z", encoding="utf-8")
    assert "unknown entity 'x'" in rhkh("score", "run", "check.csv").err
    (fact,) = rhkh("score", "run", "check.csv", "--skip-unknown", "--json").json["facts"]
    assert fact["known_in"]
    for command in ["report", "run"], ["export", "run", "--out", "vectors.tsv"]:
        assert all(Path(file).stat().st_size for file in rhkh(*command, "--json").json["files"])


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.txt", '007\nSão Paulo\n12" single\n=SUM(A1)', "utf-8"),
        ("a.txt", ' 007 \r\n\r\nSão Paulo\r\n12" single\r\n=SUM(A1)\r\n007\r\n', "utf-16"),
        ("a.csv", '\ufeffEntity\n007\nSão Paulo\n"12"" single"\n\'=SUM(A1)\n', "utf-8"),
    ],
)
def test_a_file_of_candidates_as_people_save_it(rhkh, awkward, name, text, encoding):
    Path(name).write_bytes(text.encode(encoding))
    query = ["predict", awkward.path, AWKWARD_RELATION, "7", "?", "7", "--json"]
    best = rhkh(*query, "--candidates", name, "--encoding", encoding).json["predictions"]
    assert sorted(p["entity"] for p in best) == ["007", '12" single', "=SUM(A1)", "São Paulo"]


def test_inspect_split_and_convert(rhkh):
    found = rhkh("inspect", "demo", "--json").json
    assert f"{found['facts']:,}" in rhkh("inspect", "demo").out
    assert rhkh("convert", "demo", "--out", "all.parquet").code == 0
    written = rhkh("split", "all.parquet", "--out", "parts", "--test", "0.2", "--json").json
    again = rhkh("inspect", "parts", "--json").json
    assert (again["facts"], again["splits"]) == (found["facts"], written["splits"])


MISTAKES = {
    "train missing.csv --out run": "not a file",
    "train --out run": "give the data",
    "train demo": "--out",
    "train demo --out file": "is a file",
    "train demo --out file/run": "cannot write",
    "train demo --out run --model rkhh": "unknown model",
    "train demo --out run --preset fast": "unknown preset",
    "train demo --out run --set dim": "KEY=VALUE",
    "train demo --out run --set dimm=3": "try dim",
    "train demo --out run --set out=x": "no setting 'out'",
    "train demo --out run --set dim=wide": "whole number",
    "train demo --out run --epochs 0": "epochs is 0",
    "train demo --out run --seed -1": "seed is -1",
    "train demo --out run --precision half": "choose from",
    "train demo --out run --device tpu": "unknown device",
    "train demo --out run --device cuda:99": "cannot use cuda:99",
    "train demo --out run --backend fast": "unknown backend",
    "train demo --out run --config missing.toml": "cannot read",
    "train demo --out run --config bad.json": "not valid JSON",
    "train demo --out run --config odd.toml": "no setting 'device'",
    "train demo --out run --config file": ".toml or .json",
    "train demo --out run --resume --overwrite": "not both",
    "train demo --out run --warm-start missing": "no such folder",
    "train demo --out RUN": "already holds a run",
    "train file --out run": "file",
    "evaluate missing": "no such folder",
    "evaluate file": "it is a file",
    "evaluate .": "no run.json",
    "evaluate RUN --split dev": "unknown split",
    "evaluate RUN --split test --facts file": "not both",
    "evaluate RUN --facts missing.txt": "missing.txt",
    "evaluate RUN --ties kind": "unknown tie rule",
    "evaluate RUN --scoring best": "unknown scoring",
    "evaluate RUN --limit -2": "at least 1",
    "predict RUN": "give one query",
    "predict RUN knows ada_brg ?": "did you mean 'ada_berg'",
    "predict RUN knows ada_berg ? --top 0": "at least 1",
    "predict RUN knows ada_berg ? --out a.csv": "goes with --queries",
    "predict RUN knows ada_berg ? --candidates file": "one entity's name on each line",
    "predict RUN knows ada_berg ? --candidates odd.toml": "odd.toml, line 1: unknown entity",
    "predict RUN knows ada_berg ? --rerank 0": "at least 1",
    "predict RUN --queries file": "file",
    "predict RUN --queries file --out a.xlsx": "csv, tsv",
    "predict RUN --queries file --to parquet": "needs a file",
    "score RUN missing.csv": "missing.csv",
    "score RUN file --out . --overwrite": "not an ordinary file",
    "export RUN --out a.pt": ".npz",
    "export RUN --out file/a.npz": "cannot write",
    "export RUN --out a.npz --kind slots": "unknown --kind",
    "report RUN --out file": "exists",
    "inspect demo --format xml": "unknown --format",
    "inspect demo --seed -1": "--seed",
    "split demo --out parts --test 2": "shares",
    "convert demo --out a.txt --to xml": "unknown --to",
    "trian": "No such command",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_is_named_and_leaves_nothing_behind(rhkh, demo, command):
    files = {"file": "", "bad.json": "{", "odd.toml": 'device = "cpu"'}
    for name, text in files.items():
        Path(name).write_text(text)
    outcome = rhkh(*(demo.path if word == "RUN" else word for word in command.split()))
    assert (outcome.code > 0, outcome.out) == (True, "")
    assert MISTAKES[command] in outcome.err.splitlines()[-1]
    assert {path.name for path in Path().iterdir()} == files.keys()


def test_running_out_of_memory_is_no_traceback(rhkh, monkeypatch):
    monkeypatch.setattr("rhkh_ext.runs.training.Trainer", lambda *_: torch.empty(2**58))
    assert "out of memory" in rhkh("train", "demo", "--out", "run").err


def test_names_stay_text_in_a_terminal(rhkh, awkward, monkeypatch):
    query, every = [AWKWARD_RELATION, "[red]", "?", "\x1b[2Jx"], ["--include-known", "--top", "99"]
    shown = rhkh("predict", awkward.path, *query, *every).out
    assert all(name.replace("\x1b", "\\x1b") in shown for name in AWKWARD)
    assert "'\\x1b[2Jx'" in rhkh("predict", awkward.path, *query[:3], "\x1b[2Jy").err

    write_rows(Path("queries.tsv"), [query])
    assert "\x1b" in rhkh("predict", awkward.path, "--queries", "queries.tsv").out  # a pipe
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    rows = rhkh("predict", awkward.path, "--queries", "queries.tsv").out
    assert "\\x1b[2Jx" in rows
    assert "\x1b" not in shown + rows


def test_a_terminal_gets_a_progress_bar_and_plain_messages(rhkh, monkeypatch):
    assert rhkh("convert", "demo", "--out", "[red]:smile:.tsv").code == 0
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda _: True)
    monkeypatch.setenv("TERM", "xterm")
    outcome = rhkh("train", "[red]:smile:.tsv", "--out", "run", *TINY_OPTIONS, "--epochs", "1")
    assert "100%" in outcome.err
    assert "[red]:smile:.tsv" in outcome.err


def test_help_and_the_package_import_no_torch():
    names = [[], *([command.__name__] for command in COMMANDS)]
    program = f"""
import sys, rhkh_ext.cli
for name in {names}:
    try:
        rhkh_ext.cli.main([*name, "--help"])
    except SystemExit as stop:
        assert stop.code == 0
assert not {{"torch", "pyarrow"}} & sys.modules.keys()
"""
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (shown.returncode, shown.stdout.count("Usage:")) == (0, len(names)), shown.stderr


def test_the_version_is_shown(rhkh):
    assert rhkh("--version").out.startswith("rhkh_ext ")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "rhkh_ext", "inspect", "demo"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 1
    assert all("demo" in line or "held out" in line for line in done.stderr.splitlines())


def test_doctor_checks_every_instruction_set(rhkh):
    found = rhkh("doctor", "--json").json
    assert (found["ok"], found["cpu_isa"]) == (True, ops.active_isa())
    assert found["cuda_available"] == torch.cuda.is_available()
    assert {check["device"] for check in found["checks"]} >= {
        f"cpu ({isa})" for isa in ops.available_isas()
    }


def test_doctor_says_when_the_kernels_have_no_openmp(rhkh, monkeypatch):
    monkeypatch.setattr(ops.backend.native, "openmp_compiled", False)
    outcome = rhkh("doctor")
    assert outcome.code == 0
    assert "built without OpenMP" in outcome.out


def test_doctor_notices_a_wrong_kernel(rhkh, monkeypatch):
    honest = ops.linear
    monkeypatch.setattr(
        ops, "linear", lambda x, *rest: honest(x, *rest) * (1.01 if x.itemsize == 4 else 1)
    )
    outcome = rhkh("doctor")
    assert outcome.code == 1
    assert "FAILED linear" in outcome.out
