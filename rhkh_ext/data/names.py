"""What makes two names the same, and what to suggest for one that is unknown."""

from __future__ import annotations

import difflib
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from heapq import nsmallest

import numpy as np

# Unicode's white space, and the invisible marks that pasting and fixed-width exports leave behind.
BLANKS = (
    "\0 \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"
    "\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u200b"
)
ISO_DATE = r"\d{4}-(0[1-9]|1[0-2])(-[0-3]\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?)?"
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?"
_TYPEWRITER = str.maketrans("‘’“”–—", "''\"\"--")
_EXACT_FLOATS = 2**53
_SHORTLIST = 500
_SHOWN_LENGTH = 60


def normalise(name: str) -> str:
    """The name without blanks round it, with plain spaces and with its accents composed."""
    plain = name.strip(BLANKS).replace("\xa0", " ").replace("\u202f", " ")
    plain = plain.replace("\r\n", "\n").replace("\r", "\n")  # as in a text file
    return unicodedata.normalize("NFC", plain)


def to_name(value: object) -> str:
    """A value from Python or a typed column as a CSV file would have it; "" if it is missing.

    pandas turns whole numbers into floats beside a gap, and dates into times at midnight.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return ""
    if isinstance(value, float | np.floating | datetime) and value != value:  # NaN or NaT
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value)) if abs(float(value)) <= _EXACT_FLOATS else str(value)
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)


def to_number(name: str) -> float:
    """The value of a number, the days from 1970 to an ISO date, or else NaN."""
    if re.fullmatch(NUMBER, name):
        return float(name)
    if not re.fullmatch(ISO_DATE, name):
        return np.nan
    try:
        time = datetime.fromisoformat(name if len(name) > len("2024-01") else name + "-01")
    except ValueError:
        return np.nan
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() / 86_400


def look(name: str) -> str:
    """The name without the differences of case and typography that people overlook."""
    return unicodedata.normalize("NFKC", name).casefold().translate(_TYPEWRITER)


@lru_cache(maxsize=1 << 14)
def column_key(name: str) -> str:
    """A column's name without its case, and with one spelling of the gaps between words."""
    return "_".join(name.casefold().replace("-", " ").split())


def unique_keys(columns: Sequence[str]) -> list[tuple[str, int]]:
    """Each column's key, with the number of columns before it that have the same key."""
    seen: dict[str, int] = {}
    keys = []
    for key in map(column_key, columns):
        seen[key] = seen.get(key, -1) + 1
        keys.append((key, seen[key]))
    return keys


def show(name: str) -> str:
    """The name for a message: quoted, cut short, with control characters escaped."""
    return repr(name if len(name) <= _SHOWN_LENGTH else name[:_SHOWN_LENGTH] + "...")


def show_all(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(map(show, names[:most])) + (", ..." if len(names) > most else "")


def near_matches(name: str, known: Sequence[str], most: int = 3) -> list[str]:
    """The known names that are spelt most like `name`, or else hold it, whatever their case."""
    wanted = name[: 4 * _SHOWN_LENGTH].lower()
    spellings = defaultdict(list)
    for candidate in _shortlist(wanted, known) if len(known) > _SHORTLIST else known:
        spellings[candidate[: 4 * _SHOWN_LENGTH].lower()].append(candidate)
    if close := difflib.get_close_matches(wanted, spellings):
        return [candidate for spelling in close for candidate in spellings[spelling]][:most]
    return nsmallest(most, (k for k in known if len(wanted) > 2 and wanted in k.lower()), key=len)


def _shortlist(wanted: str, known: Sequence[str]) -> list[str]:
    """The names that share most letter pairs with `wanted`, since difflib is too slow for all."""
    import pyarrow.compute as pc  # slow to import, and needed only for this message

    names, text = pc.utf8_lower(known), wanted.encode(errors="replace").decode()
    pairs = {text[i : i + 2] for i in range(len(text))}
    shared = sum(np.asarray(pc.match_substring(names, pair)) for pair in pairs)
    likeness = shared / (pc.utf8_length(names).to_numpy() + len(text) + 1)
    return [known[i] for i in np.sort(np.argpartition(-likeness, _SHORTLIST)[:_SHORTLIST])]


def unknown(kind: str, name: str, known: Sequence[str], listed: int = 5) -> str:
    """The message for a name that is not among `known`."""
    if close := near_matches(name, known):
        return f"unknown {kind} {show(name)}; did you mean {show_all(close)}?"
    return f"unknown {kind} {show(name)}; known ones are {show_all(known, listed)}"
