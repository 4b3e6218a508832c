"""Finds the code and the commands in the README and the docs."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
SHELLS = ("sh", "bash", "shell", "console")
VARIABLES = r"(?:[A-Z_]+=\S+ )*"
COMMAND = re.compile(rf"{VARIABLES}(?:(?:rhkh|python3?|pip|pytest|torchrun) |scripts/)")


def blocks(text, language):
    return [code for kind, code in FENCED.findall(text) if kind == language]


def shown_commands(text):
    """Yields the commands of fenced and indented blocks, in order, each as a line of its own."""

    def flatten(block):
        kind, lines = block[1], block[2].splitlines()
        prefix = "\0" if kind in SHELLS else "    "
        return "" if kind == "python" else "\n".join(prefix + line for line in lines)

    for line in FENCED.sub(flatten, re.sub(r" \\\n +", " ", text)).splitlines():
        is_indented = line.startswith("    ") and COMMAND.match(line.strip())
        if line.strip("\0 ") and (line.startswith("\0") or is_indented):
            yield from line.strip("\0 ").split(" && ")


def quoted(text):
    """Gives the spans of inline code."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", FENCED.sub("", text))]


def words_of(command):
    """Splits a command, without its environment variables and its comment."""
    return shlex.split(re.sub(f"^{VARIABLES}", "", command), comments=True)
