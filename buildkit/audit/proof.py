"""Prove that a staged package is what was asked for, before it is stored.

It holds what its recipe promises, it has code for every arch, it would load in any prefix, and a program links
against it. One error gives every failure. What cannot be checked on this machine is recorded, not assumed.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from ..model.arch import Archs
from ..model.arch_parser import parse_archs
from ..model.errors import ProofError
from ..model.recipe import Recipe, Spec
from ..model.target import Compiler, Toolkit
from .device import read_archs
from .link import LinkTest, missing_header
from .loader import DRIVER, check_loading, lay_out
from .runpath import RunPaths
from .survey import Survey, is_library, survey, walk
from .wheel import replace_members, unpack_binaries

_TOOLS = ("cuda-compiler", "host-compiler", "wheel-tools", "meson")


class Proof(msgspec.Struct, frozen=True):
    found_archs: Archs
    unproven: list[str]
    # Remarks that are no doubt, such as that 8.9 is served by code for 8.0.
    notes: list[str] = []
    # The asked archs that some kernel cannot run on, or that could not be checked.
    unproven_archs: Archs = msgspec.field(default_factory=Archs)


def prove(
    *,
    recipe: Recipe,
    spec: Spec,
    stage: Path,
    tree: Path,
    deps: Path,
    toolkit: Toolkit | None,
    outside: Sequence[Path],
    forbidden: Sequence[Path],
    compiler: Compiler | None,
    env: Mapping[str, str],
    prefix: Path | None,
) -> Proof:
    """Set the run paths of the stage, then prove it or raise ProofError.

    `deps` merges the run-time dependencies that go into the prefix. `outside` are the library folders of the
    machine's toolkit and of externals, and `forbidden` the cache and build folders. `toolkit` lends headers and stubs
    to the link test. `prefix` is set for a recipe that is not relocatable.
    """
    trial = _Trial(recipe, spec, stage, tree / "proof", deps, outside, [*forbidden, tree])
    trial.check_contents()
    trial.verdict()
    # A build tool is used where it lies in the cache, and the build that uses it is its test.
    if recipe.role in _TOOLS:
        return Proof(Archs(), [])
    shutil.rmtree(trial.scratch, ignore_errors=True)
    trial.scratch.mkdir(parents=True)
    try:
        roots = [trial.check_prefix([stage, deps, tree / "deps", *([prefix] if prefix else [])])]
        if recipe.wheel:
            roots.append(trial.check_wheels())
        if not recipe.role:
            trial.check_linking(compiler, toolkit, env)
            trial.check_archs(roots)
    finally:
        shutil.rmtree(trial.scratch, ignore_errors=True)
    trial.verdict()
    return Proof(trial.found, trial.unproven)


class _Trial:
    """The checks of one package, and what they have found so far."""

    def __init__(
        self,
        recipe: Recipe,
        spec: Spec,
        stage: Path,
        scratch: Path,
        deps: Path,
        outside: Sequence[Path],
        forbidden: Sequence[Path],
    ) -> None:
        self.recipe, self.spec, self.provides = recipe, spec, recipe.provides_for(spec)
        self.stage, self.scratch, self.deps = stage, scratch, deps
        self.outside, self.forbidden = outside, forbidden
        self.view = scratch / "prefix"
        self.libraries: list[str] = []
        self.absent: set[str] = set()
        self.loads = True
        self.found = Archs()
        self.problems: list[str] = []
        self.hints: list[str] = []
        self.unproven: list[str] = []

    def verdict(self) -> None:
        if self.problems:
            raise ProofError(
                f"{self.spec.name} {self.spec.version} failed its proof",
                details=[*self.problems, "Nothing was stored or installed."],
                hints=dict.fromkeys(self.hints),
            )

    def check_contents(self) -> None:
        provides, stage = self.provides, self.stage
        for name in provides.libraries:
            present = [path for path in (f"lib/lib{name}.so", f"lib/lib{name}.a") if (stage / path).is_file()]
            self.libraries += present[:1]
            if not present:
                self.problems.append(f"it has neither lib/lib{name}.so nor lib/lib{name}.a")
        programs = [f"bin/{name}" for name in provides.programs]
        for path in (*(f"include/{name}" for name in provides.headers), *programs, *provides.files):
            if not (stage / path).exists():
                self.problems.append(f"it has no {path}")
            elif path in programs and not os.access(stage / path, os.X_OK):
                self.problems.append(f"{path} is not executable")
        if self.recipe.wheel and not any(stage.glob("wheels/*.whl")):
            self.problems.append("the build made no wheel")
        # A recipe may exist only to require others.
        if not self.recipe.requires(self.spec) and not (stage.is_dir() and any(walk(stage))):
            self.problems.append("the build installed no file")

    def check_prefix(self, aliases: Sequence[Path]) -> Survey:
        files = survey(self.stage)
        theirs = [name for name, _ in walk(self.deps) if is_library(name)] if self.deps.is_dir() else []
        RunPaths(
            libraries=[*files.libraries, *theirs],
            aliases=aliases,
            forbidden=self.forbidden,
            outside=self.outside,
            vendor=self.spec.prebuilt,
        ).mend(files)
        lay_out(self.view, files, self.deps, theirs)
        self._check_loading(self.view, files)
        for name in (*self.libraries, *(f"bin/{program}" for program in self.provides.programs)):
            if self._real_name(name) in files.foreign:
                self.problems.append(f"{name} is built for another kind of CPU")
        return files

    def check_wheels(self) -> Survey:
        site = self.scratch / "site-packages"
        site.mkdir()
        wheels = sorted(self.stage.glob("wheels/*.whl"))
        for wheel in wheels:
            unpack_binaries(wheel, site)
        files = survey(site)
        sites = [Path(folder) for folder in self.spec.python.site_packages] if self.spec.python else []
        # torch loads its libraries and NVIDIA's before any extension, and `buildkit env` names the prefix's.
        supplied = [Path(self.spec.torch.root, "lib")] if self.spec.torch else []
        supplied += [folder for root in sites for glob in ("nvidia/*/lib", "*/lib") for folder in root.glob(glob)]
        supplied.append(self.deps / "lib")
        # pyenv's and conda's Pythons link each extension with a run path into themselves.
        pythons = [Path(self.spec.python.executable).resolve().parent.parent / "lib"] if self.spec.python else []
        changed = RunPaths(
            libraries=files.libraries,
            aliases=sites,
            forbidden=[*self.forbidden, *pythons],
            outside=self.outside,
            supplied=supplied,
            vendor=self.spec.prebuilt,
        ).mend(files)
        for wheel in wheels:
            replace_members(wheel, site, changed)
        self._check_loading(site, files, supplied)
        return files

    def _check_loading(self, root: Path, files: Survey, search: Sequence[Path] = ()) -> None:
        problems, absent = check_loading(root, files.dynamic, excused=[*DRIVER, *self.provides.needs], search=search)
        self.problems += problems
        self.absent |= absent
        if problems:
            self.loads = False
            self.hints.append("add the package that has the library to the recipe's `requires`, or install it")
        if others := sorted(name for name in absent if not any(fnmatchcase(name, glob) for glob in DRIVER)):
            self.unproven.append(f"that it loads: this machine has no {', '.join(others)}")

    def check_linking(self, compiler: Compiler | None, toolkit: Toolkit | None, env: Mapping[str, str]) -> None:
        # Only nvcc can read a .cuh file.
        headers = [self.stage / "include" / name for name in self.provides.headers if not name.endswith(".cuh")]
        if not (headers or self.libraries):
            return
        if compiler is None:
            self.unproven.append("that a program links against it: no C++ compiler was at hand")
            return
        test = LinkTest(compiler=compiler, toolkit=toolkit, folder=self.scratch / "link", env=env)
        folders = [self.stage / "include", self.deps / "include", *(lib.parent / "include" for lib in self.outside)]
        if headers and (complaint := test.include(headers, folders)):
            if self.spec.prebuilt and self.spec.gpu and (header := missing_header(complaint)):
                self.unproven.append(f"that its headers compile: this machine has no {header}")
            else:
                self.problems += ["a program cannot include its headers:", *(f"  {line}" for line in complaint)]
        if self.libraries and self.loads:
            libraries = [(self.view if is_library(name) else self.stage) / name for name in self.libraries]
            if complaint := test.link(libraries, [self.view / "lib", *self.outside], self.absent):
                self.problems += ["a program cannot link against it:", *(f"  {line}" for line in complaint)]
        if static := [name for name in self.libraries if not is_library(name)]:
            self.unproven.append(f"that every symbol of {', '.join(static)} resolves: it is static")

    def check_archs(self, roots: Sequence[Survey]) -> None:
        if not self.spec.gpu:
            return
        holders = self._holders(roots)
        self.found = Archs(arch for archs in holders.values() for arch in archs)
        wanted = self.spec.archs
        if not holders and wanted:
            if self.spec.prebuilt or self.provides.kernels is not None:
                self.unproven.append("its archs: it has no device code that buildkit can read")
            else:
                self.problems.append(f"it holds no device code at all, but {wanted} was asked for")
                self.hints.append("if it has no kernels of its own, say so with `kernels = []` in its `provides`")
        may_be_compatible = self.spec.prebuilt or self.provides.compatible
        for name, archs in holders.items():
            if may_be_compatible and (lacking := archs.cannot_run(wanted)):
                self.problems.append(f"{name} cannot run on {lacking}: it has code for {archs or 'no GPU'}")
                self.hints.append("choose a release that supports these GPUs, or leave them out of --arch")
            elif not may_be_compatible and (lacking := archs.lacks(wanted)):
                self.problems.append(f"{name} lacks {lacking}: it has code for {archs or 'no GPU'}")
                self.hints.append("the project may set its own arch list: pass ours in its way, or patch that out")

    def _holders(self, roots: Sequence[Survey]) -> dict[str, Archs]:
        """Return the archs of each thing that must serve the whole list."""
        if (names := self.recipe.read_archs(self.spec, self.stage)) is not None:
            return {"it": parse_archs(names)}
        paths = {name: files.root / name for files in roots for name in files.binaries}
        if (globs := self.provides.kernels) is not None:
            chosen = [name for name in paths if any(fnmatchcase(name, glob) for glob in globs)]
            together = Archs(arch for name in chosen for arch in read_archs(paths[name], label=name))
            return {", ".join(globs): together} if globs else {}
        if self.libraries and not self.recipe.wheel:
            named = [f"lib/lib{name}{suffix}" for name in self.provides.libraries for suffix in (".so", ".a")]
            paths = {name: self.stage / name for name in named if self._real_name(name) in paths}
        return {name: archs for name, path in paths.items() if (archs := read_archs(path, label=name))}

    def _real_name(self, name: str) -> str:
        return os.path.relpath((self.stage / name).resolve(), self.stage.resolve())
