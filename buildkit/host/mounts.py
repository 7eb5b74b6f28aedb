"""Tell whether programs and libraries may run from a folder."""

from __future__ import annotations

import os
from pathlib import Path


def noexec_mount(folder: Path) -> Path | None:
    """Return the mount that holds a folder, or will hold it, if that is mounted noexec."""
    real = Path(os.path.realpath(folder))
    above = [path for path in (real, *real.parents) if os.path.exists(path)]
    if not os.statvfs(above[0]).f_flag & os.ST_NOEXEC:
        return None
    return [path for path in above if os.statvfs(path).f_flag & os.ST_NOEXEC][-1]
