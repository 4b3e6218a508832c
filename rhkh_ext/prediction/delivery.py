"""Hands results over as a data frame, or streams them into a file."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, TextIO

import pyarrow as pa
import pyarrow.csv

from rhkh_ext import outputs
from rhkh_ext.data import RowWriter, as_text
from rhkh_ext.data.options import check_choice
from rhkh_ext.data.paths import open_text, suffix_of
from rhkh_ext.errors import UserError
from rhkh_ext.prediction.columns import Spelling
from rhkh_ext.workers import Workers

FORMATS = ("csv", "tsv", "jsonl", "json", "parquet")


class Results(Protocol):
    key: ClassVar[str]  # of the list in one JSON object

    def tables(self, spell: Spelling) -> Iterator[pa.Table]: ...

    def json_lines(self) -> Iterator[str]: ...


def as_frame(results: Results, like: Any) -> Any:
    """A pandas frame if `like` is one, else an Arrow table."""
    table = pa.concat_tables(results.tables(str))
    pandas = sys.modules.get("pandas")
    return table.to_pandas() if pandas and isinstance(like, pandas.DataFrame) else table


@dataclass(frozen=True)
class Destination:
    """A path or an open text file, checked before any work is done for it."""

    place: Path | TextIO
    format: str
    overwrite: bool

    @classmethod
    def of(
        cls, out: str | os.PathLike[str] | TextIO, to: str | None, overwrite: bool
    ) -> Destination:
        place = Path(out).expanduser() if isinstance(out, str | os.PathLike) else out
        if isinstance(place, Path):
            outputs.check_free([place], overwrite)
            to = to or suffix_of(place).lstrip(".").replace("ndjson", "jsonl")
            if to not in FORMATS:
                raise UserError(
                    f"cannot write {to or 'that'!r} to {place}: end the name in, or give `to`, "
                    f"one of {', '.join(FORMATS)}"
                )
        elif to == "parquet":
            raise UserError('Parquet needs a file: pass `out="FILE.parquet"`')
        check_choice("`to`", to or "csv", FORMATS)
        return cls(place, to or "csv", overwrite)

    def write(self, results: Results) -> None:
        if not isinstance(self.place, Path):
            return self._write_text(results, self.place)
        with outputs.new_files([self.place], self.overwrite) as (draft,):
            if self.format == "parquet":
                return _write_parquet(results.tables(str), draft)
            with open_text(draft, "w") as file:
                self._write_text(results, file)

    def _write_text(self, results: Results, file: TextIO) -> None:
        if self.format in ("csv", "tsv"):
            return _write_rows(results.tables(as_text), file, "," if self.format == "csv" else "\t")
        lines = results.json_lines()
        if self.format == "jsonl":
            return file.writelines(line + "\n" for line in lines)
        file.write(f'{{"{results.key}": [\n{next(lines, "")}')
        file.writelines(",\n" + line for line in lines)
        file.write("\n]}\n")


def _write_rows(tables: Iterator[pa.Table], file: TextIO, separator: str) -> None:
    """Arrow formats a million rows several times faster than the csv module. It does so in another
    thread, while this one computes the next table."""
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)

    def write(table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table, sink, options)
        file.write(str(sink.getvalue(), "utf-8"))

    writing = None
    with Workers(1) as pool:
        for table in tables:
            if writing:
                writing.result()
            else:
                RowWriter(file, separator).writerow(table.column_names)
            writing = pool.submit(write, table)
    if writing:
        writing.result()


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    import pyarrow.parquet  # slow to import, and seldom needed

    first = next(tables)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
