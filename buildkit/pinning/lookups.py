"""Turn one `upstream` entry of a pins.toml and a version into pinned sources."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from ..fetch.fetcher import Fetcher
from ..fetch.http import make_session
from ..model.errors import FetchError
from ..model.pins import Archive, Release, Source, Upstream
from ..model.version import Version
from ..projects.index import newest_sdist
from . import conda

_REDISTRIB_CPUS = {"linux-x86_64": "x86_64", "linux-sbsa": "aarch64", "linux-aarch64": "jetson"}


class Places(msgspec.Struct, frozen=True, kw_only=True):
    """Where to look."""

    fetcher: Fetcher
    channel: str
    url: str | None
    """It takes the place of the entry's own."""


def source_name(entry: Upstream) -> str:
    return entry.name or {"wheel": "wheel", "sdist": "pypi", "conda": "conda-forge"}.get(entry.kind, "upstream")


def _filled(entry: Upstream, version: Version) -> Upstream:
    text = msgspec.json.encode(entry).decode()
    label = ".".join(map(str, version.numbers[:3]))
    for name, value in {"version": version.text, "label": label, "series": version.series}.items():
        text = text.replace(f"{{{name}}}", value)
    return msgspec.json.decode(text, type=Upstream)


def look_up(entry: Upstream, version: Version, places: Places) -> Iterator[Release]:
    """Yield a release of one source for each CPU family and CUDA range that the place has."""
    find = {"download": _download, "redistrib": _redistrib, "wheel": _wheels, "sdist": _sdist, "conda": _conda}[
        entry.kind
    ]
    entry = _filled(entry, version)
    for number, cpu, cuda, archives in find(entry, version, places):
        source = Source(
            name=source_name(entry),
            archives=archives,
            prebuilt=entry.prebuilt and entry.kind not in ("download", "sdist"),
            when=msgspec.structs.replace(entry.when, cpu=cpu, cuda=cuda or entry.when.cuda),
        )
        yield Release(version=entry.version or number, aliases=entry.aliases, sources=[source])


Found = Iterator[tuple[str, str, str, list[Archive]]]
"""The release's version, the CPU family and the CUDA range that the files are for, and the files."""


def _download(entry: Upstream, version: Version, places: Places) -> Found:
    url = places.url or entry.url
    yield version.text, "", "", [Archive(url=url, sha256=places.fetcher.digest([url]))]


def _redistrib(entry: Upstream, version: Version, places: Places) -> Found:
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


def _sdist(entry: Upstream, version: Version, places: Places) -> Found:
    yield version.text, "", "", [newest_sdist(places.fetcher, Requirement(entry.packages[0]))]


def _wheels(entry: Upstream, version: Version, places: Places) -> Found:
    files = [_wheels_by_cpu(places.fetcher, Requirement(text)) for text in entry.packages]
    for cpu in files[0]:
        archives = [found.get(cpu) or found.get("") for found in files]
        if all(archives):
            yield version.text, cpu, "", [archive for archive in archives if archive]


def _wheels_by_cpu(fetcher: Fetcher, requirement: Requirement) -> dict[str, Archive]:
    """Return a project's Linux wheels of one version. The empty CPU stands for a pure wheel."""
    found = {}
    for url, sha256 in sorted(fetcher.files("pypi", canonicalize_name(requirement.name)).items()):
        if not (sha256 and url.endswith(".whl")):
            continue
        _, version, _, tags = parse_wheel_filename(url.rpartition("/")[2])
        platform = min(tag.platform for tag in tags)
        for cpu, ending in {"x86_64": "x86_64", "aarch64": "aarch64", "": "any"}.items():
            if version in requirement.specifier and platform.endswith(ending) and platform.startswith(("many", "any")):
                found[cpu] = Archive(url=url, sha256=sha256)
    return {cpu: found[cpu] for cpu in sorted(found, reverse=True)}


def _conda(entry: Upstream, version: Version, places: Places) -> Found:
    for cpu in conda.SUBDIRS:
        if chosen := conda.choose(entry.packages, cpu=cpu, cuda=entry.when.cuda, channel=places.channel):
            yield chosen[0], cpu, "", chosen[1]
