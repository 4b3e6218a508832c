"""Results go to standard output, and messages and progress to standard error. Names stay text."""

from __future__ import annotations

import io
import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from rich.cells import cell_len

# Control characters, and those that break a line or reverse the direction of the text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_WIDEST_PADDING = 60  # so that one long name does not widen every row


def printable(text: str, keep: str = "") -> str:
    """Escapes the characters that a terminal would act on, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Iterable[Sequence[object]], align: str) -> None:
    """`align` has a < or a > for each column. No row is wrapped or cut, so pipes get it whole."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, c)), _WIDEST_PADDING) for c in zip(*cells, strict=True)]
    for row in cells:
        padded = []
        for cell, width, side in zip(row, widths, align, strict=True):
            gap = " " * (width - cell_len(cell))
            padded.append(cell + gap if side == "<" else gap + cell)
        print("  ".join(padded).rstrip())


class _Terminal(io.TextIOWrapper):
    def write(self, text: str) -> int:
        return super().write(printable(text, keep="\t\n"))


@contextmanager
def rows_stream() -> Iterator[TextIO]:
    """Standard output. Control characters are escaped for a terminal but not for a pipe."""
    if not sys.stdout.isatty():
        yield sys.stdout
        return
    terminal = _Terminal(sys.stdout.buffer, sys.stdout.encoding, "backslashreplace")
    try:
        yield terminal
    finally:
        terminal.detach()


class _Handler(logging.Handler):
    def __init__(self, reword: Callable[[str], str]) -> None:
        super().__init__()
        self.reword = reword

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # a closed standard error must not end a training
            # The stream is looked up now, since a progress bar stands in for it while it is shown.
            print(prefix + printable(self.reword(record.getMessage())), file=sys.stderr)


@contextmanager
def messages(reword: Callable[[str], str]) -> Iterator[None]:
    """Within the block, the library's log is shown through `reword`, and any name can print."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    log, handler = logging.getLogger("rhkh_ext"), _Handler(reword)
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """Yields a callback for the steps done and planned, or None without a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    with Progress(
        console=console, transient=True, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        task = bar.add_task("training", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
