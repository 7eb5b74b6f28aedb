"""A third party's recipe. It depends on the bundled nccl, and uses nothing but buildkit's public names."""

from buildkit import Build, Option, Provides, Recipe, Spec, hookimpl


class GlobalNorm(Recipe):
    """The squared norm of a vector that is spread over many GPUs."""

    name = "globalnorm"
    gpus = ("cuda",)
    options = {"fast-math": Option(default=False, help="trade exact rounding for speed")}
    provides = Provides(libraries=["globalnorm"], headers=["globalnorm.h"], env={"GLOBALNORM_ROOT": "{prefix}"})

    def requires(self, spec: Spec) -> list[str]:
        return ["nccl>=2.27", "cuda-runtime"]

    def build(self, build: Build) -> None:
        build.cmake(defines={"GLOBALNORM_FAST_MATH": build.options["fast-math"]})


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [GlobalNorm()]
