"""Refuse a result that holds one of its build's secrets."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from ..model.errors import BuildError
from ..store.search import file_holds


def refuse_leaks(label: str, stage: Path, secrets: Mapping[str, str]) -> None:
    """`secrets` gives the variable of each secret text."""
    leaks: list[tuple[Path, str]] = []
    for variable in sorted(set(secrets.values())):
        texts = [os.fsencode(text) for text, name in secrets.items() if name == variable]
        leaks += ((path.relative_to(stage), variable) for path in stage.rglob("*") if _holds(path, texts))
    if leaks:
        raise BuildError(
            f"the build of {label} wrote a passed variable into its result",
            details=[*(f"{path} holds the value of {name}" for path, name in leaks), "Nothing was stored."],
            hints=[
                f"take {leaks[0][1]} out of pass-env, or keep the build from recording it",
                "a value that is no secret goes into the package's `env` table, under a name that does not suggest one",
            ],
        )


def _holds(path: Path, texts: list[bytes]) -> bool:
    names = os.fsencode(f"{path.name} {os.readlink(path) if path.is_symlink() else ''}")
    return any(text in names for text in texts) or (
        not path.is_symlink() and path.is_file() and file_holds(path, texts)
    )
