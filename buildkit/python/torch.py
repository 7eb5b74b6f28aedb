"""What a build against torch must know of it, and which libraries it takes."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import BuildkitError
from ..model.target import Torch

_IMPORT_SECONDS = 300
# A handle is the head of glibc's `struct link_map`: its second word is the file, and its fourth the next one loaded.
_LIST_LOADED = r"""
import ctypes, os, torch
link = ctypes.CDLL(None)._handle
while link:
    _, name, _, link = (ctypes.c_void_p * 4).from_address(link)
    os.write(1, b"\0" + ctypes.string_at(name) + b"\0")
"""
TORCH_LIBRARIES = ("cudnn", "cusparselt", "nccl", "nvshmem")
# The runtime is not among them: its wheel lacks Thrust, CUB and the headers that nvcc includes.
_TOOLKIT_PARTS = ("cublas", "cufft", "cupti", "curand", "cusolver", "cusparse", "nvjitlink", "nvrtc", "nvtx")


class Library(NamedTuple):
    name: str
    """With its version, as in `nvidia_nccl_cu13-2.30.7`."""
    version: str
    root: Path


def torch_libraries(torch: Torch) -> dict[str, Library]:
    """Return NVIDIA's libraries that were installed with torch, by recipe. Torch loads these, whatever a prefix has."""
    site, found = Path(torch.root).parent, {}
    for name in TORCH_LIBRARIES if torch.cuda else ():
        for record in site.glob(f"nvidia_{name}_cu{torch.cuda.partition('.')[0]}-*.dist-info"):
            if all((site / "nvidia" / name / folder).is_dir() for folder in ("include", "lib")):
                found[name] = Library(record.stem, record.stem.partition("-")[2], site / "nvidia" / name)
    return found


def toolkit_parts(torch: Torch) -> dict[str, Path]:
    """Return the parts of the CUDA toolkit that were installed with torch: by recipe, the wheel's dist-info."""
    site, cuda = Path(torch.root).parent, f"cu{torch.cuda.partition('.')[0]}"
    # From CUDA 13 on, the wheels share one folder and their names have no suffix.
    suffix = "" if (site / "nvidia" / cuda).is_dir() else f"_{cuda}"
    pattern = re.compile(rf"nvidia_(?:cuda_)?({'|'.join(_TOOLKIT_PARTS)}){suffix}-.+")
    infos = (record.parent for record in site.glob("nvidia_*.dist-info/RECORD"))
    return {found[1]: info for info in infos if (found := pattern.fullmatch(info.name))}


def toolkit_files(info: Path) -> dict[str, Path]:
    """Return the headers and libraries of such a wheel, by their place in a toolkit."""
    from importlib.metadata import Distribution

    files = (file for file in Distribution.at(info).files or () if file.suffix not in (".py", ".pyc"))
    return {"/".join(f.parts[2:]): info.parent / f for f in files if f.parts[2:3] in (("include",), ("lib",))}


def cxx_standard(torch: Torch) -> int:
    """Return the standard that its headers need, as in 20: the one that its extension builder passes."""
    with suppress(OSError):
        text = Path(torch.root, "utils/cpp_extension.py").read_bytes()
        return max(map(int, re.findall(rb"-std=c\+\+([12]\d)", text)), default=0)
    return 0


def loaded_libraries(python: str, environ: Mapping[str, str]) -> list[Path]:
    """Import torch in a Python, and return the libraries that the process then uses.

    Torch opens its own copies by their paths even where others are loaded. Of each name, the first is the one in use.
    """
    try:
        done = subprocess.run(
            [python, "-B", "-c", _LIST_LOADED], cwd="/", env=environ, capture_output=True, timeout=_IMPORT_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise BuildkitError(f"it does not import in {_IMPORT_SECONDS} s") from error
    if done.returncode:
        said = done.stderr.decode(errors="replace").splitlines() or [f"status {done.returncode}"]
        raise BuildkitError(f"it does not import: {said[-1]}")
    files = [Path(name) for name in os.fsdecode(done.stdout).split("\0")[1:] if os.path.isabs(name)]
    return [file.resolve() for file in {file.name.partition(".so")[0]: file for file in reversed(files)}.values()]


def shared_libraries(torch: Torch) -> list[Path]:
    root = Path(torch.root)
    return [*root.glob("lib/*.so*"), *root.parent.glob("nvidia/*/lib/*.so*")]
