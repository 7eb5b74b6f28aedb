"""Intel's oneMKL, from Intel's wheels."""

from __future__ import annotations

from buildkit import Option, Provides, Recipe, Vendor, hookimpl


class Mkl(Vendor):
    """Intel's BLAS, LAPACK and FFT for x86_64."""

    name = "mkl"
    options = {"static": Option(default=False, help="also install the static libraries")}
    provides = Provides(
        libraries=["mkl_rt"],
        headers=["mkl.h"],
        env={"MKLROOT": "{prefix}"},
        # A threading layer is loaded only if a program chooses it. GNU OpenMP's and the sequential one need neither.
        needs=["libtbb.so*", "libiomp5.so*"],
    )


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Mkl()]
