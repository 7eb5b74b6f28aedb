"""Read ELF files and static archives. Only headers are touched, since an archive can hold a million sections."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .region import Malformed, Region, mapped

ELF = b"\x7fELF"
ELF64 = ELF + b"\x02\x01"
"""GPU toolkits exist only for 64-bit little-endian machines."""
ARCHIVE = b"!<arch>\n"

_SECTION = "<IIQ8xQQI20x"  # name, type, flags, offset, size, link
_SECTION_BYTES = 64
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_SHT_NOBITS, _SHF_ALLOC, _SHN_XINDEX, _PT_INTERP, _STB_GLOBAL = 8, 2, 0xFFFF, 3, 1


class Section(NamedTuple):
    name: bytes
    type: int
    loaded: bool
    """It is in memory at run time, unlike debug information."""
    offset: int
    size: int


def members(file: Region) -> Iterator[Region]:
    """Yield the members of a static archive, or any other file whole."""
    if file.head(8) != ARCHIVE:
        yield file
        return
    offset = len(ARCHIVE)
    while offset < file.size:
        name, size, end = file.unpack("16s32x10s2s", offset)
        if end != b"`\n" or not size.strip().isdigit():
            raise Malformed("a member of the archive has no header")
        member = file.part(offset + 60, int(size))
        if name.strip() not in (b"/", b"//", b"/SYM64/"):  # the tables of symbols and of names
            yield member
        offset += 60 + member.size + member.size % 2


def sections(elf: Region) -> Iterator[Section]:
    """Yield each section that has contents."""
    start, count, names_index = elf.unpack("<Q12xHH", 40)
    if not start:
        return
    # Numbers too large for the ELF header are kept in the first section's.
    *_, large_count, large_index = elf.unpack(_SECTION, start)
    table = elf.part(start, (count or large_count) * _SECTION_BYTES)
    names_index = large_index if names_index == _SHN_XINDEX else names_index
    names = elf.part(*table.unpack(_SECTION, names_index * _SECTION_BYTES)[3:5])
    text = names.head(names.size)
    for name, kind, flags, offset, size, _ in struct.iter_unpack(_SECTION, table.head(table.size)):
        if kind != _SHT_NOBITS:
            yield Section(text[name : name + 128].partition(b"\0")[0], kind, bool(flags & _SHF_ALLOC), offset, size)


def has_interpreter(path: Path) -> bool:
    """Tell a dynamically linked program from a library, whatever its name."""
    with mapped(path) as elf:
        start, size, count = elf.unpack("<Q14xHH", 32)
        return any(elf.unpack("<I", start + index * size) == (_PT_INTERP,) for index in range(count))


def exported_symbols(path: Path) -> set[str]:
    """Return what a library or program defines for the dynamic loader. A file that cannot be read defines nothing."""
    return _symbols(path, (b".dynsym", b".dynstr"), lambda _, section: section != 0)


def imported_symbols(path: Path) -> set[str]:
    """Return what it cannot load without."""
    return _symbols(path, (b".dynsym", b".dynstr"), lambda info, section: not section and info >> 4 == _STB_GLOBAL)


def defined_symbols(path: Path) -> set[str]:
    """Return all that it defines, hidden or not, unless it is stripped."""
    return _symbols(path, (b".symtab", b".strtab"), lambda _, section: section != 0) | exported_symbols(path)


def archive_symbols(path: Path) -> set[str]:
    """Return what the index of a static library lists."""
    with suppress(Malformed, OSError, ValueError), mapped(path) as file:
        magic, name, size = file.unpack("8s16s32x10s")
        if magic == ARCHIVE and (width := {b"/": 4, b"/SYM64/": 8}.get(name.strip())):
            index = file.part(68, int(size)).head(int(size))
            names = index[width * (1 + int.from_bytes(index[:width], "big")) :]
            return set(names.decode(errors="replace").split("\0")) - {""}
    return set()


def _symbols(path: Path, wanted: tuple[bytes, bytes], chosen: Callable[[int, int], bool]) -> set[str]:
    try:
        with mapped(path) as elf:
            if elf.head(6) != ELF64:
                return set()
            tables = {s.name: elf.part(s.offset, s.size).head(s.size) for s in sections(elf) if s.name in wanted}
        symbols, names = (tables.get(name, b"") for name in wanted)
        starts = [start for start, info, section in _SYMBOL.iter_unpack(symbols) if chosen(info, section)]
        return {names[start : names.index(0, start)].decode(errors="replace") for start in starts}
    except (Malformed, OSError, ValueError, struct.error):
        return set()
