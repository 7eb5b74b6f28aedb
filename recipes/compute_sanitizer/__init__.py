"""Compute Sanitizer, which NVIDIA gives only as binaries. Each CUDA release has its own."""

from __future__ import annotations

from buildkit import Build, Provides, Recipe, hookimpl

_HOME = "compute-sanitizer"


class ComputeSanitizer(Recipe):
    """NVIDIA's checker of kernels for memory errors and races."""

    name = "compute-sanitizer"
    gpus = ("cuda",)
    provides = Provides(programs=["compute-sanitizer"], kernels=[])

    def build(self, build: Build) -> None:
        # The program looks for its libraries beside itself, as in NVIDIA's installer.
        if (build.source / _HOME).is_dir():
            build.copy(f"{_HOME}/*.so", f"{_HOME}/TreeLauncher*", f"{_HOME}/compute-sanitizer", into=_HOME)
        else:
            build.copy("nvidia/*/lib/*.so", "nvidia/*/bin/*", into=_HOME)
        (build.stage / "bin").mkdir()
        (build.stage / "bin/compute-sanitizer").symlink_to(f"../{_HOME}/compute-sanitizer")


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [ComputeSanitizer()]
