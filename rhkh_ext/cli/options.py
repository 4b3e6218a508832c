"""The arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from rhkh_ext.data.options import EMPTY_CELLS, FORMATS, MIXED_ARITY, ReadOptions
from rhkh_ext.errors import UserError

DATA_HELP = "A folder with train, valid and test files; one file; a benchmark's name; or demo."
Data = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]
RunPath = Annotated[str, Argument(metavar="RUN", help="The folder that `rhkh train` wrote.")]

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda[:N]", help="Where to compute.")]
Backend = Annotated[
    str, Option(metavar="auto|native|torch", help="The fused kernels, or plain PyTorch.")
]
Scoring = Annotated[
    str | None, Option(metavar="target|full", help="By default, the way the model was trained.")
]
Rerank = Annotated[
    int | None, Option(metavar="K", help="Order target scoring's best K by full scoring.")
]
NoEvidence = Annotated[
    bool, Option("--no-evidence", help="Use the model's own scores, without evidence.")
]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**63 - 1, help="Decides the split.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is there.")]
SkipUnknown = Annotated[
    bool, Option("--skip-unknown", help="Leave out rows with a name that the run does not know.")
]
Candidates = Annotated[
    str | None, Option(metavar="FILE", help="Consider only these names, one on each line.")
]

ModelName = Annotated[str | None, Option(metavar="NAME", help="By default rhkh.")]
Preset = Annotated[str | None, Option(metavar="default|paper|best", help="Settings.")]
Config = Annotated[str | None, Option(metavar="FILE", help="Settings, TOML or JSON.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting; may repeat.")
]
Epochs = Annotated[int | None, Option(metavar="N", help="The most epochs to train.")]
RunSeed = Annotated[int | None, Option(metavar="N", help="Repeats a run exactly.")]

_READING = {
    "format": ("NAME", f"{', '.join(FORMATS)}. By default the data decides."),
    "encoding": ("NAME", "Such as cp1252 or utf-16. By default UTF-8."),
    "separator": ("NAME", "tab, comma, semicolon, pipe, space, or one character."),
    "sheet": ("NAME", "The sheet of a workbook that has several."),
    "relation": ("NAME", "The relation of a table that has no column for it."),
    "relation_column": ("NAME|N", "The column of relations, by heading or by number from 1."),
    "columns": ("A,B,...", "The columns of entities, in order, by heading or number."),
    "drop_columns": ("A,B,...", "Columns to leave out."),
    "symmetric": ("A,B", "Columns that play the same role, or none. By default the data decides."),
    "separate": (
        "A,B,...",
        "Columns whose names are entities of their own: user 1 is not movie 1.",
    ),
    "ordered": ("A,B,...", "Columns of numbers in which near values are alike."),
    "missing": ("A,B,...", "Texts that stand for an empty cell, such as NA."),
    "empty_cells": ("|".join(EMPTY_CELLS), "What an empty cell inside a fact does."),
    "mixed_arity": ("|".join(MIXED_ARITY), "What a relation with two arities does."),
}


def pairs(option: str, given: list[str] | None, example: str) -> dict[str, Any]:
    """The settings' names and values in a repeated KEY=VALUE option."""
    values = {}
    for pair in given or []:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UserError(f"{option} takes KEY=VALUE, such as {example}, not {pair!r}")
        values[name.strip().replace("-", "_")] = value.strip()
    return values


def listed_names(path: str | None, vocabulary: Any, reading: dict[str, Any]) -> list[str] | None:
    """The names in the file of `--candidates`, if there is one."""
    if path is None:
        return None
    from rhkh_ext.data.lookup import read_names  # imports pyarrow

    return read_names(path, vocabulary, reading.get("encoding"))


def settings_of(
    function: Callable[..., Any], changes: list[str] | None, **shortcuts: Any
) -> dict[str, Any]:
    """The keywords for `function` from `--set` and from the options that stand for one setting."""
    settings = pairs("--set", changes, "dim=100")
    settings |= {name: value for name, value in shortcuts.items() if value is not None}
    for name in settings.keys() & {
        *inspect.signature(function).parameters,
        *ReadOptions.__annotations__,
    }:
        raise UserError(f"there is no setting {name!r}: --help lists the other options")
    return settings


def reads_facts(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the reader's options. It takes those that were used as `**reading`."""
    signature = inspect.signature(command)
    parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
    for name in ReadOptions.__annotations__:
        metavar, text = _READING.get(name, ("TEXT", ""))
        option = Annotated[str | None, Option(metavar=metavar, help=text)]
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=None, annotation=option))

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        unused = {name for name in ReadOptions.__annotations__ if given[name] is None}
        command(**{name: value for name, value in given.items() if name not in unused})

    with_options.__dict__["__signature__"] = signature.replace(parameters=parameters)
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_options
