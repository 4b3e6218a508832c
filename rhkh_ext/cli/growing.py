"""`add`."""

from typing import Annotated, Any

from typer import Argument, Option

import rhkh_ext
from rhkh_ext.cli import options
from rhkh_ext.cli.terminal import print_json, printable


@options.reads_facts
def add(
    run: options.RunPath,
    file: Annotated[str, Argument(metavar="FILE", help="A new fact in each row.")],
    *,
    out: Annotated[str, Option(metavar="RUN2", help="The folder to keep the new run in.")],
    epochs: Annotated[
        int | None, Option(metavar="N", help="Also train this long. By default nothing is trained.")
    ] = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    backend: options.Backend = "auto",
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Make a run that also knows new facts and their new entities."""
    old = rhkh_ext.load_run(run, device=device, backend=backend)
    new = old.add(file, epochs=epochs, out=out, overwrite=overwrite, **reading)
    before, after = (len(each.data.train) + len(each.data.aux) for each in (old, new))
    counts = {"facts": after - before, "entities": new.data.num_entities - old.data.num_entities}
    if as_json:
        return print_json({"run": str(new.path), "added": counts, "epochs": epochs or 0})
    added = f"{counts['facts']:,} new fact(s) and {counts['entities']:,} new entities"
    print(printable(f"Wrote {new.path}, with {added}"))
