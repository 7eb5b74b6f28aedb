"""The sha256 of a file of any size."""

from __future__ import annotations

import hashlib
from pathlib import Path

_PIECE_BYTES = 256 * 1024


def file_digest(path: Path | str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(_PIECE_BYTES):
            digest.update(piece)
    return digest.hexdigest()
