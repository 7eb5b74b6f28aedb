"""Find the GPU code in a library, object, static archive, fat binary or wheel.

Files are mapped and only their headers are touched, so a library of 2 GB costs little more than a small one. The
section table is walked here rather than by pyelftools, since an archive can hold a million sections.
"""

from __future__ import annotations

import lzma
import mmap
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ..model.arch import Arch, Archs
from ..model.errors import BuildkitError, Refused
from . import bundle, fatbin
from .region import Malformed, Region

ELF = b"\x7fELF"
ARCHIVE = b"!<arch>\n"
MAGICS = (ELF, ARCHIVE, fatbin.MAGIC, bundle.MAGIC, bundle.COMPRESSED_MAGIC)
"""How the files start that can hold device code."""
HEAD_BYTES = max(map(len, MAGICS))
MAX_MEMBER_BYTES = 16 << 30
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OverflowError)

_SECTION = "<II16xQQI20x"  # name, type, offset, size, link
_SECTION_BYTES = 64
_ET_REL, _EM_AMDGPU, _SHT_NOTE, _SHT_NOBITS, _SHN_XINDEX = 1, 224, 7, 8, 0xFFFF


def read_archs(path: Path, *, label: str = "") -> Archs:
    """Return every target for which the file holds code. Errors call it `label`, if there is one."""
    label = label or str(path)
    if not os.path.isfile(path):
        raise Refused(f"cannot read {label}: {'it is not a file' if os.path.exists(path) else 'there is no such file'}")
    try:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
            if head.startswith(MAGICS):
                return Archs(_mapped_archs(file))
            if head.startswith(b"PK"):
                return Archs(_zip_archs(file))
    except (Malformed, OSError, *ZIP_ERRORS) as error:
        raise BuildkitError(f"cannot read the device code of {label}", details=[str(error)]) from None
    raise Refused(f"{label} is not a library, program, object, static archive, fat binary or wheel")


def binary_members(archive: zipfile.ZipFile) -> Iterator[zipfile.ZipInfo]:
    """Yield the members that can hold device code."""
    for member in archive.infolist():
        with archive.open(member) as file:
            if not file.read(HEAD_BYTES).startswith(MAGICS):
                continue
        if member.file_size > MAX_MEMBER_BYTES:
            raise Malformed(f"{member.filename} unpacks to more than {MAX_MEMBER_BYTES >> 30} GiB")
        yield member


def _zip_archs(file: IO[bytes]) -> Iterator[Arch]:
    with zipfile.ZipFile(file) as archive:
        for member in binary_members(archive):
            with archive.open(member) as packed, tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(packed, unpacked)
                unpacked.flush()
                try:
                    yield from _mapped_archs(unpacked)
                except Malformed as error:
                    raise Malformed(f"{member.filename}: {error}") from None


def _mapped_archs(file: IO[bytes]) -> set[Arch]:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        whole = Region(data)
        parts = _members(whole) if whole.head(8) == ARCHIVE else [whole]
        return {arch for part in parts for arch in _archs(part)}


def _members(archive: Region) -> Iterator[Region]:
    offset = len(ARCHIVE)
    while offset < archive.size:
        name, size, end = archive.unpack("16s32x10s2s", offset)
        if end != b"`\n" or not size.strip().isdigit():
            raise Malformed("a member of the archive has no header")
        member = archive.part(offset + 60, int(size))
        if name.strip() not in (b"/", b"//", b"/SYM64/"):  # the tables of symbols and of names
            yield member
        offset += 60 + member.size + member.size % 2


def _archs(file: Region) -> set[Arch]:
    head = file.head(HEAD_BYTES)
    if head.startswith(fatbin.MAGIC):
        return fatbin.fatbin_archs(file)
    if head.startswith((bundle.MAGIC, bundle.COMPRESSED_MAGIC)):
        return bundle.bundle_archs(file)
    # GPU toolkits exist only for 64-bit little-endian machines.
    return _elf_archs(file) if head.startswith(ELF + b"\x02\x01") else set()


def _elf_archs(elf: Region) -> set[Arch]:
    kind, machine = elf.unpack("<HH", 16)
    found: set[Arch] = set()
    unread = elf.size
    for name, section_type, offset, size in _sections(elf):
        # Relocatable code in a linked file is a leftover that no GPU loads, often NVIDIA's own, for every arch.
        if name == b".nv_fatbin" or (name == b"__nv_relfatbin" and kind == _ET_REL):
            found |= fatbin.fatbin_archs(elf.part(offset, size))
        elif name == b".hip_fatbin":
            found |= bundle.bundle_archs(elf.part(offset, size))
        elif machine == _EM_AMDGPU and section_type == _SHT_NOTE:
            found |= bundle.target_archs(elf.part(offset, size).head(size))
        else:
            if name.startswith(bundle.MAGIC) and size:  # an object of -fgpu-rdc has a section for each target
                found |= bundle.target_archs(name)
            continue
        unread -= size
        if unread < 0:
            raise Malformed("its sections overlap")
    return found


def _sections(elf: Region) -> Iterator[tuple[bytes, int, int, int]]:
    """Yield the name, type, offset and size of each section that has contents."""
    start, count, names_index = elf.unpack("<Q12xHH", 40)
    if not start:
        return
    # Numbers too large for the ELF header are kept in the first section's.
    *_, large_count, large_index = elf.unpack(_SECTION, start)
    table = elf.part(start, (count or large_count) * _SECTION_BYTES)
    names_index = large_index if names_index == _SHN_XINDEX else names_index
    names = elf.part(*table.unpack(_SECTION, names_index * _SECTION_BYTES)[2:4])
    for at in range(0, table.size, _SECTION_BYTES):
        name, section_type, offset, size, _ = table.unpack(_SECTION, at)
        if section_type != _SHT_NOBITS:
            yield names.rest(name).head(128).partition(b"\0")[0], section_type, offset, size
