"""List the binaries of a folder by their first bytes, and read what each asks of the dynamic loader."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from ..model.errors import ProofError
from .device import GPU_MACHINES, HEAD_BYTES, MAGICS
from .elf import ARCHIVE, ELF

_LINKED = (b"\x02\x00", b"\x03\x00")  # ET_EXEC and ET_DYN


class Dynamic(msgspec.Struct, frozen=True):
    """The dynamic section of a library or program."""

    needed: list[str]
    run_path: list[str]
    inherited: bool
    """The run path is a DT_RPATH, which also serves the libraries that this file loads."""


class BinaryInventory(msgspec.Struct):
    """What a folder holds, by paths relative to it."""

    root: Path
    binaries: list[str] = []
    """Files that can hold device code."""
    dynamic: dict[str, Dynamic] = {}
    """Libraries and programs for this CPU."""
    foreign: list[str] = []
    """Libraries and programs for another."""
    libraries: list[str] = []
    """Files and links that the loader could take for a shared library."""
    archives: list[str] = []
    """Static libraries."""
    thin_archives: list[str] = []
    """Static libraries that hold only the paths of their objects."""
    files: list[str] = []
    links: list[str] = []


def take_inventory(root: Path) -> BinaryInventory:
    with open(sys.executable, "rb") as file:
        this_cpu = _cpu(file.read(HEAD_BYTES))
    found = BinaryInventory(root)
    for name, entry in walk(root):
        if is_library(name):
            found.libraries.append(name)
        if not entry.is_file(follow_symlinks=False):
            found.links += [name] if entry.is_symlink() else []
            continue
        found.files.append(name)
        with open(entry, "rb", buffering=0) as raw:
            head = raw.read(HEAD_BYTES)
        if head.startswith(MAGICS) or (head and name.endswith(".ptx")):
            found.binaries.append(name)
        if head.startswith(ARCHIVE):
            found.archives.append(name)
        elif head.startswith(b"!<thin>\n"):
            found.thin_archives.append(name)
        elif head.startswith(ELF) and head[16:18] in _LINKED and not _only_for_linking(name):
            if int.from_bytes(head[18:20], "little") in GPU_MACHINES:
                continue
            if _cpu(head) != this_cpu:
                found.foreign.append(name)
            elif dynamic := _read_dynamic(root, name):
                found.dynamic[name] = dynamic
    return found


def walk(folder: Path | str, above: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each file and link with its relative path, in order."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from walk(entry.path, f"{above}{entry.name}/")
        else:
            yield above + entry.name, entry


def is_library(path: str) -> bool:
    return (path.endswith(".so") or ".so." in os.path.basename(path)) and not _only_for_linking(path)


def is_stub(folder: str) -> bool:
    """Tell whether a folder holds libraries that serve for linking only."""
    return os.path.basename(os.path.normpath(folder)) == "stubs"


def _only_for_linking(path: str) -> bool:
    """Stubs and a compiler's sysroot stand for the libraries of another machine, and must never be loaded."""
    return is_stub(os.path.dirname(path)) or "/sysroot/" in f"/{path}"


def _cpu(head: bytes) -> bytes:
    return head[4:6] + head[18:20]


def _read_dynamic(root: Path, name: str) -> Dynamic | None:
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    try:
        with (root / name).open("rb") as file:
            # A file of debug symbols keeps the segment's header without its contents.
            segments = [s for s in ELFFile(file).iter_segments() if isinstance(s, DynamicSegment) and s["p_filesz"]]
            # pyelftools adds `needed` and the like to a tag at run time.
            tags: list[Any] = [tag for segment in segments for tag in segment.iter_tags()]
    except (ELFError, ValueError, OverflowError) as error:
        raise ProofError(f"{name} is a damaged ELF file", details=[str(error)]) from None
    needed = [tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"]
    runpath = [tag.runpath for tag in tags if tag["d_tag"] == "DT_RUNPATH"]
    rpath = [tag.rpath for tag in tags if tag["d_tag"] == "DT_RPATH"]
    entries = [entry for text in runpath or rpath if text for entry in text.split(":")]
    # A library that needs no other can still have undefined symbols. A static program has none.
    if not (needed or entries or (tags and is_library(name))):
        return None
    return Dynamic(needed, entries, inherited=bool(rpath and not runpath))
