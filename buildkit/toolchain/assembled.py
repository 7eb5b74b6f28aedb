"""The compilers of one build, as variables for make, CMake and Python."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from ..model.arch import Archs
from ..model.target import Compiler, Toolkit
from .installed import PLATFORMS
from .platform import Variables

Wrap = Callable[[Path], Path]
"""Returns a script that calls a compiler through the launcher."""

_TINY_KERNEL = "__global__ void trial(float *x) { x[threadIdx.x] = sqrtf(x[0]); }"


class Toolchain(msgspec.Struct, frozen=True):
    compiler: Compiler
    toolkit: Toolkit | None
    archs: Archs
    home: Path
    """A mirror of the toolkit, whose compiler goes through the launcher."""

    @property
    def launched(self) -> Toolkit | None:
        """The toolkit as a build sees it."""
        return self.toolkit and PLATFORMS[self.toolkit.gpu].launched(self.toolkit, self.home)

    def variables(self) -> Variables:
        host: Variables = {"CC": self.compiler.cc, "CXX": self.compiler.cxx}
        if not (toolkit := self.launched):
            return host
        platform = PLATFORMS[toolkit.gpu]
        homes: Variables = dict.fromkeys(platform.launched_home_variables, self.home)
        return host | platform.variables(toolkit, self.compiler, self.archs) | homes

    def make_arch_variables(self) -> dict[str, str]:
        return {PLATFORMS[self.toolkit.gpu].make_arch_variable: self.archs.gencode} if self.toolkit else {}

    def make_variables(self, wrap: Wrap) -> Variables:
        """Return CC, CXX, and NVCC or HIPCC."""
        programs = {"CC": self.compiler.cc, "CXX": self.compiler.cxx}
        if self.toolkit:
            programs[self.toolkit.compiler.name.upper()] = self.toolkit.compiler
        return {name: wrap(program) for name, program in programs.items()}

    def python_variables(self, wrap: Wrap, launcher: Path) -> Variables:
        """Return what setuptools, torch's extension builder and scikit-build-core read."""
        variables = self.make_variables(wrap) | self.cmake_launchers(launcher, "CUDA", "HIP")
        # torch would put any ccache on PATH in front of ours, and ask nvcc for a list that sccache cannot give.
        variables |= {"TORCH_NO_COMPILER_WRAPPER": "1", "TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES": "1"}
        if toolkit := self.launched:
            variables["PYTORCH_NVCC"] = wrap(toolkit.compiler)
            variables |= PLATFORMS[toolkit.gpu].python_variables(toolkit)
        return variables

    def cmake_defines(self, launcher: Path) -> Variables:
        defines: Variables = {"CMAKE_C_COMPILER": self.compiler.cc, "CMAKE_CXX_COMPILER": self.compiler.cxx}
        defines |= self.cmake_launchers(launcher, "C", "CXX", "CUDA", "HIP") | self.cmake_archs()
        if toolkit := self.launched:
            defines |= PLATFORMS[toolkit.gpu].cmake_defines(toolkit, self.compiler)
        return defines

    def cmake_archs(self) -> Variables:
        return PLATFORMS[self.toolkit.gpu].cmake_archs(self.archs) if self.toolkit else {}

    def cmake_launchers(self, launcher: Path, *languages: str) -> Variables:
        """Links of a GPU build are launched too: one may name another toolkit, and HIP's may compile device code."""
        names = [f"{language}_COMPILER" for language in languages]
        names += (f"{language}_LINKER" for language in languages if self.toolkit)
        return {f"CMAKE_{name}_LAUNCHER": launcher for name in names}

    def trial(self, folder: Path) -> list[str]:
        """Write a tiny GPU file, and return the command that compiles it there for one arch. A CPU build needs none."""
        if not self.toolkit:
            return []
        platform = PLATFORMS[self.toolkit.gpu]
        name, include = platform.tiny_file
        (folder / name).write_text(f"{include}\n{_TINY_KERNEL}\n")
        host = platform.host_flags(self.compiler)
        newest = Archs(arch for arch in self.archs if arch.base == list(self.archs)[-1].base)
        return [str(self.toolkit.compiler), "-c", name, "-o", "trial.o", *newest.flags, *host]

    def __str__(self) -> str:
        gpu = f"{self.toolkit.compiler.name} {self.toolkit.version} with " if self.toolkit else ""
        return f"{gpu}{self.compiler}"
