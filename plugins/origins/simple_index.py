"""Find one file on a page of a Python package index. unearth parses the page; buildkit's session gets it."""

from __future__ import annotations

import os
import time
from pathlib import Path
from urllib.parse import urlsplit

import requests
from unearth import Link, PackageFinder
from unearth.collector import IndexPage, parse_html_page, parse_json_response

from buildkit import FetchError

_MAX_PAGE_BYTES = 64 * 1024**2
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"


def default_index() -> str:
    return PackageFinder().sources[0]["url"]


def find_file(location: str, filename: str, session: requests.Session) -> str:
    """Return the URL of a file that a page or a local folder lists."""
    link = Link(location) if "://" in location else Link.from_path(os.path.abspath(os.path.expanduser(location)))
    if link.is_file and (link.file_path / filename).is_file():
        return (link.file_path / filename).as_uri()
    try:
        page = _local_page(link.file_path) if link.is_file else _remote_page(location, session)
        links = parse_json_response(page) if "json" in page.content_type else parse_html_page(page)
        found = next((each for each in links if each.filename == filename), None)
    except Exception as error:  # whatever is wrong with one index, the next may have the file
        raise FetchError(getattr(error, "strerror", None) or str(error)) from error
    if found is None or (found.is_file and not link.is_file):
        raise FetchError("the file is not listed")
    # As in pip, the index's login also serves for files on the same server.
    url, server = urlsplit(found.url_without_fragment), urlsplit(location)
    if (url.scheme, url.netloc) == (server.scheme, server.netloc.rpartition("@")[2]):
        url = url._replace(netloc=server.netloc)
    return url.geturl()


def _local_page(path: Path) -> IndexPage:
    path = path / "index.html" if path.is_dir() else path
    return IndexPage(Link.from_path(path), path.read_bytes(), "utf-8", "text/html")


def _remote_page(url: str, session: requests.Session) -> IndexPage:
    for pause_seconds in (0.5, 2):
        try:
            return _get(url, session)
        except (requests.ConnectionError, requests.HTTPError, requests.exceptions.ChunkedEncodingError):
            time.sleep(pause_seconds)
    return _get(url, session)


def _get(url: str, session: requests.Session) -> IndexPage:
    with session.get(url, headers={"Accept": _ACCEPT}, stream=True) as response:
        if not response.ok:
            passing = response.status_code >= 500 or response.status_code == 429
            raise (requests.HTTPError if passing else FetchError)(f"HTTP {response.status_code}")
        content = bytearray()
        for chunk in response.iter_content(1 << 16):
            content += chunk
            if len(content) > _MAX_PAGE_BYTES:
                raise FetchError(f"the page is larger than the limit of {_MAX_PAGE_BYTES >> 20} MiB")
        return IndexPage(Link(response.url), bytes(content), "utf-8", response.headers.get("Content-Type", ""))
