"""A request, and the plan that the resolver makes of it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .arch import Archs
from .arch_parser import parse_archs
from .pins import Resource, Source, SystemNeed
from .recipe import Provides, Recipe, Role, Spec
from .records import Asked, Package
from .resource import Wanted
from .target import LABELS, Compiler, Gpu, Toolkit
from .version import Requirement, Version

T = TypeVar("T")


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """What one command asks for, beyond the settings."""

    specs: Sequence[str] = ()
    files: Sequence[Path] = ()
    """Those of `-r`."""
    located: Mapping[str, dict[str, Any]] = {}
    """By direct SPEC, the source that those files fix for it, as the keys of a table."""
    options: Mapping[str, Any] = {}
    """By `RECIPE.OPTION`."""
    ignore_limits: Sequence[str] = ()
    locked: bool = False
    force: bool = False
    push: bool = False
    no_build: bool = False
    keep_going: bool = False
    again: Sequence[Requirement] = ()
    """Installed packages to plan again from the manifest, instead of `specs`."""
    upgrade: bool = False
    """The packages of `again` take their newest versions."""
    may_stay: bool = False
    """A package of `again` that cannot be planned is left as it is, with a warning."""
    entries: Mapping[str, Asked] = {}
    """Manifest entries that the command overrides."""
    recipes: Sequence[Recipe] = ()
    """Extra recipes that the command defines."""


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """The CUDA or ROCm version and the archs of a plan, and where each came from."""

    gpu: Gpu
    version: Version
    update: str = ""
    """As in `12.8.1`, if the request names one."""
    version_from: str
    archs: Archs
    archs_from: str
    default_archs: bool
    """The archs are defaults, so a recipe may drop unsupported ones with a warning."""
    toolkit: Toolkit | None
    """The machine's toolkit of this version, if it has one."""

    @property
    def label(self) -> str:
        return LABELS[self.gpu]

    @property
    def full_version(self) -> str:
        return self.update or str(self.version)

    def __str__(self) -> str:
        return f"{self.label} {self.full_version}"


