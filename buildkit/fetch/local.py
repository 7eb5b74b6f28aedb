"""A `path` source: a folder of the user's, known by its content. What is copied is exactly what is hashed."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from ..model.digests import file_digest
from ..model.errors import Refused

_NOT_SOURCE = {".git", ".hg", ".svn", "__pycache__", "buildkit.lock"}
# A prefix, a virtual environment, a cache or a CMake build inside the folder would change the key with every build.
_MARKS_OF_OUTPUT = (".buildkit", "pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt")


def tree_digest(folder: Path) -> str:
    """Return a sha256 of the names, contents, links and executable bits under a folder."""
    digest = hashlib.sha256()
    try:
        for name, entry in _walk(folder):
            if entry.is_symlink():
                content = f"link {os.readlink(entry)}"
            elif entry.is_dir():
                continue  # git keeps no empty folder, and two checkouts of one commit should agree
            else:
                content = f"{'program' if entry.stat().st_mode & 0o100 else 'file'} {file_digest(entry.path)}"
            digest.update(os.fsencode(f"{name}\0{content}\0"))
    except OSError as error:
        raise _unreadable(folder, error) from error
    return digest.hexdigest()


def copy_tree(folder: Path, into: Path) -> None:
    import shutil

    for name, entry in list(_walk(folder)):
        target = into / name
        if entry.is_dir(follow_symlinks=False):
            target.mkdir(exist_ok=True)
            continue
        target.unlink(missing_ok=True)
        shutil.copy2(entry, target, follow_symlinks=False)
        if not entry.is_symlink():
            target.chmod(entry.stat().st_mode & 0o777 | 0o200)


def _walk(folder: Path | str, above: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name in _NOT_SOURCE:
            continue
        if entry.is_symlink() or entry.is_file():
            yield above + entry.name, entry
        elif entry.is_dir() and not any(os.path.lexists(f"{entry.path}/{mark}") for mark in _MARKS_OF_OUTPUT):
            yield above + entry.name, entry
            yield from _walk(entry.path, f"{above}{entry.name}/")


def _unreadable(folder: Path, error: OSError) -> Refused:
    return Refused(
        f"cannot read the source folder {folder}",
        details=[f"{error.filename}: {error.strerror}"],
        hints=["`path` names a folder, relative to the file that holds it; an archive takes `url` and `sha256`"],
    )
