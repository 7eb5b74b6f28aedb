"""Choose the BLAS and LAPACK that MAGMA calls on the CPU."""

from __future__ import annotations

from pathlib import Path

from buildkit import Build, BuildError, Spec

CHOICES = ("auto", "pinned", "system", "lapack", "mkl")
_EXTERNALS = {
    # MAGMA threads with GNU's OpenMP, and two OpenMP runtimes in one process fight over the cores.
    "mkl": ("mkl_gf_lp64", "mkl_gnu_thread", "mkl_core"),
    "openblas": ("openblas",),
    "lapack": ("lapack", "blas"),
}
_SYSTEM = {"system": _EXTERNALS["openblas"], "lapack": _EXTERNALS["lapack"]}


def choose(spec: Spec) -> str:
    """Return a value of the option other than `auto`, or `external`."""
    if spec.options["blas"] == "mkl" and "mkl" in spec.externals:
        return "external"
    if spec.options["blas"] != "auto":
        return str(spec.options["blas"])
    return "external" if _external(spec) else "system" if spec.system_library("openblas") else "pinned"


def requires(spec: Spec) -> list[str]:
    return {"external": [_external(spec)], "pinned": ["openblas"], "mkl": ["mkl"]}.get(choose(spec), [])


def refusals(spec: Spec) -> list[str]:
    choice = choose(spec)
    if choice == "pinned" and "openblas" in spec.externals:
        return ["magma.blas=pinned asks for our OpenBLAS, but [external.openblas] takes its place"]
    root = spec.externals[_external(spec)] if choice == "external" else None
    place = f"[external.{_external(spec)}] at {root}" if root else f"magma.blas={choice}, but this machine"
    return [f"{place} has no lib{name}.so" for name, path in _libraries(spec).items() if not path]


def link_line(build: Build) -> list[str]:
    if choose(build.spec) != "pinned":
        ours = [f"-l{name}" for name in _EXTERNALS["mkl"]] if choose(build.spec) == "mkl" else []
        libraries = [*ours, *map(str, _libraries(build.spec).values()), *(["-lgomp"] if mkl_root(build) else [])]
        # MKL's three libraries call each other, and none of them says so.
        return ["-Wl,--push-state,--no-as-needed,--start-group", *libraries, "-Wl,--end-group,--pop-state"]
    if not (build.deps / "include/lapack.h").exists():
        raise BuildError("magma needs LAPACK, and this OpenBLAS has none", hints=["leave openblas.lapack on"])
    return ["-lopenblas"]


def mkl_root(build: Build) -> Path | None:
    return {"mkl": build.deps, "external": build.spec.externals.get("mkl")}.get(choose(build.spec))


def _external(spec: Spec) -> str:
    return next((name for name in _EXTERNALS if name in spec.externals), "")


def _libraries(spec: Spec) -> dict[str, Path | None]:
    if choose(spec) != "external":
        return {name: spec.system_library(name) for name in _SYSTEM.get(choose(spec), ())}
    root = spec.externals[_external(spec)]
    folders = [root / "lib", root / "lib64", root / "lib/intel64", *root.glob("lib/*-linux-gnu")]
    return {name: _first(folders, name) for name in _EXTERNALS[_external(spec)]}


def _first(folders: list[Path], name: str) -> Path | None:
    # Intel's wheels have no libNAME.so, and PyTorch's images only libNAME.a.
    found = (path for kind in ("so", "so.*", "a") for folder in folders for path in folder.glob(f"lib{name}.{kind}"))
    return next(found, None)
