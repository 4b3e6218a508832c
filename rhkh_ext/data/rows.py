"""Rows of text cells, held as integer codes so that later steps never touch a string."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rhkh_ext.data.facts import Facts, Ids, offsets_of, ranges
from rhkh_ext.data.hashing import first_occurrences
from rhkh_ext.data.names import BLANKS, normalise
from rhkh_ext.data.paths import SPLIT_WORDS, stem_of
from rhkh_ext.errors import UserError

Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]
Chunk = tuple[pa.Array, NDArray[np.integer], NDArray[np.integer]]  # cells, widths, line numbers

EMPTY = 0  # the code of an empty cell
TEXT = pa.large_string()
_ROWS_CHUNK = 1 << 14
_SAMPLE_ROWS = 20_000
_CELLS_PER_THREAD = 1 << 23
_MAX_THREADS = 8


@dataclass(frozen=True)
class Origin:
    """Where rows came from, for messages."""

    name: str
    unit: str = "line"
    stem: str = ""  # a name for the relation of a file that gives none

    @classmethod
    def of(cls, path: Path, unit: str = "line") -> Origin:
        stem = stem_of(path)
        return cls(
            str(path), unit, path.absolute().parent.name if stem.lower() in SPLIT_WORDS else stem
        )

    def at(self, lines: Sequence[int] | NDArray[np.integer]) -> str:
        if len(lines) == 1:
            return f"{self.name}, {self.unit} {lines[0]}"
        more = f" and {len(lines) - 3:,} more" if len(lines) > 3 else ""
        return f"{self.name}, {self.unit}s {', '.join(map(str, lines[:3]))}{more}"

    def refuse(self, line: int, problem: str) -> NoReturn:
        raise UserError(f"{self.at([line])}: {problem}")


@dataclass(frozen=True, eq=False)
class Rows:
    """Row `i` is `names[cells[offsets[i]:offsets[i + 1]]]`. No row ends in an empty cell."""

    origin: Origin
    names: pa.Array  # distinct and normalised; the first is ""
    cells: Codes
    offsets: Ids
    lines: Ids
    written: Ids  # how many cells each row had, counting empty ones at its end
    header: list[str] | None = None  # where the source keeps it apart from the rows
    form: str = ""  # for notes, as in "separated by tabs"
    quoted: bool = False  # whether a tab-separated file had its cells in quotes

    @classmethod
    def from_chunks(cls, origin: Origin, chunks: Iterable[Chunk]) -> Rows:
        nothing = np.empty(0, dtype=np.int64)
        texts, widths, lines = zip((pa.array([], TEXT), nothing, nothing), *chunks, strict=True)
        names, cells = _encode_in_parallel(texts)
        del texts  # the largest thing held
        written = np.concatenate(widths)
        rows = cls(origin, names, cells, offsets_of(written), np.concatenate(lines), written)
        return rows.renamed(names)

    @classmethod
    def from_lists(cls, origin: Origin, rows: Iterable[tuple[int, Sequence[str]]]) -> Rows:
        return cls.from_chunks(origin, chunks_of(origin, rows))

    def renamed(self, names: pa.Array) -> Rows:
        """With `names` in place of the present ones, normalised, and blank rows dropped."""
        names = map_unusual(normalise, pc.utf8_trim(names, BLANKS))
        names, recode = encode([pa.array([""], TEXT), names])
        rows = replace(self, names=names, cells=recode[1:][self.cells]).without_trailing_empties()
        return rows.select(rows.widths > 0)

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def widths(self) -> Ids:
        return np.diff(self.offsets)

    @cached_property
    def filled(self) -> Ids:
        """How many cells of each row are not empty."""
        return self.widths - count_per_row(self.cells == EMPTY, self.offsets)

    @cached_property
    def sample(self) -> Rows:
        """Enough rows to judge a column by. They are drawn at random, since files have patterns."""
        if len(self) <= 2 * _SAMPLE_ROWS:
            return replace(self)
        return self.select(np.random.default_rng(0).random(len(self)) < _SAMPLE_ROWS / len(self))

    def first_copies(self) -> Ids:
        """For each row, the first row that has the same cells."""
        return first_occurrences(Facts(self.widths, self.offsets, self.cells.astype(np.int64)))

    def codes(self, row: int) -> Codes:
        return self.cells[self.offsets[row] : self.offsets[row + 1]]

    def text(self, row: int) -> list[str]:
        return self.spell(self.codes(row))

    def spell(self, codes: NDArray[np.integer]) -> list[str]:
        return self.names.take(codes).to_pylist()

    def column(self, index: int) -> Codes:
        """Each row's cell at `index`, or its last for -1. It is empty where the row is shorter."""
        cells = self.cells.take(self._places(index), mode="clip")
        cells[self.widths <= index] = EMPTY
        return cells

    def _places(self, index: int) -> Ids:
        return (self.offsets[1:] if index < 0 else self.offsets[:-1]) + index

    def columns(self) -> Ids:
        """The column that each cell stands in."""
        return ranges(np.zeros(len(self), dtype=np.int64), self.widths)

    def select(self, keep: Mask) -> Rows:
        if keep.all():
            return self
        cells, offsets = self.cells[np.repeat(keep, self.widths)], offsets_of(self.widths[keep])
        lines, written = self.lines[keep], self.written[keep]
        return replace(self, cells=cells, offsets=offsets, lines=lines, written=written)

    def without_cells(self, drop: Mask) -> Rows:
        if not drop.any():
            return self
        widths = self.widths - count_per_row(drop, self.offsets)
        return replace(self, cells=self.cells[~drop], offsets=offsets_of(widths))

    def without_trailing_empties(self) -> Rows:
        empty = np.flatnonzero(self.cells == EMPTY)
        ends = self.offsets[np.searchsorted(self.offsets, empty, side="right")]
        # An empty cell is trailing if its row has as many empty cells from there on as cells.
        is_trailing = np.searchsorted(empty, ends) - np.arange(len(empty)) == ends - empty
        return self.without_cells(occurring(empty[is_trailing], len(self.cells)))

    def filled_with(self, name: str, where: Mask) -> Rows:
        """The same rows with `name` in the marked cells."""
        names, codes = encode([self.names, pa.array([name], TEXT)])
        return replace(self, names=names, cells=np.where(where, codes[-1], self.cells))

    def without_column(self, index: int) -> Rows:
        keep, reaches = np.ones(len(self.cells), dtype=bool), self.widths > index
        keep[self._places(index)[reaches]] = False
        offsets, written = self.offsets - offsets_of(reaches), self.written - 1
        return replace(self, cells=self.cells[keep], offsets=offsets, written=written)

    def keeping_columns(self, places: Sequence[int]) -> Rows:
        rows = self
        for place in sorted({*range(self.widths.max())} - {*places}, reverse=True):
            rows = rows.without_column(place)
        return rows

    def refuse(self, row: int | np.integer, problem: str) -> NoReturn:
        self.origin.refuse(self.lines[row], problem)


