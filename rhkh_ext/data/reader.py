"""The one way in: any single source of facts, into `Statements`."""

from __future__ import annotations

import lzma
import os
import re
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhkh_ext.data import delimited, records
from rhkh_ext.data.headers import copies_of, find_start
from rhkh_ext.data.layouts import read_layout, without_margin
from rhkh_ext.data.limits import MAX_ARITY, MAX_COLUMNS
from rhkh_ext.data.names import show, show_all
from rhkh_ext.data.options import Notes, Options
from rhkh_ext.data.paths import open_text, suffix_of
from rhkh_ext.data.rows import EMPTY, Origin, Rows, count_per_row, matching, occurring
from rhkh_ext.data.spreadsheets import GUARDED
from rhkh_ext.data.statements import Known, Statements
from rhkh_ext.data.tables import read_table
from rhkh_ext.errors import UserError

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_ARCHIVES = (".zip", ".tar", ".tgz", ".7z")
EMPTY_NAME = "(empty)"
QUALIFIED_FORMATS = ("qualifiers", "role-value", "gran")
_LAYOUT_WORDS = {
    "relation-first": "the relation first",
    "id-column": "an id, then the relation",
    "triples": "head, relation, tail",
    "table": "a table",
    "qualifiers": "triples with qualifiers",
    "role-value": "role-value objects",
    "gran": "GRAN objects",
}


