"""NVIDIA's debugger. One release serves a whole CUDA major, since it talks to the driver and not to the toolkit."""

from __future__ import annotations

from buildkit import Build, Provides, Recipe, hookimpl


class CudaGdb(Recipe):
    """NVIDIA's debugger for kernels, without Python scripting."""

    name = "cuda-gdb"
    gpus = ("cuda",)
    provides = Provides(programs=["cuda-gdb", "cuda-gdbserver"], kernels=[])

    def build(self, build: Build) -> None:
        build.copy("bin/cuda-gdb*", into="bin")
        # Out of the way, so that it never replaces the machine's. The proof sets the run path.
        build.copy("lib/libgmp.so.*", into="lib/cuda-gdb")


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [CudaGdb()]
