"""Ask the machine's own dynamic loader whether files would load. None of their code runs."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from ..model.errors import ProofError
from .survey import Survey

DRIVER = ("libcuda.so*", "libnvidia-*.so*", "libnvcuvid.so*")
"""NVIDIA's driver brings these to the machine that has the GPU."""

_NOT_FOUND = re.compile(r"\s*(\S+) => not found")
_TROUBLE = re.compile(r"(?<!weak )version `.*|error while loading shared libraries.*|not a dynamic executable")


def lay_out(view: Path, files: Survey, deps: Path, dep_libraries: Iterable[str]) -> None:
    """Put the libraries and programs of a package and its dependencies together as the prefix will have them."""
    own = {*files.libraries, *files.dynamic}
    for name in sorted({*own, *dep_libraries}):
        source, target = (files.root if name in own else deps) / name, view / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if name not in files.dynamic:
            inside = name in own and source.is_symlink() and not source.readlink().is_absolute()
            target.symlink_to(source.readlink() if inside else source)
            continue
        try:
            os.link(source, target)  # the loader may resolve a symbolic link before it expands $ORIGIN
        except OSError:
            shutil.copy(source, target)


def check_loading(
    root: Path, names: Iterable[str], *, excused: Sequence[str], search: Sequence[Path] = ()
) -> tuple[list[str], set[str]]:
    """Return what keeps the files from loading, and the libraries that are absent but match `excused`."""
    env = {"PATH": os.defpath, "LC_ALL": "C", "LD_LIBRARY_PATH": ":".join(map(str, search))}
    ldd = shutil.which("ldd") or shutil.which("ldd", path=os.defpath)
    victims: dict[str, list[str]] = {}
    absent = set()
    for name in names:
        if ldd is None:
            raise ProofError("the proof needs ldd, which is not on PATH", hints=["install libc-bin or glibc-common"])
        output = subprocess.run(
            [ldd, root / name], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        ).stdout
        for line in dict.fromkeys(output.replace(f"{root}/", "").splitlines()):
            if missing := _NOT_FOUND.match(line):
                if any(fnmatchcase(missing[1], pattern) for pattern in excused):
                    absent.add(missing[1])
                else:
                    reason = f"it needs {missing[1]}, which is not in the package, its requirements or the system"
                    victims.setdefault(reason, []).append(name)
            elif _TROUBLE.search(line):
                victims.setdefault(line.strip().removeprefix(f"{name}: "), []).append(name)
    return [f"{_some(files)} would not load: {reason}" for reason, files in victims.items()], absent


def _some(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} (and {len(names) - 1} more)"
