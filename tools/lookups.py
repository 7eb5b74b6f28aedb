"""Turn one entry of catalog.toml and a version into pinned sources."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec
from unearth import PackageFinder

from buildkit.fetch.fetcher import Fetcher
from buildkit.fetch.http import make_session
from buildkit.model.errors import FetchError
from buildkit.model.pins import Archive, Release, Source, Table, When
from buildkit.model.report import Reporter
from buildkit.model.version import Version
from buildkit.registry import Registry

from . import conda

_REDISTRIB_CPUS = {"linux-x86_64": "x86_64", "linux-sbsa": "aarch64", "linux-aarch64": "jetson"}


class Entry(Table, frozen=True, kw_only=True):
    """One place that has a recipe's releases. catalog.toml explains the fields."""

    kind: Literal["download", "redistrib", "wheel", "conda"]
    name: str = ""
    url: str = ""
    packages: list[str] = []
    when: When = When()
    version: str = ""
    aliases: list[str] = []
    prebuilt: bool = True

    @property
    def source_name(self) -> str:
        return self.name or {"wheel": "wheel", "conda": "conda-forge"}.get(self.kind, "upstream")

    def filled(self, version: Version) -> Entry:
        """Return the entry with the version in the place of each placeholder."""
        text = msgspec.json.encode(self).decode()
        label = ".".join(map(str, version.numbers[:3]))
        for name, value in {"version": version.text, "label": label, "series": version.series}.items():
            text = text.replace(f"{{{name}}}", value)
        return msgspec.json.decode(text, type=Entry)


class Places(msgspec.Struct, frozen=True, kw_only=True):
    """Where to look, if not where the catalog or the client library would."""

    index_url: str | None = None
    channel: str = "conda-forge"
    url: str | None = None


def look_up(entry: Entry, version: Version, places: Places) -> Iterator[Release]:
    """Yield a release of one source for each CPU family and CUDA range that the place has."""
    find = {"download": _download, "redistrib": _redistrib, "wheel": _wheels, "conda": _conda}[entry.kind]
    entry = entry.filled(version)
    for number, cpu, cuda, archives in find(entry, version, places):
        source = Source(
            name=entry.source_name,
            archives=archives,
            prebuilt=entry.prebuilt and entry.kind != "download",
            when=msgspec.structs.replace(entry.when, cpu=cpu, cuda=cuda or entry.when.cuda),
        )
        yield Release(version=entry.version or number, aliases=entry.aliases, sources=[source])


Found = Iterator[tuple[str, str, str, list[Archive]]]
"""The release's version, the CPU family and the CUDA range that the files are for, and the files."""


def _download(entry: Entry, version: Version, places: Places) -> Found:
    origins = Registry(disabled=(), reporter=Reporter()).origins
    url = places.url or entry.url
    with (
        tempfile.TemporaryDirectory() as folder,
        Fetcher(
            cache_dir=Path(folder),
            origins=origins,
            allowed=["upstream", *origins],
            mirrors={},
            offline=False,
            sources=None,
            reporter=Reporter(),
        ) as fetcher,
    ):
        yield version.text, "", "", [Archive(url=url, sha256=fetcher.digest([url]))]


def _redistrib(entry: Entry, version: Version, places: Places) -> Found:
    """Read NVIDIA's manifest. A platform holds its archive, or else one for each CUDA major."""
    url = places.url or entry.url
    try:
        if "://" in url:
            response = make_session().get(url)
            response.raise_for_status()
            manifest = response.json()
        else:
            manifest = json.loads(Path(url).read_text())
        component = manifest[entry.packages[0]]
    except (OSError, ValueError, KeyError) as error:
        raise FetchError(f"cannot read {entry.packages[0]} from the manifest {url}", details=[repr(error)]) from error
    if component["version"] != version.text:
        raise FetchError(f"{url} describes version {component['version']}", hints=["give that version in full"])
    base = entry.url.rpartition("/")[0]
    for platform, cpu in _REDISTRIB_CPUS.items():
        node = component.get(platform, {})
        for variant, leaf in ({"": node} if "sha256" in node else node).items():
            archive = Archive(url=f"{base}/{leaf['relative_path']}", sha256=leaf["sha256"])
            yield version.text, cpu, variant.removeprefix("cuda"), [archive]


def _wheels(entry: Entry, version: Version, places: Places) -> Found:
    finder = PackageFinder(index_urls=[places.index_url] if places.index_url else [], ignore_compatibility=True)
    files = [_wheels_by_cpu(finder, requirement) for requirement in entry.packages]
    for cpu in files[0]:
        archives = [found.get(cpu) or found.get("") for found in files]
        if all(archives):
            yield version.text, cpu, "", [archive for archive in archives if archive]


def _wheels_by_cpu(finder: PackageFinder, requirement: str) -> dict[str, Archive]:
    """Return a project's Linux wheels of one version. The empty CPU stands for a pure wheel."""
    found = {}
    for package in sorted(finder.find_matches(requirement), key=lambda package: package.link.filename):
        link = package.link
        digest = (link.hashes or {}).get("sha256") or (link.hash if link.hash_name == "sha256" else None)
        platform = link.filename.removesuffix(".whl").rpartition("-")[2]
        for cpu, ending in {"x86_64": "x86_64", "aarch64": "aarch64", "": "any"}.items():
            if digest and link.is_wheel and platform.endswith(ending) and platform.startswith(("many", "any")):
                found[cpu] = Archive(url=f"pypi:{package.name}/{link.filename}", sha256=digest)
    return {cpu: found[cpu] for cpu in sorted(found, reverse=True)}


def _conda(entry: Entry, version: Version, places: Places) -> Found:
    for cpu in conda.SUBDIRS:
        if chosen := conda.choose(entry.packages, cpu=cpu, cuda=entry.when.cuda, channel=places.channel):
            yield chosen[0], cpu, "", chosen[1]
