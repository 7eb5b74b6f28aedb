"""An artifact as one `.tar.zst` file: `manifest.json`, `signature.json`, then `files/` in the manifest's order.

One file makes a push atomic on any remote. The manifest comes first, so that it is judged before a byte is unpacked,
and a look-up reads only the start. Unpacking follows the manifest alone: of the tar it takes nothing but contents.
"""

from __future__ import annotations

import errno
import io
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import msgspec
import zstandard

from ..model.errors import FetchError
from ..model.records import Manifest
from ..model.report import Task
from ..store.artifact import check_record
from ..store.sealed import Unreadable
from .trust import Signature

MAX_MANIFEST_BYTES = 64 * 1024**2
_MAX_HEADER_BYTES = 64 * 1024
_PIECE_BYTES = 1024**2
_LEVEL = 9


class NewerFormat(FetchError):
    """A later buildkit wrote this artifact."""


class _Versioned(msgspec.Struct):
    schema: int


def pack(manifest: Manifest, root: Path, out: Path, *, sign: Callable[[bytes], Signature] | None) -> None:
    """Write an artifact's archive. Times and owners are left out, so that equal artifacts give equal files."""
    text = msgspec.json.encode(manifest)
    signature = msgspec.json.encode(sign(text) if sign else Signature())
    compressor = zstandard.ZstdCompressor(level=_LEVEL, threads=-1, write_checksum=True)
    with zstandard.open(out, "wb", cctx=compressor) as stream, tarfile.open(fileobj=stream, mode="w") as tar:
        for name, data in (("manifest.json", text), ("signature.json", signature)):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
        for entry in manifest.entries:
            member = tarfile.TarInfo(f"files/{entry.path}")
            member.mode = 0o755 if entry.executable or entry.kind != "file" else 0o644
            if entry.kind == "file":
                member.size = entry.size
                with (root / entry.path).open("rb") as file:
                    tar.addfile(member, file)
            else:
                member.type = tarfile.SYMTYPE if entry.kind == "link" else tarfile.DIRTYPE
                member.linkname = entry.target
                tar.addfile(member)


class Archive:
    """An archive that is read once, from front to back. Whatever is wrong with it raises FetchError."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._stream = _Decompressed(pieces)
        with _as_damage():
            self._tar = tarfile.TarFile(fileobj=cast("IO[bytes]", self._stream))
            self.manifest_bytes = b"".join(self._contents("manifest.json", MAX_MANIFEST_BYTES))
            schema = msgspec.json.decode(self.manifest_bytes, type=_Versioned).schema
            if schema > 1:
                raise NewerFormat(
                    f"it has format version {schema}, and this buildkit reads version 1", hints=["upgrade buildkit"]
                )
            self.manifest = msgspec.json.decode(self.manifest_bytes, type=Manifest)
            signature = b"".join(self._contents("signature.json", _MAX_HEADER_BYTES))
            self.signature = msgspec.json.decode(signature, type=Signature)

    def unpack(self, into: Path, task: Task) -> None:
        """Write the manifest's entries into an empty folder. The store checks their digests."""
        entries = self.manifest.entries
        done, total = 0, sum(max(entry.size, 0) for entry in entries)
        if total > (free := shutil.disk_usage(into).free):
            raise FetchError(f"it unpacks to {total >> 20} MiB, and the cache's disk has {free >> 20} MiB free")
        with _as_damage():
            check_record(self.manifest.package, entries)
            for entry in entries:
                path = into / entry.path
                path.parent.mkdir(parents=True, exist_ok=True)
                pieces = self._contents(f"files/{entry.path}", entry.size)
                if entry.kind == "link":
                    path.symlink_to(entry.target)
                elif entry.kind == "dir":
                    path.mkdir(exist_ok=True)
                else:
                    with path.open("xb") as file:
                        for piece in pieces:
                            done += file.write(piece)
                            task.update(done=done, total=total)
                    path.chmod(0o755 if entry.executable else 0o644)

    def _contents(self, name: str, max_bytes: int) -> Iterator[bytes]:
        """Step to the next member, which must be `name`, and return its contents in pieces."""
        self._stream.allowance = _MAX_HEADER_BYTES
        member = self._tar.next()
        if member is None or member.name != name:
            raise FetchError(f"it is damaged: {name!r} is missing")
        if not 0 <= member.size <= max_bytes:
            raise FetchError(f"it is damaged: {name!r} has {member.size} bytes, and {max_bytes} is the most allowed")
        self._stream.allowance = size = member.size
        return (self._stream.read(min(_PIECE_BYTES, size - at)) for at in range(0, size, _PIECE_BYTES))


class _Decompressed:
    """The tar inside, for tarfile. It reads whatever size a header claims, so each step has an allowance."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        source = cast("IO[bytes]", _Pieces(pieces))
        self._reader = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
        self.allowance = _MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.allowance:
            raise FetchError("it is damaged: a tar header is too large")
        self.allowance -= size
        data: bytes = self._reader.read(size)
        if len(data) < size:
            raise FetchError("it is damaged: it ends too early")
        return data

    def seek(self, position: int) -> None:
        self.read(position - self.tell())

    def tell(self) -> int:
        return self._reader.tell()


class _Pieces:
    """A download, for the decompressor, which takes pieces of any size."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = filter(None, pieces)

    def read(self, size: int) -> bytes:
        return next(self._pieces, b"")


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (
        Unreadable,
        zstandard.ZstdError,
        tarfile.TarError,
        msgspec.MsgspecError,
        ValueError,
        RecursionError,
    ) as error:
        raise FetchError(f"it is damaged: {error}") from error
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise FetchError("it is damaged: it holds a name too long for a file") from error
        raise
