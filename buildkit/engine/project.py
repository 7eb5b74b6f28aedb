"""Build the user's own working folder, as an install would build a recipe.

It is planned as a recipe that requires the project's packages. So it gets the toolkit, the host compiler and the archs
by the same rules as they do, and its wheel gets the same proof.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ..audit.device import read_archs
from ..building.package import Builder
from ..building.tree import build_root, claim_tree, empty_tree
from ..building.workspace import Workspace, prepare_build
from ..host.python import find_python
from ..jobs.runtime import BuildRuntime
from ..model.digests import key_of
from ..model.pins import Pins, Release, Requires
from ..model.plan import Buildable, Plan, Request, Target, buildable, closure, outside_libraries
from ..model.recipe import Provides, Recipe, Role
from ..model.target import Gpu
from ..prefix.env import variables
from ..resolve.variables import is_secret, secret_texts
from ..toolchain.installed import PLATFORMS
from .executor import gather_checked
from .install import install, preview
from .schedule import Schedule, make_schedule
from .session import Session

_CALL_HOOK = """
import json, sys
hook, arguments, sys.path[:] = json.loads(sys.argv[1])
import scikit_build_core.build
getattr(scikit_build_core.build, hook)(*arguments)
"""


class _WorkingFolder(Recipe):
    name = "this-project"
    role = Role.PROJECT

    def __init__(self, packages: list[str], gpus: Sequence[Gpu]) -> None:
        self.gpus = gpus
        self.pins = Pins(releases=[Release(version="0")], requires=[Requires(packages=packages)])


def build_project(session: Session, hook: str, out: Path, config: Mapping[str, object], metadata: str | None) -> Path:
    """Call one of scikit-build-core's hooks for the working folder, and return the proven wheel."""
    settings = session.settings
    target = session.plan(Request()).target if settings.project.packages else None
    gpus = list(PLATFORMS) if settings.cuda or settings.rocm or not settings.project.packages else []
    planning = _with_working_folder(session, settings.project.packages, gpus, target)
    schedule = _schedule_tools(planning)  # refuses what cannot be had, before any package is built
    with _workspace(planning, schedule, _install_packages(session)) as (space, builder):
        toolchain, stage = space.compilers, space.tree.stage
        run_path = outside_libraries([*space.step.requires, space.step])
        defines = {"CMAKE_INSTALL_RPATH": ";".join(map(str, run_path)), **toolchain.cmake_archs()}
        arguments = shlex.join(f"-D{name}={value}" for name, value in defines.items())
        env = toolchain.cmake_launchers(space.runner.launcher, "C", "CXX", "CUDA", "HIP")
        env["CMAKE_ARGS"] = f"{arguments} {space.env.get('CMAKE_ARGS', '')}"
        call = json.dumps([hook, [str(stage / "wheels"), config, metadata], sys.path])
        space.run([sys.executable, "-c", _CALL_HOOK, call], cwd=Path.cwd(), env=env)
        (wheel,) = stage.glob("wheels/*.whl")
        space.step.recipe.provides = Provides(kernels=None if read_archs(wheel) else [])
        space.step = replace(space.step, spec=replace(space.step.spec, python=find_python(sys.executable, os.environ)))
        for text in builder.prove(space).unproven:
            session.reporter.warn(f"unproven for {wheel.name}: {text}")
        out.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(wheel, out / wheel.name))


def _with_working_folder(session: Session, packages: list[str], gpus: Sequence[Gpu], target: Target | None) -> Session:
    """Return a session that knows the working folder as a recipe, for the target that its packages have."""
    settings = session.settings
    if target:
        gpus = [target.gpu]
        chosen = {target.gpu: str(target.version), "arch": str(target.archs)}
        given_by = {target.gpu: target.version_from, "arch": target.archs_from}
        if target.default_archs:
            del chosen["arch"], given_by["arch"]
        settings = replace(settings, **chosen, given_by=settings.given_by | given_by)
    session.registry.add_recipe(_WorkingFolder(packages, gpus), by="the working folder")
    return session.with_settings(settings)


def _project_step(plan: Plan) -> Buildable:
    return next(step for step in buildable(plan.steps) if step.role is Role.PROJECT)


def _schedule_tools(session: Session) -> Schedule:
    """Schedule the working folder's compilers. Its packages come from a prefix."""
    plan = session.plan(Request(specs=[_WorkingFolder.name]))
    project = _project_step(plan)
    parts = (step for step in closure(project.requires) if step.role.in_toolkit)
    return make_schedule(session, plan, Request(), wanted=closure([*parts, *project.build_requires]), intact={})


@contextmanager
def _workspace(session: Session, schedule: Schedule, prefix: Path) -> Iterator[tuple[Workspace, Builder]]:
    """Lend a workspace in which the prefix is an external, and the user's variables stay."""
    settings = session.settings
    receipts = session.with_settings(replace(settings, prefix=prefix)).prefix.receipts()
    environ = {**settings.environ, **variables(prefix, receipts, settings.environ)}
    secret = {name: value for name, value in environ.items() if is_secret(name, value, passed=False)}
    with session.store.in_use(), claim_tree(build_root(settings.build_dir), _WorkingFolder.name) as tree:
        schedule, artifacts = gather_checked(session, Request(), schedule, lambda: _schedule_tools(session))
        project, target = _project_step(schedule.plan), schedule.plan.target
        packages = closure([project])
        step = replace(
            project,
            requires=[],
            build_requires=schedule.wanted,
            externals={"prefix": prefix, **{name: root for step in packages for name, root in step.externals.items()}},
            toolkit=target and target.toolkit,
            network=not settings.offline,  # what it makes is stored under no key
            secrets={text: name for name, value in secret.items() for text in secret_texts(name, value)},
        )
        empty_tree(tree)
        with (
            BuildRuntime(replace(settings, environ=environ), session.reporter) as runtime,
            session.reporter.task("building the project") as task,
            prepare_build(step, tree, artifacts, target=target, runtime=runtime, task=task) as space,
        ):
            yield space, Builder(runtime=runtime, toolchains=session.toolchains, target=target, store=session.store)


def _install_packages(session: Session) -> Path:
    """Install the project's packages into a prefix that is named after their keys, and so never changes.

    The wheel's run path names that one. A prefix that the user named gets them too.
    """
    settings = session.settings

    def own_prefix() -> Path:
        keys = {step.name: step.key for step in session.plan(Request()).installed} if settings.project.packages else {}
        return settings.prefix / "share/buildkit" / key_of(keys)[:16]

    if not settings.project.packages:
        return own_prefix()
    if "prefix" in settings.given_by:
        install(session, Request(), preview(session, Request()))
    while True:
        own = session.with_settings(replace(settings, prefix=own_prefix()))
        install(own, Request(), preview(own, Request()))
        if own.prefix.root == own_prefix():  # a build may have added to its key
            return own.prefix.root
