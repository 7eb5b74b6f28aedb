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
        with try_lock(root / f"{tree.name}.lock") as ours:
            if ours and (not tree.exists() or tree.stat().st_uid == os.geteuid()):
                tree.mkdir(exist_ok=True)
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
        if not (resumed and child.name in _RESUMED):
            remove_tree(child) if child.is_dir() and not child.is_symlink() else child.unlink()
    for name in ("build", "stage", "deps", "home", "tmp"):
        (tree / name).mkdir(exist_ok=True)
    return resumed


def mark_unpacked(tree: Path, build: str) -> None:
    (tree / ".unpacked").write_text(build)


def complete_toolkit(view: Path, machine_root: Path | None, machine_lib: Path | None) -> None:
    """Make a whole toolkit of a folder that holds provisioned parts. The machine's own is linked to, never written."""
    for name in ("bin", "include", "lib"):
        (view / name).mkdir(parents=True, exist_ok=True)
    (view / "lib64").symlink_to("lib")
    family = os.uname().machine
    target = view / "targets" / f"{'sbsa' if family == 'aarch64' else family}-linux"
    target.mkdir(parents=True, exist_ok=True)
    for name in ("include", "lib"):
        (target / name).symlink_to(f"../../{name}")
    if machine_root and machine_lib:
        _link_missing(machine_lib, view / "lib")
        _link_missing(machine_root, view, skip=("lib", "lib64", "targets", ".buildkit"))
    # nvcc finds its toolkit by its own path, and CMake, torch and sccache all follow links to it.
    nvcc = view / "bin/nvcc"
    real = nvcc.resolve()
    nvcc.unlink()
    shutil.copy2(real, nvcc)


def _link_missing(source: Path, view: Path, skip: tuple[str, ...] = ()) -> None:
    for child in source.iterdir():
        place = view / child.name
        if child.name in skip:
            continue
        if not os.path.lexists(place):
            place.symlink_to(child)
        elif child.is_dir() and place.is_dir() and not place.is_symlink():
            _link_missing(child, place)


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
