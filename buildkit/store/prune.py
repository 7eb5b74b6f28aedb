"""Measure the cache, and remove what was used longest ago without taking anything from a run in progress.

A run pins each artifact and locks each build tree that it uses, so the others can always go. The rest of the cache
is pruned only while no run is in progress.
"""

import math
import os
import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from ..errors import BuildkitError
from ..util.cache_folder import CacheFolder
from ..util.digests import file_digest
from ..util.locks import try_lock
from .files import move_or_remove, remove_tree
from .store import Store

_SCRATCH_CONTENT = r"files|old|manifest\.json|provenance\.json|[0-9]+|[0-9a-f]{16}"


class Item(msgspec.Struct, frozen=True):
    part: str
    path: Path
    size_bytes: int
    used: float


class Pruned(msgspec.Struct):
    removed: list[Item] = []
    kept: list[Item] = []
    """Items that were due for removal, but are in use or cannot be removed."""
    left_bytes: int = 0


def items(folders: Mapping[CacheFolder, Path]) -> list[Item]:
    """Return all that the cache holds, the longest unused first."""
    found = []
    for part, path in ((kind.name, path) for kind, folder in folders.items() for path in kind.items(folder)):
        with suppress(FileNotFoundError, PermissionError):
            statuses = list(_statuses(path))
            used = statuses[0].st_mtime if part == "store" else max(status.st_mtime for status in statuses)
            found.append(Item(part, path, sum(status.st_blocks for status in statuses) * 512, used))
    return sorted(found, key=lambda item: item.used)


def prune(
    store: Store,
    found: list[Item],
    *,
    max_age_s: float | None,
    max_bytes: int | None,
    dry_run: bool = False,
    spared: Collection[Path] = (),
    last: Collection[Path] = (),
) -> Pruned:
    """Remove what has been unused for longer than an age, then the longest unused until the cache fits a size.

    The items that are `spared` stay, and those named as `last` go for their size only after all others.
    """
    result = Pruned(left_bytes=sum(item.size_bytes for item in found))
    if not (found or store.runs_lock.parent.exists() or store.scratch_root.exists()):
        return result
    oldest = time.time() - max_age_s if max_age_s is not None else -math.inf

    # Items only move while the lock is held. Deleting them takes long, and a new run need not wait for that.
    with store.shared_with_group(), _trash(store) as trash, try_lock(store.runs_lock) as idle, store.pins() as pinned:
        if idle and not dry_run:
            _sweep(store, trash)
        found = [item for item in found if item.path not in spared]
        for number, item in enumerate(sorted(found, key=lambda item: item.used > oldest and item.path in last)):
            if item.used > oldest and (max_bytes is None or result.left_bytes <= max_bytes):
                continue
            if item.part == "downloads" and _is_misnamed(item.path):
                result.left_bytes -= item.size_bytes
                continue
            with ExitStack() as held:
                try:
                    if item.part == "store":
                        free = f"{item.path.parent.name}/{item.path.name}" not in pinned
                    elif item.part == "build":
                        free = held.enter_context(try_lock(item.path.with_name(f".{item.path.name}.buildkit-lock")))
                    else:
                        free = idle
                    if free and not dry_run:
                        move_or_remove(item.path, trash / str(number))
                except (OSError, BuildkitError):
                    free = False
            (result.removed if free else result.kept).append(item)
            result.left_bytes -= item.size_bytes if free else 0
    return result


def _is_misnamed(download: Path) -> bool:
    """A download is ours only if its name is its digest. That is slow to check, so only removal does it."""
    try:
        return download.suffix != ".part" and download.stat().st_size > 0 and file_digest(download) != download.name
    except OSError:
        return True


def _is_scratch(path: Path) -> bool:
    named = re.fullmatch(r"[0-9a-f]{16}", path.name) and not path.is_symlink()
    return bool(named) and all(re.fullmatch(_SCRATCH_CONTENT, name) for name in os.listdir(path))


def _statuses(path: str | Path) -> Iterator[os.stat_result]:
    yield os.lstat(path)
    if not os.path.islink(path):
        for folder, folders, files in os.walk(path):
            for name in (*folders, *files):
                with suppress(OSError):  # a build may be changing it
                    yield os.lstat(f"{folder}/{name}")


@contextmanager
def _trash(store: Store) -> Iterator[Path]:
    """Yield a folder that is deleted afterwards. On a full disk it may not exist, and items are deleted in place."""
    trash = store.scratch_root / os.urandom(8).hex()
    with suppress(OSError):
        trash.mkdir(parents=True)
    try:
        yield trash
    finally:
        with suppress(OSError):
            remove_tree(trash)


def _sweep(store: Store, trash: Path) -> None:
    """Remove what killed runs left: half-made artifacts and lock files."""
    for path in list(store.scratch_root.glob("*")):
        with suppress(OSError):
            if path != trash and _is_scratch(path):
                move_or_remove(path, trash / path.name)
    for path in store.runs_lock.parent.glob(f"*-{'[0-9a-f]' * 64}.*"):
        with suppress(BuildkitError), try_lock(path):
            pass
