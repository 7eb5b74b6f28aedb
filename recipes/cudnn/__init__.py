"""cuDNN, which NVIDIA gives only as binaries."""

from __future__ import annotations

from buildkit import Option, Provides, Recipe, Vendor, hookimpl


class Cudnn(Vendor):
    """Neural network primitives for NVIDIA GPUs."""

    name = "cudnn"
    gpus = ("cuda",)
    options = {"static": Option(default=False, help="also install the static libraries, which NVIDIA's wheel lacks")}
    provides = Provides(
        libraries=["cudnn"],
        headers=["cudnn.h"],
        kernels=["lib/libcudnn_*.so*"],
        env={
            "USE_CUDNN": "1",
            "CUDNN_ROOT": "{prefix}",
            "CUDNN_INCLUDE_DIR": "{prefix}/include",
            "CUDNN_LIB_DIR": "{prefix}/lib",
        },
    )


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Cudnn()]
