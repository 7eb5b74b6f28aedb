"""UCC, as conda-forge builds it or from source. No real source has been built through this recipe yet."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from buildkit import Build, Option, Provides, Recipe, Spec, hookimpl

# configure would add each of these that the machine happens to have.
_ON_REQUEST = ("cuda", "rocm", "nccl", "rccl", "sharp", "ibverbs", "rdmacm", "mpi")


class Ucc(Recipe):
    """Collective operations over UCX, for PyTorch's `ucc` backend and for MPI."""

    name = "ucc"
    gpus = ("cuda", "rocm")
    options = {"gpu": Option(default=True, help="include the components for GPU memory")}
    provides = Provides(
        libraries=["ucc"],
        headers=["ucc/api/ucc.h"],
        programs=["ucc_info"],
        files=["lib/ucc/libucc_tl_ucp.so"],
        env={"USE_UCC": "1", "USE_SYSTEM_UCC": "1", "UCC_HOME": "{prefix}"},
    )

    def uses_gpu(self, options: Mapping[str, Any]) -> bool:
        return bool(options["gpu"])

    def provides_for(self, spec: Spec) -> Provides:
        kernels = [f"lib/ucc/libucc_ec_{spec.gpu}.so*"] if spec.gpu else []
        return self.provides.replace(kernels=kernels, needs=["libnccl.so*"] if spec.prebuilt else [])

    def build(self, build: Build) -> None:
        if build.spec.prebuilt:
            self._stage_binaries(build)
            return
        parts = {**dict.fromkeys(_ON_REQUEST, "no"), "ucx": str(build.spec.externals.get("ucx", build.deps))}
        if build.spec.cuda:
            parts |= {"cuda": str(build.cuda.root), "nvcc-gencode": build.archs.gencode}
        if build.spec.rocm:
            parts |= {"rocm": str(build.rocm.root), "rocm-arch": " ".join(build.archs.flags)}
        build.run("sh", "autogen.sh")
        build.autotools(*(f"--with-{part}={value}" for part, value in parts.items()), "--disable-static")
        for libtool_archive in build.stage.glob("lib/**/*.la"):
            libtool_archive.unlink()

    def _stage_binaries(self, build: Build) -> None:
        build.vendor()
        build.copy("bin/ucc_info", into="bin")
        build.pkg_config("ucc")
        if not build.spec.gpu:
            for plugin in [*build.stage.glob("lib/ucc/*cuda*"), *build.stage.glob("lib/ucc/*nccl*")]:
                plugin.unlink()


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Ucc()]
