"""The parts of the CUDA toolkit that PyTorch builds against, in the prefix, so that the prefix can be CUDA_HOME.

Its own files are few: cu++filt, the link lib64, and the static libraries where an option asks for them.
"""

from __future__ import annotations

from collections.abc import Iterator

from buildkit import Build, Option, Provides, Recipe, Role, hookimpl

_PRUNED = ("libcublas*.a", "libcusparse*.a", "libcusolver_static.a", "libcurand*.a")


class CudaToolkit(Recipe):
    """The CUDA compiler with the libraries that PyTorch builds against."""

    name = "cuda-toolkit"
    gpus = ("cuda",)
    role = Role.CUDA_TOOLKIT
    options = {
        "static": Option(default=False, help="also install the static libraries"),
        "prune": Option(default=False, help="install the static libraries with only the code that the archs need"),
    }
    provides = Provides(
        files=["include/nv_decode.h"],
        kernels=[],
        env={
            "CUDA_HOME": "{prefix}",
            "CUDA_PATH": "{prefix}",
            "CUDAToolkit_ROOT": "{prefix}",
            "CUDACXX": "{prefix}/bin/nvcc",
        },
    )

    def build(self, build: Build) -> None:
        build.vendor()
        if build.source_name == "nvidia":  # its archives also repeat the other parts' headers and shared libraries
            build.copy("lib/*.a", into="lib")
        for programs in build.source.glob("**/bin"):  # NVIDIA's newer wheels have no cu++filt
            build.copy("*", into="bin", source=programs)
        # Makefiles and torch's extensions look in $CUDA_HOME/lib64.
        (build.stage / "lib64").unlink(missing_ok=True)
        (build.stage / "lib64").symlink_to("lib")
        if build.options["prune"]:
            flags = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in sorted(set(_code_to_keep(build)))]
            # The toolkit has none where it came from wheels.
            nvprune = next(build.stage.glob("bin/nvprune"), build.cuda.root / "bin/nvprune")
            for library in sorted(path for pattern in _PRUNED for path in build.stage.glob(f"lib/{pattern}")):
                pruned = build.work / library.name
                build.run(nvprune, *flags, *build.archs.flags, library, "-o", pruned)
                pruned.replace(library)


def _code_to_keep(build: Build) -> Iterator[str]:
    """Name the machine code that a GPU of each arch uses. The libraries build most kernels once for a family."""
    for arch in build.archs.cuda:
        yield f"{arch.major}0"
        yield f"{arch.major}{arch.minor}"
        if arch.major == 8 and arch.minor > 6:
            yield "86"
        if arch.major >= 9:
            yield f"{arch.major}{arch.minor}a"


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [CudaToolkit()]
