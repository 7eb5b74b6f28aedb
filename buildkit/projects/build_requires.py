"""The Python packages that a build requires, as a recipe of their own: so they are locked, keyed and fetched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from ..model.build_tree import BUILD_WHEELS, PROGRAMS_ON_PATH
from ..model.pins import Archive, Pins, Release, Source
from ..model.recipe import Recipe, Role

if TYPE_CHECKING:
    from ..building.build import Build


class BuildRequirements(Recipe):
    """Python packages that a build requires."""

    role = Role.BUILD_TOOL

    def __init__(self, name: str, wheels: Sequence[Sequence[str]]) -> None:
        self.name = name
        archives = [Archive(url=url, sha256=sha256, unpack=False) for url, sha256 in wheels]
        self.pins = Pins(releases=[Release(version="1", sources=[Source(archives=archives, prebuilt=True)])])

    def build(self, build: Build) -> None:
        build.copy("*.whl", into=BUILD_WHEELS)


def met_without_an_index(wheel_tools: Sequence[Recipe]) -> Callable[[Requirement], bool]:
    """Torch and what it brings stay the user's. The usual tools are pinned, and serve where their version fits."""
    releases = (release for recipe in wheel_tools for release in recipe.pins.releases[:1])
    archives = (archive for release in releases for archive in release.sources[0].archives)
    pinned = dict(parse_wheel_filename(archive.filename)[:2] for archive in archives)

    def is_met(need: Requirement) -> bool:
        name = canonicalize_name(need.name)
        return name in ("torch", "triton", *PROGRAMS_ON_PATH) or (name in pinned and pinned[name] in need.specifier)

    return is_met
