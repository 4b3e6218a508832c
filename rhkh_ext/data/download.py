"""Fetching a benchmark into the cache."""

from __future__ import annotations

import hashlib
import io
import os
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from rhkh_ext.data.catalogue import Benchmark
from rhkh_ext.data.options import log
from rhkh_ext.errors import UserError
from rhkh_ext.outputs import replacing

FILES = ("train.txt", "valid.txt", "test.txt")
MAX_BYTES = 1 << 27  # the largest published file is a fifth of this
_TIMEOUT_SECONDS = 30


def cache_folder() -> Path:
    if own := os.environ.get("RHKH_CACHE"):
        return Path(own).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rhkh_ext"


def fetch(benchmark: Benchmark) -> Path:
    """The folder with the benchmark's files, downloaded unless the cache holds them intact."""
    from http.client import HTTPException  # with urllib, slow to import and seldom needed

    folder = cache_folder() / benchmark.name
    paths = [folder / name for name in FILES]
    if all(map(Path.is_file, paths)) and _is_intact(benchmark, [p.read_bytes() for p in paths]):
        return folder
    by_hand = f"put its {', '.join(FILES)} in $RHKH_DATA/{benchmark.name}"
    if benchmark.url is None:
        raise UserError(f"{benchmark.name} has no stable download: {by_hand}")

    log.info("downloading %s (%s) to %s", benchmark.name, benchmark.credit, folder)
    try:
        contents = _download(benchmark.url)
    except (OSError, HTTPException, EOFError, tarfile.TarError, zlib.error) as error:
        raise UserError(
            f"cannot download {benchmark.name} from {benchmark.url} ({error}): {by_hand}"
        ) from None
    if not _is_intact(benchmark, contents):
        raise UserError(
            f"the download from {benchmark.url} does not have the published SHA-256 hash, and "
            f"was discarded. Try again, or {by_hand}"
        )
    with replacing(paths) as drafts:
        for draft, content in zip(drafts, contents, strict=True):
            draft.write_bytes(content)
    return folder


def _is_intact(benchmark: Benchmark, contents: list[bytes]) -> bool:
    return hashlib.sha256(b"".join(contents)).hexdigest() == benchmark.sha256


def _download(url: str) -> list[bytes]:
    if not url.endswith(".tar.gz"):
        return [_get(f"{url}/{name}") for name in FILES]
    found: dict[str, bytes] = {}
    with tarfile.open(fileobj=io.BytesIO(_get(url))) as archive:
        for member in archive:  # read, never extracted: no path in the archive is trusted
            name = PurePosixPath(member.name).name
            if name in FILES and member.isfile() and (file := archive.extractfile(member)):
                found.setdefault(name, _read(file))
    return [found.get(name, b"") for name in FILES]


def _get(url: str) -> bytes:
    from urllib.request import urlopen

    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        return _read(response)


def _read(file: IO[bytes]) -> bytes:
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise OSError("the file is larger than any published one")
    return content
