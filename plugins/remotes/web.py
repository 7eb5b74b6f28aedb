"""A web server as a read-only remote: any server or CDN in front of a folder or a bucket."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from buildkit import Remote

from .common import PIECE_BYTES, check_status


class WebServer(Remote):
    """`https://HOST/PATH`. A query, such as an access token, goes with every request."""

    schemes = ("https", "http")

    @contextmanager
    def read(self, name: str) -> Iterator[Iterable[bytes]]:
        base = urlsplit(self.url)
        url = base._replace(path=f"{base.path.rstrip('/')}/{name}").geturl()
        # The file is compressed already, and a second encoding could be mistaken for its own.
        with self.session().get(url, stream=True, headers={"Accept-Encoding": "identity"}) as response:
            check_status(response, login="put the login for this host into ~/.netrc")
            yield response.iter_content(PIECE_BYTES)
