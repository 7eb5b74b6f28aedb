"""AOTriton, from AMD's binaries or from source. No real release has been installed through this recipe yet."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import Path

from buildkit import Build, Option, Provides, Recipe, Spec, hookimpl


class Aotriton(Recipe):
    """Attention kernels for AMD GPUs, compiled ahead of time for PyTorch."""

    name = "aotriton"
    gpus = ("rocm",)
    torch = "optional"
    memory_per_job_mb = 2000
    options = {"prebuilt": Option(default=True, help="take AMD's runtime and kernel images and compile nothing")}
    provides = Provides(
        libraries=["aotriton_v2"],
        headers=["aotriton/config.h"],
        files=["include/aotriton/flash.h"],
        needs=["libamdhip64.so*"],
        env={"AOTRITON_INSTALLED_PREFIX": "{prefix}"},
    )

    def refusals(self, spec: Spec) -> list[str]:
        """The images fit any ROCm, so a source can fit the request and still lack a runtime."""
        sources = [
            source
            for release in self.pins.releases
            if release.version == str(spec.version)
            for source in release.sources
        ]
        served = [archive.when.rocm for source in sources for archive in source.archives if archive.when.rocm]
        if spec.prebuilt and spec.rocm and served and not any(map(spec.rocm.matches, served)):
            return [
                f"AMD's binaries are for ROCm {' or '.join(served)}, not {spec.rocm}: try -o aotriton.prebuilt=false"
            ]
        return []

    def downloads(self, spec: Spec) -> list[str]:
        if spec.prebuilt:
            return []
        return ["the packages of requirements.txt, by pip", "for a source of your own, also Triton's LLVM and aiter"]

    def build(self, build: Build) -> None:
        if build.spec.prebuilt:
            build.copy("lib", "include")
            return
        # As in PyTorch's build, only the runtime is compiled: AMD's kernel images fit any ROCm. A fork has none.
        has_images = (images := build.source / "images/lib/aotriton.images").is_dir()
        defines: dict[str, str | int] = {
            "AOTRITON_NOIMAGE_MODE": has_images,
            # It matches whole names, and would drop gfx942:xnack- in silence.
            "AOTRITON_TARGET_ARCH": ";".join(sorted({arch.base for arch in build.archs})),
            "AOTRITON_NO_PYTHON": True,
            "AOTRITON_GPU_BUILD_TIMEOUT": 0,  # or a kernel that takes 8 minutes is left out
            "HIP_PLATFORM": "amd",
            "CCACHE_FOUND": False,  # or a ccache on PATH replaces our launcher
        }
        # Its install target builds everything again, so that is the only one to run.
        build.cmake(defines=defines, targets=["install"], install=False)
        if has_images:
            build.copy("*", source=images, into="lib/aotriton.images")

    def read_archs(self, spec: Spec, root: Path) -> list[str]:
        """A folder such as amd-gfx110x holds a family's kernels, beside a signature that is there even if none are."""
        families = [
            "gfx" + folder.name.removeprefix("amd-gfx").replace("x", "?")
            for folder in root.glob("lib/aotriton.images/amd-gfx*")
            if any(path.is_file() and path.stat().st_size for path in folder.glob("*/**/*"))
        ]
        return [str(arch) for arch in spec.archs if any(fnmatchcase(arch.base, family) for family in families)]


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Aotriton()]
