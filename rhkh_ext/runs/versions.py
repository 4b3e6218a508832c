"""The version of the format that runs, studies and `best.toml` share, and reading older ones.

Version 2 added settings. Version 3 added the facts' roles and more lists to the vocabulary, all of
which are optional. So migration only has to give the missing settings their values, which come
from the `off` and `since` of each setting's declaration.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from rhkh_ext.errors import UserError
from rhkh_ext.settings import Settings

VERSION = 3
CONFIG_HEADER = "# rhkh_ext settings, format version "


def check_version(version: Any, what: object) -> None:
    if version not in range(1, VERSION + 1):
        raise UserError(
            f"{what} has format version {version}, and this rhkh_ext reads up to version "
            f"{VERSION}: use the release that wrote it"
        )


def stored_settings(kind: type[Settings], saved: Mapping[str, Any]) -> Settings:
    """The settings of a run or study. Any that did not exist when it was saved are switched off."""
    return kind(**kind.checked(migrated(kind, saved, version=0)))


def migrated(kind: type[Settings], saved: Mapping[str, Any], version: int) -> dict[str, Any]:
    """`saved`, with the settings that it lacks and that came after `version` switched off."""
    return {**{k: off for k, (since, off) in _additions(kind).items() if since > version}, **saved}


def config_version(values: Mapping[str, Any], text: str = "") -> int | None:
    """The version that wrote a full config. It is None for a user's own partial one.

    `text` is the file's. A config without a header is full if it names every setting of a version.
    """
    if header := re.match(rf"{CONFIG_HEADER}(\d{{1,9}})", text):
        check_version(int(header[1]), "the config")
        return int(header[1])
    missing = Settings.fields().keys() - values.keys()
    additions = _additions(Settings)
    for version in range(VERSION, 0, -1):
        if missing == {name for name, (since, _) in additions.items() if since > version}:
            return version
    return None


def _additions(kind: type[Settings]) -> dict[str, tuple[float, Any]]:
    """For each setting that came after version 1, its first version and its value when off."""
    rules = {name: kind.rules(name) for name in kind.fields()}
    return {name: (r["since"], r["off"]) for name, r in rules.items() if r["off"] is not None}
