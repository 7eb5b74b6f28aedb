"""Name a compiler, a CPU or a site's package by what it is, wherever it lies, so that keys can hold it."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..model.digests import file_digest
from .probes import Probes, is_script, output

_SHAPING_LINES = re.compile(r"^(?:#define |Compiler executable checksum|COLLECT_GCC_OPTIONS=|Configured with).*", re.M)
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features")


def compiler_identity(programs: Sequence[tuple[Path, str]], *, search_path: str, probes: Probes) -> str:
    """Digest each (program, language): its bytes, the compiler behind it, its options, and the assembler and linker."""
    parts = [probes.digest(tool) for name in ("as", "ld") if (tool := shutil.which(name, path=search_path))]
    for program, language in programs:
        arguments = ("-v", "-fsyntax-only", "-x", language, os.devnull)
        # What a wrapper script calls may change while the script does not, so it is asked every time.
        ask = output if is_script(program) else probes.ask
        about = ask(program, *arguments) + ask(program, "-dM", "-E", "-x", language, os.devnull)
        parts += (probes.digest(program), *sorted(set(_SHAPING_LINES.findall(about))))
    return _digest(parts)


def nvcc_changes(nvcc: Path, probes: Probes) -> str:
    """Digest what a site has changed about nvcc: a script in its place, flags in its profile, or another ptxas.

    NVIDIA's own has none, so that its version names it whether it was found or provisioned.
    """
    bin_folder = nvcc.parent
    changes = [probes.digest(tool) for tool in (nvcc, bin_folder / "ptxas") if is_script(tool)]
    releases = [re.findall(r"\bV(\d[\d.]+)", probes.ask(tool, "--version")) for tool in (nvcc, bin_folder / "ptxas")]
    changes += releases[1] if releases[1] != releases[0] else []
    if (profile := bin_folder / "nvcc.profile").is_file():
        text = re.sub(r"(?m)^\s*#.*", "", profile.read_text(errors="replace"))
        changes += re.findall(r'(?<![^\s"=])-(?![IL]|isystem)[^\s"]+', text)
    return _digest(changes)[:16] if changes else ""


def cpu_model() -> str:
    """Name the CPU as `-march=native` sees it."""
    first = Path("/proc/cpuinfo").read_text(errors="replace").partition("\n\n")[0]
    facts = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in first.splitlines())}
    return f"{facts.get('model name', 'CPU')} {_digest([facts.get(name, '') for name in _CPU_FIELDS])[:16]}"


def content_of(root: Path, *, names: Sequence[str], skip: Sequence[Path], probes: Probes) -> str:
    """Digest a site's package. Of a system folder, which holds much else, only what has one of the `names` counts."""
    real = os.path.realpath(root)
    tops = [real]
    if real in ("/", "/usr", "/usr/local"):
        folders = ("bin", "include", "include/*-linux-gnu", "lib", "lib64", "lib/*-linux-gnu")
        patterns = (f"{folder}/*{name}*" for folder in folders for name in names)
        tops = sorted({str(path) for pattern in patterns for path in Path(real).glob(pattern)})
    seen = set(map(os.path.realpath, skip)) - {real}
    files = [file for top in tops for file in _files(top, seen)]

    def read() -> str:
        return _digest([f"{file[len(real) :]} {file_digest(file)}" for file in files if os.access(file, os.R_OK)])

    return probes.remember("content", files, read)


def _files(path: str, seen: set[str]) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path) and os.access(path, os.R_OK) and (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        for name in sorted(os.listdir(path)):
            if name not in ("__pycache__", ".git", ".buildkit"):
                yield from _files(f"{path}/{name}", seen)


def _digest(parts: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="surrogateescape")).hexdigest()
