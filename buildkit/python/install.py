"""Change one Python environment: stage the wheels, switch the files, and check that the modules import."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from ..binary.demangle import demangled
from ..errors import BuildkitError, ProofError, command_hint
from ..model.target import Python
from ..prefix.prefix import Prefix
from ..report import Reporter
from .distributions import Wheels, dist_info, project_name, wheel_metadata
from .file_changes import FileChanges
from .imports import ImportFailure, own_modules, try_import
from .installer import Installer
from .interpreter import find_python
from .packages import Packages
from .provenance import (
    add_record,
    direct_url,
    fingerprint,
    matching_provenance,
    read_provenance,
    torch_of,
    write_provenance,
)

_UNCHANGED = "The environment and the prefix are as they were."


class Environment:
    def __init__(self, python: Python, env: Mapping[str, str], reporter: Reporter) -> None:
        self._python, self._env, self._reporter = python, env, reporter
        self._installer = Installer(python, env)
        self._unmet: dict[str, list[str]] = {}

    @contextmanager
    def changing(
        self, prefix: Prefix, install: Sequence[Wheels], remove: Mapping[str, str]
    ) -> Iterator[dict[str, list[str]]]:
        fresh = {path: p for p in install for path in p.paths if not matching_provenance(self._python, path)}
        if not fresh and not remove:  # an import is tried again
            self._prove(install, prefix)
            yield {}
            return
        if fresh:
            self._installer.check()
        changes = FileChanges(self._python, self._installer.sites)
        with prefix.environment_journal(self._installer.sites[0]) as journal:
            try:
                with self._reporter.task(f"changing the packages of {self._python.executable}", minor=True):
                    journal.begin()
                    for name, wheel in remove.items():
                        changes.remove(name, wheel, prefix.root)
                    replaced = self._stage(install, fresh, changes, journal.folder / "root") if fresh else {}
                    journal.apply(changes.files, keep=changes.keep)
                    self._prove(install, prefix)
            except OSError as error:
                raise BuildkitError(
                    f"cannot change the environment of {self._python.executable}",
                    details=[str(error), _UNCHANGED],
                    hints=["remove the cause and run the command again: no build is lost"],
                ) from error
            yield replaced
        for line in changes.notes:
            self._reporter.note(line)
        for line in changes.warnings:
            self._reporter.warn(line)

    def _stage(
        self, install: Sequence[Wheels], fresh: Mapping[Path, Wheels], changes: FileChanges, root: Path
    ) -> dict[str, list[str]]:
        """Add the fresh wheels to the changes. Return what each of their packages replaces."""
        staged = {project_name(folder): folder for folder in self._installer.stage(list(fresh), root)}
        replaced: dict[str, list[str]] = {}
        for wheel, package in fresh.items():
            if not (folder := staged.get(project_name(wheel))):
                raise self._not_found(wheel)
            if project_name(wheel) == "torch" or (folder.parent / "torch").exists():
                raise BuildkitError(
                    f"{wheel.name} would change torch, which buildkit never does",
                    hints=[
                        command_hint("export it with `{}`, and install it yourself", "wheel", "NAME", "--out", "DIR")
                    ],
                )
            add_record(folder, "direct_url.json", direct_url(package.direct))
            names, provenance = changes.add(folder, root)
            provenance = replace(provenance, torch=torch_of(self._python))
            write_provenance(folder, replace(provenance, wheel=fingerprint(wheel), libraries=_libraries(wheel)))
            replaced[package.name] = [*replaced.get(package.name, ()), *names]
        if any(replaced.values()):
            # Programs that start meanwhile must not find a broken version in place of a good one.
            for package in install:
                self._try_import(package, install, next(iter(staged.values())).parent)
        return replaced

    def _prove(self, install: Sequence[Wheels], prefix: Prefix) -> None:
        """Import the installed packages, and record the result."""
        if install:  # pip may have chosen the user's site folder, which was not there before
            self._python = find_python(self._python.executable, self._env)
        for package in install:
            for wheel in package.paths:
                if not matching_provenance(self._python, wheel):
                    raise self._not_found(wheel)
            failures = self._try_import(package, install)
            settled = all(failure.lacks_driver for failure in failures)
            if failures:
                why = (
                    "it needs NVIDIA's driver"
                    if settled
                    else "once its requirements are installed, run this command again"
                )
                self._reporter.warn(f"the import of {package.name} is not proven: {why} ({failures[0].lines[-1]})")
            for wheel in package.paths:
                if (folder := dist_info(self._python, wheel)) and (provenance := read_provenance(folder)):
                    provenance = replace(provenance, prefixes=provenance.prefixes | {str(prefix.root): str(wheel)})
                    write_provenance(folder, replace(provenance, settled=settled, modules=list(package.modules)))

    def _try_import(self, package: Wheels, install: Sequence[Wheels], ahead: Path | None = None) -> list[ImportFailure]:
        """Return the failures that are excused: without a requirement or a driver, a good wheel fails too."""
        if package.name not in self._unmet:
            self._unmet[package.name] = self._warn_of_unmet(package, install)
        unmet = self._unmet[package.name]
        modules = package.modules or [module for wheel in package.paths for module in own_modules(wheel)]
        lines = (line for wheel in package.paths for line in wheel_metadata(wheel).get_all("Requires-Dist", []))
        requires_torch = any(re.fullmatch(r"torch(?![\w.-])[^;]*", line) for line in lines)
        failures = try_import(self._python, modules, self._env, folder=ahead, requires_torch=requires_torch)
        for failure in failures:
            if not failure.lacks_driver and not any(map(failure.is_explained_by, unmet)):
                raise ProofError(
                    f"{package.name} does not import in {self._python.executable}",
                    details=[*map(demangled, failure.lines), _UNCHANGED],
                    hints=["if an unmet requirement is the cause, install it first"] if unmet else [],
                )
        return failures

    def _warn_of_unmet(self, package: Wheels, install: Sequence[Wheels]) -> list[str]:
        """Return the names of the requirements that neither hold nor are being installed."""
        python, packages, name = self._python, Packages(self._python), project_name(package.paths[0])
        coming = [project_name(wheel) for other in install for wheel in other.paths]
        needs = packages.unmet(
            line for wheel in package.paths for line in wheel_metadata(wheel).get_all("Requires-Dist", [])
        )
        needs = [need for need in needs if canonicalize_name(need.name) not in coming]
        for need in needs:
            if need.name.lower() == "torch":
                found = f"has torch {python.torch.version}" if python.torch else "has no torch"
                self._reporter.warn(
                    f"{name} asks for {need}, but {python.executable} {found}; buildkit leaves torch to you"
                )
        if others := list(dict.fromkeys(str(need) for need in needs if need.name.lower() != "torch")):
            # Naming the installed torch makes the installer keep it, or stop. One that it cannot see needs --no-deps.
            installed = packages.version("torch")
            guard = [f"torch=={installed}"] if installed else ["--no-deps"] if python.torch else []
            self._reporter.warn(
                f"{name} needs {', '.join(others)}. To install that and leave torch as it is:\n"
                f"  {self._installer.command(*others, *guard)}"
            )
        return [canonicalize_name(need.name) for need in needs]

    def _not_found(self, wheel: Path) -> BuildkitError:
        found = dist_info(self._python, wheel) or "no such package"
        return BuildkitError(
            f"{wheel.name} was installed, but {self._python.executable} finds {found}",
            details=[_UNCHANGED],
            hints=["unset PIP_TARGET and PIP_PREFIX, and take other copies off PYTHONPATH"],
        )


def _libraries(wheel: Path) -> dict[str, int]:
    with zipfile.ZipFile(wheel) as archive:
        files = (file for file in archive.infolist() if file.filename.endswith(".so") and ".data/" not in file.filename)
        return {file.filename: file.file_size for file in files}
