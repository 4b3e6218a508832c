"""Reads and writes a run's folder. docs/runs.md describes the format.

The folder holds one whole run, whenever the process is killed. A single file is replaced by a
rename. A run that replaces another is built in the subfolder `_NEXT`, and takes over when that is
renamed to `_READY`. Readers look in `_READY` first, so its files can then move up one at a time.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from rhkh_ext.data import SPLITS, Dataset, Facts, Vocabulary
from rhkh_ext.errors import UserError
from rhkh_ext.evidence.evidence import Evidence
from rhkh_ext.models import Model
from rhkh_ext.outputs import remove_drafts, sync, writing_to
from rhkh_ext.runs import files, schemas
from rhkh_ext.runs.recipe import Recipe
from rhkh_ext.runs.versions import VERSION, check_version
from rhkh_ext.training.trainer import Record

FORMAT = "rhkh_ext run"
MANIFEST, VOCABULARY, FACTS = "run.json", "vocabulary.json", "facts.safetensors"
WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
METRICS, HISTORY, EVIDENCE = "metrics.json", "history.jsonl", "evidence.safetensors"
FILES = (MANIFEST, VOCABULARY, FACTS, WEIGHTS, CHECKPOINT, METRICS, HISTORY, EVIDENCE)
_NEXT, _READY = ".rhkh-next", ".rhkh-ready"
_PARTS = ("relations", "offsets", "entities")
_OPTIONAL = ("aux", "repeats")  # these facts are saved only if there are any
_MAX_READS = 20
T = TypeVar("T")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path):
            raise UserError("the run folder's name is empty")
        self.path = Path(path).expanduser()

    def file(self, name: str) -> Path:
        ready = self.path / _READY / name
        return ready if os.path.lexists(ready) else self.path / name

    def has(self, name: str) -> bool:
        return os.path.lexists(self.file(name))

    @property
    def has_model(self) -> bool:
        return self.has(WEIGHTS) or self.has(CHECKPOINT)

    @property
    def successor(self) -> RunFolder:
        """The subfolder in which a replacement for this run is built."""
        return RunFolder(self.path / _NEXT)

    # Reading

    def consistently(self, read: Callable[[], T]) -> T:
        """Calls `read`, and calls it again if another run was taking this one's place meanwhile.

        Readers take no lock, so that they work in a read-only folder and never delay a training.
        """
        for _ in range(_MAX_READS):
            before = self._takeover_state()
            try:
                result = read()
            except UserError:
                if self._takeover_state() == before:
                    raise
            else:
                if self._takeover_state() == before:
                    return result
        raise UserError(f"{self.path} keeps being replaced by another process: try again later")

    def _takeover_state(self) -> list[object]:
        """Gives a value that changes with each step of a takeover."""
        state: list[object] = []
        with suppress(OSError):
            manifest = self.file(MANIFEST).stat()
            state += [manifest.st_ino, manifest.st_mtime_ns]
        with suppress(OSError):
            state += sorted((self.path / _READY).iterdir())
        return state

    def manifest(self) -> dict[str, Any]:
        if not self.has(MANIFEST):
            raise UserError(f"{self.path} is not a run: {self._why_no_run()}")
        path = self.file(MANIFEST)
        manifest = files.read_json(path)
        if manifest.get("format") != FORMAT:
            raise UserError(f"{self.path} is not a run: another program wrote its {MANIFEST}")
        check_version(manifest.get("version"), self.path)
        with files.reading(path):
            schemas.check_manifest(manifest)
        return manifest

    def _why_no_run(self) -> str:
        try:
            next(self.path.iterdir(), None)
        except NotADirectoryError:
            return "it is a file. Give the folder that was the `out` of a training"
        except FileNotFoundError:
            return "there is no such folder. Training with `out` makes one"
        except OSError as error:
            return str(error.strerror)
        return f"it has no {MANIFEST}. Give the folder that was the `out` of a training"

    def recipe(self, model: type[Model] | None = None) -> Recipe:
        manifest = self.manifest()
        try:
            return Recipe.from_json(manifest, model)
        except UserError as error:
            raise UserError(f"cannot use {self.path}: {error}") from None

    def data(self) -> Dataset:
        manifest = self.manifest()
        about = manifest["data"]
        with files.reading(self.file(VOCABULARY)):
            names = json.loads(self.file(VOCABULARY).read_bytes())
            if _checksum(names) != about["vocabulary_crc32"]:
                raise ValueError("its checksum is wrong")
        arrays, _ = files.read_arrays(self.file(FACTS), manifest["id"])
        with files.reading(self.file(FACTS)):
            parts: Any = {name: _facts_in(arrays, name) for name in SPLITS}
            parts |= {n: _facts_in(arrays, n) for n in _OPTIONAL if f"{n}/relations" in arrays}
        parts["drawn"] = tuple(split for split in SPLITS[1:] if split in about.get("drawn", ()))
        vocabulary, notes = Vocabulary.from_json(names), about["notes"]
        return Dataset(vocabulary, notes=notes, read_options=about["read_options"], **parts)

    def tensors(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Reads the tensors of `WEIGHTS` or `CHECKPOINT`, and the notes written with them."""
        arrays, notes = files.read_arrays(self.file(name), self.manifest()["id"])
        return {key: torch.from_numpy(array) for key, array in arrays.items()}, notes

    def history(self) -> list[Record]:
        with files.reading(self.file(HISTORY)):
            history = [json.loads(line) for line in self.file(HISTORY).read_bytes().splitlines()]
            schemas.check_history(history)
            return history

    def metrics(self) -> dict[str, Any]:
        metrics = files.read_json(self.file(METRICS))
        with files.reading(self.file(METRICS)):
            schemas.check_metrics(metrics)
        return metrics

    # Writing

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder and keeps other writers out. If it stays empty, it is removed."""
        with writing_to(self.path):
            if self.path.exists() and not self.path.is_dir():
                raise UserError(f"{self.path} is a file: a run needs a folder")
            made = [path for path in (self.path, *self.path.parents) if not path.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"another process is writing to {self.path}") from None
            except OSError:
                pass  # a network file system that has no locks
            self._move_up()
            for folder in self.path, self.successor.path:
                remove_drafts(folder, FILES)
            yield
        finally:
            os.close(descriptor)
            with suppress(OSError):
                for path in made:
                    path.rmdir()

    def check_free(self, overwrite: bool, advice: str) -> None:
        """Refuses to replace another program's files, or a model unless `overwrite` is set."""
        if (taken := list(filter(self.has, FILES))) and not self._is_ours():
            raise UserError(
                f"{self.path / taken[0]} is not a run's file, and would be lost: "
                "choose another folder"
            )
        if (self.has_model or self.successor.has_model) and not overwrite:
            raise UserError(f"{self.path} already holds a run: {advice}")

    def _is_ours(self) -> bool:
        with suppress(UserError):
            return files.read_json(self.file(MANIFEST)).get("format") == FORMAT
        return self.has(VOCABULARY) and self.has(FACTS)  # a damaged run

    def begin(self, recipe: Recipe, data: Dataset) -> RunFolder:
        """Starts the successor, with everything that is known before training."""
        names, draft = data.vocabulary.to_json(), self.successor
        manifest: dict[str, Any] = {
            **recipe.to_json(),
            "data": {
                "fingerprint": data.fingerprint,
                "vocabulary_crc32": _checksum(names),
                "read_options": data.read_options,
                "notes": data.notes,
                "drawn": data.drawn,
            },
        }
        # The id ties the tensor files to this run. It is a hash, so that a seed repeats the files.
        identity = json.dumps([manifest["model"], manifest["settings"], data.fingerprint])
        run_id = hashlib.sha256(identity.encode()).hexdigest()[:16]
        parts = data.splits | {n: getattr(data, n) for n in _OPTIONAL if len(getattr(data, n))}
        facts = {f"{s}/{p}": getattr(f, p) for s, f in parts.items() for p in _PARTS}
        facts |= {f"{s}/roles": f.roles for s, f in parts.items() if f.explicit_roles is not None}
        with writing_to(self.path):
            (draft.path / MANIFEST).unlink(missing_ok=True)
            shutil.rmtree(draft.path, ignore_errors=True)
            draft.path.mkdir()
        try:
            files.write_text(draft.path / VOCABULARY, json.dumps(names, ensure_ascii=False))
            files.write_arrays(draft.path / FACTS, facts, run_id)
            draft.write_history([])
            header = {"format": FORMAT, "version": VERSION, "id": run_id}
            files.write_json(draft.path / MANIFEST, header | manifest)
        except BaseException:
            shutil.rmtree(draft.path, ignore_errors=True)
            raise
        return draft

    def amend(self, recipe: Recipe) -> None:
        files.write_json(
            self.path / MANIFEST, self.manifest() | recipe.to_json() | {"version": VERSION}
        )

    def take_over(self) -> None:
        """Makes the successor this folder's run."""
        outdated = [name for name in FILES if not self.successor.has(name)]
        with writing_to(self.path):
            sync(self.successor.path)
            self.successor.path.rename(self.path / _READY)
            sync(self.path)
            for name in outdated:
                (self.path / name).unlink(missing_ok=True)
        self._move_up()

    def _move_up(self) -> None:
        ready = self.path / _READY
        with writing_to(self.path):
            if ready.exists():
                for name in FILES:
                    if (ready / name).exists():
                        (ready / name).replace(self.path / name)
                shutil.rmtree(ready)

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor], **notes: Any) -> None:
        arrays = {key: tensor.numpy(force=True) for key, tensor in tensors.items()}
        files.write_arrays(self.path / name, arrays, self.manifest()["id"], **notes)

    def write_history(self, history: Sequence[Record]) -> None:
        files.write_text(self.path / HISTORY, "".join(json.dumps(r) + "\n" for r in history))

    def append_history(self, record: Record) -> None:
        with writing_to(self.path / HISTORY), (self.path / HISTORY).open("a") as file:
            file.write(json.dumps(record) + "\n")

    def finish(
        self,
        model: Model,
        history: Sequence[Record],
        metrics: Mapping[str, Any],
        evidence: Evidence | None,
    ) -> None:
        """Writes the results. The weights are written last, because they mark a finished run."""
        self.write_history(history)
        files.write_json(self.path / METRICS, metrics)
        if evidence is not None:
            self.write_tensors(EVIDENCE, evidence.state())
        self.write_tensors(WEIGHTS, model.state_dict(), evidence=evidence is not None)


def _facts_in(arrays: files.Arrays, name: str) -> Facts:
    relations, offsets, entities = (arrays[f"{name}/{part}"] for part in _PARTS)
    return Facts(relations, offsets, entities, arrays.get(f"{name}/roles"))


def _checksum(names: Any) -> int:
    """Hashes the parsed JSON, so that a change of line ends or indentation does no harm."""
    return zlib.crc32(json.dumps(names, sort_keys=True).encode())
