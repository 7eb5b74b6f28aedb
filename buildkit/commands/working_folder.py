"""A build environment for the working folder. It is planned as a recipe, so the same rules choose its toolchain."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from msgspec.structs import replace

from ..building.tree import build_root, claim_tree, empty_tree
from ..building.workspace import Workspace, prepare_build
from ..engine import planning
from ..engine.executor import gather_checked
from ..engine.schedule import Schedule, make_schedule
from ..engine.session import Session
from ..jobs.runtime import BuildRuntime
from ..model.pins import Pins, Release, Requires
from ..model.plan import Buildable, Plan, Request, Target, buildable, closure
from ..model.recipe import Recipe, Role
from ..model.target import Gpu
from ..prefix.env import variables
from ..prefix.prefix import Prefix
from ..report import Task
from ..resolve.variables import is_secret, secret_texts


class WorkingFolder(Recipe):
    name = "this-project"
    role = Role.PROJECT

    def __init__(self, gpus: Sequence[Gpu], *, requires: Sequence[str] = ()) -> None:
        self.gpus = gpus
        self.pins = Pins(releases=[Release(version="0")], requires=[Requires(packages=list(requires))])


def _project_step(plan: Plan) -> Buildable:
    return next(step for step in buildable(plan.steps) if step.is_project)


def schedule_tools(session: Session, recipe: WorkingFolder, target: Target | None = None) -> Schedule:
    """Schedule the working folder's compilers for `target`. Its other dependencies come from a prefix."""
    if target:
        recipe.gpus = [target.gpu]
        chosen = {target.gpu: str(target.version), **({} if target.default_archs else {"arch": str(target.archs)})}
        given_by = session.settings.given_by | {target.gpu: target.version_from, "arch": target.archs_from}
        session = session.with_settings(**chosen, given_by=given_by)
    plan = planning.plan(session, Request(specs=[recipe.name], recipes=[recipe]))
    project = _project_step(plan)
    parts = (step for step in closure(project.requires) if step.role.in_toolkit)
    return make_schedule(session, plan, Request(), wanted=closure([*parts, *project.build_requires]), intact={})


@contextmanager
def open_workspace(
    session: Session, schedule: Schedule, prefix: Path, *, attached: bool = False, project: Path | None = None
) -> Iterator[Workspace]:
    """Yield a workspace that has the prefix as an external and keeps the user's variables.

    If `attached`, the user's own command gets the terminal at once, with no progress and no trial. A `project` is built
    in its folder, and confined as a package's build is.
    """
    settings = session.settings
    receipts = Prefix(prefix, session.reporter).receipts()
    environ = variables(prefix, receipts, settings.environ)
    secret = {name: value for name, value in environ.items() if is_secret(name, value, passed=False)}
    with session.store.in_use(), claim_tree(build_root(settings.build_dir), WorkingFolder.name) as tree:
        artifacts = gather_checked(session, Request(), schedule.wanted)
        own, target = _project_step(schedule.plan), schedule.plan.target
        packages = closure([own])
        step = replace(
            own,
            requires=[],
            build_requires=schedule.wanted,
            externals={"prefix": prefix, **{name: root for step in packages for name, root in step.externals.items()}},
            toolkit=target and target.toolkit,
            network=not (settings.offline or project),  # its result is not cached
            secrets={text: name for name, value in secret.items() for text in secret_texts(name, value)},
        )
        empty_tree(tree)
        with (
            BuildRuntime(replace(settings, environ=environ), session.reporter) as runtime,
            nullcontext(Task()) if attached else session.reporter.task("building the project") as task,
            prepare_build(
                step,
                tree,
                artifacts,
                runtime=runtime,
                toolchains=session.toolchains,
                task=task,
                folder=project,
                trial=not attached,
            ) as space,
        ):
            yield space
