"""The environment of a build. Only what is listed here or keyed gets in, so CFLAGS of the image has no effect."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..host.tools import bundled_tool
from ..model.recipe import Spec
from ..model.target import Compiler, Toolkit
from .tree import BuildTree


def library_folders(prefixes: Iterable[Path]) -> list[Path]:
    names = ("lib", "lib64", "lib/intel64", f"lib/{os.uname().machine}-linux-gnu")
    return [folder for prefix in prefixes for name in names if (folder := prefix / name).is_dir()]


def build_environment(
    *,
    spec: Spec,
    tree: BuildTree,
    externals: Sequence[Path],
    toolkit: Toolkit | None,
    compiler: Compiler | None,
    environ: Mapping[str, str],
    passed: Mapping[str, str],
) -> dict[str, str]:
    """`passed` are the keyed variables. They win, but a search path among them is added to ours."""
    deps = tree.deps
    prefixes = [deps, *externals]
    # The system's own folders are searched anyway, and naming them would upset their order.
    own = [prefix for prefix in prefixes if prefix != Path("/usr")]
    libraries = [deps / "lib", *library_folders(own[1:])]
    programs = [_tools(tree.tools), *(prefix / "bin" for prefix in own)]
    programs += [toolkit.root / "bin"] if toolkit else []
    programs += [compiler.cxx.parent] if compiler and compiler.cxx.is_relative_to(tree.root) else []
    users_path = [folder for folder in environ.get("PATH", os.defpath).split(os.pathsep) if os.path.isabs(folder)]
    lists: dict[str, Sequence[Path | str]] = {
        "PATH": [*programs, *users_path, tree.tools / "last"],
        "CMAKE_PREFIX_PATH": prefixes,
        "PKG_CONFIG_PATH": [*(folder / "pkgconfig" for folder in libraries), deps / "share/pkgconfig"],
        "CPATH": [prefix / "include" for prefix in own],
        "LIBRARY_PATH": libraries,
        "LD_LIBRARY_PATH": libraries,
    }
    env: dict[str, object] = {"HOME": tree.home, "TMPDIR": tree.tmp, "LANG": "C.UTF-8"}
    # A source that lies inside some checkout must not take that checkout's commit for its own.
    env["GIT_CEILING_DIRECTORIES"] = tree.root
    if compiler:
        env |= {"CC": compiler.cc, "CXX": compiler.cxx}
    if toolkit and compiler and toolkit.gpu == "cuda":
        env |= {"CUDA_HOME": toolkit.root, "CUDA_PATH": toolkit.root, "CUDACXX": toolkit.compiler}
        env |= {"CUDAHOSTCXX": compiler.cxx, "NVCC_CCBIN": compiler.cxx}
        env |= {"TORCH_CUDA_ARCH_LIST": spec.archs.torch, "CUDAARCHS": spec.archs.cmake}
    elif toolkit and compiler:
        env |= {"ROCM_PATH": toolkit.root, "HIP_PLATFORM": "amd", "PYTORCH_ROCM_ARCH": spec.archs.torch}
        # Without a list hipcc would look for a GPU, and fall back to an arch of its own.
        env["HCC_AMDGPU_TARGET"] = ",".join(spec.archs.names)
        lists["CMAKE_PREFIX_PATH"] = [*prefixes, toolkit.root]
    joined = {
        name: os.pathsep.join(filter(None, [*map(str, paths), passed.get(name)])) for name, paths in lists.items()
    }
    return {name: str(value) for name, value in env.items()} | dict(passed) | joined


def _tools(folder: Path) -> Path:
    """Put our own cmake, ninja and patchelf on the PATH without the rest of our environment."""
    (folder / "last").mkdir(parents=True)
    for name in ("cmake", "ninja", "patchelf"):
        (folder / name).symlink_to(bundled_tool(name))
    # Many builds generate sources with python3, which a bare image may lack.
    (folder / "last/python3").symlink_to(os.path.realpath(sys.executable))
    return folder
