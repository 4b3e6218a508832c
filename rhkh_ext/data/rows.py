"""Rows of text cells, held as integer codes so that later steps never touch a string."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rhkh_ext.data.facts import Facts, Ids, offsets_of, per_position, ranges
from rhkh_ext.data.hashing import first_occurrences
from rhkh_ext.data.names import BLANKS, normalise
from rhkh_ext.data.paths import SPLIT_WORDS, stem_of
from rhkh_ext.errors import UserError
from rhkh_ext.workers import Workers

Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]
Chunk = tuple[pa.Array, NDArray[np.integer], NDArray[np.integer]]  # cells, widths, line numbers
Lines = Iterator[tuple[int, list[str]]]  # each row's line number and cells

EMPTY = 0  # the code of an empty cell
TEXT = pa.large_string()
ROWS_CHUNK = 1 << 14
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
        is_split = stem.lower() in SPLIT_WORDS
        return cls(str(path), unit, path.absolute().parent.name if is_split else stem)

    def at(self, lines: Sequence[int] | NDArray[np.integer]) -> str:
        if len(lines) == 1:
            return f"{self.name}, {self.unit} {lines[0]}"
        more = f" and {len(lines) - 3:,} more" if len(lines) > 3 else ""
        return f"{self.name}, {self.unit}s {', '.join(map(str, lines[:3]))}{more}"

    def refuse(self, line: int, problem: str) -> NoReturn:
        raise UserError(f"{self.at([line])}: {problem}")


@dataclass(frozen=True, eq=False)
class Rows:
    """Row `i` is `names[cells[offsets[i]:offsets[i + 1]]]`."""

    origin: Origin
    names: pa.Array  # distinct and normalised; the first is ""
    cells: Codes
    offsets: Ids
    lines: Ids
    written: Ids  # how many cells each row had in the source, counting empty ones at its end
    header: Sequence[str] = ()
    format: str | None = None  # "gran" or "role-value", if the rows were such objects
    form: str = ""  # for notes, as in "separated by tabs"
    quoted: bool = False  # whether a tab-separated file had its cells in quotes

    @classmethod
    def from_chunks(cls, origin: Origin, chunks: Iterable[Chunk]) -> Rows:
        nothing = np.empty(0, dtype=np.int64)
        texts, widths, lines = zip((pa.array([], TEXT), nothing, nothing), *chunks, strict=True)
        names, cells = _encode_in_parallel(texts)
        del texts  # The strings take more memory than anything else here.
        written = np.concatenate(widths)
        rows = cls(origin, names, cells, offsets_of(written), np.concatenate(lines), written)
        return rows.renamed(names)

    @classmethod
    def from_lists(cls, origin: Origin, rows: Lines) -> Rows:
        return cls.from_chunks(origin, chunks_of(origin, rows))

    def renamed(self, names: pa.Array) -> Rows:
        """Replaces the names and normalises them. Blank rows and empty cells at row ends go."""
        names = map_unusual(normalise, pc.utf8_trim(names, BLANKS))
        names, recode = encode([pa.array([""], TEXT), names])
        rows = replace(self, names=names, cells=recode[1:].take(self.cells)).trimmed()
        return rows.select(rows.widths > 0)

    def __len__(self) -> int:
        return len(self.lines)

    def __iter__(self) -> Lines:
        texts, bounds = self.spell(self.cells), pairwise(self.offsets.tolist())
        return zip(self.lines.tolist(), (texts[a:b] for a, b in bounds), strict=True)

    @cached_property
    def widths(self) -> Ids:
        return np.diff(self.offsets)

    @cached_property
    def filled(self) -> Ids:
        """How many cells of each row are not empty."""
        return self.widths - self.count(self.cells == EMPTY)

    @cached_property
    def sample(self) -> Rows:
        """Enough rows to judge a column by. They are drawn at random, since files have patterns."""
        if len(self) <= 2 * _SAMPLE_ROWS:
            return replace(self)
        return self.take(np.random.default_rng(0).choice(len(self), _SAMPLE_ROWS, replace=False))

    @cached_property
    def places(self) -> Ids:
        """The column that each cell stands in."""
        return ranges(np.zeros(len(self), dtype=np.int64), self.widths)

    def count(self, marked: Mask) -> Ids:
        """Counts the marked cells of each row."""
        if not marked.any():
            return np.zeros(len(self), dtype=np.int64)
        return np.diff(np.searchsorted(np.flatnonzero(marked), self.offsets))

    def first_copies(self) -> Ids:
        """Finds, for each row, the first row that has the same cells."""
        return first_occurrences(Facts(self.widths, self.offsets, self.cells.astype(np.int64)))

    def span(self, row: int) -> slice:
        return slice(self.offsets[row], self.offsets[row + 1])

    def text(self, row: int) -> list[str]:
        return self.spell(self.cells[self.span(row)])

    def spell(self, codes: NDArray[np.integer]) -> list[str]:
        return self.names.take(codes).to_pylist()

    def column(self, place: int) -> Codes:
        """Gives each row's cell at `place`, or its last for -1. A shorter row gives `EMPTY`."""
        starts = self.offsets[1:] if place < 0 else self.offsets[:-1]
        return self.cells.take(starts + place, mode="clip") * (self.widths > place)

    def select(self, keep: Mask) -> Rows:
        return self if keep.all() else self._keeping(keep, np.repeat(keep, self.widths))

    def take(self, which: Ids | slice) -> Rows:
        return self._keeping(which, ranges(self.offsets[:-1][which], self.widths[which]))

    def _keeping(self, rows: Mask | Ids | slice, cells: Mask | Ids) -> Rows:
        offsets, lines = offsets_of(self.widths[rows]), self.lines[rows]
        kept = self.cells[cells]
        return replace(self, cells=kept, offsets=offsets, lines=lines, written=self.written[rows])

    def pick(self, groups: Ids, picks: Sequence[Sequence[int]]) -> Rows:
        """Keeps the columns that `picks` lists for each row's group, in that order."""
        widths = np.array([len(pick) for pick in picks], dtype=np.int64)[groups]
        parts = [self.cells[:0]]
        for start in range(0, len(self), ROWS_CHUNK):  # Chunks keep the index arrays small.
            chunk = slice(start, start + ROWS_CHUNK)
            places = per_position(picks, groups[chunk])
            places += np.repeat(self.offsets[:-1][chunk], widths[chunk])
            is_inside = places < np.repeat(self.offsets[1:][chunk], widths[chunk])
            parts.append(self.cells.take(places, mode="clip") * is_inside)
        return replace(self, cells=np.concatenate(parts), offsets=offsets_of(widths))

    def pick_by_width(self, pick: Callable[[int], Sequence[int]]) -> Rows:
        """Keeps the columns that `pick` gives for each row's width."""
        widths, groups = renumber(self.widths, self.widths.max(initial=0) + 1)
        return self.pick(groups, list(map(pick, widths.tolist())))

    def trimmed(self) -> Rows:
        """Drops the empty cells at the end of each row."""
        if self.cells.all():
            return self
        # Lists 0 and the offset after each name, and then finds the last of those in each row.
        ends = np.flatnonzero(np.r_[True, self.cells != EMPTY])
        ends = ends[np.searchsorted(ends, self.offsets[1:], side="right") - 1]
        widths = np.maximum(ends - self.offsets[:-1], 0)
        runs = np.stack([widths, self.widths - widths], axis=1).ravel()
        is_kept = np.repeat(np.tile([True, False], len(self)), runs)
        return replace(self, cells=self.cells[is_kept], offsets=offsets_of(widths))

    def filled_with(self, name: str, where: Mask) -> Rows:
        """Puts `name` in the marked cells."""
        names, codes = encode([self.names, pa.array([name], TEXT)])
        return replace(self, names=names, cells=np.where(where, codes[-1], self.cells))

    def refuse(self, row: int | np.integer, problem: str) -> NoReturn:
        self.origin.refuse(self.lines[row], problem)


