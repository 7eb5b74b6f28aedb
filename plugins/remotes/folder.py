"""A folder as a remote, for NFS and other shared file systems. It needs no locks."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from buildkit import Refused, Remote

from .common import PIECE_BYTES

if TYPE_CHECKING:
    import requests

_ABANDONED_AFTER_S = 24 * 3600
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Folder(Remote):
    """`file:///PATH`, or just the path."""

    schemes = ("file", "")
    network = False

    def __init__(self, url: str, *, session: Callable[[], requests.Session]) -> None:
        super().__init__(url, session=session)
        path = unquote(url[5:]) if url.lower().startswith("file:") else url
        if path.startswith("//"):
            host, _, rest = path[2:].partition("/")
            if host not in ("", "localhost"):
                raise Refused(f"{url} names the host {host!r}", hints=[f"a folder takes three slashes: file:/{path}"])
            path = f"/{rest}"
        self._folder = Path(os.path.expanduser(path))

    @contextmanager
    def read(self, name: str) -> Iterator[Iterable[bytes]]:
        if not self._folder.is_dir():
            raise OSError("there is no such folder: it is not mounted, or nothing was pushed yet")
        with (self._folder / name).open("rb") as file:
            yield iter(lambda: file.read(PIECE_BYTES), b"")

    def write(self, name: str, file: Path) -> None:
        import shutil

        for folder in reversed((self._folder, *self._folder.parents)):
            if not folder.is_dir():
                folder.mkdir(mode=0o775, exist_ok=True)
        self._remove_abandoned()
        partial = self._folder / f".{os.urandom(8).hex()}.partial"
        try:
            with file.open("rb") as source, open(os.open(partial, _NEW_FILE, 0o664), "wb") as copy:
                shutil.copyfileobj(source, copy, PIECE_BYTES)
                copy.flush()
                os.fsync(copy.fileno())
            partial.replace(self._folder / name)
        finally:
            partial.unlink(missing_ok=True)

    def open_to_all(self, name: str) -> str:
        places = {self._folder.absolute(), self._folder.resolve()}
        file = (self._folder / name).resolve()
        places |= {file, file.parent}
        for path in sorted(places.union(*(place.parents for place in places))):
            mode = path.stat().st_mode
            # The sticky bit keeps others from replacing a folder of ours, but not from adding an artifact.
            if mode & stat.S_IWOTH and (path in places or not mode & stat.S_ISVTX):
                return str(path)
        return ""

    def names(self, prefix: str) -> Iterable[str]:
        return [name for name in os.listdir(self._folder) if name.startswith(prefix)]

    def _remove_abandoned(self) -> None:
        for partial in self._folder.glob(f".{'[0-9a-f]' * 16}.partial"):
            with suppress(OSError):  # It may be another user's, or just finished.
                if partial.stat().st_mtime < time.time() - _ABANDONED_AFTER_S:
                    partial.unlink()
