"""The settings that a package is planned with: the command's, or those recorded in the manifest."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ..errors import NoPython, Refused, command_hint, suggest
from ..host.machine import Machine
from ..model.arch import Archs
from ..model.arch_parser import parse_archs
from ..model.pins import Stack, StackSet
from ..model.plan import Request, Target
from ..model.recipe import Recipe
from ..model.records import Asked, Package
from ..model.target import Gpu, Python
from ..model.version import Requirement, Version, canonical_name
from ..plugin.registry import Registry
from ..settings.asked import FROM_MANIFEST, edited_settings, is_from_project, settings_as_asked
from ..settings.load import Settings, overlaid
from ..settings.lockfile import Lock
from ..settings.tables import Adjustment
from ..settings.values import words
from ..toolchain.installed import PLATFORMS, InstalledToolchains
from .catalog import Answer, Catalog, Lookup, torch_environment
from .local import LocalFacts
from .target import choose_target, stack_set


class LacksAnswer(Exception):
    """Planning cannot go on until the look-ups in `Context.lacking` are answered."""


class Context(msgspec.Struct, kw_only=True, dict=True):
    request: Request
    settings: Settings
    catalog: Catalog
    plugins: Registry
    local: LocalFacts
    installed: Mapping[str, Package] = {}
    manifest: Mapping[str, Asked] = {}
    damaged: frozenset[str] = frozenset()
    lock: Lock | None = None
    pins_sources: bool = False
    """Look up any digest or commit that a table omits, as `buildkit lock` does."""
    for_any_machine: bool = False
    """Take no toolkit, compiler or library from this machine, as a lock file must."""
    lacking: list[Lookup] = []
    """Look-ups that the catalog cannot answer. All contexts of one attempt share this list."""

    @property
    def machine(self) -> Machine:
        return self.local.machine

    @functools.cached_property
    def toolchains(self) -> InstalledToolchains:
        return self.local.toolchains(self.settings)

    @functools.cached_property
    def registry(self) -> Registry:
        tools = (answer for answer in self.catalog.answers.values() if isinstance(answer, Recipe))
        return self.plugins.with_project(self.settings.project.corrected_recipes, [*self.request.recipes, *tools])

    def look_up(self, lookup: Lookup) -> Answer:
        """Return the catalog's answer, or else note the look-up and return None. A refusal is raised."""
        if repr(lookup) not in self.catalog.answers:
            self.lacking.append(lookup)
        elif isinstance(answer := self.catalog.answers[repr(lookup)], Refused):
            raise answer
        return self.catalog.answers.get(repr(lookup))

    def for_package(self, name: str) -> Context:
        """Return this context with the settings of a `[package.NAME]` table."""
        if not (table := self.table(name)).settings:
            return self
        settings = overlaid(self.settings, table.settings, where=table.where, folder=table.folder)
        return replace(self, settings=settings)

    def as_asked(self, name: str, *, with_tables: bool = False) -> Context:
        """Return the context that an installed package was requested in. `with_tables` keeps the current tables."""
        asked, project = self.manifest[name], self.settings.project
        same_project = with_tables or is_from_project(asked, name, project)
        direct = self.catalog.direct.get(name) if with_tables and self.table(name).has_source else asked.direct
        edits = edited_settings(asked, name, project)
        if name in self.request.entries:  # its flags are in the entry already
            edits = {key: value for key, value in edits.items() if self.settings.given_by.get(key) != f"--{key}"}
        config = {"stack": self.settings.stack} if same_project and self.request.upgrade else {}
        config |= {key: value for key, value in asked.config.items() if key not in edits}
        passed = words(edits["pass-env"] or []) if "pass-env" in edits else asked.passed
        entry = replace(
            asked, config=config, direct=direct, passed={k: v for k, v in asked.passed.items() if k in passed}
        )
        settings = settings_as_asked(self.settings, name, entry, project=project if same_project else None)
        if project.file and (stated := {key: value for key, value in edits.items() if value is not None}):
            settings = overlaid(settings, stated, where=str(project.file), folder=project.file.parent)
        recorded = [] if asked.bound is None else [Requirement(name, asked.bound)]
        return replace(
            self,
            settings=settings,
            request=replace(
                self.request,
                options={**asked.options, **self.request.options},
                ignore_limits=[*asked.ignore_limits, *self.request.ignore_limits],
            ),
            catalog=replace(
                self.catalog,
                named=[Requirement(name, asked.versions)],
                listed=self.catalog.listed if same_project else recorded,
                direct={name: direct} if direct else {},
            ),
            lock=self.lock if same_project else None,
        )

    def widened_for(self, dependent: Context, name: str) -> Context:
        """Widen an installed dependency's context just enough to cover a dependent's target."""
        mine, theirs, package = self.settings, dependent.settings, self.installed[name]
        config: dict[str, Any] = {"glibc": theirs.glibc, "stack": theirs.stack}
        recipe = self.registry.find(name) or Recipe()
        if package.gpu and (target := dependent.target):
            is_other = (package.gpu, Version(package.toolkit).major) != (target.gpu, target.version.major)
            if is_other or recipe.role.in_toolkit:
                mine = replace(mine, cuda_home=theirs.cuda_home, rocm_home=theirs.rocm_home)
                config[target.gpu] = target.full_version
            config["arch"] = str(
                Archs([*parse_archs(() if is_other else package.archs), *target.archs]).without_clashes()
            )
        if package.wheels and (python := dependent.python_for(recipe)):
            config |= {"python": (python.base or python.executable).replace("$", "$$"), "torch": theirs.torch}
        narrow = theirs.narrow_archs or (bool(package.gpu) and dependent.target.default_archs)
        mine = replace(mine, given_by=theirs.given_by | mine.given_by, narrow_archs=narrow)
        mine = replace(mine, project=replace(mine.project, stacks=mine.project.stacks | theirs.project.stacks))
        return replace(self, settings=overlaid(mine, config, where="what requires it", folder=Path("/")))

    @functools.cached_property
    def roots(self) -> list[Requirement]:
        """The packages named on the command line, or else in the project file, or else by the stack."""
        if self.request.again:
            return []
        if not self.catalog.named and not self.stack:
            raise Refused(
                "no package is named",
                hints=[
                    command_hint("name one, as in `{}`, or list `packages` in buildkit.toml", "install", "nccl"),
                    command_hint("`{}` lists them", "recipes"),
                ],
            )
        without = self.settings.without
        for name in (name for name in without if name not in self.stack_versions):
            where = self.settings.given_by["without"]
            if not self.stack:
                raise Refused(f"{where} leaves packages out of a stack, and none is named", hints=["add --stack NAME"])
            raise Refused(
                f"{where}: the stack {self.stack.name} has no {name}", hints=suggest(name, self.stack_versions)
            )
        return [*self.catalog.named] or [wanted for name, wanted in self.stack_versions.items() if name not in without]

    @functools.cached_property
    def stack(self) -> Stack | None:
        if not (name := self.settings.stack):
            return None
        stacks = {**self.registry.stacks, **self.settings.project.stacks}
        if name not in stacks:
            raise Refused(f"there is no stack named {name!r}", hints=suggest(name, stacks))
        return stacks[name]

    @functools.cached_property
    def stack_set(self) -> StackSet:
        if not self.stack:
            return StackSet(packages=[])
        if self.stack.sets and self.stack.sets[0].fits_any_target:
            return self.stack.sets[0]
        return stack_set(self.stack, self.target.gpu, self.target.version)

    @functools.cached_property
    def stack_versions(self) -> dict[str, Requirement]:
        """The stack's requirements. A version that the user names takes the place of the stack's."""
        listed = [*self.stack_set.packages, *self.stack_set.cpu_packages.get(self.machine.cpu, ())]
        pinned = {root.name for root in self.catalog.named if root.versions}
        return {
            wanted.name: Requirement(wanted.name)
            if wanted.name in pinned or self.table(wanted.name).version
            else wanted
            for wanted in map(Requirement.parse, listed)
        }

    @functools.cached_property
    def target(self) -> Target:
        gpus = [gpu for gpu in PLATFORMS if all(gpu in recipe.gpus for recipe in self._gpu_recipes)]
        return self._target_among(gpus or list(PLATFORMS))

    @functools.cached_property
    def _gpu_recipes(self) -> list[Recipe]:
        return [recipe for root in self.catalog.named if (recipe := self.registry.find(root.name)) and recipe.gpus]

    def _target_among(self, gpus: Sequence[Gpu]) -> Target:
        pythons = (self.for_package(r.name).python_for(r) for r in self._gpu_recipes if r.torch != "unused")
        torch = next((p.torch for p in pythons if p and p.torch and p.torch.gpu in gpus), None)
        return choose_target(
            self.settings,
            self.machine,
            self.toolchains,
            gpus=gpus,
            torch=torch,
            installed=self.installed,
            in_prefix={} if self.for_any_machine else self._toolkits_in_prefix(),
            stack=self.stack,
        )

    def cuda_target(self) -> Target | None:
        """Return the target of a build that calls nvcc. That call settles it on a machine that has ROCm too."""
        with suppress(Refused):
            if (target := self._target_among(["cuda"])).gpu == "cuda" and not target.archs.rocm:
                return target
        return None

    def _toolkits_in_prefix(self) -> dict[Gpu, Version]:
        """Return the toolkit that the prefix itself is, unless buildkit installed it and so may replace it."""
        found = {gpu: release for gpu in PLATFORMS if (release := PLATFORMS[gpu].release_in(self.settings.prefix))}
        recipes = filter(None, map(self.registry.find, self.local.names_in(self.settings.prefix) if found else ()))
        return {} if any(recipe.role.in_toolkit for recipe in recipes) else found

    @functools.cached_property
    def oldest_glibc(self) -> Version:
        return min(self.machine.glibc, Version(self.settings.glibc or self.machine.glibc.text))

    def upgrades(self, name: str) -> bool:
        return self.request.upgrade and not self.request.locked and any(r.name == name for r in self.request.again)

    def follows_ref(self, name: str) -> bool:
        """Tell whether a package's table, as the user wrote it, has a tag or a branch with no commit."""
        table, asked = self.table(name), self.manifest.get(name, Asked())
        return bool(table.git) and (not table.commit or (asked.looked_up and table.where.startswith(FROM_MANIFEST)))

    def chooses(self, name: str, dependent: str) -> bool:
        """Tell whether the user has a say on a dependency, now or when its dependent was installed."""
        project, before = self.settings.project, self.installed.get(dependent)
        required = [
            *self.catalog.named,
            *self.catalog.listed,
            *map(Requirement.parse, before.requires if before else ()),
        ]
        names = {*(wanted.name for wanted in required), *project.package, *project.recipes, *project.external}
        return name in names or any(canonical_name(key.partition(".")[0]) == name for key in self.request.options)

    def table(self, name: str) -> Adjustment:
        return self.settings.project.table(name)

    def options(self, name: str) -> Iterator[tuple[str, Any, str]]:
        """Yield (option, value, where) for a recipe, weakest first."""
        for of_stack in (self.stack_set.options, self.stack_set.cpu_options.get(self.machine.cpu, {})):
            for option, value in of_stack.get(name, {}).items():
                if value not in self.settings.without:  # or the option would bring that package back
                    yield option, value, f"the stack {self.settings.stack}"
        table = self.table(name)
        for option, value in table.options.items():
            yield option, value, f"{table.where}.options.{option}"
        for key, value in self.request.options.items():
            recipe, _, option = key.partition(".")
            if canonical_name(recipe) == name:
                yield option, value, f"-o {key}"

    def python_for(self, recipe: Recipe) -> Python | None:
        """Return the Python that a recipe builds for or follows, if any."""
        if not recipe.wheel and recipe.torch == "unused":
            return None
        try:
            python = self.settings.builds_in or self.local.python(self.settings.python)
        except NoPython:
            if recipe.wheel or recipe.torch == "required" or self.settings.python:
                raise
            return None
        if self.settings.torch and not self.settings.builds_in:
            found = self.look_up(torch_environment(self.settings, python, self.lock))
            if not isinstance(found, Python):
                raise LacksAnswer
            python = found
        if recipe.torch == "required" and not python.torch:
            raise Refused(
                f"{recipe.name} is built against torch, and {python.executable} has no torch",
                hints=["install torch there first, name another Python with --python, or build for one with --torch V"],
            )
        return python
