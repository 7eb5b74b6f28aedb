"""The slow path of installing wheels: check, install, import, and leave nothing behind that does not work."""

from __future__ import annotations

import email
import os
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from ..host.packages import Packages
from ..host.python import find_python
from ..model.errors import BuildkitError, ProofError, Refused
from ..model.report import Reporter
from ..model.target import Python
from .imports import Failure, own_modules, try_import
from .installer import Installer
from .marks import Mark, any_mark, dist_info, fingerprint, project_name, write_mark


def hand_over(
    python: Python,
    wheels: Sequence[Path],
    *,
    fresh: Sequence[Path],
    modules: Sequence[str],
    env: Mapping[str, str],
    reporter: Reporter,
) -> None:
    """Install the `fresh` ones of a package's wheels, then judge them all."""
    installer = Installer(python, env)
    names = ", ".join(map(project_name, wheels))
    contents = [_Contents(wheel, find_modules=not modules) for wheel in wheels]
    modules = modules or [module for content in contents for module in content.modules]
    lacking = _name_unmet(python, contents, installer, reporter)

    def fatal(failure: Failure | None) -> bool:
        # Without its requirements, or without a driver as in `docker build`, a sound wheel may not import either.
        return failure is not None and not lacking and not failure.lacks_driver

    def broken(failure: Failure, state: str) -> ProofError:
        return ProofError(f"{names} does not import in {python.executable}", details=[*failure.lines, state])

    with reporter.task(f"install {names} into {python.executable}"):
        if not lacking and any(dist_info(python, wheel) for wheel in fresh):
            # An installer cannot bring back what it replaced, so the new wheel proves itself elsewhere first.
            with tempfile.TemporaryDirectory(prefix="buildkit-") as trial:
                installer.install(fresh, target=Path(trial))
                if (failure := try_import(python, modules, env, folder=Path(trial))) and fatal(failure):
                    raise broken(failure, "The environment keeps the version that it had.")
        if fresh:
            installer.install(fresh)
        folders = _find_installed(python, wheels, env)
        if (failure := try_import(python, modules, env)) and fatal(failure):
            installer.uninstall([project_name(wheel) for wheel in wheels])
            raise broken(failure, "It was removed from the environment again.")
    if failure:
        when = "once its requirements are installed, run this command again" if lacking else "it needs NVIDIA's driver"
        reporter.warn(f"the import of {names} is not proven: {when} ({failure.lines[-1]})")
    settled = not (failure and lacking)
    for folder, content in zip(folders, contents, strict=True):
        write_mark(folder, Mark(wheel=fingerprint(content.path), libraries=content.libraries, settled=settled))


def take_back(executable: str, wheels: Sequence[Path], reporter: Reporter) -> None:
    try:
        python = find_python(executable, os.environ)
    except Refused:
        reporter.note(f"{executable} is gone or does not start: nothing to remove there")
        return
    names = []
    for wheel in wheels:
        if not (folder := dist_info(python, wheel)):
            continue
        mark = any_mark(folder)
        # Where the wheel itself is gone already, any mark has to do.
        if mark and (not wheel.exists() or mark.wheel == fingerprint(wheel)):
            names.append(project_name(wheel))
        else:
            reporter.note(f"{project_name(wheel)} stays in {executable}: it has been replaced by another build")
    if names:
        Installer(python, os.environ).uninstall(names)


class _Contents:
    """What is read from one wheel. A wheel that would write into torch is refused."""

    def __init__(self, path: Path, *, find_modules: bool) -> None:
        self.path = path
        try:
            with zipfile.ZipFile(path) as wheel:
                members = {member.filename: member.file_size for member in wheel.infolist()}
                metadata = next(n for n in members if n.endswith(".dist-info/METADATA") and n.count("/") == 1)
                self.requires = email.message_from_bytes(wheel.read(metadata)).get_all("Requires-Dist", [])
                self.modules = own_modules(wheel) if find_modules else []
        except (OSError, zipfile.BadZipFile, StopIteration) as error:
            raise BuildkitError(f"{path} is not a wheel", details=[str(error) or "it has no METADATA"]) from error
        if project_name(path) == "torch" or any(name.startswith("torch/") for name in members):
            raise BuildkitError(
                f"{path.name} would change torch, which buildkit never does",
                hints=["export it with `buildkit wheel`, and install it yourself"],
            )
        self.libraries = {name: size for name, size in members.items() if name.endswith(".so") and ".data/" not in name}


def _name_unmet(python: Python, contents: Sequence[_Contents], installer: Installer, reporter: Reporter) -> bool:
    """Warn of the requirements that do not hold, and tell whether there are any."""
    packages = Packages(python)
    own = [project_name(content.path) for content in contents]
    needs = packages.unmet(line for content in contents for line in content.requires)
    needs = [need for need in needs if canonicalize_name(need.name) not in own]
    others = list(dict.fromkeys(str(need) for need in needs if need.name.lower() != "torch"))
    for need in needs:
        if need.name.lower() == "torch":
            found = f"has torch {python.torch.version}" if python.torch else "has no torch"
            reporter.warn(f"{own[0]} asks for {need}, but {python.executable} {found}; buildkit leaves torch to you")
    if others:
        # Naming the installed torch makes the installer keep it, or stop. One that it cannot see needs --no-deps.
        installed = packages.version("torch")
        guard = [f"torch=={installed}"] if installed else ["--no-deps"] if python.torch else []
        reporter.warn(
            f"{own[0]} needs {', '.join(others)}. To install that and leave torch as it is:\n"
            f"  {installer.command(*others, *guard)}"
        )
    return bool(needs)


def _find_installed(python: Python, wheels: Sequence[Path], env: Mapping[str, str]) -> list[Path]:
    """Find each wheel's dist-info, looking afresh: pip may just have made the user's site folder."""
    python = find_python(python.executable, env)
    folders = []
    for wheel in wheels:
        folder = dist_info(python, wheel)
        if not folder or folder.stem.partition("-")[2] != wheel.name.split("-")[1]:
            raise BuildkitError(
                f"{wheel.name} was installed, but {python.executable} finds {folder or 'no such package'}",
                hints=["unset PIP_TARGET and PIP_PREFIX, and take other copies off PYTHONPATH"],
            )
        folders.append(folder)
    return folders
