"""NVSHMEM, as NVIDIA builds it."""

from __future__ import annotations

from buildkit import Provides, Recipe, Vendor, hookimpl


class Nvshmem(Vendor):
    """One address space over the memory of many NVIDIA GPUs."""

    name = "nvshmem"
    gpus = ("cuda",)
    provides = Provides(
        libraries=["nvshmem_host"],
        headers=["nvshmem_host.h"],
        files=["include/nvshmem.h", "lib/libnvshmem_device.a"],
        env={"USE_NVSHMEM": "1", "NVSHMEM_HOME": "{prefix}"},
        # Each bootstrap and transport is a plugin, loaded only on a cluster that has its library.
        needs=[f"lib{name}.so*" for name in ("mpi", "oshmem", "pmix", "fabric", "ucp", "ucs", "mlx5", "ibverbs")],
    )


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Nvshmem()]
