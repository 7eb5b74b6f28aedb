"""xformers, compiled against the user's torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from buildkit import Option, Provides, Recipe, hookimpl

if TYPE_CHECKING:
    from buildkit import Build, Spec

_PLAIN_NAMESPACES = (
    "-DTHRUST_DISABLE_ABI_NAMESPACE",
    "-DTHRUST_IGNORE_ABI_NAMESPACE_ERROR",
    "-DCUB_DISABLE_NAMESPACE_MAGIC",
    "-DCUB_IGNORE_NAMESPACE_MAGIC_ERROR",
)


class Xformers(Recipe):
    """Attention and sparse operators for PyTorch."""

    name = "xformers"
    gpus = ("cuda", "rocm")
    wheel = True
    torch = "required"
    memory_per_job_mb = 5400
    # xformers imports even when its library does not load, and only logs that.
    provides = Provides(modules=["xformers:_has_cpp_library"], kernels=["xformers/_C*.so"])
    options = {
        "flash-attention": Option(default=True, help="compile the Flash-Attention that releases up to 0.0.34 bundle"),
    }

    def refusals(self, spec: Spec) -> list[str]:
        if spec.version.matches(">=0.0.36"):
            return ["from 0.0.36 on, xformers has nothing to compile: install it with pip, or ask for xformers==0.0.35"]
        return [
            f"torch's extension builder knows no family target such as {arch}: ask for {arch.base} or {arch.base}a"
            for arch in spec.archs.cuda
            if arch.suffix == "f"
        ]

    def warnings(self, spec: Spec) -> list[str]:
        targets = {arch.sm for arch in spec.archs.cuda}
        if "90" in targets and "90a" not in targets:
            return ["the kernels that use Hopper's own instructions work only if the arch list has 9.0a, not just 9.0"]
        return []

    def build(self, build: Build) -> None:
        # A git tree would otherwise put today's date in the version.
        env = {"BUILD_VERSION": str(build.spec.version)} if build.spec.version.numbers else {}
        env["XFORMERS_BUILD_TYPE"] = "Release"
        if build.spec.rocm:
            # A list of CUDA archs would select the CUDA build.
            env |= {"HIP_ARCHITECTURES": " ".join(build.archs.names), "TORCH_CUDA_ARCH_LIST": "", "FORCE_CUDA": "0"}
        if not build.options["flash-attention"]:
            env["XFORMERS_DISABLE_FLASH_ATTN"] = "1"
        if build.spec.cuda and build.spec.version.matches("==0.0.35"):
            _keep_arch_list_out_of_names(build)
        build.wheel(env=env)


def _keep_arch_list_out_of_names(build: Build) -> None:
    """Let one arch's code serve every arch list in the compile cache.

    Torch's headers bring Thrust and CUB into each file, and those name a namespace after the whole list, so that their
    kernels for different lists never mix. This release has none of their kernels. NVCC_FLAGS stays the user's.
    """
    first = '"-DHAS_PYTORCH",'
    flags = "".join(f' "{flag}",' for flag in _PLAIN_NAMESPACES)
    build.replace("setup.py", f"{first}\n", f"{first}{flags}\n")


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Xformers()]
