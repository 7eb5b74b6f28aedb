"""Build the user's own project for the build backend, against its packages, and prove its wheel."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from ..binary.device import read_archs
from ..building.package import Builder
from ..engine import planning
from ..engine.install import install, preview
from ..engine.session import Session
from ..model.plan import Plan, Request
from ..model.recipe import Provides
from ..python.interpreter import find_python
from ..toolchain.installed import PLATFORMS
from ..toolchain.layout import outside_libraries
from ..util.digests import key_of
from .working_folder import WorkingFolder, open_workspace, schedule_tools

_CALL_HOOK = """
import json, sys
hook, arguments, sys.path[:] = json.loads(sys.argv[1])
import scikit_build_core.build
getattr(scikit_build_core.build, hook)(*arguments)
"""


def build_project(session: Session, hook: str, out: Path, config: Mapping[str, object], metadata: str | None) -> Path:
    """Call one of scikit-build-core's hooks for the working folder, and return the proven wheel."""
    settings = session.settings
    plan = planning.plan(session, Request()) if settings.project.packages else None
    gpus = list(PLATFORMS) if settings.cuda or settings.rocm or not plan else []
    recipe = WorkingFolder(gpus, requires=plan.requested if plan else [])
    schedule = schedule_tools(session, recipe, plan.target if plan else None)  # it may refuse, before any build
    with open_workspace(session, schedule, _install_packages(session, plan)) as space:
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
        builder = Builder(runtime=space.runner.runtime, toolchains=session.toolchains, store=session.store)
        for text in builder.prove(space).unproven:
            session.reporter.warn(f"unproven for {wheel.name}: {text}")
        out.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(wheel, out / wheel.name))


def _install_packages(session: Session, plan: Plan | None) -> Path:
    """Install the project's packages into a prefix that is named after their keys, and so never changes.

    The wheel's run path points there. If the user named a prefix, they are installed into that too.
    """
    settings = session.settings
    own = settings.prefix / "share/buildkit" / key_of({s.name: s.key for s in (plan.installed if plan else ())})[:16]
    prefixes = [settings.prefix, own] if "prefix" in settings.given_by else [own]
    for prefix in prefixes if plan else ():
        there = Session(replace(settings, prefix=prefix), session.reporter)
        install(there, Request(), preview(there, Request()))
    return own
