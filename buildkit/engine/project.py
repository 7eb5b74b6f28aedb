"""Build the user's own project with scikit-build-core, as an install would build a recipe.

The project is planned as if it were a recipe that requires its packages. So it gets the toolkit, the host compiler and
the archs by the same rules as they do, and its wheel gets the same proof.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ..audit.device import read_archs
from ..audit.proof import prove
from ..building import views
from ..building.environment import build_environment, library_folders
from ..building.package import unenforced
from ..building.tree import build_root, claim_tree
from ..host.python import find_python
from ..jobs.runner import BuildRuntime, Rules
from ..model.arch import Archs
from ..model.pins import Pins, Release, Source
from ..model.plan import Plan, Request, Step, Target, closure
from ..model.recipe import Provides, Recipe, Spec
from ..model.target import Gpu
from ..prefix.env import variables
from ..prefix.prefix import Receipt
from ..resolve.keys import key_of
from ..resolve.variables import is_secret, secret_texts
from ..store.view import link_into
from .executor import gather_checked
from .install import install, preview
from .schedule import make_schedule
from .session import Session

# The other tool keeps the user's home, and the search paths of the prefix.
_NOT_HANDED_ON = {"HOME", "TMPDIR", "LANG", "GIT_CEILING_DIRECTORIES"}
_LANGUAGES = ("C", "CXX", "CUDA", "HIP")
_CALL_HOOK = """
import json, sys
hook, arguments, sys.path[:] = json.loads(sys.argv[1])
import scikit_build_core.build
getattr(scikit_build_core.build, hook)(*arguments)
"""


class _Project(Recipe):
    name = "this-project"

    def __init__(self, packages: list[str], gpus: Sequence[Gpu]) -> None:
        self._packages = packages
        self.gpus = gpus
        # A release needs a source. This one is only planned, so nothing fetches it.
        self.pins = Pins(releases=[Release(version="0", sources=[Source(git=".")])])

    def requires(self, spec: Spec) -> list[str]:
        return self._packages


def build_project(session: Session, hook: str, out: Path, config: Mapping[str, object], metadata: str | None) -> Path:
    """Call one of scikit-build-core's hooks for the project in the working folder, and return the proven wheel."""
    settings, reporter = session.settings, session.reporter
    target = session.plan(Request()).target if settings.project.packages else None
    plan = _plan(session, target)
    project = next(step for step in plan.steps if step.name == _Project.name)
    assert project.recipe
    parts = views.toolkit_parts(project)
    gcc = closure([project.compiler]) if isinstance(project.compiler, Step) else []
    make_schedule(session, plan, Request(), wanted=[*parts, *gcc], intact={})  # refuses what cannot be had
    prefix, receipts = _install_packages(session)
    environ = {**settings.environ, **variables(prefix, receipts, settings.environ)}

    with session.store.in_use(), claim_tree(build_root(settings.build_dir), project.name) as tree:
        tree.empty()
        tree.make_folders()
        artifacts = gather_checked(session, plan, Request(), [*parts, *gcc])

        def link(step: Step, view: Path) -> None:
            link_into(artifacts[step], view)

        toolkit = views.toolkit_view(plan.target, parts, tree.toolkit, link) if plan.target else None
        compiler = views.compiler_view(project.compiler, tree.compiler, link)
        ours = build_environment(
            spec=project.spec, tree=tree, externals=[], toolkit=toolkit, compiler=compiler, environ=environ, passed={}
        )
        for name in ("CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH", "CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH"):
            ours[name] = ":".join(filter(None, [environ.get(name), ours[name]]))
        outside = {name: root for step in closure([project]) for name, root in step.outside.items()}
        run_path = library_folders(root for root in [prefix, *outside.values()] if root != Path("/usr"))
        ours["CMAKE_ARGS"] = f"{_cmake_args(project.spec, run_path)} {environ.get('CMAKE_ARGS', '')}"
        env = environ | {name: ours[name] for name in ours.keys() - _NOT_HANDED_ON}
        secret = {name: value for name, value in environ.items() if is_secret(name, value, passed=False)}
        rules = Rules(
            name=project.name,
            archs=Archs() if project.keep_arch_flags else project.spec.archs,
            network=not settings.offline,  # its wheel is stored under no key
            secrets=[text for name, value in secret.items() for text in secret_texts(name, value)],
            writable=[Path.cwd()],
        )
        with (
            BuildRuntime(settings=settings, reporter=reporter) as runtime,
            reporter.task("building the project") as task,
            runtime.runner(
                label="the project",
                tree=tree.root,
                log=settings.cache_dir / "logs" / f"{project.name}-{project.key[:12]}.log",
                memory_per_job_mb=project.recipe.memory_per_job_mb,
                task=task,
                compiles=True,
                rules=rules,
            ) as runner,
        ):
            env |= {f"CMAKE_{language}_COMPILER_LAUNCHER": str(runner.launcher) for language in _LANGUAGES}
            call = json.dumps([hook, [str(tree.stage / "wheels"), config, metadata], sys.path])
            runner.run([sys.executable, "-c", _CALL_HOOK, call], cwd=Path.cwd(), env=env)
            doubts = unenforced(runner, "the project", reporter)
        (wheel,) = tree.stage.glob("wheels/*.whl")
        project.recipe.wheel = True
        project.recipe.provides = Provides(kernels=None if read_archs(wheel) else [])
        proof = prove(
            recipe=project.recipe,
            spec=msgspec.structs.replace(project.spec, python=find_python(sys.executable, os.environ)),
            stage=tree.stage,
            tree=tree.root,
            deps=tree.deps,
            toolkit=toolkit,
            outside=[*run_path, *([target.toolkit.lib] if (target := plan.target) and target.toolkit else [])],
            forbidden=[settings.cache_dir, tree.root.parent],
            compiler=compiler,
            env=env,
            prefix=None,
        )
        for text in (*proof.unproven, *doubts):
            reporter.warn(f"unproven for {wheel.name}: {text}")
        out.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(wheel, out / wheel.name))


def _install_packages(session: Session) -> tuple[Path, dict[str, Receipt]]:
    """Install the project's packages into a prefix that is named after their keys, and so never changes.

    The wheel's run path names that one. A prefix that the user named gets them too.
    """
    settings = session.settings
    if not settings.project.packages:
        return settings.prefix, {}
    if "prefix" in settings.given_by:
        install(session, Request(), preview(session, Request()))
    while True:
        keys = {step.name: step.key for step in session.plan(Request()).installed}
        prefix = settings.prefix / "share/buildkit" / key_of(keys)[:16]
        own = Session(msgspec.structs.replace(settings, prefix=prefix), session.reporter)
        own.registry = session.registry
        receipts = install(own, Request(), preview(own, Request())).receipts
        if keys == {step.name: step.key for step in session.plan(Request()).installed}:  # a build may add to its key
            return prefix, receipts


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
