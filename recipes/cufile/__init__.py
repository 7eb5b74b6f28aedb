"""cuFile, which NVIDIA gives only as binaries. Each CUDA release has its own."""

from __future__ import annotations

from buildkit import Provides, Recipe, Vendor, hookimpl


class Cufile(Vendor):
    """GPUDirect Storage: file access straight into the memory of NVIDIA GPUs."""

    name = "cufile"
    gpus = ("cuda",)
    provides = Provides(
        libraries=["cufile"],
        headers=["cufile.h"],
        kernels=[],
        env={"USE_CUFILE": "1"},
        # libcufile_rdma is loaded only for storage that is reached over RDMA.
        needs=["libmlx5.so*", "librdmacm.so*", "libibverbs.so*"],
    )


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Cufile()]
