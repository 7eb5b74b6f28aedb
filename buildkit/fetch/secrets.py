"""Keep passwords and tokens out of everything that is shown or stored."""

from __future__ import annotations

import re

_USER = re.compile(r"(?<=://)(?!git@)[^/\s]*@")
_QUERY = re.compile(r"""(/[^\s?'"]{0,200}\?)(?:[^\s'"]*[^\s'":,.)])""")
_CONDA_TOKEN = re.compile(r"(://[^/\s]+(?:/[^/\s]+)?/t/)[^/\s]{8,}")


def redact(text: str) -> str:
    """Hide the user, the password, the query and a conda token of each URL in a text."""
    return _CONDA_TOKEN.sub(r"\1***", _QUERY.sub(r"\1***", _USER.sub("***@", text)))
