"""Claim and empty build trees.

A tree's path has neither the key nor the archs, so that the compile cache hits across builds. `build-dir` may hold
other things, so only a tree with our marker file is ever emptied or removed.
"""

import hashlib
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..errors import BuildError
from ..host.mounts import TEMPORARY_FOLDERS, first_runnable, noexec_mount
from ..model.build_tree import TREE_MARK, BuildTree
from ..settings.load import private_folder
from ..store.files import remove_tree
from ..util.cache_folder import CacheFolder, starts_with
from ..util.locks import NotWritable, try_lock

# 0.1.0 marked a tree only with the key of the build that it had unpacked.
_has_old_mark = starts_with(rb"[0-9a-f]{64}( |$)", ".unpacked")
TREES = CacheFolder("build", r".+", lambda path: os.path.isfile(path / TREE_MARK) or _has_old_mark(path))


def empty_tree(tree: BuildTree, *, keep: Path | None = None) -> None:
    """Leave only the folders that every build starts with."""
    _remove_content(tree, keep)
    for folder in (tree.source, tree.work, tree.stage, tree.deps, tree.home, tree.tmp):
        folder.mkdir()


def collect_destdir(tree: BuildTree, prefix: Path) -> None:
    """Move what a build for a fixed prefix installed under DESTDIR to the stage."""
    installed = tree.destdir / prefix.relative_to("/")
    if not installed.is_dir():
        return
    if any(tree.stage.iterdir()):
        try:
            shutil.copytree(tree.stage, installed, symlinks=True, dirs_exist_ok=True)
        except shutil.Error as error:
            raise BuildError(f"cannot merge the staged files with the installed ones: {error}") from error
    remove_tree(tree.stage)
    installed.rename(tree.stage)


def _remove_content(tree: BuildTree, keep: Path | None = None) -> None:
    for child in tree.root.iterdir():
        if child.name != TREE_MARK and child != keep:
            remove_tree(child)


def build_root(build_dir: Path) -> Path:
    """Return the build folder, or a substitute if its path would break Makefiles or is mounted noexec."""
    if _is_plain(build_dir) and not noexec_mount(build_dir):
        return Path(os.path.realpath(build_dir))
    # TMPDIR comes last, since it may differ in each run.
    parent = first_runnable(filter(_is_plain, [*TEMPORARY_FOLDERS, Path(tempfile.gettempdir())]))
    private = private_folder(parent.resolve()) if parent else private_folder()
    return private / f"build-{hashlib.sha256(os.fsencode(build_dir)).hexdigest()[:8]}"


def _is_plain(folder: Path) -> bool:
    return bool(re.fullmatch(r"[\w./+-]+", os.path.realpath(folder), re.ASCII))


@contextmanager
def tree_lock(folder: Path) -> Iterator[bool]:
    with ExitStack() as held:
        try:
            locked = held.enter_context(try_lock(folder.with_name(f".{folder.name}.buildkit-lock")))
        except NotWritable as error:
            hint = "name a folder that you can write to: BUILDKIT_BUILD_DIR for build trees, or else --cache-dir"
            raise BuildError(error.message, hints=[hint]) from error
        yield locked


@contextmanager
def claim_tree(root: Path, name: str) -> Iterator[BuildTree]:
    """Lock and yield a package's tree, with a numbered name if the plain one is taken.

    It is removed on success, and kept for inspection on failure.
    """
    for number in itertools.count():
        folder = root / (f"{name}.{number}" if number else name)
        with tree_lock(folder) as locked:
            if not locked or (os.path.lexists(folder) and not _is_ours(folder)):
                continue
            folder.mkdir(exist_ok=True)
            (folder / TREE_MARK).touch()
            tree = BuildTree(folder)
            yield tree
            _remove_content(tree)  # the mark goes last
            remove_tree(folder)
            return


def _is_ours(folder: Path) -> bool:
    return not folder.is_symlink() and bool(TREES.has_mark(folder)) and folder.stat().st_uid == os.geteuid()
