"""`export` and `report`."""

from typing import Annotated

from typer import Option

import rhkh_ext
from rhkh_ext.cli import options
from rhkh_ext.cli.terminal import print_json, printable


def export(
    run: options.RunPath,
    out: Annotated[
        str, Option(metavar="FILE", help="Ends in .npz, .parquet or, for the projector, .tsv.")
    ],
    kind: Annotated[
        str, Option(metavar="entities|relations|roles", help="Whose vectors to write.")
    ] = "entities",
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    as_json: options.Json = False,
) -> None:
    """Write the learned vectors with their names."""
    loaded = rhkh_ext.load_run(run, device=device, backend=backend)
    _print_files(list(map(str, loaded.export(out, kind, overwrite=overwrite))), as_json)


def report(
    run: options.RunPath,
    out: Annotated[str | None, Option(metavar="FILE", help="By default RUN/report.html.")] = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    as_json: options.Json = False,
) -> None:
    """Write one HTML page of learning curves and results."""
    loaded = rhkh_ext.load_run(run, device=device, backend=backend)
    _print_files([str(loaded.report(out, overwrite=overwrite))], as_json)


def _print_files(files: list[str], as_json: bool) -> None:
    if as_json:
        return print_json({"files": files})
    print(printable(f"Wrote {' and '.join(files)}"))
