"""Writes a run's JSON and safetensors files atomically, and checks them on reading."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from rhkh_ext.errors import UserError
from rhkh_ext.outputs import replacing

Arrays = dict[str, np.ndarray]
_LABEL = "rhkh_ext"  # the only metadata key, since safetensors writes several in no fixed order


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns any failure to read or understand the file into a message that names it."""
    try:
        yield
    except FileNotFoundError:
        raise UserError(f"{path} is missing: restore the run from a copy, or retrain") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from None
    except (SafetensorError, ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path} is damaged or is not this run's ({cause}): restore it from a copy, or retrain"
        ) from None


def write_text(path: Path, text: str) -> None:
    with replacing([path]) as (draft,):
        draft.write_bytes(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        value = json.loads(path.read_bytes())
        if not isinstance(value, dict):
            raise ValueError("it holds no JSON object")
        return value


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], run_id: str, **notes: Any) -> None:
    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    label = {"run": run_id, "crc32": _checksum(arrays, notes), "notes": notes}
    with replacing([path]) as (draft,):
        draft.touch()
        mode = draft.stat().st_mode  # safetensors would ignore the umask
        try:
            save_file(dict(arrays), draft, {_LABEL: json.dumps(label)})
        except SafetensorError as error:
            raise OSError(error) from None
        draft.chmod(mode)


def read_arrays(path: Path, run_id: str) -> tuple[Arrays, dict[str, Any]]:
    """Reads the arrays and notes that `write_arrays` was given for this run."""
    with reading(path), safe_open(path, "np") as file:
        label = json.loads((file.metadata() or {}).get(_LABEL, "null"))
        if not label or label["run"] != run_id:
            raise ValueError("another run wrote it" if label else "another program wrote it")
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(arrays, label["notes"]) != label["crc32"]:
            raise ValueError("its checksum is wrong")
        return arrays, label["notes"]


def _checksum(arrays: Mapping[str, np.ndarray], notes: Mapping[str, Any]) -> int:
    total = zlib.crc32(json.dumps(notes).encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).data, total)
    return total
