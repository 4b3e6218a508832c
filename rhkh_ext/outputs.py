"""Writes files atomically, and keeps a command from replacing a user's file unasked."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rhkh_ext.errors import UserError


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns a failure to write into a message that names `path`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write to {path}: {error.strerror or error}") from None


@contextmanager
def replacing(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Yields a draft for each of `paths`, which are in one folder.

    If the block succeeds, the drafts are flushed to the disk and renamed to `paths`.
    """
    folder = paths[0].parent
    with writing_to(paths[0] if len(paths) == 1 else folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=_prefix(paths[0].name)) as scratch:
            drafts = [Path(scratch, path.name) for path in paths]
            yield drafts
            for draft in drafts:
                sync(draft)
            for draft, path in zip(drafts, paths, strict=True):
                draft.replace(path)


def remove_drafts(folder: Path, names: Iterable[str]) -> None:
    """Removes what a killed process left of these files. No other process may be writing them."""
    for name in names:
        for scratch in folder.glob(_prefix(name) + "*"):
            shutil.rmtree(scratch, ignore_errors=True)


def _prefix(name: str) -> str:
    return f".rhkh-draft-{name[:32]}-"


def sync(path: Path) -> None:
    """Returns when the file, or the folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_free(paths: Sequence[Path], overwrite: bool) -> None:
    for path in filter(os.path.lexists, paths):
        if not path.is_file():  # a folder, or a device that a rename would destroy
            raise UserError(f"{path} is not an ordinary file: give a file's name")
        if not overwrite:
            raise UserError(f"{path} exists: choose another name, or pass `overwrite=True`")


@contextmanager
def new_files(paths: Sequence[Path], overwrite: bool) -> Iterator[list[Path]]:
    """Like `replacing`, but refuses to replace a file unless `overwrite` is set."""
    check_free(paths, overwrite)
    with replacing(paths) as drafts:
        yield drafts
