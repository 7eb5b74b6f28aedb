"""The folder in which one package is built.

Its path holds neither the key nor the archs, so that the compile cache hits across builds. `build-dir` may name a
folder that holds other things, so only a tree with our mark is ever emptied or removed.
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
from ..store.cache_items import TREE_MARK, is_build_tree
from ..store.files import remove_tree


class BuildTree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.source = root / "src"
        self.work = root / "build"
        self.stage = root / "stage"
        self.destdir = root / "destdir"
        """Where a build for a fixed prefix installs."""
        self.deps = root / "deps"
        self.run_time_deps = root / "run"
        self.toolkit = root / "cuda"
        self.compiler = root / "compiler"
        self.tools = root / "tools"
        self.launch = root / "launch"
        self.home = root / "home"
        self.tmp = root / "tmp"

    def empty(self, *, keep: Path | None = None) -> None:
        for child in self.root.iterdir():
            if child.name != TREE_MARK and child != keep:
                remove_tree(child)

    def make_folders(self) -> None:
        for folder in (self.work, self.stage, self.deps, self.home, self.tmp):
            folder.mkdir(exist_ok=True)

    def collect_destdir(self, prefix: Path) -> None:
        """Move what a build for a fixed prefix installed under DESTDIR to the stage."""
        installed = self.destdir / prefix.relative_to("/")
        if not installed.is_dir():
            return
        if any(self.stage.iterdir()):
            try:
                shutil.copytree(self.stage, installed, symlinks=True, dirs_exist_ok=True)
            except shutil.Error as error:
                raise BuildError(f"cannot merge the staged files with the installed ones: {error}") from error
        remove_tree(self.stage)
        installed.rename(self.stage)


def build_root(build_dir: Path) -> Path:
    """Return the build folder, or a stand-in if Makefiles and configure scripts could not take its path."""
    if re.fullmatch(r"[\w./+-]+", os.path.realpath(build_dir), re.ASCII):
        return Path(os.path.realpath(build_dir))
    return private_folder() / f"build-{hashlib.sha256(os.fsencode(build_dir)).hexdigest()[:8]}"


@contextmanager
def claim_tree(root: Path, name: str) -> Iterator[BuildTree]:
    """Lend a package's tree, or a numbered one while another run, or anything else, has the name.

    Success removes it. After a failure it stays, for the user to look at.
    """
    for number in itertools.count():
        folder = root / (f"{name}.{number}" if number else name)
        with try_lock(root / f".{folder.name}.buildkit-lock") as locked:
            if not locked or (os.path.lexists(folder) and not _is_ours(folder)):
                continue
            folder.mkdir(exist_ok=True)
            (folder / TREE_MARK).touch()
            tree = BuildTree(folder)
            yield tree
            tree.empty()  # the mark goes last
            remove_tree(folder)
            return


def _is_ours(folder: Path) -> bool:
    return not folder.is_symlink() and is_build_tree(folder) and folder.stat().st_uid == os.geteuid()
