"""Files that a command writes for the user: whole or not at all, and never over another unasked."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rhkh_ext.data.paths import replacing
from rhkh_ext.errors import UserError


def check_free(paths: Sequence[Path], overwrite: bool) -> None:
    for path in filter(os.path.lexists, paths):
        if not path.is_file():  # a folder, or a device that a rename would destroy
            raise UserError(f"{path} is not an ordinary file: give a file's name")
        if not overwrite:
            raise UserError(f"{path} exists: choose another name, or pass `overwrite=True`")


@contextmanager
def new_files(paths: Sequence[Path], overwrite: bool) -> Iterator[list[Path]]:
    """Drafts of files in one folder, which get their names when the block ends well."""
    check_free(paths, overwrite)
    with replacing(paths) as drafts:
        yield drafts
