"""Complete a folder of other people's files with links."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path


def link_missing(source: Path, view: Path, skip: Collection[str] = ()) -> None:
    """Show in a view all of a folder that the view does not have yet."""
    for child in source.iterdir():
        place = view / child.name
        if child.name in skip:
            continue
        if not os.path.lexists(place):
            place.symlink_to(child)
        elif child.is_dir() and place.is_dir() and not place.is_symlink():
            link_missing(child, place)


def add_linker_names(folder: Path) -> None:
    """Give each libNAME.so.N the link libNAME.so that `-lNAME` looks for."""
    for library in sorted(folder.glob("lib*.so.*")):
        link = library.with_name(re.sub(r"\.so\..*", ".so", library.name))
        if not os.path.lexists(link):
            link.symlink_to(library.name)
