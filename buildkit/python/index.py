"""Choose among the files that the package indexes list for a project, and read their metadata."""

from __future__ import annotations

import email
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from email.message import Message
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from ..errors import FetchError, Refused
from ..fetch.entries import UNREADABLE
from ..fetch.fetcher import Fetcher
from ..model.direct import PYPI
from ..model.pins import Archive, Source
from ..model.target import Python
from ..plugin.interfaces import ProjectFile
from ..util.redaction import redact
from .distributions import wheel_metadata
from .project_url import repository_spec

_MAX_METADATA_BYTES = 64 * 1024


def runs_on(python: Python | None, requires_python: str) -> bool:
    """As in pip, a Requires-Python that cannot be read excludes nothing."""
    with suppress(InvalidSpecifier):
        return not python or SpecifierSet(requires_python).contains(python.version)
    return True


def is_offered(file: ProjectFile, wanted: SpecifierSet, python: Python | None) -> bool:
    """A yanked file serves only a request for its exact version."""
    is_exact = any(clause.operator in ("==", "===") and "*" not in clause.version for clause in wanted)
    return (is_exact or not file.yanked) and runs_on(python, file.requires_python)


def current_files(fetcher: Fetcher, project: str) -> dict[str, ProjectFile]:
    """Return the files that are not yanked, of a project that must exist."""
    files, asked = fetcher.files("pypi", project)
    if not files:
        raise FetchError(f"no index has {project}", details=asked)
    return {url: file for url, file in files.items() if not file.yanked}


def pinned(fetcher: Fetcher, url: str, files: Mapping[str, ProjectFile]) -> Archive:
    return Archive(url=url, sha256=files[url].sha256 or fetcher.digest([url]))


def sdist_version(url: str) -> Version | None:
    """Read `pypi:NAME/FILE`. A file whose name is not just that project's and a version is no sdist of it."""
    project, _, file = url.removeprefix(PYPI).rpartition("/")
    with suppress(ValueError):
        name, version = parse_sdist_filename(file)
        return version if name == canonicalize_name(project) else None
    return None


def newest_sdist(
    fetcher: Fetcher, wanted: Requirement, python: Python | None = None, *, warn: Callable[[str], object] = str
) -> Archive:
    """Return the newest in the range that the Python can install, if there is a Python."""
    files, asked = fetcher.files("pypi", canonicalize_name(wanted.name))
    sdists = {version: url for url in sorted(files, reverse=True) if (version := sdist_version(url))}
    offered = [version for version, url in sdists.items() if is_offered(files[url], wanted.specifier, python)]
    needs = {version: files[url].requires_python for version, url in sdists.items()}
    for version in sorted(wanted.specifier.filter(offered), reverse=True):
        archive = pinned(fetcher, sdists[version], files)
        metadata = email.message_from_bytes(_pkg_info(_file(fetcher, archive)))
        if canonicalize_name(metadata.get("Name", wanted.name)) != canonicalize_name(wanted.name):
            raise _mislabelled(wanted, sdists[version], f"the project {metadata['Name']}")
        check_version(wanted, sdists[version], metadata.get("Version", ""))
        needs[version] = metadata.get("Requires-Python", "")
        if runs_on(python, needs[version]):
            newer = (url for url in _wheels_after(version, files) if is_offered(files[url], wanted.specifier, python))
            if (newest := max(wanted.specifier.filter(_wheel_versions(newer)), default=version)) > version:
                warn(
                    f"{wanted.name} {version} is the newest with an sdist, though {newest} is out as wheels; "
                    f"to build that, write {repository_spec(metadata)} with its tag as REF"
                )
            return archive
    if python and (unfit := [v for v in wanted.specifier.filter(sdists) if not runs_on(python, needs[v])]):
        raise Refused(
            f"no sdist of {wanted} is for Python {python.version}",
            details=[f"{version} requires Python {needs[version]}" for version in sorted(unfit)[-5:]],
            hints=["name another Python with --python"],
        )
    if not files:
        raise Refused(f"no index has {wanted.name}", details=asked, hints=["check its name, and pip's or uv's indexes"])
    hint = f"the newest sdists are {', '.join(map(str, sorted(sdists)[-5:]))}" if sdists else "it has only wheels"
    hints = [hint, "for its repository, write git+URL@REF"]
    raise Refused(f"the index has no sdist of {wanted}", details=asked, hints=hints)


def _wheels_after(version: Version, urls: Iterable[str]) -> Iterator[str]:
    """A project may have thousands of wheels, so each version is parsed once."""
    by_version: dict[str, list[str]] = {}
    for url in urls:
        if found := re.search(r"/[^/-]+-([^/-]+)-[^/]+\.whl$", url):
            by_version.setdefault(found[1], []).append(url)
    for text, wheels in by_version.items():
        with suppress(InvalidVersion):
            yield from wheels if Version(unquote(text)) > version else ()


def _wheel_versions(urls: Iterable[str]) -> Iterator[Version]:
    for url in urls:
        with suppress(ValueError):
            yield Version(parse_wheel_filename(unquote(url.rpartition("/")[2]))[1].public)


def check_version(wanted: Requirement, url: str, stated: str) -> None:
    """Refuse an sdist that states another version than its file's name does."""
    with suppress(InvalidVersion):
        if Version(Version(stated).public) != Version(str(sdist_version(url)).partition("+")[0]):
            raise _mislabelled(wanted, url, f"version {stated}")


def _mislabelled(wanted: Requirement, url: str, what: str) -> Refused:
    hint = f"leave that release out: '{PYPI}{wanted.name}{wanted.specifier & f'!={sdist_version(url)}'}'"
    return Refused(f"{url} is not what its name says: it holds {what}", hints=[hint])


def _pkg_info(sdist: Path) -> bytes:
    is_it = re.compile(r"(\./)?([^/]+/)?PKG-INFO").fullmatch
    with suppress(*UNREADABLE):  # unpacking says what is wrong with it
        if zipfile.is_zipfile(sdist):
            with zipfile.ZipFile(sdist) as zipped:
                for name in filter(is_it, zipped.namelist()):
                    return zipped.open(name).read(_MAX_METADATA_BYTES)
        with tarfile.open(sdist) as tar:
            for member in tar:
                if member.isfile() and is_it(member.name) and (file := tar.extractfile(member)):
                    return file.read(_MAX_METADATA_BYTES)
    return b""


def fetch_metadata(fetcher: Fetcher, archive: Archive) -> Message:
    try:
        return wheel_metadata(_file(fetcher, archive))
    except (zipfile.BadZipFile, ValueError):
        raise Refused(f"{redact(archive.urls[0])} is not a wheel", hints=["check the address and its login"]) from None


def _file(fetcher: Fetcher, archive: Archive) -> Path:
    return fetcher.fetch(archive.filename, [Source(archives=[archive])]).files[0][1]
