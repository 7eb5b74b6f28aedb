"""Ask this machine's dynamic loader whether installed files would load. None of their code runs."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from ..host.linkage import Linkage, read_linkage, this_machine
from ..model.records import Entry

_NOT_FOUND = re.compile(r"\s*(\S+) => not found")
_TROUBLE = re.compile(r"(?<!weak )version `.*|error while loading shared libraries.*")


class LoadFailure(msgspec.Struct, frozen=True):
    paths: list[str]
    reason: str
    missing: str = ""
    """The library that was not found, if that is the reason."""

    def __str__(self) -> str:
        more = f" (and {len(self.paths) - 1} more)" if len(self.paths) > 1 else ""
        return f"does not load: {self.paths[0]}{more}: {self.reason}"


def linked_files(root: Path, entries: Iterable[Entry]) -> dict[str, Linkage]:
    """Return the libraries and programs for this CPU. Stubs serve only for linking."""
    found = {}
    for entry in entries:
        if entry.kind == "file" and (entry.executable or ".so" in entry.path) and "/stubs/" not in f"/{entry.path}":
            linkage = read_linkage(f"{root}/{entry.path}")
            if linkage and (machine := this_machine()) and linkage.cpu == machine.cpu:
                found[entry.path] = linkage
    return found


def load_failures(root: Path, entries: Iterable[Entry]) -> Iterator[LoadFailure]:
    alike: dict[tuple[str, Linkage], list[str]] = {}
    for path, linkage in linked_files(root, entries).items():
        alike.setdefault((os.path.dirname(path), linkage), []).append(path)
    for paths in alike.values():
        machine = this_machine()
        assert machine
        # What ldd does, without the shell and the two more runs of the loader that it adds.
        output = subprocess.run(
            [machine.interpreter, root / paths[0]],
            env={"LD_TRACE_LOADED_OBJECTS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ).stdout
        for line in dict.fromkeys(os.fsdecode(output).splitlines()):
            if missing := _NOT_FOUND.match(line):
                yield LoadFailure(paths, f"it needs {missing[1]}, which is not found on this machine", missing[1])
            elif trouble := _TROUBLE.search(line):
                yield LoadFailure(paths, trouble[0])
