"""Learn something about files once, and remember the answer for as long as they stay the same."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ..drafts import replacing
from ..model.digests import file_digest, text_digest

_FORMAT = "2"
"""In each record's name, since other releases may share the cache."""
_DIGEST_LENGTH = 64


class Probes:
    def __init__(self, cache_dir: Path) -> None:
        self._folder = cache_dir / "probes"

    def ask(self, tool: Path, *args: str, env: Mapping[str, str] | None = None) -> str:
        """Return all that the tool prints, or nothing if it does not run."""
        if not os.path.exists(tool):
            return ""
        return self.remember((str(tool), args), [tool], lambda: output(tool, *args, env=env))

    def digest(self, file: Path | str) -> str:
        return self.remember("sha256", [file], lambda: file_digest(file))

    def remember(self, question: object, files: Iterable[Path | str], answer: Callable[[], str]) -> str:
        """Return the answer to a question about these files. An empty one is not kept."""
        record = self._record((question, signature(files)))
        if not (text := _read(record)) and (text := answer()):
            self._write(record, text)
        return text

    def remember_of_own_environment(self, question: str, answer: Callable[[], str]) -> str:
        """Like `remember`, for the packages beside buildkit. Reading their metadata would add a tenth to a no-op."""
        return self.remember((question, self._own_environment), (), answer)

    def recall_of_own_environment(self, question: str) -> str:
        """Return what `remember_of_own_environment` kept, if anything, and write nothing."""
        return self.remember_of_own_environment(question, lambda: "")

    def remember_reading(self, question: object, answer: Callable[[], tuple[str, list[str]]]) -> str:
        """Like `remember`, for a one-line answer that comes with the files which it turned out to read."""
        record = self._record(question)
        with contextlib.suppress(ValueError):
            text, then, *files = _read(record).split("\n")
            if then == signature(files):
                return text
        text, files = answer()
        self._write(record, "\n".join([text, signature(files), *files]))
        return text

    @functools.cached_property
    def _own_environment(self) -> str:
        files = list(filter(os.path.isfile, sys.path))
        for folder in map(os.path.abspath, sys.path):
            with contextlib.suppress(OSError):
                files += (f"{folder}/{name}/entry_points.txt" for name in os.listdir(folder) if name.endswith("-info"))
        return signature(files)

    def _record(self, question: object) -> Path:
        return self._folder / text_digest(_FORMAT, ascii(question))[:32]

    def _write(self, record: Path, text: str) -> None:
        with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(record) as draft:
                draft.write_text(text_digest(text) + text, encoding="utf-8", errors="surrogateescape")


def _read(record: Path) -> str:
    """A record is not synced, so it starts with its digest, and one that a power cut tore counts as none."""
    with contextlib.suppress(OSError):
        stored = record.read_bytes().decode(errors="surrogateescape")
        if text_digest(text := stored[_DIGEST_LENGTH:]) == stored[:_DIGEST_LENGTH]:
            return text
    return ""


def signature(files: Iterable[Path | str]) -> str:
    """Return a digest that changes when any of the files does, without reading them."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(file))
        with contextlib.suppress(OSError):
            status = os.stat(file)
            digest.update(b"\0%d %d %d %d\0" % (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest.hexdigest()


def is_script(program: Path) -> bool:
    with contextlib.suppress(OSError), open(program, "rb", buffering=0) as file:
        return file.read(4) != b"\x7fELF"
    return False


def output(tool: Path, *args: str, env: Mapping[str, str] | None = None) -> str:
    """Run a tool and return what it prints, or nothing if it fails."""
    environment = {**os.environ, "LC_ALL": "C", **(env or {})}
    try:
        done = subprocess.run(
            [tool, *args],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=environment,
            timeout=60,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout + done.stderr
