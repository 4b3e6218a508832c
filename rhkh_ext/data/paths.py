"""Finding and opening data files."""

from __future__ import annotations

import bz2
import gzip
import json
import lzma
import os
import re
from pathlib import Path
from typing import Any, TextIO

from rhkh_ext.data.names import show_all
from rhkh_ext.errors import UserError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
RDF_SUFFIXES = (".nt", ".nq", ".ttl")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_TEXT_SUFFIXES = (".txt", ".tsv", ".csv", ".sif")
SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", *JSON_SUFFIXES, *RDF_SUFFIXES, *WORKBOOK_SUFFIXES)
ROLES_FILE = "roles.json"
ROLE_OPTIONS = ("symmetric", "separate", "ordered")
_COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("aux", "msg"), "aux"),
}


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path


def suffix_of(path: Path) -> str:
    """Gives `.csv` for both `a.csv` and `a.CSV.gz`."""
    return _uncompressed(path).suffix.lower()


def stem_of(path: Path) -> str:
    return _uncompressed(path).stem


def open_text(path: Path, mode: str, encoding: str = "utf-8") -> TextIO:
    """Opens plain or compressed text. It reads any line end, and writes line feeds."""
    opener = _COMPRESSED.get(path.suffix.lower(), open)
    return opener(path, mode + "t", encoding=encoding, newline=None if mode == "r" else "")


def data_files(folder: Path) -> list[Path]:
    try:
        return sorted(
            path
            for path in folder.iterdir()
            if path.is_file()
            and path.name != ROLES_FILE
            and not path.name.startswith((".", "~"))
            and (suffix_of(path) in SUFFIXES or _uncompressed(path).name.lower() in SPLIT_WORDS)
        )
    except OSError as error:
        raise UserError(f"cannot read {folder}: {error.strerror}") from None


def split_candidates(folder: Path) -> dict[str, list[Path]]:
    """Finds the files named after each split. `train.txt` is preferred to `n-ary_train.json`."""
    exact: dict[str, list[Path]] = {}
    loose: dict[str, list[Path]] = {}
    for path in data_files(folder):
        words = re.split(r"[\W_]+|2(?=id$)", stem_of(path).lower())  # OpenKE has train2id.txt
        splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
        if len(words) > 1:
            splits.discard("aux")
        if len(splits) == 1:
            (exact if len(words) == 1 else loose).setdefault(splits.pop(), []).append(path)
    return loose | exact


def is_run(folder: Path) -> bool:
    return os.path.isfile(folder / "run.json") and "train" not in split_candidates(folder)  # noqa: PTH113


def saved_roles(folder: Path) -> dict[str, Any]:
    """Reads which columns are symmetric, separate or ordered, as `split` and `convert` saved it."""
    if not (path := folder / ROLES_FILE).is_file():
        return {}
    try:
        saved = json.loads(path.read_bytes())
        return {option: saved[option] for option in ROLE_OPTIONS if option in saved}
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"cannot read {path}: {error}") from None


def find_splits(folder: Path) -> dict[str, Path]:
    if is_run(folder):
        raise UserError(
            f"{folder} is a run: `rhkh convert` writes its facts, and `run.data` holds them"
        )
    found = split_candidates(folder)
    for split, paths in found.items():
        if len(paths) > 1:
            names = show_all([path.name for path in paths])
            raise UserError(f"{folder} has more than one {split} file ({names}): keep one")
    if "train" in found:
        return {split: paths[0] for split, paths in found.items()}
    files = data_files(folder)
    if len(files) == 1 and not found:
        return {"train": files[0]}
    holds = f"; it holds {show_all([path.name for path in files])}" if files else ""
    raise UserError(
        f"{folder} has no train file such as train.txt or train.csv{holds}. Give a folder with "
        "one, or a single file"
    )
