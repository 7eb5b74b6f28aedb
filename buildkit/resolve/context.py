"""What one resolution knows: the request, the recipes, the machine, the prefix, and the target that follows."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from ..host.machine import Machine
from ..model.errors import Refused, suggest
from ..model.pins import Stack, StackSet
from ..model.plan import Request, Target
from ..model.recipe import Recipe
from ..model.records import Package
from ..model.target import Gpu, Python
from ..model.version import Requirement
from ..registry import Registry
from ..settings import values
from ..settings.load import Settings
from ..settings.lockfile import Lock, LockedFile, lock_path
from ..settings.project import Adjustment
from .releases import LookUp, Pinner, portable
from .target import choose_target, stack_set


class Context:
    """With `bare`, plan as for a machine that has no toolkit, compiler or library, as a lock file must."""

    def __init__(
        self,
        request: Request,
        *,
        settings: Settings,
        registry: Registry,
        machine: Machine,
        installed: Mapping[str, Package],
        damaged: frozenset[str] = frozenset(),
        lock: Lock | None = None,
        pinner: LookUp | None = None,
        bare: bool = False,
    ) -> None:
        self.request = request
        self.settings = settings
        self.registry = registry
        self.machine = machine
        self.installed = installed
        self.damaged = damaged
        self.lock = lock
        self.pinner: Pinner = self._digest
        self._look_up = pinner
        self.bare = bare
        self._named = [
            Requirement.parse(text) for text in values.requirements(list(request.specs)) or settings.project.packages
        ]

    @functools.cached_property
    def roots(self) -> list[Requirement]:
        """The packages named on the command line, or else in the project file, or else by the stack."""
        if not self._named and not self.stack:
            raise Refused(
                "no package is named",
                hints=[
                    "name one, as in `buildkit install nccl`, or list `packages` in buildkit.toml",
                    "`buildkit recipes` lists them",
                ],
            )
        return self._named or list(self.stack_pins.values())

    @functools.cached_property
    def stack(self) -> Stack | None:
        if not self.settings.stack:
            return None
        stacks = {**self.registry.stacks, **self.settings.project.stacks}
        if self.settings.stack not in stacks:
            raise Refused(
                f"there is no stack named {self.settings.stack!r}", hints=suggest(self.settings.stack, stacks)
            )
        return stacks[self.settings.stack]

    @functools.cached_property
    def stack_set(self) -> StackSet:
        if not self.stack:
            return StackSet(packages=[])
        if self.stack.sets and not (self.stack.sets[0].cuda or self.stack.sets[0].rocm):
            return self.stack.sets[0]
        return stack_set(self.stack, self.target.gpu, self.target.version)

    @functools.cached_property
    def stack_pins(self) -> dict[str, Requirement]:
        """The stack's requirements. A version that the user names takes the place of the stack's."""
        listed = [*self.stack_set.packages, *self.stack_set.cpu_packages.get(self.machine.cpu, ())]
        pins = {pin.name: pin for pin in map(Requirement.parse, listed)}
        chosen = {root.name for root in self._named if root.versions}
        return {
            name: Requirement(name) if name in chosen or self.adjustment(name).version else pin
            for name, pin in pins.items()
        }

    @functools.cached_property
    def target(self) -> Target:
        recipes = [self.registry.recipe(root.name) for root in self._named if self.registry.has_recipe(root.name)]
        kinds: tuple[Gpu, ...] = ("cuda", "rocm")
        gpus = [gpu for gpu in kinds if all(gpu in recipe.gpus for recipe in recipes if recipe.gpus)] or kinds
        pythons = (self.python_for(recipe) for recipe in recipes if recipe.torch != "unused" and recipe.gpus)
        torches = (python.torch for python in pythons if python and python.torch)
        torch = next((torch for torch in torches if any(getattr(torch, gpu) for gpu in gpus)), None)
        return choose_target(
            self.settings, self.machine, gpus=gpus, torch=torch, installed=self.installed, stack=self.stack
        )

    def adjustment(self, name: str) -> Adjustment:
        project = self.settings.project
        return project.package.get(name) or project.recipes.get(name) or Adjustment()

    def python_for(self, recipe: Recipe) -> Python | None:
        """Return the Python that a recipe builds for or follows, if any."""
        if not recipe.wheel and recipe.torch == "unused":
            return None
        try:
            python = self.machine.python
        except Refused:
            if recipe.wheel or recipe.torch == "required" or self.settings.python:
                raise
            return None
        if recipe.torch == "required" and not python.torch:
            raise Refused(
                f"{recipe.name} is built against torch, and {python.executable} has no torch",
                hints=["install torch there first (buildkit never does), or name another Python with --python"],
            )
        return python

    def _digest(self, name: str, table: Adjustment) -> str:
        locked = self._locked_file(name, table)
        if self._look_up:
            return self._look_up(name, table, locked)
        return locked.digest if locked else ""

    def _locked_file(self, name: str, table: Adjustment) -> LockedFile | None:
        """Return what was locked for a table's source, if both its place and its version are still the same."""
        if not self.lock:
            return None
        from .locators import locator

        url = table.git or table.url[0]
        place = locator(url, lock_path(self.settings.project.file).parent, git=bool(table.git))
        releases = self.registry.recipe(name).pins.releases
        versions = {
            table.version,
            *(r.version for r in releases if not table.version or r.matches(f"=={table.version}")),
        }
        packages = (p for p in self.lock.packages if p.name == name and p.version in versions)
        return next((f for p in packages for f in p.files if f.is_at(portable(url), table.tag, place)), None)
