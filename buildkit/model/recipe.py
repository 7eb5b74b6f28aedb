"""What a recipe is: facts in a pins.toml, and a short class for the steps."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from .arch import Archs
from .documents import read_document
from .pins import OptionValue, Pins
from .target import Gpu, Python, Torch
from .version import Version

if TYPE_CHECKING:
    from ..building.build import Build


class Provides(msgspec.Struct, frozen=True, kw_only=True):
    """What an install must hold. The proof checks each entry."""

    libraries: Sequence[str] = ()
    """Names as the linker takes them: `nccl` is lib/libnccl.so, or else lib/libnccl.a."""
    headers: Sequence[str] = ()
    """Paths under include/. A small C++ program includes them and links the libraries."""
    programs: Sequence[str] = ()
    """Names under bin/."""
    files: Sequence[str] = ()
    """Any other paths."""
    modules: Sequence[str] = ()
    """Python modules that must import once the wheels are installed. `module:name` must also be true."""
    kernels: Sequence[str] | None = None
    """Globs of the files that hold the archs between them, where not each library holds all. Empty: none do."""
    compatible: bool = False
    """Code that runs on each arch will do, as it does for a vendor's binaries."""
    env: Mapping[str, str] = {}
    """Variables for `buildkit env`. `{prefix}` stands for the prefix."""
    needs: Sequence[str] = ()
    """Globs of shared libraries that only the machine which runs the code has, as it has the driver."""


class Option(msgspec.Struct, frozen=True, kw_only=True):
    """A choice that users make with `-o RECIPE.NAME=VALUE`. The default's type is the option's type."""

    default: OptionValue
    help: str
    choices: Sequence[str] = ()


class Spec(msgspec.Struct, frozen=True, kw_only=True):
    """One release of a recipe, with everything that the request decided about it."""

    name: str
    version: Version
    options: Mapping[str, Any] = {}
    facts: Mapping[str, Any] = {}
    """The release's `facts` table."""
    cpu: str = "x86_64"
    """`x86_64`, `aarch64` (an Arm server) or `jetson`."""
    cuda: Version | None = None
    rocm: Version | None = None
    """The release aimed at. A recipe for CPU code has neither."""
    archs: Archs = msgspec.field(default_factory=Archs)
    prebuilt: bool = False
    python: Python | None = None
    """Set for recipes that build wheels or follow torch."""
    externals: Mapping[str, Path] = {}
    """The prefix of each `[external.NAME]`."""
    system_library: Callable[[str], Path | None] = lambda name: None
    """Find the machine's own `libNAME.so`."""

    @property
    def gpu(self) -> Gpu | None:
        return "cuda" if self.cuda else "rocm" if self.rocm else None

    @property
    def torch(self) -> Torch | None:
        return self.python.torch if self.python else None


class Recipe:
    """How to build one package. The first line of a subclass's docstring describes it to users."""

    name: str
    gpus: Sequence[Gpu] = ()
    """The kinds of GPU that it builds for. None means CPU code."""
    provides: Provides = Provides()
    options: Mapping[str, Option] = {}
    wheel: bool = False
    """It yields wheels for a Python environment."""
    torch: Literal["required", "optional", "unused"] = "unused"
    """Whether it builds against the user's torch, or only chooses its release by it where there is one."""
    relocatable: bool = True
    """If not, it is built for one prefix, which joins its key."""
    memory_per_job_mb: int = 500
    """The measured peak of one compiler."""
    arch_flags: Literal["enforce", "keep"] = "enforce"
    """Whether each call of nvcc or hipcc is made to compile for the archs asked for, or keeps the project's list."""
    replaces: bool = False
    """It takes the place of another plugin's recipe of the same name."""
    role: str = ""
    """How the core finds what it provisions: `cuda-compiler`, `host-compiler`, `wheel-tools` or `meson`.

    A toolkit on the machine that has all of its `provides` stands for a `cuda-part`, unless the request names the
    recipe that is the whole `cuda-toolkit`.
    """
    pins_file: str = "pins.toml"

    def requires(self, spec: Spec) -> list[str]:
        """Name what must be in the prefix at run time, as in `nccl>=2.27`."""
        return []

    def build_requires(self, spec: Spec) -> list[str]:
        """Name what only the build needs. The compilers come by themselves."""
        return []

    def provides_for(self, spec: Spec) -> Provides:
        """Return `provides`, or what takes its place for these options."""
        return self.provides

    def refusals(self, spec: Spec) -> list[str]:
        """Say why this cannot work, where a limit in pins.toml cannot say it."""
        return []

    def warnings(self, spec: Spec) -> list[str]:
        """Say what the user should know before the build."""
        return []

    def downloads(self, spec: Spec) -> list[str]:
        """Name what the build itself downloads, unpinned. Only then has it the network; offline it is refused."""
        return []

    def build(self, build: Build) -> None:
        """Turn `build.source` into files under `build.stage`."""
        raise NotImplementedError(f"the recipe {self.name} has no build method")

    def read_archs(self, spec: Spec, root: Path) -> Iterable[str] | None:
        """Return the archs that an install holds, if its kernels are not in ELF files. None leaves it to the proof."""
        return None

    @property
    def summary(self) -> str:
        return (self.__doc__ or "").strip().partition("\n")[0]

    @property
    def folder(self) -> Path:
        """Where its pins and patches are."""
        return Path(sys.modules[type(self).__module__].__file__ or ".").parent

    @functools.cached_property
    def pins(self) -> Pins:
        pins = read_document(self.folder / self.pins_file, Pins)
        for release in pins.releases:
            for index, source in enumerate(release.sources):
                if source.path:  # relative to the file, as in buildkit.toml
                    release.sources[index] = msgspec.structs.replace(source, path=str(self.folder / source.path))
        return pins
