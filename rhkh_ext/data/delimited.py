"""Splits CSV, TSV and similar text into `Rows`.

Rows may differ in length, which pyarrow's CSV reader does not allow. So pyarrow splits the lines
that have no quotes, and the csv module parses the others.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhkh_ext.data.limits import MAX_COLUMNS, MAX_LINE_LENGTH
from rhkh_ext.data.options import SEPARATORS
from rhkh_ext.data.rows import TEXT, Chunk, Lines, Mask, Origin, Rows, chunks_of, matching
from rhkh_ext.data.spreadsheets import GUARDED

BLOCK = 1 << 20  # characters split at a time
SAMPLE_LINES = 200
_FEW_LINES = 10
_QUOTED = r'^"(?:[^"]|"")*"$'
_QUOTED_CELL = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*+"(?![^\s,;|])')


def read_delimited(
    origin: Origin, start: str, file: TextIO, separator: str | None, quoted: bool
) -> Rows:
    """Reads `start`, which was taken from `file` already, and then the rest of the file."""
    separator = separator or find_separator(start)
    rows = Rows.from_chunks(origin, _split(origin, start, file, separator))
    if separator == "\t" and _has_quoted_cells(rows, quoted):
        rows = replace(rows.renamed(unquote(rows.names)), quoted=True)
    if separator == "|":  # A Markdown table has a rule below its header.
        is_text = ~matching(rows.names, "^(:?-+:?)?$")[rows.cells]
        rows = rows.select(rows.count(is_text) > 0)
    name = next((f"{word}s" for word, mark in SEPARATORS.items() if mark == separator), None)
    return replace(rows, form=f"separated by {name or repr(separator)}")


def without_guards(rows: Rows) -> Rows:
    """Takes off the apostrophe that keeps a spreadsheet from running a name as a formula."""
    if not matching(rows.names, GUARDED).any():
        return rows
    return rows.renamed(pc.replace_substring_regex(rows.names, GUARDED, r"\1"))


def _has_quoted_cells(rows: Rows, expected: bool) -> bool:
    """Whether a tab-separated file's quotes are a writer's, rather than part of its names.

    Every quote must belong to a whole quoted cell. Besides that, some must be doubled, or most
    cells must have them, or an earlier file must have been quoted (`expected`).
    """
    names = rows.names.filter(pc.match_substring(rows.names, '"'))
    if not len(names) or not matching(names, _QUOTED).all():
        return False
    if expected or matching(names, '.""|"".').any():
        return True
    return bool(matching(rows.names, '^"')[rows.cells].mean() >= 0.5)


def comments(rows: Rows) -> Mask:
    """Marks the rows that start with `# `, unless their first cell is likely to be a name.

    A comment stands at the top, is too short for a fact, or is a row that was commented out.
    """
    first = rows.column(0)
    marked = matching(rows.names, "^# ")
    if not marked.any():
        return marked[first]
    marked[rows.cells[rows.places > 0]] = False
    uncommented = pc.utf8_ltrim(rows.names, "# ")
    was_a_row = pc.is_in(uncommented, rows.names[1:]).to_numpy(zero_copy_only=False)
    at_the_top = np.logical_and.accumulate(marked[first] | (rows.filled == 1))
    return marked[first] & (at_the_top | (rows.filled < 3) | was_a_row[first])


def unquote(names: pa.Array) -> pa.Array:
    inside = pc.replace_substring(pc.utf8_slice_codeunits(names, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(names, _QUOTED), inside, names)


def find_separator(text: str) -> str:
    """Finds the mark that most lines hold twice. In a tie, the one that is rarer in names wins.

    `csv.Sniffer` cannot do this, since it needs rows of equal length.
    """
    sample = "\n".join(text.split("\n", SAMPLE_LINES)[:SAMPLE_LINES])
    lines = _QUOTED_CELL.sub("_", sample).split("\n")
    lines = [line for line in lines if line.strip() and not line.startswith("# ")] or [""]

    def support(mark: str) -> int:
        counts = [min(line.count(mark), 2) for line in lines] if mark in sample else [0]
        is_common = 2 * counts.count(0) <= len(counts)
        is_under_titles = len(counts) <= _FEW_LINES and counts[-1] == 2
        return sum(counts) if is_common or is_under_titles else 0

    best = max("\t;,|", key=support)
    return best if support(best) else " "


def _split(origin: Origin, text: str, file: TextIO, separator: str) -> Iterator[Chunk]:
    blocks = _blocks(origin, text, file)
    for number, text, lines in blocks:
        if separator != "\t" and '"' in text:
            # A quoted cell may run over lines and blocks, so the rest goes to the csv module.
            texts: Iterator[str] = chain([text], (block[1] for block in blocks))
            if separator != " ":  # The csv module refuses blanks after a closing quote.
                padding = re.compile(rf'"(?<!"")[ \t\xa0]+(?={re.escape(separator)}|$)', re.M)
                texts = map(partial(padding.sub, '"'), texts)
            rest = chain.from_iterable(io.StringIO(text + "\n") for text in texts)
            yield from chunks_of(origin, parse_quoted(origin, rest, separator, number, strip=True))
            return
        if separator == " ":
            rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        else:
            rows = pc.split_pattern(lines, separator)
        yield rows.flatten(), np.diff(rows.offsets.to_numpy()), number + np.arange(len(lines))


def _blocks(origin: Origin, text: str, file: TextIO) -> Iterator[tuple[int, str, pa.Array]]:
    """Yields whole lines at a time: the first one's number, their text, and each line."""
    number = 1
    while text:
        text = (text + file.readline(MAX_LINE_LENGTH + 1)).removesuffix("\n")
        lines = pc.split_pattern(pa.array([text], TEXT), "\n").flatten()
        for line in np.flatnonzero(pc.binary_length(lines).to_numpy() > MAX_LINE_LENGTH):
            if len(lines[line].as_py()) > MAX_LINE_LENGTH:
                problem = f"longer than the limit of {MAX_LINE_LENGTH:,} characters"
                origin.refuse(number + int(line), f"{problem}; put one fact on a line")
        yield number, text, lines
        number += len(lines)
        text = file.read(BLOCK)


def parse_quoted(
    origin: Origin, lines: Iterator[str], separator: str, first: int = 1, strip: bool = False
) -> Lines:
    """Parses lines with the csv module. `strip` drops the blanks before each cell."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=strip, strict=True)
    number, width = first, MAX_COLUMNS  # of the shortest row so far
    try:
        for row in reader:
            if first + reader.line_num > number + 1:
                # If each line of a record is a whole row, a stray quote has joined them.
                parts = list(filter(None, separator.join(row).split("\n")))
                if len(parts) > 1 and all(part.count(separator) >= width - 1 for part in parts):
                    raise csv.Error(f"it runs on to line {first + reader.line_num - 1}")
            else:
                width = max(2, min(width, len(row))) if row else width
            yield number, row
            number = first + reader.line_num
    except csv.Error as error:
        origin.refuse(
            number,
            f"a quoted cell does not end properly ({error}). Close the quote, and write a quote "
            'inside a name twice: "12"" single"',
        )
