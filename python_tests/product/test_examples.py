"""Runs what the README and the docs show, with one epoch and few dimensions."""

import argparse
import json
import re
import runpy
import shlex
import subprocess
import sys
import tomllib

import pytest

import rhkh_ext
from python_tests.product.manual import PAGES, ROOT, blocks, quoted, shown_commands, words_of
from python_tests.product.small import TINY
from python_tests.training.test_distributed import output_of, torchrun
from rhkh_ext.cli.app import all_flags
from rhkh_ext.data.catalogue import BENCHMARKS

TEXTS = {page.name: page.read_text("utf-8") for page in PAGES}
SETUP = ("python3 -m venv .venv", ". .venv/bin/activate")  # scripts/test has just done these


def is_benchmark(command):
    return bool(re.search(r"python -m benchmarks\b", command))


def pages_with(find):
    return pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if find(text)])


def shrunk(arguments, folder):
    """Makes the arguments of an `rhkh` command quick, and independent of any download."""
    stand_ins = dict.fromkeys(["DATA", *(benchmark.name for benchmark in BENCHMARKS)], "demo")
    stand_ins |= {"best": "default"}  # the demo has no such preset
    stand_ins |= {"run": str(folder / "run")}  # torchrun starts in another folder
    line = shlex.join(stand_ins.get(word, word) for word in arguments)
    if arguments[0] in ("train", "tune") and not {"--resume", "--warm-start"} & {*arguments}:
        line += " --set dim=16" if "--epochs" in arguments else " --set dim=16 --epochs 1"
    return shlex.split(re.sub(r"--epochs \d\d+", "--epochs 1", line))


def run_commands(text, rhkh, folder):
    """A command must succeed, unless its comment starts with "refused"."""
    for line in shown_commands(text):
        if line in SETUP or is_benchmark(line) or not words_of(line):
            continue
        program, *arguments = words_of(line)
        if program == "rhkh":
            outcome = rhkh(*shrunk(arguments, folder))
            assert outcome.code == ("# refused" in line), f"{line}: {outcome.err}"
        elif program == "torchrun":
            arguments = arguments[arguments.index("rhkh_ext") + 1 :]
            output_of(torchrun("-m", "rhkh_ext", *shrunk(arguments, folder)))
        elif program == "python":
            runpy.run_path(ROOT / arguments[0], run_name="__main__")
        elif program == "pytest" or program.startswith("scripts/"):  # these run the tests
            assert (ROOT / (arguments[0] if program == "pytest" else program)).exists(), line
        elif program == "pip":
            check_install(line)
        else:
            subprocess.run(line, shell=True, check=True)


def check_install(command):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for extras in re.findall(r"\[(.*?)\]", command):
        assert {*extras.split(",")} <= project["optional-dependencies"].keys(), command


@pages_with(lambda text: blocks(text, "python"))
def test_the_python_on_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(TEXTS[page], "python")).replace(
        'train("demo")', 'train("demo", epochs=1)'
    )
    code = re.sub(r"\bdim=\d+", "dim=16", re.sub(r"\bepochs=\d\d+", "epochs=1", code))
    exec(compile(code, page, "exec"), {"__name__": "example"})


@pages_with(lambda text: not all(map(is_benchmark, shown_commands(text))))
def test_the_commands_on_a_page_run_from_top_to_bottom(page, rhkh, tmp_path):
    if page == "README.md":  # it asks the reader to bring this file
        rhkh("convert", "demo", "--out", "facts.csv")
    run_commands(TEXTS[page], rhkh, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nrhkh inspect demo --no-such-option\n```",
        "```bash\nrhkh inspect demo && rhkh evaluate \\\n  nothing\n```",
        "```sh\nrhkh inspect demo  # refused\n```",
        "Text\n\n    OMP_NUM_THREADS=1 rhkh evaluate nothing\n",
        "```sh\npip install '.[no-such-extra]'\n```",
        "```sh\nscripts/no-such-script\n```",
        "```sh\nfalse\n```",
    ],
)
def test_a_wrong_command_is_noticed(text, rhkh, tmp_path):
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        run_commands(text, rhkh, tmp_path)


def test_the_extras_and_config_files_in_the_docs_are_valid():
    for text in TEXTS.values():
        for span in quoted(text):
            if span.startswith("pip install"):
                check_install(span)
        for config in blocks(text, "toml"):
            rhkh_ext.train("demo", config=tomllib.loads(config), evidence="off", **TINY)


class Parsed(Exception):
    pass


def parse_benchmark(command, monkeypatch):
    """Runs a benchmark until it has accepted its arguments."""
    parse = argparse.ArgumentParser.parse_known_args

    def parse_and_stop(parser, arguments=None, namespace=None):
        unknown = {word for word in parse(parser, arguments, namespace)[1] if word[:2] == "--"}
        passes_on = sys._getframe(1).f_code.co_name != "parse_args"  # to `rhkh train`
        assert unknown <= (all_flags() if passes_on else set()), command
        raise Parsed

    _, _, module, *arguments = words_of(re.sub(r"[][]", "", command).replace("ENTITIES", "1000"))
    monkeypatch.setattr(argparse.ArgumentParser, "parse_known_args", parse_and_stop)
    monkeypatch.setattr(sys, "argv", [module, *arguments])
    monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.delitem(sys.modules, "benchmarks.__main__", raising=False)
    try:
        with pytest.raises(Parsed):
            runpy.run_module(module, run_name="__main__")
    except ModuleNotFoundError as error:
        if error.name not in ("matplotlib", "pykeen", "sklearn"):
            raise
        pytest.skip("needs the benchmarks extra")


SHOWN = [line for text in TEXTS.values() for line in (*shown_commands(text), *quoted(text))]


@pytest.mark.parametrize("command", sorted(set(filter(is_benchmark, SHOWN))))
def test_a_benchmark_in_the_docs_starts_and_accepts_its_arguments(command, monkeypatch):
    parse_benchmark(command, monkeypatch)


@pytest.mark.parametrize("arguments", ["hubs --seeds 2", "accuracy demo --sedes 2", "accuracy"])
def test_a_wrong_benchmark_command_is_noticed(arguments, monkeypatch):
    with pytest.raises((AssertionError, SystemExit)):
        parse_benchmark(f"python -m benchmarks.{arguments}", monkeypatch)


def test_the_chart_of_accuracy_against_time_is_drawn(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    chart, rows = tmp_path / "chart.svg", tmp_path / "rows.json"
    options = ["--epochs", "1", "--set", "dim=16", "--out", str(chart), "--json", str(rows)]
    monkeypatch.setattr(sys, "argv", ["curves", "demo", *options])
    runpy.run_module("benchmarks.curves", run_name="__main__")
    (row,) = json.loads(rows.read_text())
    assert row["test MRR"] > row["model alone"] > 0
    assert "with evidence" in chart.read_text()


def test_the_own_loop_learns():
    assert runpy.run_path(ROOT / "examples/own_loop.py")["main"](epochs=3) > 0.05  # chance: 0.015
