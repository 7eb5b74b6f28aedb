"""Show provisioned compilers in a build tree as if they were installed there."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..model.plan import TOOLKIT_ROLES, Step, Target, closure
from ..model.target import Compiler, Toolkit

Linker = Callable[[Step, Path], None]
"""Shows a finished step's files in a folder."""


def merge(steps: Iterable[Step], view: Path, link: Linker) -> None:
    view.mkdir(exist_ok=True)
    for step in steps:
        link(step, view)


def toolkit_parts(step: Step) -> list[Step]:
    return [need for need in closure([*step.requires, *step.build_requires]) if need.role in TOOLKIT_ROLES]


def toolkit_view(target: Target, parts: Sequence[Step], view: Path, link: Linker) -> Toolkit | None:
    """Return the machine's toolkit, or with provisioned parts a whole one in the tree."""
    found = target.toolkit
    if not parts:
        return found
    merge(parts, view, link)
    _complete(view, found)
    nvcc = next((part.spec.version for part in parts if part.role == "cuda-compiler"), None)
    return Toolkit("cuda", view, nvcc or (found.version if found else target.version))


def compiler_view(compiler: Compiler | Step | None, view: Path, link: Linker) -> Compiler | None:
    if not isinstance(compiler, Step):
        return compiler
    merge(closure([compiler]), view, link)
    return Compiler("gcc", compiler.spec.version, view / "bin/gcc", view / "bin/g++")


def _complete(view: Path, found: Toolkit | None) -> None:
    """Make a whole toolkit of a folder that holds provisioned parts. The machine's own is linked to, never written."""
    for name in ("bin", "include", "lib"):
        (view / name).mkdir(parents=True, exist_ok=True)
    (view / "lib64").symlink_to("lib")
    family = os.uname().machine
    target = view / "targets" / f"{'sbsa' if family == 'aarch64' else family}-linux"
    target.mkdir(parents=True, exist_ok=True)
    for name in ("include", "lib"):
        (target / name).symlink_to(f"../../{name}")
    if found:
        _link_missing(found.lib, view / "lib")
        _link_missing(found.root, view, skip=("lib", "lib64", "targets", ".buildkit"))
    # nvcc finds its toolkit by its own path, and CMake, torch and sccache all follow links to it.
    nvcc = view / "bin/nvcc"
    real = nvcc.resolve()
    nvcc.unlink()
    shutil.copy2(real, nvcc)


def _link_missing(source: Path, view: Path, skip: tuple[str, ...] = ()) -> None:
    for child in source.iterdir():
        place = view / child.name
        if child.name in skip:
            continue
        if not os.path.lexists(place):
            place.symlink_to(child)
        elif child.is_dir() and place.is_dir() and not place.is_symlink():
            _link_missing(child, place)
