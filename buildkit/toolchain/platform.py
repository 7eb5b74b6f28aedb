"""The interface of a kind of GPU toolkit, implemented in cuda.py and rocm.py."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ..host.probes import Probes
from ..model.arch import Arch, Archs
from ..model.arch_parser import parse_archs
from ..model.plan import Step, Target
from ..model.recipe import Recipe, Role, Spec
from ..model.target import Compiler, Gpu, Toolkit
from ..model.version import Version

Variables = dict[str, str | Path]


class Platform(ABC):
    gpu: Gpu
    compiler_name: str
    home_variables: Sequence[str]
    """The variables that name a toolkit, the usual one first."""
    launched_home_variables: Sequence[str]
    """The home variables that point at the launcher's mirror. The compiler itself must not read them."""
    arch_variables: Sequence[str]
    """The variables in which users give an arch list."""
    make_arch_variable: str
    """The variable in which a declared Makefile gets the arch flags."""
    runtime_flags: Sequence[str]
    """What a host compiler needs for a program that calls the runtime."""
    can_be_provisioned: bool
    tiny_file: tuple[str, str]
    """The name and the first line of a file that shows whether the toolkit works."""

    def find(self, *, home: Path | None, environ: Mapping[str, str], probes: Probes) -> dict[str, Toolkit]:
        """Return the toolkits by how each was found, the machine's default first. With `home`, only that one."""
        found: dict[str, Toolkit] = {}
        for how, program in self._places(home, environ):
            toolkit = self.identify(program, probes)
            if toolkit and not any(toolkit.root.samefile(other.root) for other in found.values()):
                found[how] = toolkit
        return found

    def _places(self, home: Path | None, environ: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
        program = Path("bin", self.compiler_name)
        if home:
            yield f"{self.gpu}-home", home / program
            return
        for name in self.home_variables:
            if environ.get(name):
                yield name, Path(environ[name]).absolute() / program
        if on_path := shutil.which(self.compiler_name, path=environ.get("PATH")):
            yield f"{self.compiler_name} on PATH", Path(on_path).absolute()
        for pattern in (self.gpu, f"{self.gpu}-*"):
            for parent in ("/usr/local", "/opt"):
                for root in sorted(Path(parent).glob(pattern), reverse=True):
                    yield str(root), root / program

    @abstractmethod
    def identify(self, program: Path, probes: Probes) -> Toolkit | None:
        """Return the toolkit that a compiler belongs to, if it works."""

    @abstractmethod
    def release_in(self, folder: Path) -> Version | None:
        """Return the release whose run-time library a folder holds, as an image's toolkit does."""

    def updates_of(self, toolkit: Toolkit) -> list[str]:
        """Name the updates, as in `12.8.1`, that a toolkit may be."""
        return [".".join(map(str, toolkit.version.numbers[:3]))]

    def arch_group(self, name: str, version: Version, found: Toolkit | None) -> Archs:
        """Expand `all`, `all-major` or `common`."""
        archs = parse_archs(self.default_archs(version, ""))
        return Archs(arch for arch in archs if not self.arch_objection(arch, version, found))

    @abstractmethod
    def default_archs(self, version: Version, cpu: str) -> str:
        """Return the arch list of PyTorch's releases."""

    @abstractmethod
    def arch_objection(self, arch: Arch, version: Version, found: Toolkit | None) -> tuple[str, str] | None:
        """Say why a release cannot compile for an arch, and what to do."""

    def host_compiler_limit(self, version: Version, family: str) -> int | None:
        """Return the newest major of gcc or clang that a release takes."""
        return None

    def build_requires(self, recipe: Recipe, spec: Spec, with_role: Callable[[Role], list[Recipe]]) -> list[str]:
        """Name the parts of the toolkit that a build gets without asking."""
        return []

    def key_inputs(self, target: Target, dependencies: Sequence[Step]) -> dict[str, str]:
        """Key only the compiler, so that a found and a provisioned toolkit give the same key."""
        provisioned = (str(step.spec.version) for step in dependencies if step.role is Role.CUDA_COMPILER)
        return {self.compiler_name: next(provisioned, target.toolkit.identity if target.toolkit else "")}

    def assemble(self, target: Target, parts: Sequence[Step], view: Path, spare: Mapping[str, Path]) -> Toolkit | None:
        """Return the toolkit to build with. `view` holds the files of the provisioned `parts`.

        `spare` has the files of further parts, by their place in a toolkit.
        """
        return target.toolkit

    def launched(self, toolkit: Toolkit, home: Path) -> Toolkit:
        """Return the toolkit to name to a build. `home` mirrors it, with a compiler that goes through the launcher."""
        return toolkit

    @abstractmethod
    def variables(self, toolkit: Toolkit, compiler: Compiler, archs: Archs) -> Variables:
        """Return what every build gets."""

    def arch_environment(self, archs: Archs) -> dict[str, str]:
        """Return the arch list in each variable that torch or CMake reads."""
        return {self.arch_variables[0]: archs.torch}

    def python_variables(self, toolkit: Toolkit) -> Variables:
        """Return what setuptools and torch's extension builder read besides."""
        return {}

    @abstractmethod
    def cmake_defines(self, toolkit: Toolkit, compiler: Compiler) -> Variables:
        """Return the CMake variables that select the toolkit."""

    @abstractmethod
    def cmake_archs(self, archs: Archs) -> Variables:
        """Return the arch list under each name that CMake projects read."""

    def cmake_prefixes(self, toolkit: Toolkit) -> list[Path]:
        return []

    def host_flags(self, compiler: Compiler) -> list[str]:
        return []
