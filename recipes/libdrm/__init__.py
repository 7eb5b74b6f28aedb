"""libdrm with the AMD driver's part, which ROCm loads."""

from __future__ import annotations

from buildkit import Build, Provides, Recipe, hookimpl

_LEFT_OUT = ("intel", "radeon", "nouveau", "vmwgfx", "freedreno", "vc4", "etnaviv", "man-pages", "valgrind")


class Libdrm(Recipe):
    """The user side of Linux's GPU drivers, for amdgpu."""

    name = "libdrm"
    relocatable = False  # the path of amdgpu.ids, the table of card names, is compiled in
    provides = Provides(
        libraries=["drm", "drm_amdgpu"],
        files=["include/xf86drm.h", "include/libdrm/amdgpu.h", "share/libdrm/amdgpu.ids"],
    )

    def build(self, build: Build) -> None:
        build.meson("-Damdgpu=enabled", "-Dtests=false", *(f"-D{part}=disabled" for part in _LEFT_OUT))


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Libdrm()]
