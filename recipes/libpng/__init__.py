"""libpng, against the machine's zlib."""

from __future__ import annotations

from buildkit import Build, Provides, Recipe, hookimpl


class Libpng(Recipe):
    """The reference library for PNG images."""

    name = "libpng"
    provides = Provides(libraries=["png"], headers=["png.h"], files=["lib/pkgconfig/libpng.pc"])

    def build(self, build: Build) -> None:
        build.autotools("--disable-static", "--disable-tests")
        for libtool_archive in build.stage.glob("lib/*.la"):
            libtool_archive.unlink()


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Libpng()]
