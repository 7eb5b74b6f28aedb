"""Meson, for the recipes that build with it. It runs on the python3 that every build has."""

from __future__ import annotations

from buildkit import Build, Provides, Recipe, Role, hookimpl

_PROGRAM = """\
#!/usr/bin/env python3
import sys
from pathlib import Path

sys.dont_write_bytecode = True  # these files may lie in buildkit's store, which must not change
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "share" / "meson"))
from mesonbuild.mesonmain import main

sys.exit(main())
"""


class Meson(Recipe):
    """The Meson build system."""

    name = "meson"
    role = Role.BUILD_TOOL
    provides = Provides(programs=["meson"])

    def build(self, build: Build) -> None:
        build.copy("mesonbuild", into="share/meson")
        program = build.stage / "bin/meson"
        program.parent.mkdir(exist_ok=True)
        program.write_text(_PROGRAM)
        program.chmod(0o755)


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Meson()]
