"""Choose files from the machine's index of Python packages."""

from __future__ import annotations

import email
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from email.message import Message

from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from ..fetch.fetcher import Fetcher
from ..model.direct import PYPI
from ..model.errors import Refused
from ..model.pins import Archive, Source
from ..model.target import Python


def parse_requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise Refused(f"cannot read {PYPI}{text}", hints=[f"write it like {PYPI}NAME or {PYPI}NAME==1.2"]) from None


def sdist_version(url: str) -> Version | None:
    with suppress(ValueError):
        return parse_sdist_filename(url.rpartition("/")[2])[1]
    return None


def newest_sdist(fetcher: Fetcher, wanted: Requirement) -> Archive:
    files = fetcher.files("pypi", canonicalize_name(wanted.name))
    sdists = {version: url for url in sorted(files, reverse=True) if (version := sdist_version(url))}
    if not (fitting := list(wanted.specifier.filter(sdists))):
        hint = f"the newest sdists are {', '.join(map(str, sorted(sdists)[-5:]))}" if sdists else "it has only wheels"
        raise Refused(f"the index has no sdist of {wanted}", hints=[hint, "for its repository, write git+URL@REF"])
    return pinned(fetcher, sdists[max(fitting)], files)


def applying(lines: Iterable[str], python: Python, extras: Iterable[str] = ()) -> Iterator[Requirement]:
    facts = {"python_version": python.version.rpartition(".")[0], "python_full_version": python.version}
    for need in map(parse_requirement, lines):
        if not need.marker or any(need.marker.evaluate({**facts, "extra": extra}) for extra in ("", *extras)):
            yield need


def resolve_wheels(
    fetcher: Fetcher, needs: Sequence[Requirement], python: Python, *, is_met: Callable[[Requirement], bool]
) -> list[Archive]:
    """Return the newest wheels that meet the requirements and their own. `is_met` leaves one out.

    Ranges only ever narrow: when one excludes a wheel that was chosen, the choice starts over.
    """
    ranges: dict[str, SpecifierSet] = {}
    while True:
        chosen: dict[str, tuple[Version, Archive, Message]] = {}
        waiting = list(needs)
        for need in waiting:
            name = canonicalize_name(need.name)
            if name not in ranges and is_met(need):
                continue
            ranges[name] = ranges.get(name, SpecifierSet()) & need.specifier
            if name not in chosen:
                chosen[name] = _newest_wheel(fetcher, name, ranges[name], python)
            version, _, metadata = chosen[name]
            if not need.specifier.contains(version, prereleases=True):
                break
            further = applying(metadata.get_all("Requires-Dist", []), python, need.extras)
            waiting += [other for other in further if other not in waiting]
        else:
            return [chosen[name][1] for name in sorted(chosen)]


def _newest_wheel(
    fetcher: Fetcher, name: str, wanted: SpecifierSet, python: Python
) -> tuple[Version, Archive, Message]:
    files, ranks = fetcher.files("pypi", name), {tag: rank for rank, tag in enumerate(_tags(python))}
    wheels: dict[Version, list[tuple[int, str]]] = {}
    for url in files:
        with suppress(ValueError):  # an sdist, or a wheel for another machine
            _, version, _, its_tags = parse_wheel_filename(url.rpartition("/")[2])
            best = min(ranks[tag] for tag in its_tags if tag in ranks)
            wheels.setdefault(version, []).append((best, url))
    for version in sorted(wanted.filter(wheels), reverse=True):
        archive = pinned(fetcher, min(wheels[version])[1], files)
        metadata = wheel_metadata(fetcher, archive)
        if SpecifierSet(metadata.get("Requires-Python", "")).contains(python.version):
            return version, archive, metadata
    raise Refused(
        f"the build requires {name}{wanted}, and the index has no wheel of it for Python {python.version}",
        hints=["change `build-requires` in a [recipes.NAME] table"],
    )


def wheel_metadata(fetcher: Fetcher, archive: Archive) -> Message:
    with zipfile.ZipFile(fetcher.fetch(archive.filename, [Source(archives=[archive])]).files[0][1]) as wheel:
        path = min((member for member in wheel.namelist() if member.endswith(".dist-info/METADATA")), key=len)
        return email.message_from_bytes(wheel.read(path))


def _tags(python: Python) -> Iterator[tags.Tag]:
    major, minor = map(int, python.version.split(".")[:2])
    yield from tags.cpython_tags((major, minor), abis=[f"cp{python.abi.split('-')[1]}"])
    yield from tags.compatible_tags((major, minor), f"cp{major}{minor}")


def pinned(fetcher: Fetcher, url: str, digests: dict[str, str]) -> Archive:
    return Archive(url=url, sha256=digests[url] or fetcher.digest([url]))