class Reader:
    """Reads sources with one set of options, keeping notes on what it did."""

    def __init__(self, settings: Options, notes: Notes, known: Known | None = None) -> None:
        self.settings = settings
        self.notes = notes
        self.known = known
        self.quoted = False  # whether an earlier tab-separated file had quoted cells

    def read(self, source: Any, label: str, open_cells: bool = False) -> Statements:
        """`label` names a source that has no path. With `open_cells`, a table's gaps are meant."""
        content = self.load(source, label, open_cells)
        if isinstance(content, Rows):
            content = self._interpret(content, open_cells)
        rows = content.entities
        if len(long := np.flatnonzero(rows.widths > MAX_ARITY)):
            rows.refuse(
                long[0],
                f"{rows.widths[long[0]]:,} entities in one fact; the limit is {MAX_ARITY:,}",
            )
        words = [_LAYOUT_WORDS[content.format], rows.form]
        if content.format == "table" and content.columns:
            columns = dict.fromkeys(name for names in content.columns.values() for name in names)
            words[0] += f" of {show_all(list(columns))}"
        self.notes.tell(
            f"{rows.origin.name}: {len(content):,} rows read as {', '.join(filter(None, words))}"
        )
        return content

    def load(self, source: Any, label: str, queries: bool = False) -> Rows | Statements:
        """The cells, before any meaning is given to them, unless the format has its own."""
        if isinstance(source, str | os.PathLike):
            return self._load_file(Path(source).expanduser())
        origin = Origin(label, "row")
        if hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__"):
            return records.read_frame(origin, source, self.settings)
        if getattr(source, "ndim", None) == 2:
            source = records.without_padding(source)
        if isinstance(source, Iterable) and not isinstance(source, bytes | dict):
            return records.read_records(origin, enumerate(source, 1), self._for_records, queries)
        raise UserError(
            f"cannot read facts from {type(source).__name__}: give a path, a data frame or rows"
        )

    @property
    def _for_records(self) -> Options:
        """A run that was trained on a table takes objects as its rows."""
        was_table = self.known and self.known.options.get("relation")
        return (
            replace(self.settings, format=self.settings.format or "table")
            if was_table
            else self.settings
        )

    def _load_file(self, path: Path) -> Rows | Statements:
        suffix = suffix_of(path)
        if suffix in _WORKBOOKS:
            raise UserError(f"{path} is a workbook: save the sheet as 'CSV UTF-8'")
        if suffix in _ARCHIVES:
            raise UserError(f"{path} is an archive: unpack it and give the folder")
        try:
            if suffix == ".parquet":
                import pyarrow.parquet  # slow to import, and seldom needed

                with path.open("rb") as file:
                    table = pyarrow.parquet.ParquetFile(file).read()
                return records.read_frame(Origin(str(path), "row"), table, self.settings)
            return self._load_text(path)
        except UnicodeError as error:
            raise UserError(
                f"{path} is not {self.settings.encoding} text{_culprit(error)}. Name its encoding "
                "with --encoding, such as cp1252 or utf-16, or save it as UTF-8"
            ) from None
        except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"cannot read {path}: {reason}") from None

    def _load_text(self, path: Path) -> Rows | Statements:
        origin, settings = Origin(str(path)), self.settings
        try:
            "".encode(settings.encoding)
        except LookupError:
            raise UserError(
                f"unknown --encoding {show(settings.encoding)}; try utf-8, cp1252 or utf-16"
            ) from None
        with open_text(path, "r", settings.encoding) as file:
            start = file.read(delimited.BLOCK).removeprefix("\ufeff")
            if "\0" in start:
                raise UnicodeError("it holds NUL characters")
            is_json = suffix_of(path) in (".json", ".jsonl", ".ndjson")
            if is_json or records.JSON_START.match(start):
                return records.read_json(origin, start + file.read(), self._for_records)
            rows = delimited.read_delimited(origin, start, file, settings.separator)
        if rows.form.endswith("tabs") and delimited.has_quoted_cells(rows, self.quoted):
            self.quoted = True
            rows = rows.renamed(delimited.unquote(rows.names))
        if suffix_of(path) in (".csv", ".tsv") and matching(rows.names, GUARDED).any():
            rows = rows.renamed(pc.replace_substring_regex(rows.names, GUARDED, r"\1"))
        return self._skip(rows, delimited.comments(rows), "a comment")

    def _skip(self, rows: Rows, skipped: np.ndarray, what: str) -> Rows:
        if skipped.any():
            example = show(" ".join(filter(None, rows.text(int(np.argmax(skipped))))))
            self.notes.warn(f"{rows.origin.at(rows.lines[skipped])}: skipped {example} ({what})")
        return rows.select(~skipped)

    def _interpret(self, rows: Rows, open_cells: bool) -> Statements:
        settings, header = self.settings, rows.header
        _require_facts(rows)
        if rows.widths.max() > MAX_COLUMNS:
            rows.refuse(rows.widths.argmax(), f"more than the limit of {MAX_COLUMNS:,} cells")
        if rows.filled.max() == 1 and not (open_cells and header):
            rows.refuse(
                0,
                f"{show_all(rows.text(0))} is a single cell, and a fact needs a relation and two "
                "entities. If an unusual mark separates the cells, give it with --separator",
            )
        lone_titles = None
        if header is None:
            start, has_header = find_start(rows, settings, self.known)
            is_title = np.arange(len(rows)) < start
            if not has_header:
                lone_titles = rows.select(is_title & (rows.filled == 1))
            rows = self._skip(rows, is_title, "a title, not a fact")
            if has_header:
                header, is_header = rows.text(0), copies_of(rows, 0)
                rows = rows.select(np.arange(len(rows)) > 0)
                rows = self._skip(rows, is_header[1:], "the header again")
        if settings.format not in (None, "table"):
            header = None

        is_lone = (rows.filled == 1) & (not (open_cells and header and len(header) == 2))
        if header and not open_cells and settings.empty_cells == "shorten":
            is_sparse = is_lone & (rows.written >= len(header))
            rows, is_lone = (
                self._skip(rows, is_sparse, "one cell is not a fact"),
                is_lone[~is_sparse],
            )
        facts = rows.select(~is_lone)
        _require_facts(facts)
        if header:
            statements = read_table(facts, header, settings, self.known, self.notes)
        else:
            statements = read_layout(without_margin(facts), settings, self.known)
        if not statements.columns and (settings.symmetric or settings.separate or settings.ordered):
            skipped = {"triples": [2], "table": [], "id-column": [1, 2]}.get(statements.format, [1])
            numbers = [str(n) for n in range(1, facts.widths.max() + 1) if n not in skipped]
            statements = replace(
                statements, columns=dict.fromkeys(statements.relation_names, numbers)
            )
        for lone in filter(None, [lone_titles, rows.select(is_lone)]):
            self._check_lone_cells(lone, statements)
        self._skip(rows, is_lone, "one cell is not a fact")
        return statements

    def _check_lone_cells(self, lone: Rows, statements: Statements) -> None:
        """A bare relation, a title or a footer is harmless. Any other is a fact gone wrong."""
        if self.settings.empty_cells == "skip":
            return
        relations = {*statements.relation_names, *(self.known.arities if self.known else ())}
        facts, codes = statements.entities, lone.cells[lone.cells != EMPTY]
        in_facts = occurring(facts.cells, len(facts.names))[codes]
        is_entity = self.known.is_entity if self.known else None
        for row, name in enumerate(lone.spell(codes)):
            words = re.split(r"[\s,;|]+", name)
            is_a_row = len(words) > 2 and not relations.isdisjoint(words[:2])
            is_a_name = in_facts[row] or (is_entity and is_entity(name))
            is_title = lone.lines[row] < facts.lines[0]
            is_footer = lone.lines[row] > facts.lines[-1] and not is_a_name
            if name not in relations and (is_a_row or not (is_title or is_footer)):
                lone.refuse(
                    row,
                    f"{show(name)} is a single cell, not a fact. Complete the row, separate its "
                    "cells as in the others, or delete it",
                )


