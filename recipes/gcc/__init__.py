"""A host compiler for `--glibc`, and for machines whose own is one that nvcc, or a recipe, refuses.

It brings its own binutils and the headers of glibc 2.28, so it also serves where the machine's glibc is too new for
the toolkit. It does not see the machine's /usr/include.
"""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from buildkit import Build, Provides, Recipe, Role, hookimpl

_PROGRAMS = ("gcc", "g++", "ar", "ranlib", "nm")
_RUNTIMES = ("stdc++", "gcc_s", "atomic")
_UNUSED_IN_SYSROOT = ("etc", "sbin", "usr/bin", "usr/sbin", "usr/libexec", "usr/share", "lib64/gconv", "lib64/locale")


class Gcc(Recipe):
    """The GNU C and C++ compilers, as conda-forge builds them."""

    name = "gcc"
    role = Role.HOST_COMPILER
    provides = Provides(programs=_PROGRAMS)

    def build(self, build: Build) -> None:
        (target,) = build.source.glob("*-conda-linux-gnu")
        for folder in _UNUSED_IN_SYSROOT:
            shutil.rmtree(target / "sysroot" / folder, ignore_errors=True)
        # These lead to the sanitizers, which are not pinned.
        for link in [path for path in build.source.rglob("*") if path.is_symlink() and not path.exists()]:
            link.unlink()
        build.copy(target.name, "libexec")
        build.copy(f"bin/{target.name}-*", into="bin")
        build.copy("lib/gcc", "lib/*.so*", into="lib")
        if not (openmp := build.stage / "lib/libgomp.so.1").exists():  # conda has this link in another package
            openmp.symlink_to("libgomp.so.1.0.0")
        for program in _PROGRAMS:
            link = build.stage / "bin" / program
            link.unlink(missing_ok=True)
            link.symlink_to(f"{target.name}-{program}")
        for specs in build.stage.glob("lib/gcc/*/*/specs"):
            _leave_conda(specs)
            if build.spec.static_runtime:
                _link_runtime_statically(build.stage, specs)


def _leave_conda(specs: Path) -> None:
    """Drop the run path into conda's own prefix, which every output would get.

    In its place, let a program link against the machine's libraries, whose glibc is newer than the sysroot's.
    """
    specs.write_text(re.sub(r"-rpath /[^\s}]+", "--allow-shlib-undefined", specs.read_text()))


def _link_runtime_statically(stage: Path, specs: Path) -> None:
    """Leave the linker only the static libraries, however a build calls it, and keep their symbols private."""
    for name in _RUNTIMES:
        for link in list(stage.rglob(f"lib{name}.so")):
            link.unlink()
    specs.with_name("libgcc_s.so").write_text("GROUP ( -lgcc -lgcc_eh -lpthread )\n")
    private = ":".join(f"lib{name}.a" for name in (*_RUNTIMES, "gcc", "gcc_eh"))
    specs.write_text(
        specs.read_text().replace("--allow-shlib-undefined", f"--allow-shlib-undefined --exclude-libs={private}")
    )


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Gcc()]
