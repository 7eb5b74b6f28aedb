"""The two kinds of place that plugins add: origins of sources, and remotes for artifacts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import requests


class Origin:
    """Turns `NAME:LOCATOR` in a pin into URLs that this machine can reach."""

    name: str

    def urls(self, locator: str, *, session: requests.Session) -> Iterable[str]:
        """Yield URLs to try in order. Any look-up goes through `session`. Raise FetchError to say why there is none."""
        raise NotImplementedError
