"""Prepare for a build that another tool runs: the project's packages in the prefix, and compilers that fit them.

The project is planned as if it were a recipe that requires its packages. So it gets the toolkit, the host compiler and
the archs by the same rules as they do, and those tools stay in the cache.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ..build import tree as trees
from ..build import views
from ..build.environment import build_environment, library_folders
from ..model.arch import Archs
from ..model.pins import Pins, Release, Source
from ..model.plan import Plan, Request, Step, Target, closure
from ..model.recipe import Recipe, Spec
from ..model.target import Gpu
from ..prefix.env import variables
from ..store.view import link_into
from .install import install, preview
from .schedule import make_schedule
from .session import Session
from .supply import gather_checked

# The other tool keeps the user's home, and the search paths of the prefix.
_NOT_HANDED_ON = {"HOME", "TMPDIR", "LANG", "GIT_CEILING_DIRECTORIES"}


class _Project(Recipe):
    name = "this-project"

    def __init__(self, packages: list[str], gpus: Sequence[Gpu]) -> None:
        self._packages = packages
        self.gpus = gpus
        # A release needs a source. This one is only planned, so nothing fetches it.
        self.pins = Pins(releases=[Release(version="0", sources=[Source(git=".")])])

    def requires(self, spec: Spec) -> list[str]:
        return self._packages


@contextmanager
def prepared(session: Session) -> Iterator[tuple[dict[str, str], Archs]]:
    """Yield the variables for a CMake build, and the archs that they ask for. They hold until the block ends."""
    settings = session.settings
    packages = preview(session, Request()) if settings.project.packages else None
    plan = _plan(session, packages.schedule.plan.target if packages else None)
    project = next(step for step in plan.steps if step.name == _Project.name)
    parts = views.toolkit_parts(project)
    gcc = closure([project.compiler]) if isinstance(project.compiler, Step) else []
    make_schedule(session, plan, Request(), wanted=[*parts, *gcc], sound={})  # refuses what cannot be had
    receipts = install(session, Request(), packages).receipts if packages else {}
    environ = {**settings.environ, **variables(settings.prefix, receipts, settings.environ)}

    with session.store.in_use(), trees.claim_tree(trees.build_root(settings.build_dir), project.name) as tree:
        trees.reset(tree, resume=None)
        artifacts = gather_checked(session, plan, Request(), [*parts, *gcc])

        def link(step: Step, view: Path) -> None:
            link_into(artifacts[step], view)

        toolkit = views.toolkit_view(plan.target, parts, tree, link) if plan.target else None
        compiler = views.compiler_view(project.compiler, tree, link)
        ours = build_environment(
            spec=project.spec, tree=tree, externals=[], toolkit=toolkit, compiler=compiler, environ=environ, passed={}
        )
        for name in ("CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH", "CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH"):
            ours[name] = ":".join(filter(None, [environ.get(name), ours[name]]))
        outside = {name: root for step in closure([project]) for name, root in step.outside.items()}
        run_path = library_folders(root for root in [settings.prefix, *outside.values()] if root != Path("/usr"))
        ours["CMAKE_ARGS"] = f"{_cmake_args(project.spec, run_path)} {environ.get('CMAKE_ARGS', '')}"
        if settings.jobs:
            ours["CMAKE_BUILD_PARALLEL_LEVEL"] = str(settings.jobs)
        yield environ | {name: ours[name] for name in ours.keys() - _NOT_HANDED_ON}, project.spec.archs


def _plan(session: Session, target: Target | None) -> Plan:
    """Plan the project for the target that its packages have, which may have come from what the prefix holds."""
    settings = session.settings
    gpus: Sequence[Gpu] = ("cuda", "rocm") if settings.cuda or settings.rocm or not settings.project.packages else ()
    if target:
        gpus = (target.gpu,)
        chosen = {target.gpu: str(target.version), "arch": str(target.archs)}
        given_by = {target.gpu: target.version_from, "arch": target.archs_from}
        if target.default_archs:
            del chosen["arch"], given_by["arch"]
        settings = msgspec.structs.replace(settings, **chosen, given_by=settings.given_by | given_by)
    planning = Session(settings, session.reporter)
    planning.registry = session.registry
    planning.registry.add_recipe(_Project(settings.project.packages, gpus), by="the build backend")
    return planning.plan(Request(specs=[_Project.name]))


def _cmake_args(spec: Spec, run_path: Sequence[Path]) -> str:
    defines = {"CMAKE_INSTALL_RPATH": ";".join(map(str, run_path))}
    if spec.cuda:
        defines["CMAKE_CUDA_ARCHITECTURES"] = spec.archs.cmake
    if spec.rocm:
        defines |= dict.fromkeys(("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS"), spec.archs.cmake)
    return shlex.join(f"-D{name}={value}" for name, value in defines.items())
