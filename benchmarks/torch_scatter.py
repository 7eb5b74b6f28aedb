"""A wheel of torch-scatter, whose setup.py compiles one file at a time, against pip for the same arch.

The toolkit is nvcc and its runtime alone. Both sides take the other headers from torch's own wheels.
"""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator

import psutil

from buildkit.binary.device import read_archs

from .lab import Lab, Row, Skip, seconds

_PACKAGE = "torch-scatter==2.1.2"


def run(lab: Lab) -> Iterator[Row]:
    if not lab.torch:
        raise Skip("--torch names no Python with a build of torch for CUDA 13.0")
    toolkit = lab.toolkit("13.0")
    lab.env["BUILDKIT_CUDA_HOME"] = str(toolkit)
    request = (_PACKAGE, "--arch=9.0", f"--python={lab.torch}")
    plan = lab.buildkit("install", "cublas", "cusparse", "cusolver", "--prefix=prefix", "--dry-run")
    libraries = float(re.findall(r"In all: ([\d.]+) MiB to download", plan)[0])

    before = psutil.cpu_times()
    ours = seconds(lambda: lab.buildkit("wheel", *request, "--out=ours"))
    spent = {name: now - then for name, now, then in zip(before._fields, psutil.cpu_times(), before, strict=True)}
    downloaded = sum(file.stat().st_size for file in (lab.cache / "downloads").rglob("*") if file.is_file())

    source = lab.unpacked(*request)
    headers = next(lab.torch.parent.parent.glob("lib/python*/site-packages/nvidia/cu13/include"))
    env = {"CUDA_HOME": str(toolkit), "CPATH": str(headers), "TORCH_CUDA_ARCH_LIST": "9.0", "FORCE_CUDA": "1"}
    theirs = seconds(lambda: lab.pip_wheel(source, env=env))
    _check_same(lab)

    yield Row("torch-scatter for 9.0, cold", "`pip wheel`", ours, theirs, reach=0.6)
    idle, whole = spent["idle"] + spent["iowait"], sum(spent.values())
    yield Row("The time that its cores were idle", "all their time", idle, whole, reach=0.15, unit="core-s")
    against = "the four libraries that torch's headers need"
    yield Row("Its downloads, into an empty cache", against, downloaded / 2**20, libraries, unit="MiB")


def _check_same(lab: Lab) -> None:
    def content(side: str) -> object:
        (wheel,) = lab.folder.glob(f"{side}/*.whl")
        return read_archs(wheel), sorted(name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".so"))

    if content("ours") != content("theirs"):
        raise RuntimeError(f"the wheels differ:\n{content('ours')}\n{content('theirs')}")
