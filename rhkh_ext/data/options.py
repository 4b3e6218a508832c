"""What a user can say about how to read a file, and what the reader says back."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypedDict

from rhkh_ext.data.names import normalise, show, unknown
from rhkh_ext.errors import UserError

log = logging.getLogger("rhkh_ext")

FORMATS = ("relation-first", "id-column", "triples", "table", "qualifiers", "role-value", "gran")
TARGETS = (*FORMATS, "parquet", "reified", "clique")  # what `convert` writes
SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
EMPTY_CELLS = ("shorten", "skip", "keep", "error")
MIXED_ARITY = ("error", "split")
LAST = "-1"  # in `drop_columns`, the last cell of each row
_LISTS = ("columns", "drop_columns", "symmetric", "separate", "ordered", "missing")

Columns = Sequence[str | int] | str | None  # headings or numbers, as a list or joined by commas


class ReadOptions(TypedDict, total=False):
    """The keywords of every function that reads facts. None, or "auto", means the default."""

    format: str | None  # one of FORMATS
    encoding: str | None  # UTF-8 unless given
    separator: str | None  # a key of SEPARATORS, or one character
    sheet: str | None  # of a workbook that has several
    relation: str | None  # the relation of a table that has no relation column
    relation_column: str | int | None  # the column of relations, by heading or by number from 1
    columns: Columns  # the table's columns to use, in order
    drop_columns: Columns  # the columns to leave out
    symmetric: Columns  # columns whose order means nothing, or "none"
    separate: Columns  # columns whose names are entities of their own
    ordered: Columns  # columns of numbers in which near values are alike
    missing: Sequence[str] | str | None  # texts that stand for an empty cell, such as "NA"
    empty_cells: str | None  # one of EMPTY_CELLS
    mixed_arity: str | None  # one of MIXED_ARITY


@dataclass(frozen=True)
class Options:
    """`ReadOptions`, checked."""

    format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    sheet: str | None = None
    relation: str | None = None
    relation_column: str | None = None
    columns: list[str] | None = None
    drop_columns: list[str] | None = None
    symmetric: list[str] | None = None  # an empty list turns detection off
    separate: list[str] | None = None
    ordered: list[str] | None = None
    missing: list[str] | None = None
    empty_cells: str = "shorten"
    mixed_arity: str = "error"

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Options:
        given: dict = {key: value for key, value in options.items() if value is not None}
        if isinstance(given.get("relation_column"), Integral):
            given["relation_column"] = str(given["relation_column"])
        for key in given:
            check_choice("option", key, list(ReadOptions.__annotations__))
            if not isinstance(given[key], Iterable if key in _LISTS else str):
                raise UserError(f"`{key}` is {given[key]!r}: it must be text")
        for key in "format", "encoding", "separator":
            if given.get(key) == "auto":
                del given[key]
        choices = {"format": FORMATS, "empty_cells": EMPTY_CELLS, "mixed_arity": MIXED_ARITY}
        for key in choices.keys() & given.keys():
            check_choice(f"`{key}`", given[key], choices[key])
        if "separator" in given and len(given["separator"]) != 1:
            name = given["separator"].replace("\\t", "tab")
            check_choice("`separator`", name, list(SEPARATORS))
            given["separator"] = SEPARATORS[name]
        if given.get("symmetric") == "none":
            given["symmetric"] = []
        for key in given.keys() & _LISTS:
            names = given[key].split(",") if isinstance(given[key], str) else given[key]
            given[key] = [normalise(str(name)) for name in names]
        if "relation" in given:
            given["relation"] = normalise(given["relation"]) or None
        checked = cls(**given)
        try:
            "".encode(checked.encoding)
        except LookupError:
            raise UserError(
                f"unknown `encoding` {show(checked.encoding)}; try utf-8, cp1252 or utf-16"
            ) from None
        if checked.relation and checked.relation_column:
            raise UserError("give `relation` or `relation_column`, not both")
        if checked.wants_table and checked.format not in (None, "table"):
            raise UserError(
                "`relation`, `relation_column` and `columns` are enough: leave out `format`"
            )
        return checked

    @property
    def wants_table(self) -> bool:
        return bool(self.format == "table" or self.relation or self.relation_column or self.columns)

    @property
    def has_layout(self) -> bool:
        """Whether the options say where the relation is."""
        return bool(self.format or self.relation or self.relation_column)

    @property
    def layout(self) -> dict[str, Any]:
        keys = "format", "relation", "relation_column", "columns"
        return {key: getattr(self, key) for key in keys}

    @property
    def described(self) -> list[str]:
        """The columns that are symmetric, separate or ordered."""
        return [*(self.symmetric or ()), *(self.separate or ()), *(self.ordered or ())]

    @property
    def headings(self) -> list[str]:
        """The columns that the options give by heading, and not by number."""
        names = [self.relation_column, *(self.columns or ()), *(self.drop_columns or ())]
        return [name for name in names if name and not name.isdecimal() and name != LAST]


def check_choice(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UserError(unknown(what, str(value), choices, listed=len(choices)))


@dataclass
class Notes:
    """How the input was understood and what was left out. Each note is logged as it is made."""

    lines: list[str] = field(default_factory=list)
    silent: bool = False

    def tell(self, note: str, level: int = logging.INFO) -> None:
        if not self.silent and note not in self.lines:
            self.lines.append(note)
            log.log(level, "%s", note)

    def warn(self, note: str) -> None:
        self.tell(note, logging.WARNING)
