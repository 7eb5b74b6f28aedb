"""What a build against torch must know of it, read from its files."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..model.target import Torch

_BESIDE_THE_TOOLKIT = ("cudnn", "cusparselt", "nccl", "nvshmem")


class Library(NamedTuple):
    name: str
    """With its version, as in `nvidia_nccl_cu13-2.30.7`."""
    version: str
    root: Path


def torch_libraries(torch: Torch) -> dict[str, Library]:
    """Return NVIDIA's libraries that were installed with torch, by recipe. Torch loads these, whatever a prefix has."""
    site, found = Path(torch.root).parent, {}
    for name in _BESIDE_THE_TOOLKIT if torch.cuda else ():
        for record in site.glob(f"nvidia_{name}_cu{torch.cuda.partition('.')[0]}-*.dist-info"):
            if all((site / "nvidia" / name / folder).is_dir() for folder in ("include", "lib")):
                found[name] = Library(record.stem, record.stem.partition("-")[2], site / "nvidia" / name)
    return found


def cxx_standard(torch: Torch) -> int:
    """Return the standard that its headers need, as in 20: the one that its extension builder passes."""
    with suppress(OSError):
        text = Path(torch.root, "utils/cpp_extension.py").read_bytes()
        return max(map(int, re.findall(rb"-std=c\+\+([12]\d)", text)), default=0)
    return 0


def shared_libraries(torch: Torch) -> list[Path]:
    root = Path(torch.root)
    return [*root.glob("lib/*.so*"), *root.parent.glob("nvidia/*/lib/*.so*")]
