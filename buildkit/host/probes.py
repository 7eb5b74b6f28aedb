"""Ask a tool about itself once, and remember the answer for as long as its file stays the same."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path


class Probes:
    def __init__(self, cache_dir: Path) -> None:
        self._folder = cache_dir / "probes"

    def ask(self, tool: Path, *args: str, env: Mapping[str, str] | None = None) -> str:
        """Return all that the tool prints, or nothing if it does not run."""
        try:
            stat = tool.stat()
        except OSError:
            return ""
        question = repr((1, str(tool), os.path.realpath(tool), stat.st_size, stat.st_mtime_ns, args))
        file = self._folder / hashlib.sha256(question.encode(errors="replace")).hexdigest()[:32]
        with contextlib.suppress(OSError):
            return file.read_text(encoding="utf-8", errors="replace")
        answer = output(tool, *args, env=env)
        if answer:
            with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
                self._folder.mkdir(parents=True, exist_ok=True)
                draft = file.with_suffix(f".{os.getpid()}")
                draft.write_text(answer, encoding="utf-8")
                draft.replace(file)
        return answer


def output(tool: Path, *args: str, env: Mapping[str, str] | None = None) -> str:
    """Run a tool and return what it prints, or nothing if it fails."""
    import subprocess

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
