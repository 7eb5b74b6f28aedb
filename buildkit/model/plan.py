"""A request, and the plan that the resolver makes of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from .arch import Archs
from .pins import Source, SystemNeed
from .recipe import Recipe, Spec
from .target import Compiler, Gpu, Toolkit
from .version import Version

TOOLKIT_ROLES = ("cuda-compiler", "cuda-part")


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """What one command asks for, beyond the settings."""

    specs: Sequence[str] = ()
    options: Mapping[str, Any] = {}
    """By `RECIPE.OPTION`."""
    ignore_limits: Sequence[str] = ()
    locked: bool = False
    force: bool = False
    push: bool = False
    no_build: bool = False


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """The GPU release and archs of a plan, and where each came from."""

    gpu: Gpu
    version: Version
    version_from: str
    archs: Archs
    archs_from: str
    default_archs: bool
    """Nobody chose these archs, so a recipe may leave out, aloud, those that it cannot serve."""
    toolkit: Toolkit | None
    """The machine's toolkit of this release."""

    def __str__(self) -> str:
        return f"{'CUDA' if self.gpu == 'cuda' else 'ROCm'} {self.version}"


class Step(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """One package of a plan. Steps compare by identity."""

    spec: Spec
    key: str
    inputs: dict[str, str]
    recipe: Recipe | None = None
    """None for a package that stays as the prefix has it."""
    role: str = ""
    sources: Sequence[Source] = ()
    patches: Sequence[Path] = ()
    system: Sequence[SystemNeed] = ()
    env: Mapping[str, str] = {}
    secrets: Mapping[str, str] = {}
    """The texts in `env` that must be neither shown nor stored, each with its variable."""
    network: bool = False
    keep_arch_flags: bool = False
    exclude: Sequence[str] = ()
    """Globs left out of a `path` source."""
    folder: str = ""
    """The digest of that folder, as it was planned."""
    as_dependency: str = ""
    """What the keys of its dependents hold of it: its key, and with that all that it requires."""
    requirements: Sequence[str] = ()
    requires: Sequence[Step] = ()
    build_requires: Sequence[Step] = ()
    compiler: Compiler | Step | None = None
    """The machine's host compiler, or the step that provisions one."""
    outside: Mapping[str, Path] = {}
    """What meets run-time requirements outside the prefix: `cuda` or `rocm`, and externals by name."""
    build_outside: Mapping[str, Path] = {}

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def needs(self) -> list[Step]:
        """The steps that must be done before this one can build."""
        return [*self.requires, *self.build_requires, *([self.compiler] if isinstance(self.compiler, Step) else [])]

    @property
    def archs(self) -> list[str]:
        """The archs that it is asked for. The toolkit's own parts serve all."""
        return [] if self.role in TOOLKIT_ROLES else self.spec.archs.names

    def __str__(self) -> str:
        return f"{self.name} {self.spec.version}"

    __repr__ = __str__


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    steps: Sequence[Step]
    """Every step, each after those that it needs."""
    installed: Sequence[Step]
    """Those that go into the prefix. The rest serve builds and stay in the cache."""
    requested: Sequence[str]
    """The requirements that the user gave."""
    named: frozenset[str]
    """The names in `requested`."""
    target: Target | None
    warnings: Sequence[str]


def closure(steps: Iterable[Step], edges: Callable[[Step], Iterable[Step]] = lambda step: step.requires) -> list[Step]:
    """Return the steps and all that they reach, by default through run-time requirements."""
    found = dict.fromkeys(steps)
    waiting = list(found)
    while waiting:
        for step in edges(waiting.pop()):
            if step not in found:
                found[step] = None
                waiting.append(step)
    return list(found)
