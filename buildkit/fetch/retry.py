"""Read how long a busy server asks us to wait."""

from __future__ import annotations

import time
from collections.abc import Mapping

MAX_WAIT_SECONDS = 60
"""A server that asks for longer is not waited for: it would only turn us away again."""


def retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds of Retry-After, which may be a date. Return 0 if it is missing or unreadable."""
    from email.utils import mktime_tz, parsedate_tz

    text = headers.get("Retry-After", "").strip()
    try:
        return max(0.0, mktime_tz(date) - time.time() if (date := parsedate_tz(text)) else float(text))
    except (ValueError, OverflowError):
        return 0