def chunks_of(origin: Origin, rows: Iterable[tuple[int, Sequence[str]]]) -> Iterator[Chunk]:
    """Packs numbered rows of Python strings."""
    rows = iter(rows)
    while chunk := list(islice(rows, _ROWS_CHUNK)):
        try:
            cells = pa.array([cell for _, row in chunk for cell in row], TEXT)
        except UnicodeError as error:
            raise UserError(f"{origin.name} holds a name that is not valid text: {error}") from None
        yield cells, np.array([len(row) for _, row in chunk]), np.array([n for n, _ in chunk])


def encode(texts: Sequence[pa.Array]) -> tuple[pa.Array, Codes]:
    """The distinct strings in order of first appearance, and each string's index among them."""
    chunks = pa.chunked_array(texts, TEXT).dictionary_encode().chunks
    if not chunks:
        return pa.array([], TEXT), np.empty(0, dtype=np.int32)
    return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])


def _encode_in_parallel(texts: Sequence[pa.Array]) -> tuple[pa.Array, Codes]:
    """As `encode`, but each thread has its own names, which `Rows.renamed` then merges.

    With many names every look-up waits on memory, so a large file is worth sharing out.
    """
    threads = min(pa.cpu_count(), _MAX_THREADS, 1 + sum(map(len, texts)) // _CELLS_PER_THREAD)
    size = -(-len(texts) // threads)
    with ThreadPoolExecutor(threads) as pool:
        parts = list(pool.map(encode, (texts[i : i + size] for i in range(0, len(texts), size))))
    start = 0
    for names, codes in parts:
        codes += start
        start += len(names)
    return pa.concat_arrays([names for names, _ in parts]), np.concatenate([c for _, c in parts])


def matching(names: pa.Array, pattern: str) -> Mask:
    return pc.match_substring_regex(names, pattern).to_numpy(zero_copy_only=False)


def occurring(codes: NDArray[np.integer], size: int) -> Mask:
    """Which of the codes below `size` are among `codes`."""
    seen = np.zeros(size, dtype=bool)
    seen[codes] = True
    return seen


def count_per_row(marked: Mask, offsets: Ids) -> Ids:
    return np.diff(np.searchsorted(np.flatnonzero(marked), offsets))


def map_unusual(change: Callable[[str], str], names: pa.Array) -> pa.Array:
    """Applies `change` to the names that are not plain ASCII. Arrow's NFC does not compose."""
    unusual = pc.invert(pc.ascii_is_printable(names))
    changed = list(map(change, names.filter(unusual).to_pylist()))
    return pc.replace_with_mask(names, unusual, pa.array(changed, TEXT)) if changed else names
