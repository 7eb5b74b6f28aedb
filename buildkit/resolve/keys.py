"""A key is the sha256 of everything that shapes a package, and of nothing else."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..model.digests import file_digest
from ..model.errors import Refused
from ..model.pins import Source
from ..model.recipe import Recipe

BUILD_STEPS = "1"
"""Raise this when a change to the core's own build steps changes what they produce."""


def key_of(inputs: Mapping[str, str]) -> str:
    return digest(json.dumps(inputs, sort_keys=True).encode())


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def input_digest(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError as error:
        raise Refused(
            f"cannot read {path}: {error.strerror}", hints=["paths in buildkit.toml are relative to it"]
        ) from error


def source_digest(source: Source) -> str:
    """Name a source by its content. Where it is fetched from plays no part."""
    parts = [source.commit] if source.git else []
    if source.path:
        from ..fetch.local import tree_digest

        parts.append(tree_digest(Path(source.path)))
    parts += (archive.sha256 + (f">{archive.into}" if archive.into else "") for archive in source.archives)
    return parts[0] if len(parts) == 1 else digest(" ".join(parts).encode())


def recipe_digest(recipe: Recipe) -> str:
    """Digest the modules that define a recipe, and the other files of its folder but for pins and patches.

    Patches are keyed one by one, where they apply. The core's own modules are keyed by BUILD_STEPS.
    """
    files: dict[str, Path] = {}
    for kind in type(recipe).__mro__:
        module = getattr(sys.modules.get(kind.__module__), "__file__", None)
        if module and issubclass(kind, Recipe) and kind.__module__.partition(".")[0] != "buildkit":
            path = Path(module)
            own = _folder_files(path.parent) if path.name == "__init__.py" else [path]
            files |= {f"{kind.__module__}/{file.relative_to(path.parent)}": file for file in own}
    return key_of({name: input_digest(path) for name, path in files.items()}) if files else "declared"


def _folder_files(folder: Path) -> Iterable[Path]:
    for path in folder.iterdir():
        if path.name not in ("__pycache__", "patches") and path.suffix != ".toml" and not path.name.startswith("."):
            yield from _folder_files(path) if path.is_dir() else [path]


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Say which inputs differ between two builds of a package."""

    def short(value: str | None) -> str:
        return "nothing" if not value else value[:12] if len(value) == 64 and value.isalnum() else value

    return [
        f"{name}: {short(old.get(name))} -> {short(new.get(name))}"
        for name in sorted({*old, *new})
        if old.get(name) != new.get(name)
    ]