def chunks_of(origin: Origin, rows: Lines) -> Iterator[Chunk]:
    while chunk := list(islice(rows, ROWS_CHUNK)):
        try:
            cells = pa.array([cell for _, row in chunk for cell in row], TEXT)
        except UnicodeError as error:
            raise UserError(f"{origin.name} holds a name that is not valid text: {error}") from None
        yield cells, np.array([len(row) for _, row in chunk]), np.array([n for n, _ in chunk])


def encode(texts: Sequence[pa.Array]) -> tuple[pa.Array, Codes]:
    """Gives the distinct strings in order of first appearance, and each string's index there."""
    chunks = pa.chunked_array(texts, TEXT).dictionary_encode().chunks
    if not chunks:
        return pa.array([], TEXT), np.empty(0, dtype=np.int32)
    return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])


def _encode_in_parallel(texts: Sequence[pa.Array]) -> tuple[pa.Array, Codes]:
    """Runs `encode` on a share of the texts in each thread. `Rows.renamed` then merges the names.

    With many names every look-up waits on memory, so a large file is worth sharing out.
    """
    threads = min(pa.cpu_count(), _MAX_THREADS, 1 + sum(map(len, texts)) // _CELLS_PER_THREAD)
    size = -(-len(texts) // threads)
    with Workers(threads) as pool:
        parts = list(pool.map(encode, (texts[i : i + size] for i in range(0, len(texts), size))))
    start = 0
    for names, codes in parts:
        codes += start
        start += len(names)
    return pa.concat_arrays([names for names, _ in parts]), np.concatenate([c for _, c in parts])


def matching(names: pa.Array, pattern: str) -> Mask:
    return pc.match_substring_regex(names, pattern).to_numpy(zero_copy_only=False)


def occurring(codes: NDArray[np.integer], size: int) -> Mask:
    """Marks which of the codes below `size` are among `codes`."""
    seen = np.zeros(size, dtype=bool)
    seen[codes] = True
    return seen


def renumber(codes: Codes | Ids, size: int) -> tuple[Ids, Ids]:
    """Gives the distinct codes, all below `size`, and each code's index among them."""
    seen = occurring(codes, size)
    return np.flatnonzero(seen), (np.cumsum(seen) - 1).take(codes)


def map_unusual(change: Callable[[str], str], names: pa.Array) -> pa.Array:
    """Applies `change` to the names that are not plain ASCII. Arrow's NFC does not compose."""
    unusual = pc.invert(pc.ascii_is_printable(names))
    changed = list(map(change, names.filter(unusual).to_pylist()))
    return pc.replace_with_mask(names, unusual, pa.array(changed, TEXT)) if changed else names
