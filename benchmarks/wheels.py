"""NVIDIA's wheels of NCCL, cuDNN and cuSPARSELt from local files into a new prefix, against uv.

Both sides start from an empty cache. The toolkit that the three require is there already, and uv gets none.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

from .lab import Lab, Row, need

_PACKAGES = ("nccl", "cudnn", "cusparselt")
_REQUEST = (*_PACKAGES, "--stack=pytorch-2.14", "--cuda=13.0", "--arch=9.0")
_TOUCHED_BYTES = 4 << 30


def run(lab: Lab) -> Iterator[Row]:
    uv = need("uv", "PyPI")
    lab.env["BUILDKIT_CUDA_HOME"] = str(lab.toolkit("13.0", "cublas", "cusparse", "nvrtc"))
    lab.seed_downloads()
    lab.buildkit("fetch", *_REQUEST, "--out=sources")
    wheels = []
    for name in _PACKAGES:
        (file,) = (lab.folder / "sources").glob(f"*-nvidia_{name}_*.whl")
        wheels.append(file.name.partition("-")[2])
        os.link(file, lab.folder / wheels[-1])
    flags = ("--link-mode=copy", "--no-deps", "--no-index", "--no-config", f"--python={sys.executable}")

    def clean() -> None:
        lab.remove(lab.cache, "prefix")
        os.sync()
        # A virtual machine is slow over memory that it has handed back to its host. Let neither side meet any.
        bytearray(b"x") * _TOUCHED_BYTES

    ours, theirs = lab.race(
        lambda: lab.buildkit("install", *_REQUEST, "--sources=sources", "--offline", "--prefix=prefix"),
        lambda: lab.run(uv, "pip", "install", *flags, "--cache-dir", lab.cache, "--target=prefix", *wheels),
        before=clean,
    )
    size = sum(path.stat().st_size for path in (lab.folder / "prefix").rglob("*"))
    work = "NCCL, cuDNN and cuSPARSELt from local wheels"
    yield Row(work, "`uv pip install`, copying", ours, theirs, reach=2, note=f"{size >> 20:,} MiB unpacked")
