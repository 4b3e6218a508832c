import json
from typing import NamedTuple

import pytest

import rhkh_ext
from python_tests.product.small import AWKWARD_ROWS, TINY, write_rows
from rhkh_ext.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def rhkh(capsys, tmp_path, monkeypatch):
    """The command, run in this process in an empty folder. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return Outcome(stop.value.code, *capsys.readouterr())

    return command


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A run that has learnt the demo. Tests must not change it."""
    out = tmp_path_factory.mktemp("demo") / "run"
    quick = {"dim": 64, "filters": 2, "dropout": 0, "feature_dropout": 0, "batch_size": 64}
    return rhkh_ext.train("demo", out=out, epochs=6, learning_rate=0.01, **quick)


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """A run over names that other programs mangle, whose data file is gone."""
    folder = tmp_path_factory.mktemp("awkward")
    file = write_rows(folder / "facts.tsv", AWKWARD_ROWS)
    run = rhkh_ext.train(file, out=folder / "run", **TINY)
    file.unlink()
    return run
