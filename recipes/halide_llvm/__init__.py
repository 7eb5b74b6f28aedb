"""The LLVM that Halide is built with. It has a folder to itself, so that none of it hides the machine's own."""

from __future__ import annotations

from buildkit import Build, Provides, Recipe, Role, hookimpl


class HalideLlvm(Recipe):
    """LLVM's libraries and clang, as conda-forge builds them, for building Halide."""

    name = "halide-llvm"
    role = Role.BUILD_TOOL
    provides = Provides(files=["llvm/bin/clang", "llvm/bin/llvm-as", "llvm/lib/libLLVMCore.a"])

    def build(self, build: Build) -> None:
        for link in [path for path in build.source.rglob("*") if path.is_symlink() and not path.exists()]:
            link.unlink()
        build.copy("bin", "include", "lib", "libexec", into="llvm")


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [HalideLlvm()]
