"""`debian:pool/...`: a file of Debian's archive, from the mirrors that apt on this machine uses."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from buildkit import FetchError, Origin

if TYPE_CHECKING:
    import requests

_NAME_A_MIRROR = 'name one in buildkit.toml, as in mirrors = { "debian:" = "https://MIRROR/debian/" }'


class Debian(Origin):
    name = "debian"

    def urls(self, locator: str, *, session: requests.Session) -> Iterator[str]:
        pool = re.fullmatch(r"pool/([^/]+)/(.+)", locator)
        if pool is None:
            raise FetchError("write it as debian:pool/COMPONENT/...")
        # This prints the sources even when apt has no lists yet, as in a fresh image.
        listing = _apt("apt-get", "update", "--print-uris")
        mirrors = dict.fromkeys(re.findall(r"^'(?:tor\+)?((?:https?|file):\S*?)/dists/", listing, re.MULTILINE))
        ubuntus = [
            url for url in mirrors if re.search(r"/ubuntu(-ports)?$", url) or f"{url}/dists/" in _ubuntu(listing)
        ]
        # Other vendors' repositories have no business hearing of the file; a mirror of Debian serves its releases.
        debians = [url for url in mirrors if url not in ubuntus]
        debians = [url for url in debians if "debian" in url.rpartition("/")[2]] or ([] if ubuntus else debians)
        if not debians and not ubuntus:
            raise FetchError("apt's configuration names no mirror of Debian or Ubuntu", hints=[_NAME_A_MIRROR])
        proxies = re.findall(r'^Acquire::(https?)::Proxy "(http[^"]+)"', _apt("apt-config", "dump"), re.M | re.I)
        session.proxies = {scheme.lower(): proxy for scheme, proxy in proxies}
        yield from (f"{url}/{locator}" for url in debians)
        # Ubuntu takes most source archives from Debian unchanged, but files them under components of its own.
        components = ("universe", "main") if pool[1] == "main" else ("multiverse", "restricted")
        yield from (f"{url}/pool/{component}/{pool[2]}" for url in ubuntus for component in components)


def _ubuntu(listing: str) -> str:
    """Return the lines of apt's listing that only a mirror of Ubuntu would cause."""
    return "\n".join(line for line in listing.splitlines() if "/universe/" in line)


def _apt(*argv: str) -> str:
    import subprocess

    try:
        return subprocess.run(argv, capture_output=True, text=True, timeout=60, stdin=subprocess.DEVNULL).stdout
    except FileNotFoundError as error:
        raise FetchError("this machine has no apt to name a mirror of Debian", hints=[_NAME_A_MIRROR]) from error