def _require_facts(rows: Rows) -> None:
    if not len(rows):
        raise UserError(f"{rows.origin.name} is empty: it holds no facts")


def _culprit(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return f" ({error})"
    return f" (near {error.object[max(0, error.start - 12) : error.end + 12]!r})"


def settle_empty_cells(statements: Statements, settings: Options, notes: Notes) -> Statements:
    """Does with empty cells what `empty_cells` says. By default they stay, as gaps."""
    rows = statements.entities
    nameless = np.array([not name for name in statements.relation_names])[statements.relations]
    has_gap = count_per_row(rows.cells == EMPTY, rows.offsets) > 0
    if settings.empty_cells == "keep" and has_gap.any():
        notes.warn(f"{rows.origin.at(rows.lines[has_gap])}: empty cells read as '(empty)'")
        statements = replace(statements, entities=rows.filled_with(EMPTY_NAME, rows.cells == EMPTY))
        has_gap[:] = False
    if settings.empty_cells == "shorten" and statements.format not in QUALIFIED_FORMATS:
        is_sparse = has_gap & (rows.filled < 2) & ~nameless
        if (is_shorter := has_gap & ~is_sparse).any():
            notes.tell(f"{rows.origin.at(rows.lines[is_shorter])}: read without their empty cells")
        if is_sparse.any():
            notes.warn(
                f"{rows.origin.at(rows.lines[is_sparse])}: skipped; a fact needs two entities"
            )
            statements, nameless = statements.select(~is_sparse), nameless[~is_sparse]
            _require_facts(rows := statements.entities)
        has_gap = np.zeros(len(rows), dtype=bool)
    faulty = nameless | has_gap | ((rows.widths < 2) & (settings.empty_cells == "skip"))
    if not faulty.any():
        return statements
    if settings.empty_cells == "skip":
        notes.warn(f"{rows.origin.at(rows.lines[faulty])}: skipped for an empty cell")
        statements = statements.select(~faulty)
        _require_facts(statements.entities)
        return statements

    row = int(np.argmax(faulty))
    where = rows.origin.at(rows.lines[faulty])
    if nameless[row]:
        raise UserError(f"{where}: the relation is empty. Fill it in, or pass --empty-cells skip")
    relation, cells = statements.relation_names[statements.relations[row]], rows.text(row)
    position, columns = cells.index(""), statements.columns.get(relation)
    place = f"column {show(columns[position])}" if columns else f"position {position + 1}"
    shorter = "" if any(cells[position:]) else ", or --mixed-arity split to keep shorter facts"
    unwanted = ", or --columns to leave the column out" if statements.format == "table" else ""
    raise UserError(
        f"{where}: an empty cell in {place} of {show(relation)}. Fill it in, or pass --empty-cells "
        f"skip to leave such rows out, or --empty-cells keep to read it as '(empty)'"
        f"{unwanted}{shorter}"
    )
