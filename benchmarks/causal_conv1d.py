"""A wheel of causal-conv1d for one GPU, from an empty cache, against the pip command of its README."""

from __future__ import annotations

from collections.abc import Iterator

from buildkit.binary.device import read_archs

from .lab import Lab, Row, Skip, seconds

_PACKAGE = "causal-conv1d==1.7.0"


def run(lab: Lab) -> Iterator[Row]:
    if not lab.torch:
        raise Skip("--torch names no Python with a build of torch for CUDA 13.0")
    lab.seed_downloads()
    toolkit = lab.toolkit("13.0", "cublas", "cusparse", "cusolver")
    lab.env["BUILDKIT_CUDA_HOME"] = str(toolkit)
    request = (_PACKAGE, "--arch=9.0", f"--python={lab.torch}")
    source = lab.unpacked(*request)
    # Without the last variable, its setup.py would look for a ready wheel on GitHub.
    env = {"CUDA_HOME": str(toolkit), "TORCH_CUDA_ARCH_LIST": "9.0", "CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}

    ours = seconds(lambda: lab.buildkit("wheel", *request, "--out=ours"))
    theirs = seconds(lambda: lab.pip_wheel(source, env=env))

    note = f"pip's wheel has {len(read_archs(next(lab.folder.glob('theirs/*.whl'))))} archs"
    yield Row("causal-conv1d for 9.0, cold", "`pip wheel`", ours, theirs, reach=0.25, note=note)
