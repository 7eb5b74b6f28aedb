"""`buildkit new`: write a plugin package that works as it is, for its author to change."""

from __future__ import annotations

import re
import string
from pathlib import Path
from typing import Any

import click

from ..model.errors import Refused
from ..model.version import canonical_name
from . import common

_TEMPLATES = Path(__file__).with_name("templates")
_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "recipe.py": "$package/__init__.py",
    "pins.toml": "$package/pins.toml",
    "CMakeLists.txt": "$package/source/CMakeLists.txt",
    "library.h": "$package/source/$library.h",
    "library.c": "$package/source/$library.c",
    "test.py": "tests/test_$library.py",
}


@click.command("new")
@click.argument("name")
@common.base_flags
def command(name: str, **given: Any) -> None:
    """Write a plugin package with one recipe and its test into the new folder NAME."""
    typed, name = name, canonical_name(name)
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name) or len(name) > 64:
        raise Refused(
            f"{typed!r} cannot name a recipe",
            hints=["start with a letter, and use up to 64 letters, digits and dashes, as in my-library"],
        )
    if common.open_session(given).registry.has_recipe(name):
        raise Refused(
            f"there is a recipe named {name!r} already",
            hints=[f"choose another name, or adjust that recipe under [package.{name}] in buildkit.toml"],
        )
    folder = Path(name)
    try:
        folder.mkdir()
    except FileExistsError:
        raise Refused(f"{folder.absolute()} exists already", hints=["choose another name or another folder"]) from None
    library = name.replace("-", "_")
    words = {
        "name": name,
        "library": library,
        "package": f"buildkit_recipe_{library}",
        "Class": f"{name.title().replace('-', '')}Recipe",
    }
    for template, place in _FILES.items():
        path = folder / string.Template(place).substitute(words)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(string.Template((_TEMPLATES / f"{template}.tmpl").read_text()).substitute(words))
    click.echo(
        f"Wrote {name}/. With the pip of buildkit's own environment:\n\n"
        f"  pip install -e './{name}[test]'\n  pytest {name}\n  buildkit install {name}"
    )
