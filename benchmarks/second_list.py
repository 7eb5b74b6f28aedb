"""What the compile cache saves when a package that was built is asked for with one more arch."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .lab import Lab, Row, seconds


def rows(lab: Lab, package: str, work: str, *command: str) -> Iterator[Row]:
    """Run a buildkit command with the compile cache as it is, and again without one."""
    said: list[str] = []
    ours = seconds(lambda: said.append(lab.buildkit(*command, "-v")))
    lab.remove(lab.cache / "store" / package, "prefix")
    plain = seconds(lambda: lab.buildkit(*command, env={"BUILDKIT_LAUNCHER": "none"}))
    yield Row(work, '`launcher = "none"`', ours, plain)

    hits, total = map(int, re.findall(r"(\d+) of (\d+) compile steps", said[0])[0])
    misses = sorted(re.findall(r"'([^']+)': (\d+)", re.findall(r"sccache: misses (.*)", said[0])[0]))
    note = f"misses: {', '.join(f'{count} {kind}' for kind, count in misses)}"
    yield Row("Its steps from the cache", "all its steps", hits, total, unit="steps", note=note)
