"""Opens a file, frame or list with the parser that suits it."""

from __future__ import annotations

import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from rhkh_ext.data import delimited, other_formats, records
from rhkh_ext.data.headers import relation_column
from rhkh_ext.data.names import show
from rhkh_ext.data.options import Options
from rhkh_ext.data.paths import JSON_SUFFIXES, RDF_SUFFIXES, WORKBOOK_SUFFIXES, open_text, suffix_of
from rhkh_ext.data.rows import Origin, Rows
from rhkh_ext.errors import UserError

_NOTATION = re.compile(r"(?:[%#].*\n|\s)*+([^\s(),;]++)\(([^\t\n]*,[^\t\n]*)\)\.?[ \t]*$", re.M)


def load(
    source: Any, label: str, options: Options, queries: bool = False, quoted: bool = False
) -> Rows:
    """`label` stands for a path in messages. `quoted` says that an earlier TSV file was quoted."""
    if isinstance(source, str | os.PathLike):
        return _load_file(Path(source).expanduser(), options, quoted)
    origin = Origin(label, "row")
    if hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__"):
        return records.read_frame(origin, source, options)
    if getattr(source, "ndim", None) == 2:
        source = records.without_padding(source)
    if isinstance(source, Iterable) and not isinstance(source, bytes | dict):
        return records.read_records(origin, enumerate(source, 1), options, queries)
    raise UserError(
        f"cannot read facts from {type(source).__name__}: give a path, a data frame or rows"
    )


def _load_file(path: Path, options: Options, quoted: bool) -> Rows:
    suffix = suffix_of(path)
    if suffix in (".zip", ".tar", ".tgz", ".7z"):
        raise UserError(f"{path} is an archive: unpack it and give the folder")
    with reading(path, options):
        if suffix in WORKBOOK_SUFFIXES:
            return other_formats.read_workbook(path, options.sheet)
        if suffix in RDF_SUFFIXES:
            return other_formats.read_rdf(path, suffix)
        if suffix == ".parquet":
            import pyarrow.parquet  # slow to import, and seldom needed

            with path.open("rb") as file:
                table = pyarrow.parquet.ParquetFile(file).read()
            return records.read_frame(Origin.of(path, "row"), table, options)
        return _load_text(path, options, quoted)


@contextmanager
def reading(path: Path, options: Options) -> Iterator[None]:
    """Turns the failures of reading a file into messages."""
    try:
        yield
    except UnicodeError as error:
        near = (
            f"near {error.object[max(0, error.start - 12) : error.end + 12]!r}"
            if isinstance(error, UnicodeDecodeError)
            else error
        )
        raise UserError(
            f"{path} is not {options.encoding} text ({near}). Name its `encoding`, such as cp1252 "
            "or utf-16, or save it as UTF-8"
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        raise UserError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None


def _load_text(path: Path, options: Options, quoted: bool) -> Rows:
    origin, suffix = Origin.of(path), suffix_of(path)
    with open_text(path, "r", options.encoding) as file:
        start = file.read(delimited.BLOCK).removeprefix("\ufeff")
        if "\0" in start:
            raise UnicodeError("it holds NUL characters")
        if suffix in JSON_SUFFIXES or records.JSON_START.match(start):
            return records.read_json(origin, start + file.read(), options)
        if not options.separator and other_formats.N_TRIPLE.match(start[:4096]):
            return other_formats.read_rdf(path, ".nq")
        if not options.separator and (fact := _NOTATION.match(start[:4096])):
            raise UserError(
                f"{path} writes its facts as in {show(fact[0].strip())}. Take out the brackets and "
                f"any full stop, as in {show(f'{fact[1]}, {fact[2]}')}"
            )
        rows = delimited.read_delimited(origin, start, file, options.separator, quoted)
    if suffix in (".csv", ".tsv"):
        rows = delimited.without_guards(rows)
    if len(rows) > 1 and path.name.endswith("2id.txt") and rows.text(0) == [str(len(rows) - 1)]:
        return other_formats.from_openke(rows, path, options.encoding)
    if len(rows) and suffix == ".sif" and relation_column(rows.text(0), None) is None:
        return other_formats.from_sif(rows)
    return rows
