"""patchelf for the user's own builds. buildkit itself uses the one that it was installed with."""

from __future__ import annotations

from buildkit import Build, Provides, Recipe, hookimpl


class Patchelf(Recipe):
    """A program that changes the run path and the loader of ELF files."""

    name = "patchelf"
    provides = Provides(programs=["patchelf"])

    def build(self, build: Build) -> None:
        # It is one file, and its own build would ask for autoconf and automake.
        program, name = build.stage / "bin/patchelf", f'-DPACKAGE_STRING="patchelf {build.spec.version}"'
        program.parent.mkdir()
        build.run(build.cached(build.cxx), "-O2", "-std=c++17", "-D_FILE_OFFSET_BITS=64", name, "-c", "src/patchelf.cc")
        build.run(build.cxx, "patchelf.o", "-o", program)
        build.copy("patchelf.1", into="share/man/man1")


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Patchelf()]
