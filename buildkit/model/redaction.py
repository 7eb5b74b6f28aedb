"""Keep passwords and tokens out of everything that is shown or stored."""

from __future__ import annotations

import re

_USER = re.compile(r"(?<=://)(?!git@)[^/\s]*@")
# A password that was pasted without %-escapes: after the colon comes something other than a port.
_RAW_PASSWORD = re.compile(r"(?<=://)[^/\s:@\[]+:(?!\d+(?:[^\w@]|$)|\s)[^@\n]{1,200}@")
_QUERY = re.compile(r"""((?:://|url: /)[^\s?'"]{0,2000}\?)[^\s'"]*[^\s'":,.)]""")
_CONDA_TOKEN = re.compile(r"(://[^/\s]+(?:/[^/\s]+)?/t/)[^/\s]{8,}")


def redact(text: str) -> str:
    """Hide the user, the password, the query and a conda token of each URL in a text."""
    text = _USER.sub("***@", _RAW_PASSWORD.sub("***@", text))
    return _CONDA_TOKEN.sub(r"\1***", _QUERY.sub(r"\1***", text))
