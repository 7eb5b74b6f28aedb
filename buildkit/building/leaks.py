"""Find a secret in what a build made, before that is stored."""

from __future__ import annotations

import gzip
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from ..model.errors import BuildError

_PIECE_BYTES = 1 << 20


def refuse_leaks(label: str, stage: Path, secrets: Mapping[str, str]) -> None:
    """`secrets` gives the variable of each secret text."""
    if not secrets:
        return
    needles = {os.fsencode(text): name for text, name in secrets.items()}
    leaks = {
        (str(path.relative_to(stage)), needles[needle]) for path in stage.rglob("*") for needle in _found(path, needles)
    }
    if leaks:
        name = min(name for _, name in leaks)
        raise BuildError(
            f"the build of {label} wrote a passed variable into its result",
            details=[*(f"{path} holds the value of {name}" for path, name in sorted(leaks)), "Nothing was stored."],
            hints=[
                f"take {name} out of pass-env, or keep the build from recording it",
                "a value that is no secret goes into the package's `env` table, under a name that does not suggest one",
            ],
        )


def _found(path: Path, needles: Mapping[bytes, str]) -> Iterator[bytes]:
    names = os.fsencode(f"{path.name} {os.readlink(path) if path.is_symlink() else ''}")
    yield from (needle for needle in needles if needle in names)
    if path.is_symlink() or not path.is_file():
        return
    with path.open("rb") as file:
        yield from _in_stream(file, needles)
    # A file that only looks packed has been searched as it is.
    with suppress(OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                for member in archive.infolist():
                    with archive.open(member) as packed:
                        yield from _in_stream(packed, needles)
        else:
            with gzip.open(path) as unpacked:
                yield from _in_stream(unpacked, needles)


def _in_stream(file: IO[bytes] | BufferedIOBase, needles: Mapping[bytes, str]) -> Iterator[bytes]:
    overlap, window = max(map(len, needles)), b""
    while piece := file.read(_PIECE_BYTES):
        window = window[-overlap:] + piece
        yield from (needle for needle in needles if needle in window)
