"""The Python packages of a build: those that are installed for it alone, and those of the user's that it imports."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..model.build_tree import BUILD_WHEELS
from ..model.direct import PYPI
from ..model.plan import buildable
from ..model.recipe import Role
from ..model.target import Python
from ..python.build_requires import provided_versions, taken_from_user
from ..python.distributions import project_name
from ..python.packages import Packages, build_needs
from ..resolve.conditions import RUNTIME
from ..store.files import remove_tree
from .workspace import STARTUP_HOOK, Workspace


class PythonPackages:
    """Its state is in the build tree, so that a recipe may run Python any number of times."""

    def __init__(self, space: Workspace, python: Python) -> None:
        self._space, self._tree, self._python = space, space.tree, python
        declared = space.step.recipe.build_requires(space.step.spec)
        self._lines = [text.removeprefix(PYPI) for text in declared if text.startswith(PYPI)]

    def set_up(self) -> None:
        """Write the start-up hook and install the declared requirements, once."""
        if not self._tree.startup.exists():
            self._write_hook()
            self._tree.site_wheels.mkdir()
            self._add((self._space.deps / BUILD_WHEELS).glob("*.whl"))

    def add_for_backend(self, lines: Sequence[str]) -> None:
        """Install what the backend has asked for besides."""
        self._lines += lines
        folder = self._tree.tmp / "backend-wheels"
        self._space.revealed |= self._space.supplier.backend_wheels(self._space.step, lines, folder)
        self._add(folder.glob("*.whl"))

    def overlaps_users(self) -> bool:
        """Tell whether the user has any of the packages that are installed for the build."""
        return any(map(Packages(self._python).version, self._wheels()))

    def prefer_users(self, at_run_time: Sequence[str]) -> bool:
        """Let the build see the user's version of what the wheel needs to run too. Return whether that changes any."""
        wheels, tools = self._wheels(), buildable(self._space.step.build_requires)
        ahead = provided_versions(tool.recipe for tool in tools if tool.role is Role.WHEEL_TOOLS)
        needs = list(build_needs(self._lines, self._python))
        taken, versions = taken_from_user(self._python, wheels, needs, at_run_time, ahead=ahead)
        for need, version in versions.items():
            self._space.revealed.setdefault(RUNTIME + need, version)
        for name in taken:
            wheels[name].unlink()
        if taken:
            self._install()
        return bool(taken)

    def _wheels(self) -> dict[str, Path]:
        return {project_name(wheel): wheel for wheel in sorted(self._tree.site_wheels.iterdir())}

    def _add(self, wheels: Iterable[Path]) -> None:
        before, wheels = self._wheels(), list(wheels)
        for wheel in wheels:
            if older := before.get(project_name(wheel)):
                older.unlink()
            (self._tree.site_wheels / wheel.name).symlink_to(wheel)
        if wheels:
            self._install()

    def _install(self) -> None:
        remove_tree(self._tree.site)
        pip = (sys.executable, "-m", "pip", "--isolated", "--python", self._python.executable, "install")
        flags = ("--no-index", "--no-deps", "--no-compile", "--no-cache-dir", "--disable-pip-version-check", "--quiet")
        if wheels := self._wheels().values():
            # pip runs any rustc on its PATH, for its user agent, and that would become a condition of the build.
            env = {"PATH": self._tree.tools}
            self._space.run([*pip, *flags, "--target", self._tree.site, *wheels], cwd=self._tree.tmp, env=env)

    def _write_hook(self) -> None:
        def spellings(*folders: Path) -> list[str]:
            return [f"{path}{os.sep}" for folder in folders for path in (folder, folder.resolve())]

        tree = self._tree
        tree.startup.mkdir()
        shutil.copyfile(STARTUP_HOOK, tree.startup / "sitecustomize.py")
        shutil.copyfile(STARTUP_HOOK.with_name("parallel_build.py"), tree.startup / "_buildkit_parallel_build.py")
        imports = {"log": str(tree.imports), "tree": spellings(tree.root), "tools": spellings(tree.site, tree.deps)}
        (tree.startup / "settings.json").write_text(json.dumps({"imports": imports}))
