"""The parts of the CUDA toolkit, so that a build gets only those that it needs and the machine lacks.

Each part has a pins file of its own, and no file belongs to two parts.
"""

from __future__ import annotations

import msgspec

from buildkit import Build, Provides, Recipe, hookimpl

from ..vendor import Vendor, stage_binaries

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


class Part(Vendor):
    """A part of the toolkit."""

    gpus = ("cuda",)
    role = "cuda-part"

    def __init__(self, name: str, summary: str, provides: Provides, *dependencies: str) -> None:
        self.name = name
        self.__doc__ = summary
        self.provides = msgspec.structs.replace(provides, kernels=[])
        self.pins_file = f"{name}.pins.toml"
        self.dependencies = dependencies

    def build(self, build: Build) -> None:
        # Only the driver's libraries need a stub: the others link against the real file.
        stage_binaries(build, stubs=any("/stubs/" in file for file in self.provides.files))
        if self.provides.programs:
            build.copy("bin/*", into="bin")


class Nvcc(Part):
    """The part that compiles."""

    role = "cuda-compiler"

    def build(self, build: Build) -> None:
        super().build(build)
        build.copy("nvvm")
        # conda's profile looks for everything under targets/, by links that only a conda environment has.
        # CMake refuses a toolkit whose profile names a missing folder, and CCCL has its own only from CUDA 13.
        cccl = _CCCL_FOLDER if build.spec.version.major >= 13 else ""
        (build.stage / "bin/nvcc.profile").write_text(_PROFILE + cccl)


def _library(name: str, header: str) -> Provides:
    return Provides(libraries=[name], headers=[header])


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    runtime = "cuda-runtime"
    return [
        Nvcc(
            "cuda-nvcc",
            "NVIDIA's CUDA compiler.",
            Provides(programs=["nvcc", "ptxas", "nvlink", "fatbinary"]),
            runtime,
        ),
        Part(
            runtime,
            "The CUDA runtime, shared and static, with its headers, Thrust and CUB.",
            Provides(
                libraries=["cudart"],
                headers=["cuda_runtime.h", "cuda_fp16.h", "cuda.h"],
                files=["lib/libcudart_static.a"],
            ),
        ),
        Part(
            "cuda-stubs",
            "A stand-in for the driver's library, to link against where there is no GPU.",
            Provides(files=["lib/stubs/libcuda.so"]),
        ),
        Part(
            "cublas",
            "Dense linear algebra for NVIDIA GPUs.",
            Provides(libraries=["cublas", "cublasLt"], headers=["cublas_v2.h", "cublasLt.h"]),
            runtime,
        ),
        Part(
            "cusparse",
            "Sparse linear algebra for NVIDIA GPUs.",
            _library("cusparse", "cusparse.h"),
            runtime,
            "nvjitlink",
        ),
        Part(
            "cusolver",
            "Factorisations and solvers for NVIDIA GPUs.",
            _library("cusolver", "cusolverDn.h"),
            "cublas",
            "cusparse",
        ),
        Part("curand", "Random numbers for NVIDIA GPUs.", _library("curand", "curand.h"), runtime),
        Part("cufft", "Fourier transforms for NVIDIA GPUs.", _library("cufft", "cufft.h"), runtime, "nvjitlink"),
        Part("nvjitlink", "NVIDIA's run-time linker.", _library("nvJitLink", "nvJitLink.h")),
        Part("nvrtc", "NVIDIA's run-time compiler.", _library("nvrtc", "nvrtc.h")),
        Part("nvtx", "Annotations for NVIDIA's profilers.", Provides(headers=["nvtx3/nvToolsExt.h"])),
        Part("cupti", "NVIDIA's interface for profilers.", _library("cupti", "cupti.h"), runtime),
        Part(
            "nvml",
            "The header and the stub of the driver's management library.",
            Provides(headers=["nvml.h"], files=["lib/stubs/libnvidia-ml.so"]),
        ),
        Part(
            "cuda-profiler-api",
            "The header that starts and stops NVIDIA's profilers.",
            Provides(headers=["cuda_profiler_api.h"]),
            runtime,
        ),
        Part(
            "cuda-tools",
            "NVIDIA's programs that list, disassemble and prune device code.",
            Provides(programs=["cuobjdump", "nvdisasm", "nvprune"]),
        ),
    ]
