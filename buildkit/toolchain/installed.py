"""The toolkits and host compilers that this machine has. Each is looked up on first use only."""

import functools
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..host.contents import cpu_model
from ..host.probes import Probes, output
from ..host.tools import cmake_version
from ..model.target import Compiler, Gpu, Toolkit
from ..settings.load import Settings
from ..util.digests import text_digest
from .cuda import Cuda
from .host_compiler import compiler_identity, find_compilers, named_compiler
from .platform import Platform
from .rocm import Rocm

PLATFORMS: dict[Gpu, Platform] = {"cuda": Cuda(), "rocm": Rocm()}
NATIVE_CPU = "cpu.native"
WATCHED_PROGRAMS = {"cmake": "cmake", "gfortran": "fortran", "cargo": "rust", "rustc": "rust"}
"""By program, the condition that a build gets by running it."""


class InstalledToolchains:
    def __init__(self, settings: Settings, probes: Probes) -> None:
        self._settings = settings
        self.probes = probes
        self._path = settings.environ.get("PATH", "")
        self.warnings: set[str] = set()
        """Warnings of compilers that the user's variables name but that cannot be used."""
        self._found = functools.cache(self._find)
        self.condition = functools.cache(self._condition)
        self.identity = functools.cache(self._identity)

    def compilers(self) -> Iterator[Compiler]:
        settings = self._settings
        if settings.cc or settings.cxx:
            yield named_compiler(cc=settings.cc, cxx=settings.cxx, environ=settings.environ, probes=self.probes)
        else:
            yield from find_compilers(environ=settings.environ, probes=self.probes, warn=self.warnings.add)

    def _condition(self, name: str) -> str:
        """Return what a build that used cmake, gfortran or the CPU's model would get here."""
        if name == "cmake":
            return self.probes.remember_of_own_environment("cmake", cmake_version)
        if name == "fortran" and (fortran := shutil.which("gfortran", path=self._path)):
            return compiler_identity([(Path(fortran), "f95")], search_path="", probes=self.probes)[:16]
        if name == "rust" and (rustc := shutil.which("rustc", path=self._path)):
            return output(Path(rustc), "--version", env={"RUSTUP_AUTO_INSTALL": "0"}).partition("\n")[0]
        return cpu_model() if name == NATIVE_CPU else ""

    def toolkit_at(self, gpu: Gpu, folder: Path) -> Toolkit | None:
        return PLATFORMS[gpu].identify(folder / "bin" / PLATFORMS[gpu].compiler_name, self.probes)

    def all_toolkits(self, gpu: Gpu) -> list[Toolkit]:
        """Include the toolkits in the usual places, even if a setting names another."""
        return [*self.toolkits(gpu).values(), *self._found(gpu, None).values()]

    def toolkits(self, gpu: Gpu) -> dict[str, Toolkit]:
        """Return the toolkits by how each was found, the machine's default first."""
        return self._found(gpu, self._settings.toolkit_home(gpu))

    def _find(self, gpu: Gpu, home: Path | None) -> dict[str, Toolkit]:
        return PLATFORMS[gpu].find(home=home, environ=self._settings.environ, probes=self.probes)

    def _identity(self, compiler: Compiler) -> str:
        programs = [(compiler.cc, "c"), (compiler.cxx, "c++")]
        identity = compiler_identity(programs, search_path=self._path, probes=self.probes)
        return text_digest(identity, str(compiler.runtime)) if compiler.runtime else identity  # it ends up in run paths
