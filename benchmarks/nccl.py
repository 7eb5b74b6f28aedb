"""Real NCCL for one arch list after another, against bare make.

Both sides use the same toolkit, jobs and subset of kernels. The six builds are long, so each runs once.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from pathlib import Path

from buildkit.audit.device import read_archs
from buildkit.host.resources import cores

from .lab import Lab, Row, need, seconds

_VERSION = "2.29.7"
_KERNELS = "AllReduce Sum f32"
_GENERATOR = "src/device/symmetric/generate.py"
_PROJECT = f"""cuda = "12.8"
jobs = {cores()}
[package.nccl]
patches = ["subset.patch"]
options = {{ kernels = ["{_KERNELS}"] }}
"""
_LISTS = [("9.0", "NCCL for 9.0, cold", 1.10), ("8.0;9.0", "then for 8.0 and 9.0", 0.40), ("8.0", "then for 8.0", 0.25)]


def run(lab: Lab) -> Iterator[Row]:
    need("make", "the system")
    lab.seed_downloads()
    toolkit = lab.toolkit("12.8")
    _prepare_source(lab)
    lab.write("buildkit.toml", _PROJECT)

    def install(archs: str) -> str:
        return lab.buildkit("install", f"nccl=={_VERSION}", "--arch", archs, "--prefix=prefix")

    for archs, work, reach in _LISTS:
        lab.remove("prefix", "bare", "objects")
        said: list[str] = []
        ours = seconds(lambda: said.append(install(archs)))  # noqa: B023
        bare = seconds(lambda: _bare_make(lab, toolkit, archs))  # noqa: B023
        _check_same(lab, *(lab.folder / side / "lib/libnccl.so" for side in ("prefix", "bare")))
        hits = re.search(r"\d+ of \d+ compile steps", said[0])
        yield Row(work, "bare make", ours, bare, reach=reach, note=f"{hits[0]} cached" if hits else "")


def _prepare_source(lab: Lab) -> None:
    """Unpack the source for bare make, and limit the symmetric kernels, which ONLY_FUNCS does not reach, to f32."""
    lab.buildkit("fetch", f"nccl=={_VERSION}", "--cuda=12.8", "--arch=9.0", "--out=sources")
    archive = next(path for path in (lab.folder / "sources").rglob("*.tar.gz") if _VERSION in path.name)
    (lab.folder / "nccl").mkdir()
    lab.run("tar", "-xf", archive, "-C", "nccl", "--strip-components=1")
    before = (lab.folder / "nccl" / _GENERATOR).read_text()
    after = re.sub(r"(?m)^all_tys = .*", 'all_tys = ["f32"]', before)
    lab.write(f"nccl/{_GENERATOR}", after)
    lines = (text.splitlines(keepends=True) for text in (before, after))
    lab.write("subset.patch", "".join(difflib.unified_diff(*lines, f"a/{_GENERATOR}", f"b/{_GENERATOR}")))


def _bare_make(lab: Lab, toolkit: Path, archs: str) -> None:
    gencode = " ".join(f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in archs.replace(".", "").split(";"))
    variables = {
        "CUDA_HOME": toolkit,
        "NVCC_GENCODE": gencode,
        "ONLY_FUNCS": f"({_KERNELS})( .+)?",
        "BUILDDIR": lab.folder / "objects",
        "PREFIX": lab.folder / "bare",
    }
    lab.run("make", "-C", "nccl", f"-j{cores()}", "src.install", *(f"{k}={v}" for k, v in variables.items()))


def _check_same(lab: Lab, ours: Path, bare: Path) -> None:
    """A fast build counts only if it holds exactly the archs and the exported symbols of the plain one."""
    for read in (read_archs, lambda library: lab.run("nm", "-Dj", "--defined-only", library)):
        if not read(ours) or read(ours) != read(bare):
            raise RuntimeError(f"the libraries differ:\n{read(ours)}\n{read(bare)}")
