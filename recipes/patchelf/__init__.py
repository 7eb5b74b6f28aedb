"""patchelf for the user's own builds. buildkit itself uses the one that it was installed with."""

from __future__ import annotations

from buildkit import Build, Provides, Recipe, hookimpl


class Patchelf(Recipe):
    """A program that changes the run path and the loader of ELF files."""

    name = "patchelf"
    provides = Provides(programs=["patchelf"])

    def build(self, build: Build) -> None:
        build.run("sh", "bootstrap.sh")
        build.autotools()


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Patchelf()]
