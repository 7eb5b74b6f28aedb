"""Find every file that could change what the preprocessor makes of a source, without running it.

Those are the files that it read last time, and each file that one of their names would find in any folder that it
searches. So a new header that hides an old one counts, and so does one that only `__has_include` asks for.
"""

import functools
import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
_Trie = dict[str, Any]
_DIRECTIVE = re.compile(rb"^[ \t]*(?:#|%:)(?:.*\\\r?\n)*.*", re.MULTILINE)
# Macros hand names on, so any word of a directive counts if it is quoted or has a dot.
_NAME = re.compile(rb'<([^<>"\n]+)>|"([^"\n]+)"|([\w/.+-]*\.[A-Za-z]\w*)')
CLOCK_MACRO = re.compile(rb"__(DATE|TIME|TIMESTAMP)__")
_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, by which Linux stamps files
_SECOND_NS = 10**9


class Unknowable(Exception):
    """Files alone do not decide the result. The message says why."""


class _Text(NamedTuple):
    digest: bytes
    names: frozenset[str]
    uses_clock: bool


def now_ns() -> int:
    return time.clock_gettime_ns(_FILE_CLOCK)


def names_in(text: bytes) -> frozenset[str]:
    return frozenset(os.fsdecode(b"".join(groups)) for groups in _NAME.findall(text))


def names_in_directives(path: str) -> frozenset[str]:
    with suppress(OSError):
        if os.path.isfile(path):
            return _read_text(path).names
    return frozenset()


class Headers:
    """Reads each file and folder once, and again when it has changed."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, bool], tuple[tuple[int, ...], Any]] = {}

    def inputs(self, read: Iterable[str], folders: Iterable[str], names: Iterable[str]) -> dict[str, bytes]:
        """Return the digests of the files that were `read` and of their rivals. A missing file has an empty one."""
        digests, searched, wanted = {}, set(folders), set(names)
        for path in read:
            text = self._cached(path, _read_text, is_folder=False)
            digests[path] = text.digest if text else b""
            if text and text.uses_clock:
                raise Unknowable(f"{os.path.basename(path)} uses the date or the time")
            wanted |= text.names if text else set()
            # A macro may have spelt its name, from any folder above it.
            folders_above, suffixes = _splits(path)
            searched.update(folders_above)
            wanted.update(suffixes)
        trie: _Trie = {}
        for name in wanted:
            node = trie
            for part in _parts(name):
                node = node.setdefault(part, {})
            node[""] = True
        for path in {path for folder in _distinct(searched) for path in self._matches(folder, trie)}.difference(
            digests
        ):
            if text := self._cached(path, _read_text, is_folder=False):
                digests[path] = text.digest
        return digests

    def _matches(self, folder: str, trie: _Trie) -> Iterator[str]:
        entries = self._cached(folder, _list, is_folder=True) or frozenset()
        for name in trie.keys() & entries:
            path = f"{folder.rstrip('/')}/{name}"
            if "" in trie[name]:
                if f"{name}.gch" in entries:
                    raise Unknowable(f"{name} is precompiled")
                yield path
            if len(trie[name]) > ("" in trie[name]):
                yield from self._matches(path, trie[name])

    def _cached(self, path: str, read: Callable[[str], T], *, is_folder: bool) -> T | None:
        try:
            began, status = now_ns(), os.stat(path)
            # The kernel's own folders hold no headers, and reading their files can block.
            if not (stat.S_ISDIR if is_folder else stat.S_ISREG)(status.st_mode) or path.startswith(("/proc", "/sys/")):
                return None
            signature = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            known, value = self._known.get((path, is_folder), ((), None))
            result: T = value if known == signature else read(path)
        except (OSError, ValueError):
            return None
        if _latest_ns(status) < began:  # otherwise another change could get the same stamp
            self._known[path, is_folder] = signature, result
        return result


@functools.cache
def _splits(path: str) -> tuple[list[str], list[str]]:
    slashes = [index for index, letter in enumerate(path) if letter == "/"]
    return [path[:slash] or "/" for slash in slashes], [path[slash + 1 :] for slash in slashes]


@functools.cache
def _parts(name: str) -> list[str]:
    return [part for part in name.split("/") if part not in ("", ".")]


def _distinct(folders: Iterable[str]) -> Iterable[str]:
    """Keep one spelling of each folder that exists."""
    found: dict[tuple[int, int], str] = {}
    for folder in sorted(folders):
        with suppress(OSError, ValueError):
            status = os.stat(folder)
            found.setdefault((status.st_dev, status.st_ino), folder)
    return found.values()


def changed_since(path: str, moment_ns: int) -> bool:
    return max(_latest_ns(os.stat(path)), _latest_ns(os.lstat(path))) >= moment_ns


def _latest_ns(status: os.stat_result) -> int:
    """Some file systems round their stamps down by up to two seconds."""
    return status.st_ctime_ns + (0 if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS)


def _read_text(path: str) -> _Text:
    with open(path, "rb") as file:
        data = file.read()
    directives = b"\n".join(_DIRECTIVE.findall(data))
    return _Text(hashlib.sha256(data).digest(), names_in(directives), bool(CLOCK_MACRO.search(data)))


def _list(folder: str) -> frozenset[str]:
    entries = os.listdir(folder)
    return frozenset(["..", *entries, *(name.removesuffix(".gch") for name in entries)])
