"""Rewrites the Python keywords in the library's messages as command-line flags."""

from __future__ import annotations

import ast
import re
import shlex
from collections.abc import Collection
from contextlib import suppress

# The first two alternatives match a user's quoted text, so that keywords inside it are skipped.
_QUOTED_OR_KEYWORD = re.compile(
    r"""(?<![\w/.])(?: '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*"
        | `(?P<name>[a-z][a-z0-9_]*)(?:=(?P<value>[^`]*))?` )(?![\w/])""",
    re.VERBOSE,
)


def with_flags(message: str, flags: Collection[str]) -> str:
    """The message as a user of the command should read it. `flags` holds every flag there is."""

    def rewrite(match: re.Match[str]) -> str:
        if match["name"] is None:
            return match[0]
        return _as_flag(match["name"], match["value"], flags) or match[0]

    return _QUOTED_OR_KEYWORD.sub(rewrite, message)


def _as_flag(name: str, source: str | None, flags: Collection[str]) -> str | None:
    """`source` is the keyword's value as Python code. Gives None if no flag stands for it."""
    word = name.replace("_", "-")
    flag = f"--{word}"
    if not source:
        return flag if flag in flags else None
    if source == "False":
        for opposite in f"--no-{word}", flag.replace("--include-", "--exclude-"):
            if opposite != flag and opposite in flags:
                return opposite
    if source in ("True", "False") and (flag in flags or f"--no-{word}" in flags):
        return flag if source == "True" and flag in flags else None
    value = _as_argument(source)
    return f"{flag} {value}" if flag in flags else f"--set {name}={value}"


def _as_argument(source: str) -> str:
    """A Python literal as it is typed in a shell. A placeholder such as NAME stays as it is."""
    with suppress(ValueError, SyntaxError):
        value = ast.literal_eval(source)
        if isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        if isinstance(value, bool):
            return source.lower()
        if isinstance(value, str):
            return shlex.quote(value)
    return source
