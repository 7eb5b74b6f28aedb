"""List a recipe's releases, as the project's `[package.NAME]` and the lock file adjust them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import msgspec

from ..model.errors import Refused
from ..model.pins import Archive, Release, Source
from ..model.recipe import Recipe
from ..model.redaction import redact
from ..model.version import Version
from ..settings.lockfile import LockedFile
from ..settings.project import Adjustment

Pinner = Callable[[str, Adjustment], str]
"""Gives the digest or commit that a package's table leaves open, or nothing."""
LookUp = Callable[[str, Adjustment, LockedFile | None], str]
"""The same while a lock file is written, given what was locked for that source before."""


class ReleaseChoice(msgspec.Struct, frozen=True):
    release: Release
    borrowed_from: Version | None = None
    """For a version that the pins lack: the release whose steps and limits it takes."""


def offers(recipe: Recipe, adjustment: Adjustment, *, pinner: Pinner, prebuilt: bool) -> list[ReleaseChoice]:
    """Return the releases, best first: those that were really built, then the newest."""
    releases = sorted(recipe.pins.releases, key=lambda r: (bool(r.built), Version(r.version)), reverse=True)
    named = [release for release in releases if not adjustment.version or release.matches(f"=={adjustment.version}")]
    if not adjustment.has_source:
        if not named:
            raise Refused(
                f"{adjustment.where}: {recipe.name} {adjustment.version} is not pinned",
                hints=[
                    "add url and sha256, or git and commit",
                    f"`buildkit info {recipe.name}` lists the pinned releases",
                ],
            )
        return [ReleaseChoice(release) for release in named]
    sources = [_source(recipe.name, adjustment, pinner, prebuilt)]
    if named:
        return [ReleaseChoice(msgspec.structs.replace(release, sources=sources)) for release in named]
    wanted = Version(adjustment.version)
    by_age = sorted(releases, key=lambda release: Version(release.version))
    older = [release for release in by_age if not wanted.numbers or Version(release.version) < wanted]
    lender = older[-1] if older else by_age[0]
    return [
        ReleaseChoice(Release(version=adjustment.version, sources=sources, facts=lender.facts), Version(lender.version))
    ]


def portable(url: str) -> str:
    """Return a URL as a lock file may hold it: with no credentials, and no path of this machine."""
    return f"file:{Path(url).name}" if url.startswith(("file:", "/")) else redact(url)


def _source(name: str, table: Adjustment, pinner: Pinner, prebuilt: bool) -> Source:
    if table.path:
        if not table.path.is_dir():
            raise Refused(
                f"{table.where}.path: {table.path} is not a folder", hints=["paths are relative to that file"]
            )
        return Source(name="project", path=str(table.path), prebuilt=prebuilt)
    digest = table.sha256 or table.commit or pinner(name, table)
    if not digest:
        lacking = "url has no sha256" if table.url else f"the tag {table.tag} has no commit"
        raise Refused(
            f"{table.where}: {lacking}", hints=["run `buildkit lock` to look it up and pin it, or add it there"]
        )
    if table.git:
        return Source(name="project", git=table.git, commit=digest, tag=table.tag, prebuilt=prebuilt)
    return Source(name="project", archives=[Archive(url=table.url, sha256=digest)], prebuilt=prebuilt)
