"""The object that a recipe builds with. Each step passes on the archs, compilers, launcher, jobs and dependencies."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from ..model.errors import BuildError
from ..model.recipe import Spec
from ..model.target import Compiler, Toolkit
from .tree import BuildTree

Text = str | os.PathLike[str]
Value = Text | int | bool


class Runner(Protocol):
    """Runs one package's commands, with a log and a share of the machine."""

    @property
    def jobs(self) -> int:
        """The most compilers that this package may run at once."""

    def wrap(self, compiler: Path) -> Path:
        """Return a program of the same name that calls the compiler through the compile cache and the job pool."""

    @property
    def launcher(self) -> Path | None:
        """A program to put before a compiler's command line, to the same effect."""

    def run(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> None:
        """Run a command to its end, or raise BuildError."""


class Build:
    """One build of one package. No step goes through a shell."""

    def __init__(
        self,
        *,
        spec: Spec,
        tree: BuildTree,
        deps: Callable[[], Path],
        source_name: str,
        prefix: Path | None,
        toolkit: Toolkit | None,
        compiler: Compiler | None,
        env: Mapping[str, str],
        runner: Runner,
        has_old_output: bool = False,
    ) -> None:
        self.spec = spec
        self.archs = spec.archs
        self.options = spec.options
        self.source_name = source_name
        """Which of the release's alternative sources was fetched."""
        self.source = tree.source
        """The unpacked and patched source."""
        self.work = tree.work
        """A folder for intermediate files."""
        self.stage = tree.stage
        """Where the result goes, laid out as a prefix."""
        self.prefix = prefix or self.stage
        """The prefix to configure for: the stage, unless the recipe is not relocatable."""
        self._tree = tree
        self._deps = deps
        self._toolkit = toolkit
        self._compiler = compiler
        self._env = env
        self._runner = runner
        self._has_old_output = has_old_output

    @property
    def deps(self) -> Path:
        """One prefix that holds every dependency but the toolkit's parts and the externals."""
        return self._deps()

    @property
    def cuda(self) -> Toolkit:
        """The CUDA toolkit, with every part that the recipe requires."""
        return self._toolkit_for("cuda")

    @property
    def rocm(self) -> Toolkit:
        return self._toolkit_for("rocm")

    @property
    def cc(self) -> Path:
        return self._host.cc

    @property
    def cxx(self) -> Path:
        return self._host.cxx

    @property
    def jobs(self) -> int:
        """For tools that cannot share the job pool."""
        return self._runner.jobs

    def cached(self, compiler: Path) -> Path:
        """Return a stand-in for a compiler that goes through the compile cache, for tools that take one path."""
        return self._runner.wrap(compiler)

    def run(self, *argv: Text, cwd: Path | None = None, env: Mapping[str, Text] | None = None) -> None:
        """Run a program, by default in the source folder."""
        self._deps()
        extra = {name: os.fspath(value) for name, value in (env or {}).items()}
        self._runner.run([os.fspath(arg) for arg in argv], cwd=cwd or self.source, env={**self._env, **extra})

    def cmake(
        self,
        *args: Text,
        defines: Mapping[str, Value] | None = None,
        targets: Sequence[str] = (),
        source: Path | None = None,
        install: bool = True,
        env: Mapping[str, Text] | None = None,
    ) -> None:
        """Configure for Ninja, build the targets (by default all) and install."""
        settings = {"CMAKE_INSTALL_PREFIX": self.prefix, **self._cmake_defines(), **(defines or {})}
        flags = [f"-D{name}={_spell(value, 'ON', 'OFF')}" for name, value in settings.items()]
        folders = ("-S", source or self.source, "-B", self.work)
        self.run("cmake", "-G", "Ninja", *folders, *flags, *args, env=env)
        self.run("ninja", "-C", self.work, *targets, env=env)
        if install:
            self.run("cmake", "--install", self.work, env={**self._destination(), **(env or {})})

    def make(self, *args: str, variables: Mapping[str, Value] | None = None, cwd: Path | None = None) -> None:
        """Run make with targets or options. CC, CXX and NVCC or HIPCC name the cached compilers."""
        settings = {**self._compilers(), **(variables or {})}
        # make would expand a dollar sign, and a value is text.
        assignments = [f"{name}={_spell(value, '1', '0').replace('$', '$$')}" for name, value in settings.items()]
        self.run("make", *args, *assignments, cwd=cwd)

    def autotools(
        self,
        *args: Text,
        script: str = "configure",
        targets: Sequence[str] = (),
        install: Sequence[str] = ("install",),
        env: Mapping[str, Text] | None = None,
    ) -> None:
        """Run the configure script in the source folder, then make, then the `install` targets."""
        env = {**self._compilers(), **(env or {})}
        self.run(self.source / script, f"--prefix={self.prefix}", f"--libdir={self.prefix / 'lib'}", *args, env=env)
        self.run("make", *targets, env=env)
        self.run("make", *install, *(f"{name}={value}" for name, value in self._destination().items()), env=env)

    def meson(self, *args: Text) -> None:
        """Set up, compile and install. The recipe names `meson` in its `build_requires`."""
        layout = (f"--prefix={self.prefix}", "--libdir=lib", "--buildtype=release", "--wrap-mode=nodownload")
        self.run("meson", "setup", *layout, *args, self.work, env=self._compilers())
        self.run("ninja", "-C", self.work)
        self.run("meson", "install", "-C", self.work, "--no-rebuild", env=self._destination())

    def wheel(
        self,
        *,
        source: Path | None = None,
        env: Mapping[str, Text] | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        """Build a wheel with the user's Python and torch. `settings` go to the project's build backend."""
        from .wheel import build_wheel

        build_wheel(self, source=source or self.source, env=env or {}, settings=settings or {})

    def python(self, *argv: Text, cwd: Path | None = None, env: Mapping[str, Text] | None = None) -> None:
        """Run the user's Python with the build tools and the cached compilers."""
        from .wheel import python_environment

        if self.spec.python is None:
            raise BuildError(f"{self.spec.name} asks for the user's Python, but does not set `wheel`")
        self.run(self.spec.python.executable, *argv, cwd=cwd, env=python_environment(self, env or {}))

    def copy(self, *patterns: str, into: str = "", source: Path | None = None) -> None:
        """Copy the files and folders that match each glob into a folder of the stage. Links stay links."""
        root = source or self.source
        folder = self.stage / into
        folder.mkdir(parents=True, exist_ok=True)
        for pattern in patterns:
            found = sorted(root.glob(pattern))
            if not found:
                raise BuildError(f"{self.spec.name}: nothing in {root} matches {pattern!r}")
            for path in found:
                _merge(path, folder / path.name)

    @property
    def _host(self) -> Compiler:
        if self._compiler is None:
            raise BuildError(f"{self.spec.name} asks for a compiler, but its source is marked as prebuilt")
        return self._compiler

    def _toolkit_for(self, gpu: str) -> Toolkit:
        if self._toolkit is None or self._toolkit.gpu != gpu:
            raise BuildError(f"{self.spec.name} asks for a {gpu} toolkit, but this build has none")
        return self._toolkit

    def _compilers(self) -> dict[str, Path]:
        compilers = {"CC": self.cc, "CXX": self.cxx}
        if self._toolkit:
            compilers[self._toolkit.compiler.name.upper()] = self._toolkit.compiler
        return {name: self.cached(path) for name, path in compilers.items()}

    def _destination(self) -> dict[str, Path]:
        """Where a build for a fixed prefix installs. Its files move to the stage afterwards."""
        return {} if self.prefix == self.stage else {"DESTDIR": self._tree.destdir}

    def _cmake_defines(self) -> dict[str, Value]:
        defines: dict[str, Value] = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_INSTALL_LIBDIR": "lib",
            "CMAKE_POSITION_INDEPENDENT_CODE": True,
            "CMAKE_C_COMPILER": self.cc,
            "CMAKE_CXX_COMPILER": self.cxx,
        }
        if launcher := self._runner.launcher:
            defines |= {f"CMAKE_{language}_COMPILER_LAUNCHER": launcher for language in ("C", "CXX", "CUDA", "HIP")}
        if self.spec.cuda and self._toolkit:
            defines |= {
                "CMAKE_CUDA_COMPILER": self.cuda.compiler,
                "CMAKE_CUDA_HOST_COMPILER": self.cxx,
                "CMAKE_CUDA_ARCHITECTURES": self.archs.cmake,
                "CUDAToolkit_ROOT": self.cuda.root,
            }
        if self.spec.rocm:
            defines |= dict.fromkeys(("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS"), self.archs.cmake)
            # HIP's own CMake files ask for a version that CMake 4 refuses.
            defines["CMAKE_POLICY_VERSION_MINIMUM"] = "3.5"
            if self._toolkit and self._toolkit.clang:
                defines["CMAKE_HIP_COMPILER"] = self._toolkit.clang
            # Debian's clang finds its ROCm only by the flags that hipcc adds.
            if self._toolkit and (bitcode := self.rocm.lib / "amdgcn/bitcode").is_dir():
                found_by = f"--rocm-path={self.rocm.root} --hip-version={self.rocm.version}"
                defines["CMAKE_HIP_FLAGS_INIT"] = f"{found_by} --hip-device-lib-path={bitcode}"
        return defines


def _spell(value: Value, true: str, false: str) -> str:
    return (true if value else false) if isinstance(value, bool) else str(value)


def _merge(source: Path, target: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        target.mkdir(exist_ok=True)
        for child in source.iterdir():
            _merge(child, target / child.name)
    else:
        target.unlink(missing_ok=True)
        shutil.copy(source, target, follow_symlinks=False)
