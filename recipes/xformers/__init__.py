"""xformers, compiled against the user's torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from buildkit import Option, Provides, Recipe, hookimpl

if TYPE_CHECKING:
    from buildkit import Build, Spec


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

    def build_requires(self, spec: Spec) -> list[str]:
        # Only for the headers, which torch's own include. At run time torch brings the libraries.
        return ["cublas", "cusparse", "cusolver"] if spec.cuda else []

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
        build.wheel(env=env)


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Xformers()]
