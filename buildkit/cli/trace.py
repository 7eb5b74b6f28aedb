"""Write a run as a Chrome trace, which Perfetto draws."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from ..errors import Refused


class Trace:
    def __init__(self, file: Path) -> None:
        try:
            file.touch()
        except OSError as error:
            raise Refused(f"--trace: cannot write {file}: {error.strerror}") from error
        self._file = file
        self._began = time.monotonic()
        self._spans: list[tuple[int, int, str, str, Mapping[str, object]]] = []

    def add(self, kind: str, name: str, started: float, ended: float, facts: Mapping[str, object]) -> None:
        """Round both ends here, since Perfetto drops a span that overlaps the one before it by a microsecond."""
        first, last = (round((moment - self._began) * 1e6) for moment in (started, ended))
        self._spans.append((first, last, kind, name, facts))

    def write(self) -> None:
        """Each kind of work is a process, and each span takes the first of its threads that is free."""
        lanes: dict[str, list[int]] = {}
        events: list[dict[str, Any]] = []
        for started, ended, kind, name, facts in sorted(self._spans, key=lambda span: span[0]):
            ends = lanes.setdefault(kind, [])
            lane = next((number for number, end in enumerate(ends) if end <= started), len(ends))
            ends[lane : lane + 1] = [ended]
            times = {"ts": started, "dur": ended - started}
            place = {"pid": list(lanes).index(kind) + 1, "tid": lane + 1}
            events.append({"name": name, "cat": kind, "ph": "X", **times, **place, "args": facts})
        for number, kind in enumerate(lanes, 1):
            events.append({"name": "process_name", "ph": "M", "pid": number, "args": {"name": kind}})
        self._file.write_bytes(msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms"}))
