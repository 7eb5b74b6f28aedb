"""What the bundled remotes share."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

from buildkit import FetchError, Refused

if TYPE_CHECKING:
    import requests

PIECE_BYTES = 256 * 1024


def require_extra(module: str, *, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        hint = f"install it into buildkit's environment: pip install 'gpu-buildkit[{extra}]'"
        raise Refused(f"an {extra}:// remote needs the package {module}", hints=[hint])


def check_status(response: requests.Response, *, login: str, reason: str = "") -> None:
    """Raise what `Remote` prescribes for an answer that is no success. `login` says how to give credentials."""
    if response.ok:
        return
    response.close()
    message = f"the server answered {response.status_code} {reason or response.reason}"
    if response.status_code in (404, 410):
        raise FileNotFoundError(message)
    if response.status_code >= 500 or response.status_code in (408, 429):
        from requests import HTTPError

        raise HTTPError(message, response=response)
    raise FetchError(message, hints=[login] if response.status_code in (401, 403) else [])
