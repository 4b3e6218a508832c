"""`inspect`, `split` and `convert`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rhkh_ext import data as datasets
from rhkh_ext.cli import options
from rhkh_ext.cli.terminal import print_json, print_table, printable
from rhkh_ext.data.paths import ROLE_OPTIONS, is_run
from rhkh_ext.data.splitting import HELD_OUT_SHARE

_RELATIONS_SHOWN = 20
Target = Annotated[
    str | None, Option(metavar="FORMAT", help=f"What to write: {', '.join(datasets.TARGETS)}.")
]
Share = Annotated[float, Option(metavar="SHARE", help="Of the facts.")]


@options.reads_facts
def inspect(
    data: options.Data, seed: options.Seed = 0, as_json: options.Json = False, **reading: Any
) -> None:
    """Show how the files were read, and what they hold."""
    found = datasets.inspect(_source(data), seed=seed, **reading)
    if as_json:
        return print_json(found)
    degrees, unseen = found["degrees"], found["unseen"]
    overlap = {pair.replace("_", " and "): count for pair, count in found["overlap"].items()}
    summary = {
        "format": found["format"],
        "benchmark": found["benchmark"] or "none",
        "entities": f"{found['entities']:,}",
        "relations": f"{found['relations']:,}",
        "facts": f"{found['facts']:,}",
        "splits": _counts(found["splits"]),
        "facts by arity": _counts(found["arities"]),
        "degrees": f"median {degrees['median']:g}, mean {degrees['mean']:.1f}, "
        f"max {degrees['max']:,}; {degrees['once']:,} entities occur once",
        "hubs": _counts(degrees["hubs"]),
        "duplicates": _counts(found["duplicates"]),
        "in two splits": _counts(overlap),
        "not in train": f"{unseen['entities']:,} entities, {unseen['relations']:,} relations; "
        f"facts with any: {_counts(unseen['facts'])}",
    }
    summary |= {key: ", ".join(found[key]) for key in ROLE_OPTIONS if found[key]}
    counts = {"qualifiers": len(found["qualifiers"]), "aux facts": found["aux"]}
    summary |= {key: f"{count:,}" for key, count in counts.items() if count}
    print_table(summary.items(), "<<")
    print()
    largest = sorted(found["by_relation"].items(), key=lambda item: -item[1]["facts"])
    rows = [
        (name, about["arity"], f"{about['facts']:,}", ", ".join(about["columns"] or []))
        for name, about in largest[:_RELATIONS_SHOWN]
    ]
    print_table([("relation", "arity", "facts", "columns"), *rows], "<>><")
    if len(largest) > len(rows):
        print(f"and {len(largest) - len(rows):,} more, which --json lists")


@options.reads_facts
def split(
    data: options.Data,
    out: Annotated[str, Option(metavar="FOLDER", help="Where the three files go.")],
    valid: Share = HELD_OUT_SHARE,
    test: Share = HELD_OUT_SHARE,
    seed: options.Seed = 0,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Hold out its latest values, or whole groups.")
    ] = None,
    to: Target = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Make train, valid and test, with every entity in train."""
    written = datasets.split(
        _source(data),
        out,
        valid=valid,
        test=test,
        seed=seed,
        by=by,
        to=to,
        overwrite=overwrite,
        **reading,
    )
    _print_written(written, as_json)


@options.reads_facts
def convert(
    data: options.Data,
    out: Annotated[str, Option(metavar="PATH", help="A file for all facts, or a folder.")],
    to: Target = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    **reading: Any,
) -> None:
    """Write facts in another format, or as triples for binary models."""
    written = datasets.convert(_source(data), out, to=to, seed=seed, overwrite=overwrite, **reading)
    _print_written(written, as_json)


def _source(data: str) -> Any:
    """A run folder stands for the facts and splits that it was trained on."""
    if not is_run(Path(data).expanduser()):
        return data
    from rhkh_ext.runs.folder import RunFolder  # imports torch

    return RunFolder(data).data()


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items())


def _print_written(written: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(written)
    for name, path in written["files"].items():
        print(printable(f"Wrote {written['splits'][name]:,} facts to {path}"))
