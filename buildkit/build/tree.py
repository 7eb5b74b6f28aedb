"""The folder in which one package is built.

Its path holds neither the key nor the archs, so that the compile cache hits across builds. A failed build's tree stays,
and the same build resumes in it.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..locks import try_lock
from ..model.errors import BuildError
from ..settings.load import private_folder
from ..store.files import remove_tree

MARK = ".buildkit-tree"
_RESUMED = ("src", "build", ".unpacked")


def build_root(build_dir: Path) -> Path:
    """Return the build folder, or a stand-in if Makefiles and configure scripts could not take its path."""
    if re.fullmatch(r"[\w./+-]+", os.path.realpath(build_dir), re.ASCII):
        return Path(os.path.realpath(build_dir))
    return private_folder() / f"build-{hashlib.sha256(os.fsencode(build_dir)).hexdigest()[:8]}"


@contextmanager
def claim_tree(root: Path, name: str) -> Iterator[Path]:
    """Lend a package's tree, or a numbered one while another run or user has it. Success removes it."""
    for number in itertools.count():
        tree = root / (f"{name}.{number}" if number else name)
        with try_lock(root / f".{tree.name}.buildkit-lock") as ours:
            if ours and (not os.path.lexists(tree) or _is_ours(tree)):
                tree.mkdir(exist_ok=True)
                (tree / MARK).touch()
                yield tree
                remove_tree(tree)
                return


def reset(tree: Path, *, resume: str | None) -> bool:
    """Empty a tree, but for the source and the objects of the build `resume`. Return whether they were there."""
    marker = tree / ".unpacked"
    resumed = resume is not None and marker.is_file() and marker.read_text() == resume
    if not resumed:
        marker.unlink(missing_ok=True)
    for child in tree.iterdir():
        if child.name != MARK and not (resumed and child.name in _RESUMED):
            remove_tree(child) if child.is_dir() and not child.is_symlink() else child.unlink()
    for name in ("build", "stage", "deps", "home", "tmp"):
        (tree / name).mkdir(exist_ok=True)
    return resumed


def mark_unpacked(tree: Path, build: str) -> None:
    (tree / ".unpacked").write_text(build)


def collect_destdir(tree: Path, prefix: Path) -> None:
    """Move what a build for a fixed prefix installed under DESTDIR to the stage."""
    installed = tree / "destdir" / prefix.relative_to("/")
    if not installed.is_dir():
        return
    if any((tree / "stage").iterdir()):
        try:
            shutil.copytree(tree / "stage", installed, symlinks=True, dirs_exist_ok=True)
        except shutil.Error as error:
            raise BuildError(f"cannot merge the staged files with the installed ones: {error}") from error
    remove_tree(tree / "stage")
    installed.rename(tree / "stage")


def _is_ours(folder: Path) -> bool:
    return not folder.is_symlink() and folder.stat().st_uid == os.geteuid() and os.path.isfile(folder / MARK)
