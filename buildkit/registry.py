"""Load the plugins of one run and gather what they offer. A broken plugin costs one warning."""

from __future__ import annotations

import functools
import importlib.metadata
from collections.abc import Iterator, Sequence
from typing import Any

import pluggy

from . import hooks
from .model.errors import Refused, suggest
from .model.pins import Stack
from .model.plugin_types import Origin, Remote
from .model.recipe import Recipe
from .model.report import Reporter
from .model.version import NAME, canonical_name


class Registry:
    """The recipes, origins, remotes and stacks of all plugins."""

    def __init__(self, *, disabled: Sequence[str], reporter: Reporter) -> None:
        self._reporter = reporter
        self._manager = pluggy.PluginManager("buildkit")
        self._manager.add_hookspecs(hooks)
        self.broken: dict[str, str] = {}
        """Why each plugin that failed did so."""
        distribution = functools.cache(lambda dist: canonical_name(dist.name))
        for entry in importlib.metadata.entry_points(group="buildkit"):
            # pluggy would skip a second plugin of one name in silence.
            name = f"{distribution(entry.dist)}:{canonical_name(entry.name)}"
            if {name, *name.split(":")}.isdisjoint(disabled):
                self._register(name, entry)
        self._recipes: dict[str, list[tuple[str, Recipe]]] = {}
        for plugin, recipe in self._gather("buildkit_recipes", Recipe):
            self.add_recipe(recipe, by=plugin)

    @property
    def plugins(self) -> list[str]:
        return [name for name, _ in self._manager.list_name_plugin()]

    @property
    def recipe_names(self) -> list[str]:
        return sorted(self._recipes)

    def add_recipe(self, recipe: Recipe, *, by: str) -> None:
        self._recipes.setdefault(recipe.name, []).append((by, recipe))

    def has_recipe(self, name: str) -> bool:
        return name in self._recipes

    def recipe(self, name: str) -> Recipe:
        offers = self._recipes.get(name)
        if not offers:
            raise Refused(
                f"there is no recipe named {name!r}",
                details=[f"the plugin {plugin} did not load: {why}" for plugin, why in self.broken.items()],
                hints=suggest(name, self._recipes),
            )
        offers = [offer for offer in offers if offer[1].replaces] or offers
        if len(offers) > 1:
            raise Refused(
                f"{' and '.join(by for by, _ in offers)} each have a recipe named {name!r}",
                hints=[
                    f"to adjust a recipe from buildkit.toml, use [package.{name}]",
                    "or set `replaces` to true in one of them, or name a plugin in the setting disable-plugins",
                ],
            )
        return offers[0][1]

    def with_role(self, role: str) -> list[str]:
        """Name the recipes that the core provisions for a purpose."""
        return [name for name, offers in self._recipes.items() if any(recipe.role == role for _, recipe in offers)]

    @functools.cached_property
    def origins(self) -> dict[str, Origin]:
        return {origin.name: origin for _, origin in self._gather("buildkit_origins", Origin)}

    @functools.cached_property
    def remotes(self) -> list[type[Remote]]:
        return [kind for _, kind in self._gather("buildkit_remotes", type)]

    @functools.cached_property
    def stacks(self) -> dict[str, Stack]:
        return {stack.name: stack for _, stack in self._gather("buildkit_stacks", Stack)}

    def _register(self, name: str, entry: importlib.metadata.EntryPoint) -> None:
        try:
            self._manager.register(entry.load(), name)
            self._manager.check_pending()
        except Exception as error:
            if self._manager.has_plugin(name):
                self._manager.unregister(name=name)
            self._blame(name, error)

    def _gather(self, hook: str, kind: type) -> Iterator[tuple[str, Any]]:
        """Call each implementation by itself, so that one's failure does not hide the others' results."""
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            try:
                offered = list(implementation.function())
                for item in offered:
                    if not isinstance(item, kind):
                        raise TypeError(f"{hook} returned {item!r}, which is no {kind.__name__}")
                    if isinstance(item, Recipe | Origin) and not NAME.fullmatch(item.name):
                        raise ValueError(f"the name {item.name!r} is not lower-case letters, digits and dashes")
            except Exception as error:
                self._blame(implementation.plugin_name, error)
            else:
                yield from ((implementation.plugin_name, item) for item in offered)

    def _blame(self, plugin: str, error: Exception) -> None:
        if plugin not in self.broken:
            self.broken[plugin] = f"{type(error).__name__}: {error}"
            self._reporter.warn(
                f"the plugin {plugin} is broken ({self.broken[plugin]}); the setting disable-plugins leaves it out"
            )
