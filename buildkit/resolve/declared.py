"""Recipes that a project declares in buildkit.toml, with no Python."""

from __future__ import annotations

import glob
from typing import TYPE_CHECKING

from ..model.pins import Pins, Release, Requires, Source, SystemNeed
from ..model.recipe import Provides, Recipe
from ..settings.project import Declaration
from ..toolchain.installed import PLATFORMS

if TYPE_CHECKING:
    from ..building.build import Build

_MAKE = SystemNeed(program="make", debian="make", rhel="make")


class _Declared(Recipe):
    """Its source, patches and variables reach the plan as those of a `[package.NAME]` do."""

    tools: list[str] = []
    system: list[SystemNeed] = []
    prebuilt = False

    def __init__(self, name: str, table: Declaration) -> None:
        self.name = name
        self.args = table.args
        self.__doc__ = table.description or "Declared in buildkit.toml."
        self.gpus = table.gpu
        self.replaces = table.replaces
        if table.torch or (table.torch is None and self.wheel):
            self.torch = "required" if table.torch else "optional"
        self.provides = Provides(
            libraries=table.libraries,
            headers=table.headers,
            programs=table.programs,
            modules=table.modules,
            kernels=table.kernels,
        )
        facts = {"build": table.build, "args": table.args}
        self.pins = Pins(
            releases=[Release(version=table.version, sources=[Source(prebuilt=self.prebuilt)], facts=facts)],
            requires=[Requires(packages=table.requires)],
            build_requires=[Requires(packages=[*table.build_requires, *self.tools])],
            system=self.system,
        )


class _CMake(_Declared):
    def build(self, build: Build) -> None:
        build.cmake(*self.args)


class _Make(_Declared):
    system = [_MAKE]

    def build(self, build: Build) -> None:
        variables = {"PREFIX": str(build.stage), "prefix": str(build.stage)}
        if gpu := build.spec.gpu:
            variables[PLATFORMS[gpu].make_arch_variable] = build.archs.gencode
        build.make(*(["--always-make"] if build.has_old_output else []), *self.args, variables=variables)
        build.make("install", *(arg for arg in self.args if "=" in arg), variables=variables)


class _Autotools(_Declared):
    system = [_MAKE]

    def build(self, build: Build) -> None:
        build.autotools(*self.args)


class _Meson(_Declared):
    tools = ["meson"]

    def build(self, build: Build) -> None:
        build.meson(*self.args)


class _Wheel(_Declared):
    wheel = True

    def build(self, build: Build) -> None:
        build.wheel(settings={key: value for key, _, value in (arg.partition("=") for arg in self.args)})


class _Copy(_Declared):
    prebuilt = True

    def build(self, build: Build) -> None:
        build.copy(*(self.args or [glob.escape(path.name) for path in build.source.iterdir() if path.name != ".git"]))


_KINDS = {"cmake": _CMake, "make": _Make, "autotools": _Autotools, "meson": _Meson, "wheel": _Wheel, "copy": _Copy}


def declared_recipe(name: str, table: Declaration) -> Recipe:
    return _KINDS[table.build](name, table)
