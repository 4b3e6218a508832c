"""Whole commands with default settings, beside a built checkout of another commit.

BASELINE is that checkout's PYTHONPATH, which must lead to its `rhkh_ext` and its `_rhkh_native`.
The two sides take turns. A ratio is the baseline's time over ours.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import _rhkh_native

import rhkh_ext
from benchmarks import accuracy, interfaces
from benchmarks.timing import command_line, report

Row = dict[str, Any]
OURS = f"{Path(rhkh_ext.__file__).parents[1]}{os.pathsep}{Path(_rhkh_native.__file__).parent}"
WHERE = "import rhkh_ext, _rhkh_native; print(rhkh_ext.__file__, _rhkh_native.__file__, sep='\\n')"
# Prints the mean seconds of a step of `train`. It uses only what every release has.
LARGE_STEPS = """
import contextlib, sys, time, rhkh_ext
with contextlib.suppress(ImportError):  # the command's own settings of the process
    from rhkh_ext.cli.process import configure_process
    configure_process()
entities, moments = int(sys.argv[1]), []
data = rhkh_ext.data.synthetic(entities, 10 * entities)

def on_step(done, planned):
    moments.append(time.perf_counter())
    if done == 45:
        sys.exit(print((moments[-1] - moments[4]) / 40))

rhkh_ext.train(data, on_step=on_step, batch_size=2048, device=sys.argv[2])
"""


class Side:
    """One commit's code, and the folder that its commands run in."""

    def __init__(self, pythonpath: str, folder: Path, device: str) -> None:
        self.paths = [Path(path).resolve() for path in pythonpath.split(os.pathsep)]
        self.folder, self.device = folder, device
        folder.mkdir()
        with self.active():
            found = self._output(WHERE).splitlines()
        for file in map(Path, found):
            if not any(file.resolve().is_relative_to(path) for path in self.paths):
                sys.exit(f"{file} would be used, which is not in {pythonpath}")

    @contextlib.contextmanager
    def active(self, **environment: str) -> Iterator[None]:
        environment["PYTHONPATH"] = os.pathsep.join(map(str, self.paths))
        with mock.patch.dict(os.environ, environment), contextlib.chdir(self.folder):
            yield

    def train(self, data: str, out: str = "run", **environment: str) -> Row:
        with self.active(**environment):
            row = accuracy.train(data, 0, ["--out", out, "--overwrite", "--device", self.device])
        mrrs = {"MRR": row["test MRR"], "alone": row["model alone"]}
        return {"s": row["command s"], **mrrs, "GB": row["peak GB"]}

    def command(self, *arguments: object) -> Row:
        job = [interfaces.COMMAND, *arguments, "--device", self.device]
        with self.active():
            (row,) = interfaces.commands({"": job}, repeats=2)
        return {"s": row["seconds"], "GB": row["peak MB"] / 1e3}

    def large_step(self, entities: int) -> Row:
        with self.active():
            return {"s": float(self._output(LARGE_STEPS, str(entities), self.device))}

    @staticmethod
    def _output(program: str, *arguments: str) -> str:
        return subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)


def compared(job: str, sides: list[Side], measure: Callable[[Side], Row]) -> Row:
    old, new = map(measure, sides)
    row = {"job": job, "ratio": old["s"] / new["s"]}
    for name in new:
        row |= {f"baseline {name}": old[name], name: new[name]}
    print(row, file=sys.stderr, flush=True)  # the whole table takes many minutes
    return row


def jobs(arguments: Any, folder: Path) -> Iterator[tuple[str, Callable[[Side], Row]]]:
    for data in arguments.data:
        yield f"train {data}", partial(Side.train, data=data)
        if data != arguments.serve:
            continue
        queries = interfaces.distinct_queries(rhkh_ext.load_dataset(data), arguments.queries)
        file = folder / "queries.tsv"
        file.write_text("".join("\t".join(query) + "\n" for query in queries), encoding="utf-8")
        predict = "predict", "run", "--queries", file, "--overwrite", "--out", "out.csv"
        yield f"evaluate {data}", lambda side: side.command("evaluate", "run")
        yield f"predict {len(queries):,}", lambda side, own=predict: side.command(*own)  # type: ignore[misc]
        yield f"train {data}, one thread", partial(Side.train, data=data, OMP_NUM_THREADS="1")
    if arguments.entities:
        step = partial(Side.large_step, entities=arguments.entities)
        yield f"a step of 2,048 facts, {arguments.entities:,} entities", step


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("baseline")
    parser.add_argument("--data", nargs="*", default=["FB-AUTO", "JF17K", "FB15k-237", "M-FB15K"])
    parser.add_argument("--serve", default="JF17K", help="also evaluate and predict with this one")
    parser.add_argument("--queries", type=int, default=100_000)
    parser.add_argument("--entities", type=int, default=1_000_000, help="0 skips the large graph")
    arguments = parser.parse_args()
    paths = {"baseline": arguments.baseline, "ours": OURS}
    with tempfile.TemporaryDirectory() as scratch:
        sides = [
            Side(own, Path(scratch, name), str(arguments.device)) for name, own in paths.items()
        ]
        rows = [compared(job, sides, measure) for job, measure in jobs(arguments, Path(scratch))]
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
