"""The parts of the CUDA toolkit, so that a build gets only those that it needs and the machine lacks.

Each part has a pins file of its own, and no file belongs to two parts.
"""

from __future__ import annotations

from collections.abc import Sequence

from buildkit import Build, Provides, Recipe, Role, hookimpl

_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
LD_LIBRARY_PATH += $(TOP)/lib:
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/$(_TARGET_DIR_)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib/stubs" "-L$(TOP)/lib"
"""
_CCCL_FOLDER = 'SYSTEM_INCLUDES += "-isystem" "$(TOP)/$(_TARGET_DIR_)/include/cccl" $(_SPACE_)\n'


class Part(Recipe):
    """A part of the toolkit."""

    gpus = ("cuda",)
    role = Role.CUDA_PART

    def __init__(
        self,
        name: str,
        summary: str,
        libraries: Sequence[str] = (),
        headers: Sequence[str] = (),
        *,
        programs: Sequence[str] = (),
        files: Sequence[str] = (),
    ) -> None:
        self.name = name
        self.__doc__ = summary
        self.provides = Provides(libraries=libraries, headers=headers, programs=programs, files=files, kernels=[])
        self.pins_file = f"{name}.pins.toml"

    def build(self, build: Build) -> None:
        # Only the driver's libraries need a stub: the others link against the real file.
        build.vendor(stubs=any("/stubs/" in file for file in self.provides.files))
        if self.provides.programs:
            build.copy("bin/*", into="bin")


class Nvcc(Part):
    """The part that compiles."""

    role = Role.CUDA_COMPILER

    def build(self, build: Build) -> None:
        super().build(build)
        build.copy("nvvm")
        # conda's profile looks for everything under targets/, by links that only a conda environment has.
        # CMake refuses a toolkit whose profile names a missing folder, and CCCL has its own only from CUDA 13.
        cccl = _CCCL_FOLDER if build.spec.version.major >= 13 else ""
        (build.stage / "bin/nvcc.profile").write_text(_PROFILE + cccl)


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [
        Nvcc("cuda-nvcc", "NVIDIA's CUDA compiler.", programs=["nvcc", "ptxas", "nvlink", "fatbinary"]),
        Part(
            "cuda-runtime",
            "The CUDA runtime, shared and static, with its headers, Thrust and CUB.",
            ["cudart"],
            ["cuda_runtime.h", "cuda_fp16.h", "cuda.h"],
            files=["lib/libcudart_static.a"],
        ),
        Part(
            "cuda-stubs",
            "A stand-in for the driver's library, to link against where there is no GPU.",
            files=["lib/stubs/libcuda.so"],
        ),
        Part("cublas", "Dense linear algebra for NVIDIA GPUs.", ["cublas", "cublasLt"], ["cublas_v2.h", "cublasLt.h"]),
        Part("cusparse", "Sparse linear algebra for NVIDIA GPUs.", ["cusparse"], ["cusparse.h"]),
        Part("cusolver", "Factorisations and solvers for NVIDIA GPUs.", ["cusolver"], ["cusolverDn.h"]),
        Part("curand", "Random numbers for NVIDIA GPUs.", ["curand"], ["curand.h"]),
        Part("cufft", "Fourier transforms for NVIDIA GPUs.", ["cufft"], ["cufft.h"]),
        Part("nvjitlink", "NVIDIA's run-time linker.", ["nvJitLink"], ["nvJitLink.h"]),
        Part("nvrtc", "NVIDIA's run-time compiler.", ["nvrtc"], ["nvrtc.h"]),
        Part("nvtx", "Annotations for NVIDIA's profilers.", headers=["nvtx3/nvToolsExt.h"]),
        Part("cupti", "NVIDIA's interface for profilers.", ["cupti"], ["cupti.h"]),
        Part(
            "nvml",
            "The header and the stub of the driver's management library.",
            headers=["nvml.h"],
            files=["lib/stubs/libnvidia-ml.so"],
        ),
        Part(
            "cuda-profiler-api", "The header that starts and stops NVIDIA's profilers.", headers=["cuda_profiler_api.h"]
        ),
        Part(
            "cuda-tools",
            "NVIDIA's programs that list, disassemble and prune device code.",
            programs=["cuobjdump", "nvdisasm", "nvprune"],
        ),
    ]
