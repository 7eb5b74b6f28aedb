"""Read what a library or program asks of the dynamic loader."""

from __future__ import annotations

import functools
import mmap
import os
import struct
import sys

import msgspec

_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH, _DT_VERNEED, _DT_VERNEEDNUM = 1, 5, 15, 29, 0x6FFFFFFE, 0x6FFFFFFF
_ELF64 = b"\x7fELF\x02\x01"


class Linkage(msgspec.Struct, frozen=True):
    """Two files of one folder that agree in this load alike."""

    needed: tuple[str, ...]
    versions: tuple[str, ...]
    """The symbol versions that it needs, as in `GLIBC_2.34`."""
    run_path: tuple[str, ...]
    inherited: bool
    """The run path is a DT_RPATH."""
    interpreter: str
    cpu: int


@functools.cache
def this_machine() -> Linkage | None:
    """Return the linkage of a program that runs here, for its CPU and its loader."""
    return read_linkage("/bin/sh") or read_linkage(sys.executable)


def read_linkage(path: str) -> Linkage | None:
    """Return None for all but an intact 64-bit file that needs other libraries."""
    try:
        linkage = parse_linkage(path)
    except (OSError, ValueError):
        return None
    return linkage if linkage and linkage.needed else None


def parse_linkage(path: str) -> Linkage | None:
    """Return None for all but a 64-bit ELF file with a dynamic section. Raise ValueError if that is damaged."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if os.read(descriptor, len(_ELF64)) != _ELF64:
            return None
        with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as data:
            return _parse(data)
    except (OverflowError, KeyError, StopIteration, struct.error) as error:
        raise ValueError("its dynamic section cannot be read") from error
    finally:
        os.close(descriptor)


def _parse(data: mmap.mmap) -> Linkage | None:
    cpu, table, width, count = struct.unpack_from("<18xH12xQ14xHH", data)
    segments = [struct.unpack_from("<I4xQQ8xQ", data, table + number * width) for number in range(count)]

    def offset_of(address: int) -> int:
        loaded = (segment for segment in segments if segment[0] == _PT_LOAD)
        return int(next(offset + address - start for _, offset, start, size in loaded if 0 <= address - start < size))

    def text(offset: int) -> str:
        return os.fsdecode(data[offset : data.find(b"\0", offset, offset + 65536) + 1 or offset + 1][:-1])

    # A file of debug symbols keeps the segment's header without its contents.
    offset, size = next(((offset, size) for kind, offset, _, size in segments if kind == _PT_DYNAMIC), (0, 0))
    if not size:
        return None
    tags = list(struct.iter_unpack("<QQ", data[offset : offset + min(size, 65536)]))
    values = dict(tags)
    strings = offset_of(values[_DT_STRTAB])
    needed = tuple(text(strings + value) for tag, value in tags if tag == _DT_NEEDED)
    versions = []
    library = offset_of(values[_DT_VERNEED]) if _DT_VERNEED in values else 0
    for _ in range(min(values.get(_DT_VERNEEDNUM, 0), len(needed))):
        names, first, following = struct.unpack_from("<2xH4xII", data, library)
        version = library + first
        for _ in range(names):
            name, step = struct.unpack_from("<8xII", data, version)
            versions.append(text(strings + name))
            version += step
        library += following
    paths = [text(strings + values[tag]) for tag in (_DT_RUNPATH, _DT_RPATH) if tag in values]
    return Linkage(
        needed=needed,
        versions=tuple(sorted(versions)),
        run_path=tuple(paths[0].split(":")) if paths and paths[0] else (),
        inherited=_DT_RPATH in values and _DT_RUNPATH not in values,
        interpreter=next((text(offset) for kind, offset, _, _ in segments if kind == _PT_INTERP), ""),
        cpu=cpu,
    )
