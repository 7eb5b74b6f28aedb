"""A SPEC that names a source: `pypi:NAME`, `git+URL@REF`, a path, or `NAME @ SOURCE`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qs

import msgspec

from .errors import Refused
from .version import Requirement

PYPI = "pypi:"
_NAMED = re.compile(r"([A-Za-z0-9][\w-]*)\s*@\s*(.*)", re.DOTALL)
_URL = re.compile(r"(https?|file)://|(conda-forge|debian):", re.IGNORECASE)
_ARCHIVE = re.compile(r".*\.(tar(\.\w+)?|tgz|zip)")


class DirectSpec(msgspec.Struct, frozen=True):
    kind: Literal["pypi", "git", "url", "path"]
    place: str
    """A Python requirement, a URL or an absolute path."""
    name: str = ""
    ref: str = ""
    subdir: str = ""


def parse_direct(text: str, folder: Path) -> DirectSpec | None:
    """Return None for a recipe's name. A path is relative to `folder`."""
    name, source = "", text.strip()
    if (named := _NAMED.fullmatch(source)) and not re.match(r"[\w.-]+:[\w~/-]+(/|\.git)", _without_scheme(named[2])):
        name, source = Requirement.parse(named[1]).name, named[2]
    if source.lower().startswith(PYPI):
        return DirectSpec("pypi", source[len(PYPI) :].strip(), name)
    place, _, fragment = source.partition("#")
    subdir = parse_qs(fragment).get("subdirectory", [""])[0]
    if source.lower().startswith("git+"):
        # An @ before the path belongs to a login.
        server, path = re.split(r"(?<=[^:/])(?=/)|(?<=://)(?=/)|$", place[len("git+") :], maxsplit=1)
        repository, _, ref = path.partition("@")
        return DirectSpec("git", server + repository, name, ref or "HEAD", subdir)
    if re.match(r"\w+@[\w.-]+:", source) or (_URL.match(source) and re.search(r"\.git(@|/?$)", place)):
        hint = "write it as git+https://HOST/PATH or git+ssh://git@HOST/PATH, with @REF for a branch, tag or commit"
        raise Refused("a git repository needs git+ before its URL", hints=[hint])
    if _URL.match(source):
        return DirectSpec("url", place, name, subdir=subdir)
    if "/" in source or source in (".", "..") or _ARCHIVE.fullmatch(source):
        path = os.path.abspath(folder / os.path.expanduser(place if subdir else source))
        return DirectSpec("path", path, name, subdir=subdir)
    if name:
        hints = [f"for a version, write {name}=={source}", "a source is pypi:NAME, git+URL@REF, a URL or a path"]
        raise Refused(f"cannot read the source in {text!r}", hints=hints)
    return None


def _without_scheme(source: str) -> str:
    """What is left has the shape HOST:PATH only if the text before its @ was a user's name, as in git@HOST:PATH."""
    return "" if _URL.match(source) or source.lower().startswith((PYPI, "git+")) else source
