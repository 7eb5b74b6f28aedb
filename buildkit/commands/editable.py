"""Build a project in its own folder, confined and with the toolchain of any build, and install it as editable."""

from pathlib import Path

from msgspec.structs import replace

from ..building.downloads import handing_in
from ..building.wheel import build_wheel
from ..engine.session import Session
from ..engine.supplier import RunSupplier
from ..environments.pinned import Pinned
from ..model.pins import Requires
from ..model.target import Python
from ..settings.tables import read_declaration
from ..sources.inference import infer
from .working_folder import WorkingFolder, open_workspace, schedule_tools


def install_editable(session: Session, python: Python, package: Pinned) -> None:
    folder = Path(package.url)
    keys = infer(folder, fallback=folder.name, recipes=session.registry.of_plugins())
    keys = {key: value for key, value in keys.items() if key not in ("name", "version")}
    table = read_declaration(keys, folder, str(folder), pinned=True)
    own = session.settings.project.table(package.name)
    table = replace(table, **own.corrections)
    recipe = WorkingFolder(table.gpu)
    recipe.wheel, recipe.torch, recipe.env = True, "required" if table.torch else "unused", table.env | own.env
    tools = [*table.build_requires, *table.requires]
    recipe.pins = replace(recipe.pins, build_requires=[Requires(packages=tools)])
    schedule = schedule_tools(session, recipe)
    with open_workspace(session, schedule, session.settings.prefix, project=folder) as space:
        space.supplier = RunSupplier(session, locked=False)
        settings = dict(arg.partition("=")[::2] for arg in (*table.args, *own.args))
        with handing_in(space, space.runner.runtime, session.machine.probes):
            build_wheel(space, source=folder, env={}, settings=settings, distribution="editable")
        (wheel,) = space.tree.stage.glob("wheels/*.whl")
        arguments = ("pip", "install", "--quiet", "--no-deps", "--reinstall", "--python", python.executable, wheel)
        session.uv().run(f"cannot install {package.name}", *arguments)