class Step(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """One package of a plan: Kept or Buildable. Steps compare by identity."""

    spec: Spec
    inputs: dict[str, str] = {}
    key: str = ""
    as_dependency: str = ""
    """A digest of its key and its dependencies' keys."""
    role: Role
    requirements: Sequence[str]
    requires: Sequence[Step] = ()
    externals: Mapping[str, Path] = {}
    """The prefixes of its external run-time dependencies."""
    toolkit: Toolkit | None = None
    """The machine's toolkit, if that provides a run-time dependency."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def dependencies(self) -> list[Step]:
        """The steps that must be done before this one can build."""
        return list(self.requires)

    @property
    def outside(self) -> dict[str, str]:
        """The folders outside the prefix that it relies on, as a receipt holds them."""
        toolkit: dict[str, Path] = {self.toolkit.gpu: self.toolkit.root} if self.toolkit else {}
        return {name: str(root) for name, root in {**toolkit, **self.externals}.items()}

    def as_built(self, package: Package) -> Step:
        """Return the step with what the build of its package revealed of its target."""
        return self

    @property
    def archs(self) -> list[str]:
        return self.spec.archs.names

    def __str__(self) -> str:
        return f"{self.name} {self.spec.version}"

    __repr__ = __str__


class Kept(Step, frozen=True, kw_only=True, eq=False):
    """An installed dependency that stays unchanged. Its recipe may be unavailable."""

    package: Package

    @classmethod
    def of(cls, package: Package, role: Role = Role.PACKAGE) -> Kept:
        version, archs = Version(package.version), parse_archs(package.archs)
        spec = Spec(name=package.name, version=version, archs=archs, prebuilt=package.prebuilt)
        return cls(
            spec=spec, inputs=package.inputs, key=package.key, role=role, requirements=package.requires, package=package
        )


class Buildable(Step, frozen=True, kw_only=True, eq=False):
    """A release, with everything needed to build it on a cache miss."""

    recipe: Recipe
    target: Target | None
    glibc: str
    """The minimum glibc version, if one was requested."""
    sources: Sequence[Source]
    sources_for_any_cpu: Sequence[Source]
    folder_digest: str
    """Of a `path` source, as it was planned."""
    exclude: Sequence[str]
    license: str
    patches: Sequence[tuple[Path, str]]
    """Each with its digest."""
    resources: Sequence[Resource]
    """The entries that give its build something else than it asks for."""
    resource_pins: Mapping[Wanted, str] = {}
    """The digests and commits that entries fix. Like those of a lock, they are conditions and not in the key."""
    system: Sequence[SystemNeed]
    env: Mapping[str, str]
    passed: Sequence[str]
    """The names in `env` that `pass-env` took from the user's environment."""
    secrets: Mapping[str, str]
    """Values that must be neither shown nor stored, each with where it came from."""
    network: bool
    keep_arch_flags: bool
    args: Sequence[str]
    """The project's extra arguments for the build system."""
    subdir: str
    memory_per_job_mb: int
    compiler: Compiler | None
    """The machine's host compiler, unless nothing is compiled or one is among `build_requires`."""
    build_requires: Sequence[Step] = ()
    build_externals: Mapping[str, Path] = {}
    torch_parts: Sequence[Path] = ()
    """The dist-info of each of torch's wheels that completes its toolkit."""
    spare_target: Callable[[], Target | None] | None = None
    """For a table that names no GPU: gives the target that counts if its build calls nvcc after all."""

    def as_cuda_build(self) -> Buildable:
        if not (target := self.spare_target and self.spare_target()):
            return self
        spec = msgspec.structs.replace(self.spec, cuda=target.version, archs=target.archs)
        return msgspec.structs.replace(self, spec=spec, target=target, toolkit=target.toolkit)

    def as_built(self, package: Package) -> Buildable:
        return self.as_cuda_build() if package.gpu and not self.spec.gpu else self

    @property
    def dependencies(self) -> list[Step]:
        return [*self.requires, *self.build_requires]

    @property
    def provides(self) -> Provides:
        return self.recipe.provides_for(self.spec)

    @property
    def is_project(self) -> bool:
        return self.role is Role.PROJECT

    @property
    def provisioned_compiler(self) -> Step | None:
        tools = () if self.compiler or self.spec.prebuilt else self.build_requires
        return next((tool for tool in tools if tool.role is Role.HOST_COMPILER), None)


class Action(str, enum.Enum):
    """Where a step's files come from."""

    KEEP = "keep"
    CACHE = "cache"
    REMOTE = "remote"
    BUILD = "build"


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    steps: Sequence[Step]
    """Every step, dependencies first."""
    installed: Sequence[Step]
    """The steps that go into the prefix. The rest are build dependencies and stay in the cache."""
    requested: Sequence[str]
    """The requirements that the user gave."""
    named: frozenset[str]
    """The names in `requested`."""
    target: Target | None
    warnings: Sequence[str]
    manifest: Mapping[str, Asked] = {}
    """The manifest entry of each Buildable step in `installed`."""
    other_pythons: Mapping[str, Sequence[str]] = {}
    """By package, the additional interpreters that its table names."""
    held_back: Sequence[str] = ()
    """For an upgrade: each newer release that was not taken, with the reason."""


def closure(nodes: Iterable[T], edges: Callable[[T], Iterable[T]] = attrgetter("requires")) -> list[T]:
    """Return the nodes and all that they reach, by default through run-time requirements."""
    found = dict.fromkeys(nodes)
    waiting = list(found)
    while waiting:
        for node in edges(waiting.pop()):
            if node not in found:
                found[node] = None
                waiting.append(node)
    return list(found)


def buildable(steps: Iterable[Step]) -> list[Buildable]:
    return [step for step in steps if isinstance(step, Buildable)]
