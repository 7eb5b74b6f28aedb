"""Recipes that a project declares in buildkit.toml, with no Python."""

from __future__ import annotations

import glob
from typing import TYPE_CHECKING

from ..model.pins import Pins, Release, SystemNeed
from ..model.recipe import Provides, Recipe, Spec
from ..settings.project import Declaration

if TYPE_CHECKING:
    from ..building.build import Build


class DeclaredRecipe(Recipe):
    """Its source, patches and variables reach the plan as those of a `[package.NAME]` do."""

    def __init__(self, name: str, declared: Declaration) -> None:
        self.name = name
        self.declared = declared
        self.__doc__ = declared.description or "Declared in buildkit.toml."
        self.gpus = declared.gpu
        self.replaces = declared.replaces
        self.wheel = declared.build == "wheel"
        if declared.torch or (declared.torch is None and self.wheel):
            self.torch = "required" if declared.torch else "optional"
        self.provides = Provides(
            libraries=declared.libraries,
            headers=declared.headers,
            programs=declared.programs,
            modules=declared.modules,
            kernels=declared.kernels,
        )
        needs_make = declared.build in ("make", "autotools")
        self.pins = Pins(
            releases=[Release(version=declared.version, facts={"build": declared.build, "args": declared.args})],
            system=[SystemNeed(program="make", debian="make", rhel="make")] if needs_make else [],
        )

    def requires(self, spec: Spec) -> list[str]:
        return self.declared.requires

    def build_requires(self, spec: Spec) -> list[str]:
        return self.declared.build_requires

    def build(self, build: Build) -> None:
        system, args = self.declared.build, self.declared.args
        if system == "cmake":
            build.cmake(*args)
        elif system == "autotools":
            build.autotools(*args)
        elif system == "meson":
            build.meson(*args)
        elif system == "wheel":
            build.wheel(settings={key: value for key, _, value in (arg.partition("=") for arg in args)})
        elif system == "copy":
            build.copy(*(args or [glob.escape(path.name) for path in build.source.iterdir() if path.name != ".git"]))
        else:
            variables = {"PREFIX": str(build.stage), "prefix": str(build.stage)}
            if build.spec.gpu:
                variables["NVCC_GENCODE" if build.spec.cuda else "HIPCC_ARCH_FLAGS"] = build.archs.gencode
            build.make(*(["--always-make"] if build._has_old_output else []), *args, variables=variables)
            build.make("install", *(arg for arg in args if "=" in arg), variables=variables)
