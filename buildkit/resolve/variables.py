"""Tell which of a build's variables may be secrets, and put each into a key without giving it away.

A key and its inputs are public, so a plain digest would let anyone test guesses. A name is no safe guide either. So a
passed variable is a secret unless it is plainly a build setting, and a secret is digested with a private salt.
"""

from __future__ import annotations

import hmac
import os
import re
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from ..model.digests import text_digest
from ..model.redaction import redact

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|API_?KEY|(^|_)(KEY|PAT|PASS|PW|PIN|AUTH)$")
_SETTING_NAME = re.compile(
    r"\w*(FLAGS|PATH|_ARGS|_HOME|_ROOT|_DIR|_ARCH|_ARCHS|_ARCH_LIST|_VERSION)|(CMAKE|USE|BUILD|LC)_\w+"
    r"|LIBS|LANG|TZ|CC|CXX|FC|AR|LD|SOURCE_DATE_EPOCH"
)
_SETTING_VALUE = re.compile(r".{0,4}|(?i:false)|-[-\w]\w*(\W.*)?|(/[\w.+-]+){2,}/?(:[\w./+-]*)*|\d{1,4}([.;,]\d{1,4})+")
_ASSIGNED = re.compile(r"(\w+)=(\S+)")
_IN_URL = re.compile(r"://(?:[^/\s:@]*:)?([^/\s]+)@|[?&]\w+=([^&\s]+)")
_MIN_LENGTH = 6


def is_secret(name: str, value: str, *, passed: bool) -> bool:
    """`passed` variables come from the environment. The others stand in a file, which their readers can open."""
    if _SECRET_NAME.search(name.upper()) or any(_inner_secrets(value)):
        return True
    return passed and not (_SETTING_NAME.fullmatch(name) or _SETTING_VALUE.fullmatch(value))


def secret_texts(name: str, value: str) -> Iterator[str]:
    """Yield what to look for in a secret variable's logs and results. A plain word turns up anywhere by chance."""
    plain_word = re.fullmatch(r"[A-Za-z][a-z]{0,11}|[A-Z]{1,12}", value) and not _SECRET_NAME.search(name.upper())
    texts = [] if plain_word else [value.strip(), *value.splitlines(), *_inner_secrets(value)]
    return (text for text in dict.fromkeys(texts) if len(text) >= _MIN_LENGTH and not text.startswith("-----"))


def key_input(value: str, *, secret: bool, salt: Callable[[], bytes]) -> str:
    return f"salted {hmac.digest(salt(), os.fsencode(value), 'sha256').hex()[:32]}" if secret else text_digest(value)


def _inner_secrets(value: str) -> Iterator[str]:
    """Yield the logins in a value's URLs, and what it assigns to a secret's name, as in `-DAPI_TOKEN=...`."""
    yield from (text for name, text in _ASSIGNED.findall(value) if _SECRET_NAME.search(name.upper()))
    if redact(value) != value:
        for text in (text for groups in _IN_URL.findall(value) for text in groups if text):
            yield from (text, unquote(text))
