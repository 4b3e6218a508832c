"""What a user can say about how to read a file, and what the reader says back."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from rhkh_ext.data.names import normalise, unknown
from rhkh_ext.errors import UserError

log = logging.getLogger("rhkh_ext")

FORMATS = ("relation-first", "id-column", "triples", "table", "qualifiers", "role-value", "gran")
TARGETS = (*FORMATS, "parquet", "reified", "clique")  # what `convert` writes
SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
EMPTY_CELLS = ("shorten", "skip", "keep", "error")
MIXED_ARITY = ("error", "split")
_COLUMN_LISTS = ("columns", "symmetric", "separate", "ordered")


class ReadOptions(TypedDict, total=False):
    """The keywords of every function that reads facts. None, or "auto", means the default."""

    format: str | None  # one of FORMATS
    encoding: str | None  # UTF-8 unless given
    separator: str | None  # a key of SEPARATORS, or one character
    relation: str | None  # the relation of a table that has no relation column
    relation_column: str | None  # the column that holds relations, where its name is unusual
    columns: Sequence[str] | str | None  # the table's columns to use, in order
    symmetric: Sequence[str] | str | None  # columns whose order means nothing, or "none"
    separate: Sequence[str] | str | None  # columns whose names are entities of their own
    ordered: Sequence[str] | str | None  # columns of numbers in which near values are alike
    empty_cells: str | None  # one of EMPTY_CELLS
    mixed_arity: str | None  # one of MIXED_ARITY


@dataclass(frozen=True)
class Options:
    """`ReadOptions`, checked."""

    format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    relation: str | None = None
    relation_column: str | None = None
    columns: list[str] | None = None
    symmetric: list[str] | None = None  # an empty list turns detection off
    separate: list[str] | None = None
    ordered: list[str] | None = None
    empty_cells: str = "shorten"
    mixed_arity: str = "error"

    @classmethod
    def of(cls, options: ReadOptions) -> Options:
        given: dict = {key: value for key, value in options.items() if value is not None}
        for key in given:
            check_choice("option", key, list(ReadOptions.__annotations__))
            if not isinstance(given[key], Iterable if key in _COLUMN_LISTS else str):
                raise UserError(f"{key} is {given[key]!r}: it must be text")
        for key in "format", "encoding", "separator":
            if given.get(key) == "auto":
                del given[key]
        choices = {"format": FORMATS, "empty_cells": EMPTY_CELLS, "mixed_arity": MIXED_ARITY}
        for key in choices.keys() & given.keys():
            check_choice("--" + key.replace("_", "-"), given[key], choices[key])
        if "separator" in given and len(given["separator"]) != 1:
            name = given["separator"].replace("\\t", "tab")
            check_choice("--separator", name, list(SEPARATORS))
            given["separator"] = SEPARATORS[name]
        if given.get("symmetric") == "none":
            given["symmetric"] = []
        for key in given.keys() & _COLUMN_LISTS:
            names = given[key].split(",") if isinstance(given[key], str) else given[key]
            given[key] = [normalise(str(name)) for name in names]
        if "relation" in given:
            given["relation"] = normalise(given["relation"]) or None
        settings = cls(**given)
        if settings.relation and settings.relation_column:
            raise UserError("give --relation or --relation-column, not both")
        if settings.wants_table and settings.format not in (None, "table"):
            raise UserError(
                "--relation, --relation-column and --columns are for tables: "
                f"leave out --format {settings.format}"
            )
        return settings

    @property
    def wants_header(self) -> bool:
        return bool(self.format == "table" or self.relation_column or self.columns)

    @property
    def wants_table(self) -> bool:
        return self.wants_header or bool(self.relation)


def check_choice(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UserError(unknown(what, str(value), choices, listed=len(choices)))


@dataclass
class Notes:
    """How the input was understood and what was left out. Each note is logged as it is made."""

    lines: list[str] = field(default_factory=list)

    def tell(self, note: str) -> None:
        self.lines.append(note)
        log.info("%s", note)

    def warn(self, note: str) -> None:
        self.lines.append(note)
        log.warning("%s", note)
