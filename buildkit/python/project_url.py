"""Where a project's repository is, by its metadata."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from email.message import Message


def repository_spec(metadata: Message) -> str:
    """Return a SPEC for it, with REF left to fill in."""
    links = [line.partition(",") for line in metadata.get_all("Project-URL", [])]
    labelled = [url for label, _, url in links if re.search("(?i)source|repo|code|git", label)]
    urls = [url.strip() for url in (*labelled, metadata.get("Home-page", ""), *(url for _, _, url in links))]
    hosted = (
        re.match(r"https?://(github\.com|gitlab\.com|bitbucket\.org|codeberg\.org)/[^/]+/[^/#?]+", u) for u in urls
    )
    url = next((match[0] for match in hosted if match), "") or next((url for url in urls if "://" in url), "URL")
    return f"git+{url.rstrip('/')}@REF"
