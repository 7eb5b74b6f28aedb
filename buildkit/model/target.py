"""What a machine offers and what a request aims at."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from .version import Version

Gpu = Literal["cuda", "rocm"]
LABELS = {"cuda": "CUDA", "rocm": "ROCm"}


class Toolkit(msgspec.Struct, frozen=True):
    """A CUDA toolkit or a ROCm in a folder."""

    gpu: Gpu
    root: Path
    version: Version
    """nvcc's own version, or the ROCm release."""
    identity: str = ""
    """What tells its compiler from any other, for keys."""
    archs: tuple[str, ...] = ()
    """The base names that its compiler lists. Empty if it lists none."""
    clang: Path | None = None
    """The clang++ behind hipcc. CMake's HIP language takes no other, and does not find Debian's."""
    bitcode: Path | None = None
    """The folder of ROCm's device libraries, if it is not where AMD puts it."""

    @property
    def compiler(self) -> Path:
        """nvcc or hipcc."""
        return self.root / "bin" / ("nvcc" if self.gpu == "cuda" else "hipcc")

    @property
    def include(self) -> Path:
        return self.root / "include"

    @property
    def lib(self) -> Path:
        """The folder of its libraries. Debian's packages put them in the multiarch folder."""
        runtime = "libcudart*" if self.gpu == "cuda" else "libamdhip64*"
        folders = [self.root / "lib64", self.root / "lib", *sorted(self.root.glob("lib/*-linux-gnu"))]
        return next((folder for folder in folders if any(folder.glob(runtime))), self.root / "lib")


class Compiler(msgspec.Struct, frozen=True):
    """A pair of host compilers."""

    family: Literal["gcc", "clang"]
    version: Version
    cc: Path
    cxx: Path

    def __str__(self) -> str:
        return f"{self.family} {self.version}"


class Torch(msgspec.Struct, frozen=True):
    """The torch of a Python environment."""

    version: str
    root: str
    """The folder of the `torch` package."""
    commit: str = ""
    cuda: str = ""
    rocm: str = ""
    cxx11_abi: bool = True
    requires: list[str] = []
    """Its own Requires-Dist lines."""

    @property
    def gpu(self) -> Gpu | None:
        return "cuda" if self.cuda else "rocm" if self.rocm else None

    @property
    def gpu_version(self) -> str:
        return self.cuda or self.rocm

    @property
    def built_for(self) -> str:
        return f"{LABELS[self.gpu]} {self.gpu_version}" if self.gpu else "no GPU"


class Python(msgspec.Struct, frozen=True):
    """The interpreter that wheels are built for."""

    executable: str
    version: str
    abi: str
    """As in `cpython-311-x86_64-linux-gnu`."""
    site_packages: list[str] = []
    torch: Torch | None = None


def library_folders(prefixes: Iterable[Path]) -> list[Path]:
    """Return where libraries lie under other people's prefixes: a distribution's, or Intel's."""
    names = ("lib", "lib64", "lib/intel64", f"lib/{os.uname().machine}-linux-gnu")
    return [folder for prefix in prefixes for name in names if (folder := prefix / name).is_dir()]
