"""Reads any single source of facts into `Statements`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhkh_ext.data.delimited import comments
from rhkh_ext.data.headerless import read_headerless
from rhkh_ext.data.headers import copies_of, ends_in_totals, find_start
from rhkh_ext.data.layouts import KEYED_FORMATS, arrange, find_columns
from rhkh_ext.data.limits import MAX_ARITY, MAX_COLUMNS
from rhkh_ext.data.names import show, show_all
from rhkh_ext.data.options import LAST, Notes, Options
from rhkh_ext.data.rows import EMPTY, TEXT, Mask, Rows, occurring
from rhkh_ext.data.sources import load
from rhkh_ext.data.statements import Known, Statements
from rhkh_ext.data.tables import lacks_column, read_table
from rhkh_ext.errors import UserError

EMPTY_NAME = "(empty)"
_USUAL_MARKS = "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null", "\\N"
_LAYOUT_WORDS = {
    "relation-first": "the relation first",
    "id-column": "an id, then the relation",
    "triples": "head, relation, tail",
    "table": "a table",
    "qualifiers": "triples with qualifiers",
    "role-value": "role-value objects",
    "gran": "GRAN objects",
}


@dataclass
class Reader:
    """Reads sources with one set of options, keeping notes on what it did."""

    options: Options
    notes: Notes
    known: Known | None = None
    quoted: bool = False  # whether an earlier tab-separated file had quoted cells

    def read_facts(self, source: Any, label: str) -> Statements:
        return self._settle_empty_cells(self.read(source, label, queries=False))

    def read(self, source: Any, label: str, queries: bool) -> Statements:
        """Reads a source, and leaves its empty cells as they are. `label` stands for its path."""
        options = self.options
        if self.known and self.known.options.relation:  # Then JSON objects are rows of a table.
            options = replace(options, format=options.format or "table")
        rows = _not_empty(load(source, label, options, queries, self.quoted))
        self.quoted |= rows.quoted
        if rows.widths.max() > MAX_COLUMNS:
            rows.refuse(rows.widths.argmax(), f"more than the limit of {MAX_COLUMNS:,} cells")
        if rows.format:
            statements = arrange(rows, replace(options, format=rows.format))
        else:
            statements = self._read_rows(rows, queries)
        rows = statements.entities
        if len(long := np.flatnonzero(rows.widths > MAX_ARITY)):
            rows.refuse(long[0], f"{rows.widths[long[0]]:,} entities; the limit is {MAX_ARITY:,}")
        self.notes.tell(f"{rows.origin.name}: {len(rows):,} rows read as {_describe(statements)}")
        return statements

    def _read_rows(self, rows: Rows, queries: bool) -> Statements:
        options, titles = self.options, None
        if not rows.header:
            rows, titles = self._below_titles(rows)
        if options.format not in (None, "table"):
            rows = replace(rows, header=())
        rows = self._without_missing(rows)
        if rows.header and ends_in_totals(rows, self.known):
            rows = self._skip(rows, rows.lines == rows.lines[-1], "a row of totals")
        if rows.header and not queries and options.empty_cells == "shorten":
            is_sparse = (rows.filled == 1) & (rows.written >= len(rows.header))
            rows = self._skip(rows, is_sparse, "one cell is not a fact")

        is_lone = (rows.filled == 1) & (not (queries and len(rows.header) == 2))
        facts = _not_empty(rows.select(~is_lone))
        while not facts.header and not facts.column(0).any():  # a spreadsheet's left margin
            facts = facts.pick_by_width(lambda width: range(1, width))
        self._check_columns(facts)
        read = read_table if facts.header else read_headerless
        statements = read(facts, options, self.known, self.notes)
        if is_lone.any() or titles:
            for lone in filter(None, [titles, rows.select(is_lone)]):
                self._check_lone_cells(lone, statements)
            self._skip(rows, is_lone, "one cell is not a fact")
        return statements

    def _below_titles(self, rows: Rows) -> tuple[Rows, Rows | None]:
        """Takes off comments, titles and any header. Also gives the titles that may be facts."""
        if rows.form:
            rows = self._skip(rows, comments(rows), "a comment")
        if rows.filled.max() == 1:
            rows.refuse(
                0,
                f"{show_all(rows.text(0))} is a single cell, and a fact needs a relation and "
                "two entities. If an unusual mark separates the cells, give it as `separator`",
            )
        start, has_header = find_start(rows, self.options, self.known)
        titles = rows.take(np.flatnonzero(rows.filled[:start] == 1))
        rows = self._skip(rows, np.arange(len(rows)) < start, "a title, not a fact")
        if not has_header:
            return rows, titles
        is_copy, is_below = copies_of(rows, 0)[1:], np.arange(len(rows)) > 0
        rows = replace(rows.select(is_below), header=rows.text(0))
        return self._skip(rows, is_copy, "the header again"), None

    def _skip(self, rows: Rows, skipped: Mask, what: str) -> Rows:
        if skipped.any():
            example = show(" ".join(filter(None, rows.text(int(np.argmax(skipped))))))
            self.notes.warn(f"{rows.origin.at(rows.lines[skipped])}: skipped {example} ({what})")
        return _not_empty(rows.select(~skipped))

    def _check_columns(self, rows: Rows) -> None:
        """Refuses options that name a column which is not there."""
        options, width = self.options, len(rows.header) or rows.widths.max()
        dropped = [name for name in options.drop_columns or () if name != LAST]
        if self.known and rows.header:  # A later file may lack the columns that train lost.
            dropped = [name for name in dropped if name.isdecimal()]
        for name in filter(None, [options.relation_column, *(options.columns or ()), *dropped]):
            (place,) = find_columns(rows.header, [name])
            if not (0 <= place < width and (rows.header or name.isdecimal())):
                raise UserError(lacks_column(rows, name))

    def _without_missing(self, rows: Rows) -> Rows:
        """Empties the cells that the option `missing` names, or else points out likely ones."""
        if marks := self.options.missing or (self.known and self.known.options.missing):
            is_mark = pc.is_in(rows.names, pa.array(marks, TEXT))
            return _not_empty(rows.renamed(pc.if_else(is_mark, "", rows.names)))
        is_mark = pc.is_in(rows.names, pa.array(_USUAL_MARKS, TEXT))
        if rows.header and not self.known and (marks := rows.names.filter(is_mark).to_pylist()):
            self.notes.warn(
                f"{rows.origin.name}: {show_all(marks)} is read as a name. If it stands for an "
                f'empty cell, pass `missing="{",".join(marks)}"`'
            )
        return rows

    def _check_lone_cells(self, lone: Rows, statements: Statements) -> None:
        """Refuses a row of one cell, unless it is a relation's name, a title or a footer."""
        if self.options.empty_cells == "skip":
            return
        relations = {*statements.relation_names, *(self.known.relations if self.known else ())}
        facts, codes = statements.entities, lone.cells[lone.cells != EMPTY]
        in_facts = occurring(facts.cells, len(facts.names))[codes]
        for row, name in enumerate(lone.spell(codes)):
            words = re.split(r"[\s,;|]+", name)
            is_a_row = len(words) > 2 and not relations.isdisjoint(words[:2])
            is_a_name = in_facts[row] or (self.known and self.known.has(name))
            is_title = lone.lines[row] < facts.lines[0]
            is_footer = lone.lines[row] > facts.lines[-1] and not is_a_name
            if name not in relations and (is_a_row or not (is_title or is_footer)):
                lone.refuse(
                    row,
                    f"{show(name)} is a single cell, not a fact. Complete the row, separate its "
                    "cells as in the others, or delete it",
                )

    def _settle_empty_cells(self, statements: Statements) -> Statements:
        """Applies the option `empty_cells`. By default, empty cells stay as gaps."""
        rows, choice = statements.entities, self.options.empty_cells
        nameless = np.array([not name for name in statements.relation_names])[statements.relations]
        has_gap = rows.filled < rows.widths
        if choice == "skip":
            skipped = nameless | has_gap | (rows.widths < 2)
            self._skip(rows, skipped, "an empty cell")
            return statements.select(~skipped)
        if nameless.any():
            where = rows.origin.at(rows.lines[nameless])
            raise UserError(
                f'{where}: the relation is empty. Fill it in, or pass `empty_cells="skip"`'
            )
        if not has_gap.any():
            return statements
        where = rows.origin.at(rows.lines[has_gap])
        if choice == "keep":
            self.notes.warn(f"{where}: empty cells read as {show(EMPTY_NAME)}")
            return replace(statements, entities=rows.filled_with(EMPTY_NAME, rows.cells == EMPTY))
        if choice == "shorten" and statements.format not in KEYED_FORMATS:
            self.notes.tell(f"{where}: read as shorter facts, without their empty cells")
            skipped = has_gap & (rows.filled < 2)
            self._skip(rows, skipped, "a fact needs two entities")
            return statements.select(~skipped)

        row = int(np.argmax(has_gap))
        relation = statements.relation_names[statements.relations[row]]
        position = rows.text(row).index("")
        columns = statements.columns.get(relation)
        place = f"column {show(columns[position])}" if columns else f"position {position + 1}"
        raise UserError(
            f"{where}: an empty cell in {place} of {show(relation)}. Fill it in, or pass "
            f'`empty_cells="skip"` to leave such rows out, or `empty_cells="keep"` to read it as '
            f"{show(EMPTY_NAME)}"
        )


def _describe(statements: Statements) -> str:
    layout, options = _LAYOUT_WORDS[statements.format], statements.options
    if options.format == "table":
        columns = dict.fromkeys(name for names in statements.columns.values() for name in names)
        layout += f" of {show_all(list(columns))}"
    elif options.format == "triples" and statements.entities.widths.max() > 2:
        layout += " and further entities"
    elif options.relation_column:
        layout = f"entities, with the relation in column {options.relation_column}"
    return ", ".join(filter(None, [layout, statements.entities.form]))


def _not_empty(rows: Rows) -> Rows:
    if not len(rows):
        raise UserError(f"{rows.origin.name} is empty: it holds no facts")
    return rows
