"""Check that a stage holds what its recipe promises."""

from __future__ import annotations

import os
from pathlib import Path

from ..model.recipe import Recipe, Spec
from .findings import Findings, name_some
from .inventory import BinaryInventory, walk


def check_contents(recipe: Recipe, spec: Spec, stage: Path, findings: Findings) -> list[str]:
    """Return the path of each promised library."""
    provides = recipe.provides_for(spec)
    libraries = []
    for name in provides.libraries:
        present = [path for path in (f"lib/lib{name}.so", f"lib/lib{name}.a") if (stage / path).is_file()]
        libraries += present[:1]
        if not present:
            findings.fail(f"it has neither lib/lib{name}.so nor lib/lib{name}.a")
    programs = [f"bin/{name}" for name in provides.programs]
    for path in (*(f"include/{name}" for name in provides.headers), *programs, *provides.files):
        if not (stage / path).exists():
            findings.fail(f"it has no {path}")
        elif path in programs and not os.access(stage / path, os.X_OK):
            findings.fail(f"{path} is not executable")
    if recipe.wheel and not any(stage.glob("wheels/*.whl")):
        findings.fail("the build made no wheel")
    # A recipe may exist only to require others.
    if not recipe.requires(spec) and not (stage.is_dir() and any(walk(stage))):
        findings.fail("the build installed no file")
    return libraries


def list_unchecked(files: BinaryInventory, promised: list[str], *, prebuilt: bool, findings: Findings) -> None:
    """Name the binaries that the loader cannot judge. One that was promised must at least be for this CPU."""
    real = {os.path.relpath((files.root / name).resolve(), files.root.resolve()): name for name in promised}
    for name in real.keys() & files.foreign:
        findings.fail(f"{real[name]} is built for another kind of CPU")
    if files.foreign:
        findings.unproven.append(f"that {name_some(files.foreign)} loads: it is built for another kind of CPU")
    # A static library leaves symbols to the final link. Its shared twin has the same ones, and was checked.
    twins = {name.partition(".so")[0] for name in files.libraries}
    alone = [name for name in files.archives if name.removesuffix(".a").removesuffix("_static") not in twins]
    if static := [name for name in files.archives if name in real or (name in alone and not prebuilt)]:
        findings.unproven.append(f"that every symbol of {name_some(static)} resolves: it is static")
