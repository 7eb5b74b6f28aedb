"""All of NCCL against bare make: cold, and again after a one-line patch. The builds are long, so each runs once."""

from __future__ import annotations

import re
from collections.abc import Iterator

from buildkit.binary.device import read_archs
from buildkit.host.resources import cores

from .lab import Lab, Row, need, seconds

_NCCL = "nccl==2.29.7"
_MARK = "a patched NCCL"


def run(lab: Lab) -> Iterator[Row]:
    nccl = Nccl(lab)
    bare = seconds(nccl.bare_make)
    cold, _ = nccl.install("8.0")
    nccl.check_same()
    yield Row("NCCL for 8.0, cold", "bare make", cold, bare, reach=1.07)

    first = (nccl.source / "src/init.cc").read_text().partition("\n")[0]
    line = f'__attribute__((used)) static const char mark[] = "{_MARK}";'
    lab.write("mark.patch", f"--- a/src/init.cc\n+++ b/src/init.cc\n@@ -1 +1,2 @@\n+{line}\n {first}\n")
    lab.write("buildkit.toml", '[package.nccl]\npatches = ["mark.patch"]\n')
    patched, hits = nccl.install("8.0")
    nccl.check_same()
    if _MARK.encode() not in (lab.folder / "prefix/lib/libnccl.so").read_bytes():
        raise RuntimeError("the library lacks the patch")
    yield Row("NCCL after a one-line patch to a host file", "bare make, cold", patched, bare, reach=0.04, note=hits)


class Nccl:
    """Its source and CUDA 12.8, for both sides. buildkit provisions that itself, unless the machine has it."""

    def __init__(self, lab: Lab) -> None:
        need("make", "the system")
        lab.seed_downloads()
        self._lab, self._toolkit = lab, lab.toolkit("12.8")
        lab.env["BUILDKIT_CUDA"] = "12.8"
        lab.buildkit("install", "cuda-nvcc", "--prefix=prefix")  # so that no build waits for its download
        self.source = lab.unpacked(_NCCL, "--arch=8.0")

    def install(self, archs: str) -> tuple[float, str]:
        """Return the time, and how much came from the compile cache."""
        self._lab.remove("prefix")
        said: list[str] = []
        took = seconds(lambda: said.append(self._lab.buildkit("install", _NCCL, "--arch", archs, "--prefix=prefix")))
        return took, re.findall(r"\d+ of \d+ compile steps", said[0])[0] + " cached"

    def bare_make(self) -> None:
        variables = (f"CUDA_HOME={self._toolkit}", "NVCC_GENCODE=-gencode=arch=compute_80,code=sm_80")
        prefix = f"PREFIX={self._lab.folder / 'bare'}"
        self._lab.run("make", "-C", self.source, f"-j{cores()}", "src.install", *variables, prefix)

    def check_same(self) -> None:
        """A fast build counts only if it holds exactly the archs and the exported symbols of the plain one."""
        ours, bare = (self._lab.folder / side / "lib/libnccl.so" for side in ("prefix", "bare"))
        for read in (read_archs, lambda library: self._lab.run("nm", "-Dj", "--defined-only", library)):
            if not read(ours) or read(ours) != read(bare):
                raise RuntimeError(f"the libraries differ:\n{read(ours)}\n{read(bare)}")
