"""Programs that builds take from the machine, as conda-forge builds them, for a machine that lacks them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from buildkit import Build, Provides, Recipe, Role, hookimpl

_CONDAS_PREFIX = re.compile(rb"/opt/anaconda1anaconda2anaconda3|/[\w./-]+_placehold\w*")
_PKG_CONFIG = """\
#!/bin/sh
: "${PKG_CONFIG_LIBDIR=/usr/lib/$(uname -m)-linux-gnu/pkgconfig:/usr/lib64/pkgconfig:/usr/share/pkgconfig}"
export PKG_CONFIG_LIBDIR
exec pkgconf "$@"
"""


class Tool(Recipe):
    """A program for builds."""

    role = Role.FALLBACK_TOOL

    def __init__(self, name: str, programs: Sequence[str]) -> None:
        self.name = f"fallback-{name}"
        self.__doc__ = f"{', '.join(programs)}, for a machine that lacks {'it' if len(programs) == 1 else 'them'}."
        self.provides = Provides(programs=programs)
        self.pins_file = f"{self.name}.pins.toml"

    def build(self, build: Build) -> None:
        for path in build.source.rglob("*"):
            if path.is_file() and not path.is_symlink() and b"\0" not in (text := path.read_bytes()):
                path.write_bytes(_CONDAS_PREFIX.sub(lambda _: os.fsencode(build.stage), text))
        build.copy(*(name for name in ("bin", "lib", "share") if (build.source / name).is_dir()))
        if "pkg-config" in self.provides.programs:  # conda's would look for .pc files in conda's prefix alone
            program = build.stage / "bin/pkg-config"
            program.unlink(missing_ok=True)
            program.write_text(_PKG_CONFIG)
            program.chmod(0o755)


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [
        Tool("make", ["make"]),
        Tool("which", ["which"]),
        Tool("perl", ["perl"]),
        Tool("pkg-config", ["pkg-config"]),
        Tool("autotools", ["autoconf", "autoreconf", "automake", "libtoolize", "m4"]),
    ]
