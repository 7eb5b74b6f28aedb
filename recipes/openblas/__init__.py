"""OpenBLAS: conda-forge's library for every CPU, which takes seconds, or a build from source."""

from __future__ import annotations

import re
from pathlib import Path

from buildkit import Build, BuildError, Option, Provides, Recipe, Spec, hookimpl


class OpenBlas(Recipe):
    """Optimised BLAS and LAPACK for CPUs."""

    name = "openblas"
    memory_per_job_mb = 200
    options = {
        "prebuilt": Option(default=True, help="take conda-forge's library and compile nothing"),
        "lapack": Option(default=True, help="include LAPACK; Debian's copy of the source serves only without it"),
        "target": Option(default="", help="build for one CPU of upstream's TargetList.txt, such as HASWELL"),
        "openmp": Option(default=False, help="use OpenMP's threads, as torch does, in place of a pool of its own"),
        "threads": Option(default=128, help="the most threads that it can use"),
    }
    provides = Provides(libraries=["openblas"], headers=["cblas.h"], env={"OpenBLAS_HOME": "{prefix}"})

    def provides_for(self, spec: Spec) -> Provides:
        headers = ["cblas.h", *(["lapacke.h"] if spec.options["lapack"] else [])]
        return self.provides.replace(headers=headers)

    def refusals(self, spec: Spec) -> list[str]:
        changed = [f"openblas.{name}" for name, option in self.options.items() if spec.options[name] != option.default]
        if spec.options["prebuilt"] and changed:
            return [f"a build from source is needed for {' and '.join(changed)}: add -o openblas.prebuilt=false"]
        if spec.options["threads"] < 1:
            return ["openblas.threads must be 1 or more"]
        if not re.fullmatch(r"\w*", spec.options["target"], re.ASCII):
            return [f"openblas.target takes one name, such as HASWELL, not {spec.options['target']!r}"]
        return []

    def build(self, build: Build) -> None:
        if build.spec.prebuilt:
            self._stage_binaries(build)
            return
        target = build.options["target"].upper()
        if target and target not in (build.source / "TargetList.txt").read_text().split():
            raise BuildError(f"OpenBLAS has no target {target}", hints=[f"see {build.source / 'TargetList.txt'}"])
        # Upstream leaves LAPACK out in silence when its folder is missing.
        if build.options["lapack"] and not (build.source / "lapack-netlib").is_dir():
            raise BuildError("this source of OpenBLAS has no LAPACK", hints=["add -o openblas.lapack=false"])
        # Left to itself, upstream builds for the CPU and the core count of the machine that compiles it.
        variables: dict[str, str | int | Path] = {
            **({"TARGET": target} if target else {"TARGET": _OLDEST[build.spec.cpu], "DYNAMIC_ARCH": 1}),
            **({} if build.options["lapack"] else {"NO_LAPACK": 1, "NO_LAPACKE": 1}),
            "NUM_THREADS": build.options["threads"],
            "USE_OPENMP": int(build.options["openmp"]),
            "USE_THREAD": 1,
            "NOFORTRAN": 1,  # LAPACK comes as C too
            "NO_STATIC": 1,
            "MAKE_NB_JOBS": 0,  # no -j of its own
            "PREFIX": build.stage,
        }
        build.make("shared", variables=variables)
        build.make("install", variables=variables)
        build.copy("LICENSE", into="share/licenses/openblas")

    def _stage_binaries(self, build: Build) -> None:
        build.copy("include")
        build.copy("lib/libopenblas*.so*", into="lib")
        # Out of the way, so that they never replace the machine's Fortran runtime. The proof sets the run path.
        runtime = (path.name for name in ("gfortran", "quadmath") for path in build.source.glob(f"lib/lib{name}.so.*"))
        build.copy(*runtime, source=build.source / "lib", into="lib/openblas")
        build.copy("share/licenses/libgfortran", into="share/licenses/openblas")
        build.pkg_config("openblas")


_OLDEST = {"x86_64": "PRESCOTT", "aarch64": "ARMV8", "jetson": "ARMV8"}


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [OpenBlas()]
