"""`predict` and `score`."""

from typing import Annotated

from typer import Argument, Option

import rhkh_ext
from rhkh_ext.cli import options
from rhkh_ext.cli.terminal import print_json, print_table


def predict(
    run: options.RunPath,
    query: Annotated[list[str], Argument(metavar="RELATION A ? C")],
    top: Annotated[int, Option(metavar="K", help="How many to give.")] = 10,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    as_json: options.Json = False,
) -> None:
    """Name the best new completions of a fact."""
    best = rhkh_ext.load_run(run, device=device, backend=backend).predict(query[0], query[1:], top)
    if as_json:
        return print_json({"predictions": [prediction._asdict() for prediction in best]})
    print_table([(name, f"{score:.3f}") for name, score in best], "<>")
