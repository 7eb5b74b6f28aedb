"""A bounds-checked window on a file's bytes, so that the parsers can follow offsets which they cannot trust."""

from __future__ import annotations

import mmap
import re
import struct
from typing import Any


class Malformed(Exception):
    """The bytes break their format. The caller knows the file's name, and turns this into an error for the user."""


class Region:
    """Offsets count from the region's start. Nothing is copied until it is read."""

    __slots__ = ("_data", "_start", "size")

    def __init__(self, data: bytes | mmap.mmap, start: int = 0, size: int | None = None) -> None:
        self._data = data
        self._start = start
        self.size = len(data) - start if size is None else size

    def part(self, offset: int, size: int) -> Region:
        return Region(self._data, self._locate(offset, size), size)

    def rest(self, offset: int) -> Region:
        return self.part(offset, self.size - offset)

    def unpack(self, layout: str, offset: int = 0) -> tuple[Any, ...]:
        return struct.unpack_from(layout, self._data, self._locate(offset, struct.calcsize(layout)))

    def head(self, most: int) -> bytes:
        """Return the first bytes, or all if there are fewer."""
        return self._data[self._start : self._start + min(most, self.size)]

    def find(self, needle: bytes, offset: int = 0) -> int:
        """Return the offset of the next match, or else the size."""
        found = self._data.find(needle, self._start + offset, self._start + self.size)
        return self.size if found < 0 else found - self._start

    def findall(self, pattern: re.Pattern[bytes]) -> list[bytes]:
        return pattern.findall(self._data, self._start, self._start + self.size)

    def skip_padding(self, offset: int) -> int:
        """Return the offset of the next byte that is not zero, or else the size."""
        while offset < self.size:
            chunk = self.rest(offset).head(4096)
            padding = len(chunk) - len(chunk.lstrip(b"\0"))
            offset += padding
            if padding < len(chunk):
                break
        return offset

    def _locate(self, offset: int, size: int) -> int:
        if size < 0 or offset < 0 or offset + size > self.size:
            raise Malformed("a part of it lies beyond its end")
        return self._start + offset
