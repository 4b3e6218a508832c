"""Charts test accuracy against training time, for the model alone and with evidence.

Each point is a separate `rhkh train` with default settings and a given number of epochs. Arguments
that this program does not know, such as `--set dim=64`, go to that command.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from benchmarks import accuracy, chart
from benchmarks.__main__ import machine
from benchmarks.commands import OURS, Side
from benchmarks.timing import command_line, report

SHOWN = ("version", "epochs", "steps s", "model alone", "evidence s", "test MRR", "CPU s")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("data", help="a benchmark's name, or an absolute path")
    parser.add_argument("--epochs", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    parser.add_argument(
        "--beside", nargs=2, metavar=("LABEL", "PYTHONPATH"), help="another commit's built checkout"
    )
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks/curves.svg"))
    arguments, options = parser.parse_known_args()
    options += ["--device", str(arguments.device)]
    paths = dict([("this version", OURS), *filter(None, [arguments.beside])])
    curves: dict[str, list[dict[str, Any]]] = {label: [] for label in paths}
    with tempfile.TemporaryDirectory() as scratch:
        sides = [
            Side(path, Path(scratch, str(number)), str(arguments.device))
            for number, path in enumerate(paths.values())
        ]
        # The sides take turns, so that a drift in the machine's speed reaches both.
        for epochs in sorted(arguments.epochs):
            for label, side in zip(paths, sides, strict=True):
                with side.active():
                    row = accuracy.train(arguments.data, 0, [*options, "--epochs", str(epochs)])
                curves[label].append(row | {"version": label, "epochs": epochs})
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    chart.draw_curves(curves, machine(arguments.device), arguments.out)
    rows = [{key: row[key] for key in SHOWN} for curve in curves.values() for row in curve]
    report(rows, arguments.json)


if __name__ == "__main__":
    main()
