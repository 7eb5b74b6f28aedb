"""List the machine's CUDA toolkits and ROCm installs. Choosing among them is the resolver's job."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..model.recipe import Provides
from ..model.target import Gpu, Toolkit
from ..model.version import Version
from .identity import nvcc_changes
from .probes import Probes

_VARIABLES = {"cuda": ("CUDA_HOME", "CUDA_PATH"), "rocm": ("ROCM_PATH", "ROCM_HOME")}
_HIP = {"HIP_PLATFORM": "amd"}  # or hipcc calls nvcc, where there is one


def find_toolkits(gpu: Gpu, *, home: Path | None, environ: Mapping[str, str], probes: Probes) -> dict[str, Toolkit]:
    """Return the toolkits by how each was found, the machine's default first. With `home`, only that one."""
    found: dict[str, Toolkit] = {}
    for how, compiler in _candidates(gpu, home, environ):
        toolkit = _cuda(compiler, probes) if gpu == "cuda" else _rocm(compiler, probes)
        if toolkit and not any(toolkit.root.samefile(other.root) for other in found.values()):
            found[how] = toolkit
    return found


def has_all(toolkit: Toolkit, provides: Provides) -> bool:
    """Tell whether a toolkit holds every file of one of its parts."""
    lib = toolkit.lib
    places = [
        *([lib / f"lib{name}.so", lib / f"lib{name}.a"] for name in provides.libraries),
        *([toolkit.include / name, toolkit.include / "cccl" / name] for name in provides.headers),
        *([toolkit.root / "bin" / name] for name in provides.programs),
        *([toolkit.root / name, lib / name.removeprefix("lib/")] for name in provides.files),
    ]
    return bool(places) and all(any(map(os.path.exists, choices)) for choices in places)


def _candidates(gpu: Gpu, home: Path | None, environ: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    compiler = "nvcc" if gpu == "cuda" else "hipcc"
    if home:
        yield f"{gpu}-home", home / "bin" / compiler
        return
    for name in _VARIABLES[gpu]:
        if environ.get(name):
            yield name, Path(environ[name]).absolute() / "bin" / compiler
    if on_path := shutil.which(compiler, path=environ.get("PATH")):
        yield f"{compiler} on PATH", Path(on_path).absolute()
    for pattern in (gpu, f"{gpu}-*"):
        for parent in ("/usr/local", "/opt"):
            for root in sorted(Path(parent).glob(pattern), reverse=True):
                yield str(root), root / "bin" / compiler


def _cuda(nvcc: Path, probes: Probes) -> Toolkit | None:
    if not os.path.isfile(nvcc):
        return None
    real = nvcc.resolve()
    if not real.with_name("nvcc.profile").exists():
        # A wrapper script: only nvcc itself knows where it lives.
        here = re.search(r"_HERE_=(.+)", probes.ask(real, "--dryrun", "-E", "-x", "cu", os.devnull))
        inner = Path(here[1].strip(), "nvcc") if here else real
        real = inner if (inner.parent.parent / "include/cuda_runtime.h").exists() else real
    version = re.search(r"release [\d.]+, V(\d+\.\d+[\d.]*)", probes.ask(real, "--version"))
    if not version:
        return None
    archs = re.findall(r"compute_(\d+)(\d)\b", probes.ask(real, "--list-gpu-arch"))
    identity = f"{version[1]} {nvcc_changes(real, probes)}".strip()
    return Toolkit("cuda", real.parent.parent, Version(version[1]), identity, tuple(map(".".join, archs)))


def _rocm(hipcc: Path, probes: Probes) -> Toolkit | None:
    # Naming an arch keeps hipcc from looking for a GPU.
    about = probes.ask(hipcc, "--offload-arch=gfx900", "--version", env=_HIP)
    hip = re.search(r"HIP version: ((\d+\.\d+)\S*)", about)
    if not hip:
        return None
    root = hipcc.resolve().parent.parent
    # HIP's version is not ROCm's release, but it is all that a distribution's packages tell.
    info = root / ".info/version"
    release = re.match(r"\d+\.\d+[\d.]*", info.read_text(errors="replace") if info.is_file() else hip[2])
    clang = re.search(r"clang version (\S+)", about)
    folder = re.search(r"InstalledDir: (.+)", about)
    archs: list[str] = []
    behind = None
    if clang and folder:
        names = (f"clang++-{Version(clang[1]).major}", "clang++")
        behind = next((path for name in names if (path := Path(folder[1].strip(), name)).exists()), None)
        for name in (f"clang-{Version(clang[1]).major}", "clang"):
            listed = probes.ask(
                Path(folder[1].strip(), name), "--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus"
            )
            archs = archs or re.findall(r"\bgfx[\w-]+", listed)
    programs = "".join(probes.digest(program)[:8] for program in filter(None, (hipcc, behind)))
    identity = f"{hip[1]} clang {clang[1] if clang else 'unknown'} {programs}"
    return Toolkit("rocm", root, Version(release[0] if release else hip[2]), identity, tuple(archs), behind)
