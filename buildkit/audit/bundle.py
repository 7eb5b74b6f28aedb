"""List the targets in Clang's offload bundles, which hold HIP code. See Clang's page on its offload bundler."""

from __future__ import annotations

import re
import zlib

from ..model.arch import Arch, RocmArch
from .region import Malformed, Region

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
_TARGET = re.compile(rb"amdgcn-amd-amdhsa-+(gfx(?:[\d-]{2,6}generic|[0-9a-f]{3,4}))((?::[a-z]{1,16}[+-]){0,4})")
# By format version: the header's size, and how it spells the whole bundle's size. Version 1 does not.
_COMPRESSED_HEADERS = {1: (20, ""), 2: (24, "<I"), 3: (32, "<Q")}
_ZLIB, _ZSTD = 0, 1
# The table of entries comes first, so only the start is decompressed. This is room for several hundred.
_TABLE_BYTES = 1 << 16
# zstd decodes whole blocks, of at most 128 KiB.
_PACKED_TABLE_BYTES = 1 << 18


def bundle_archs(row: Region) -> set[Arch]:
    """Read a row of bundles, plain or compressed, as the linker joins them: one for each source file."""
    found: set[Arch] = set()
    offset = 0
    while (offset := row.skip_padding(offset)) < row.size:
        bundle = row.rest(offset)
        if bundle.head(4) == COMPRESSED_MAGIC:
            table, size = _decompress_table(bundle)
            archs, _ = _read_table(table)
        else:
            archs, size = _read_table(bundle)
        found |= archs
        offset += bundle.part(0, size).size
    return found


def target_archs(text: bytes) -> set[Arch]:
    """Read the target in a name such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`. The host's entry has none."""
    match = _TARGET.search(text)
    return {RocmArch(match[1].decode(), tuple(sorted(match[2].decode().split(":")[1:])))} if match else set()


def _read_table(bundle: Region) -> tuple[set[Arch], int]:
    """Return a plain bundle's targets and its size."""
    magic, count = bundle.unpack("<24sQ")
    if magic != MAGIC:
        raise Malformed("its HIP code does not start with an offload bundle's header")
    found: set[Arch] = set()
    offset, end = 32, 0
    for _ in range(count):
        start, size, name_size = bundle.unpack("<QQQ", offset)
        name = bundle.part(offset + 24, name_size).head(256)
        offset += 24 + name_size
        if size:
            found |= target_archs(name)
            end = max(end, start + size)
    return found, max(offset, end)


def _decompress_table(bundle: Region) -> tuple[Region, int]:
    """Return the start of a compressed bundle's contents, and its compressed size."""
    import zstandard

    version, method = bundle.unpack("<HH", 4)
    if version not in _COMPRESSED_HEADERS or method not in (_ZLIB, _ZSTD):
        raise Malformed(f"buildkit cannot read a compressed offload bundle of version {version} and method {method}")
    header, size_layout = _COMPRESSED_HEADERS[version]
    size = bundle.unpack(size_layout, 8)[0] if size_layout else bundle.find(bundle.head(8), header)
    packed = bundle.part(header, size - header).head(_PACKED_TABLE_BYTES)
    try:
        if method == _ZLIB:
            return Region(zlib.decompressobj().decompress(packed, _TABLE_BYTES)), size
        reader = zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(packed)
        return Region(reader.read(_TABLE_BYTES)), size
    except (zlib.error, zstandard.ZstdError) as error:
        raise Malformed(f"a compressed offload bundle does not decompress: {error}") from None
