"""Run the user's own command as a build would run: in their folder, or in the tree of a build that failed."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..building import failed
from ..building.edits import keep_original, patch_of_edits
from ..building.tree import build_root, tree_lock
from ..building.workspace import LOGS
from ..engine.session import Session
from ..errors import Refused, command_hint
from ..jobs.runner import PackageRunner
from ..jobs.runtime import BuildRuntime
from ..model.build_tree import BuildTree
from ..model.recipe import Role, Spec
from ..report import Task
from ..toolchain.installed import PLATFORMS
from .working_folder import WorkingFolder, open_workspace, schedule_tools

_TERMINAL = ("TERM", "COLORTERM", "USER")


class _Shell(WorkingFolder):
    """The command may compile anything, so it gets every part of the toolkit."""

    torch = "optional"
    memory_per_job_mb = 2000

    def __init__(self, parts: Sequence[str]) -> None:
        super().__init__(list(PLATFORMS))
        self._parts = parts

    def build_requires(self, spec: Spec) -> list[str]:
        return list(self._parts) if spec.cuda else []


def run_as_a_build(session: Session, argv: Sequence[str]) -> int:
    """Return the command's exit status."""
    recipe = _Shell([part.name for part in session.registry.with_role(Role.CUDA_PART)])
    schedule = schedule_tools(session, recipe)
    if target := schedule.plan.target:
        session.reporter.note(f"{target} (from {target.version_from}), for {target.archs} (from {target.archs_from})")
    with open_workspace(session, schedule, session.settings.prefix, attached=True) as space:
        runner, toolchain = space.runner, space.compilers
        variables = toolchain.python_variables(runner.wrap, runner.launcher) | {"MAX_JOBS": str(runner.jobs)}
        env = space.env | {name: os.fspath(value) for name, value in variables.items()}
        if python := space.step.spec.python:
            env["PATH"] = _insert_after_build_tools(os.path.dirname(python.executable), env["PATH"], space.tree)
        return runner.run_attached(argv, cwd=Path.cwd(), env=env)


def _failed_build(session: Session, name: str) -> tuple[BuildTree, failed.FailedCommand]:
    root = build_root(session.settings.build_dir)
    tree = BuildTree(root / name)
    if not (command := failed.read(tree)) or tree.root.stat().st_uid != os.geteuid():
        others = [folder.name for folder in sorted(root.glob("*")) if failed.read(BuildTree(folder))]
        hints = [f"these have one: {', '.join(others)}"] if others else []
        raise Refused(f"{root} holds no failed build of {name}", hints=[*hints, "put -- before a command"])
    return tree, command


def save_edits(session: Session, name: str, file: Path) -> None:
    if not (patch := patch_of_edits(_failed_build(session, name)[0])):
        raise Refused(
            f"nothing in the source of {name} was edited", hints=[command_hint("edit it in `{}`", "shell", name)]
        )
    if file.exists() and file.read_bytes() != patch:
        raise Refused(f"{file} exists, and this patch holds only the new edits", hints=["name another file"])
    file.write_bytes(patch)


def run_in_failed_build(session: Session, name: str, argv: Sequence[str]) -> int:
    """Return the command's exit status. The tree stays."""
    settings, (tree, command) = session.settings, _failed_build(session, name)
    with session.store.in_use(), tree_lock(tree.root) as locked:
        if not locked:
            raise Refused(f"another run is using {tree.root}", hints=["wait for it to end"])
        keep_original(tree)
        env = command.env | {name: settings.environ[name] for name in _TERMINAL if name in settings.environ}
        log = LOGS.under(settings.cache_dir) / f"{name}-shell.log"
        with (
            BuildRuntime(settings, session.reporter) as runtime,
            PackageRunner.open(runtime, tree, command.rules, log=log, task=Task()) as runner,
        ):
            return runner.run_attached(argv, cwd=command.cwd, env=env)


def _insert_after_build_tools(folder: str, search_path: str, tree: BuildTree) -> str:
    folders = search_path.split(os.pathsep)
    ours = [index for index, entry in enumerate(folders[:-1]) if Path(entry).is_relative_to(tree.root)]
    folders.insert(ours[-1] + 1, folder)
    return os.pathsep.join(folders)
