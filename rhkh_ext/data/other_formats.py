"""Reads workbooks, RDF, OpenKE and SIF files into `Rows`."""

from __future__ import annotations

import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rhkh_ext.data.names import show, show_all, to_name, unknown
from rhkh_ext.data.paths import open_text
from rhkh_ext.data.rows import TEXT, Lines, Origin, Rows, occurring
from rhkh_ext.errors import UserError

N_TRIPLE = re.compile(
    r"(#.*\n|\s)*+(<[^>\s]+:[^>\s]*>|_:\S+)\s+<[^>\s]+>\s+[<_\"].*\.[ \t]*$", re.M
)
_UNLABELLED = re.compile(r"[0-9a-f]{24,32}")  # the random id that the parser gives to `[]`


def _library(name: str, extra: str, path: Path) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise UserError(
            f"to read {path}, install an extra: pip install 'rhkh_ext[{extra}]'"
        ) from None


def read_workbook(path: Path, sheet: str | None) -> Rows:
    calamine = _library("python_calamine", "excel", path)
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            if sheet and sheet not in book.sheet_names:
                raise UserError(f"{path}: {unknown('sheet', sheet, book.sheet_names)}")
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=False)
                for name in ([sheet] if sheet else book.sheet_names)
            ]
    except calamine.CalamineError as error:
        raise UserError(f"cannot read {path}: {error}") from None
    if len(used := [sheet for sheet in sheets if sheet.start]) > 1:
        names = show_all([sheet.name for sheet in used])
        raise UserError(f"{path} has several sheets ({names}): choose one with `sheet=NAME`")
    rows = (
        (number, list(map(to_name, row)))
        for sheet in used
        for number, row in enumerate(sheet.to_python(), sheet.start[0] + 1)
    )
    return Rows.from_lists(Origin.of(path, "row"), rows)


def read_rdf(path: Path, suffix: str) -> Rows:
    """An IRI is named without its brackets, and a literal by its text and any language tag."""
    rdf = _library("pyoxigraph", "rdf", path)
    origin, unlabelled = Origin.of(path, "statement"), dict[str, int]()

    def name(term: Any, number: int) -> str:
        if isinstance(term, rdf.Literal):
            return f"{term.value}@{term.language}" if term.language else term.value
        if isinstance(term, rdf.BlankNode):
            if _UNLABELLED.fullmatch(term.value):
                return f"_:{path.stem}{unlabelled.setdefault(term.value, len(unlabelled))}"
            return f"_:{term.value}"
        if isinstance(term, rdf.Triple):
            origin.refuse(number, "a triple inside a triple cannot be read: write it as qualifiers")
        return term.value

    def rows() -> Lines:
        with open_text(path, "r", "utf-8-sig") as file:
            format = rdf.RdfFormat.from_extension(suffix[1:])
            quads = rdf.parse(file, format, base_iri="file:///", lenient=True)
            for number, quad in enumerate(quads, 1):
                yield number, [name(term, number) for term in quad.triple]

    try:
        table = Rows.from_lists(origin, rows())
    except SyntaxError as error:
        raise UserError(f"{path} is not valid RDF: {error.msg}") from None
    form = "from RDF without the graphs' names" if suffix == ".nq" else "from RDF"
    return replace(table, header=["subject", "predicate", "object"], form=form)


def from_openke(rows: Rows, path: Path, encoding: str) -> Rows:
    """The file has a count, then ids of head, tail and relation. Other files may name the ids."""
    rows = rows.take(slice(1, None))
    if len(faulty := np.flatnonzero(rows.widths != 3)):
        rows.refuse(faulty[0], "expected the ids of a head, a tail and a relation")
    is_relation = rows.places == 2
    texts = []
    for kind, cells in ("entity", rows.cells[~is_relation]), ("relation", rows.cells[is_relation]):
        ids = rows.names.to_pylist()
        if (listing := path.with_name(f"{kind}2id.txt")).is_file():
            with open_text(listing, "r", encoding) as file:
                pairs = (line.rsplit(maxsplit=1) for line in file)
                names = {pair[1]: pair[0] for pair in pairs if len(pair) == 2}
            for code in np.flatnonzero(occurring(cells, len(ids))).tolist():
                if ids[code] not in names:
                    raise UserError(
                        f"{listing} has no name for the id {show(ids[code])} of {path.name}"
                    )
                ids[code] = names[ids[code]]
        texts += ids
    cells = rows.cells + len(rows.names) * is_relation.astype(np.int32)
    rows = replace(rows, cells=cells, header=["head", "tail", "relation"], form="from OpenKE")
    return rows.renamed(pa.array(texts, TEXT))


def from_sif(rows: Rows) -> Rows:
    """A line is a source, an interaction and any number of targets."""
    lines = ((line, cells) for line, cells in rows if len(cells) > 1)  # A node may stand alone.
    edges = ((line, [*cells[:2], to]) for line, cells in lines for to in cells[2:] or [""])
    table = Rows.from_lists(rows.origin, edges)
    return replace(table, header=["source", "interaction", "target"], form=rows.form)
