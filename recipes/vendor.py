"""Stage a vendor's binaries as a plain prefix, whichever kind of package they came in.

NVIDIA's archives hold bin/, include/ and lib/ at the top. Its wheels hold them two folders down and lack the links
that a linker needs. conda packages hold them under targets/, with links to there from the top.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from buildkit import Build, Recipe, Spec

_PAYLOADS = ("targets/*-linux", "nvidia/*", "cusparselt", "*.data/data")


class Vendor(Recipe):
    """A recipe whose sources are all prebuilt. If it has the option `static`, static libraries come only with it."""

    dependencies: Sequence[str] = ()

    def requires(self, spec: Spec) -> list[str]:
        return list(self.dependencies)

    def build(self, build: Build) -> None:
        stage_binaries(build, static=build.options.get("static", True))


def stage_binaries(build: Build, *, static: bool = True, stubs: bool = False) -> None:
    """Copy headers, libraries and licences, and add the links that are missing.

    The vendor's .pc files name the vendor's own prefix, so they stay behind.
    """
    nested = [path for pattern in _PAYLOADS for path in sorted(build.source.glob(pattern)) if path.is_dir()]
    unwanted = {"pkgconfig", "__init__.py"} | (set() if stubs else {"stubs"})
    for root in nested or [build.source]:
        for folder in ("include", "lib"):
            for path in sorted((root / folder).glob("*")):
                if path.name not in unwanted and (static or path.suffix != ".a"):
                    build.copy(path.name, source=path.parent, into=folder)
    add_linker_names(build.stage / "lib")
    for pattern in ("LICENSE*", "*.dist-info/LICENSE*", "*.dist-info/License*", "*.dist-info/licenses/*"):
        if any(build.source.glob(pattern)):
            build.copy(pattern, into=f"share/licenses/{build.spec.name}")


def add_linker_names(folder: Path) -> None:
    """Give each libNAME.so.N the link libNAME.so that `-lNAME` looks for."""
    for library in sorted(folder.glob("lib*.so.*")):
        link = library.with_name(re.sub(r"\.so\..*", ".so", library.name))
        if not link.is_symlink() and not link.exists():
            link.symlink_to(library.name)
