"""List the machine's host compilers, the default first."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..model.errors import Refused
from ..model.target import Compiler
from ..model.version import Version
from .probes import Probes, is_script, output

_PAIRS = (("clang++", "clang"), ("g++", "gcc"), ("c++", "cc"))
_LAUNCHER_FOLDERS = ("ccache", "sccache")


def find_compilers(*, environ: Mapping[str, str], probes: Probes) -> Iterator[Compiler]:
    """Yield CXX, then g++, then each numbered or Red Hat toolset g++ from the newest, then clang++."""
    path = _search_path(environ)
    for name in (environ.get("CXX"), "g++"):
        if name and (compiler := _identify(name, "", path, probes)):
            yield compiler
    others = [file for folder in path.split(os.pathsep) for file in Path(folder).glob("g++-[0-9]*")]
    others += Path("/opt/rh").glob("*toolset-*/root/usr/bin/g++")
    found = filter(None, (_identify(str(file), "", path, probes) for file in others))
    yield from sorted(found, key=lambda compiler: compiler.version, reverse=True)
    if compiler := _identify("clang++", "", path, probes):
        yield compiler


def named_compiler(*, cc: str, cxx: str, environ: Mapping[str, str], probes: Probes) -> Compiler:
    """Return the pair that the settings name. One of the two is enough to find the other."""
    compiler = _identify(cxx or _sibling(cc, to_cxx=True), cc, _search_path(environ), probes)
    if not compiler:
        raise Refused(
            f"the settings cc and cxx ({cc or 'unset'}, {cxx or 'unset'}) do not name a working gcc or clang",
            hints=["name both programs, with no arguments, or unset them"],
        )
    return compiler


def _search_path(environ: Mapping[str, str]) -> str:
    """Leave out folders like /usr/lib/ccache, whose compilers would fight our own launcher."""
    folders = environ.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(f for f in folders if os.path.isabs(f) and os.path.basename(f) not in _LAUNCHER_FOLDERS)


def _sibling(program: str, *, to_cxx: bool) -> str:
    folder, name = os.path.split(program)
    for cxx, cc in _PAIRS:
        old, new = (cc, cxx) if to_cxx else (cxx, cc)
        if old in name:
            return os.path.join(folder, new.join(name.rsplit(old, 1)))
    return ""


def _identify(cxx_name: str, cc_name: str, path: str, probes: Probes) -> Compiler | None:
    cxx = shutil.which(cxx_name, path=path)
    cc = cxx and shutil.which(cc_name or _sibling(cxx, to_cxx=False), path=path)
    if not cxx or not cc:
        return None
    ask = output if is_script(Path(cxx)) else probes.ask
    defined = ask(Path(cxx), "-dM", "-E", "-x", "c++", os.devnull)
    macros = dict(re.findall(r"#define __(GNUC\w*|clang_\w+)__ (\d+)", defined))
    clang = "clang_major" in macros
    names = ("clang_major", "clang_minor", "clang_patchlevel") if clang else ("GNUC", "GNUC_MINOR", "GNUC_PATCHLEVEL")
    if not all(name in macros for name in names):
        return None
    version = Version(".".join(macros[name] for name in names))
    return Compiler("clang" if clang else "gcc", version, Path(cc).absolute(), Path(cxx).absolute())
