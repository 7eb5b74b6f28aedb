"""What all the builds of one run share."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from ..compilers.compile_cache import open_cache
from ..host import resources
from ..host.mounts import places_reached_from, runnable_scratch
from ..host.processes import Children
from ..report import Reporter
from ..settings.load import Settings
from .limiter import JobLimiter
from .memory import Capacity
from .pool import JobServer


class BuildRuntime:
    """The job pool, the compile cache and the processes of one run. Leaving it ends them all."""

    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self.reporter = reporter
        self.settings = settings
        self.call_times: dict[str, list[tuple[float, bool]]] = {}
        """Each package's `PackageJobs.call_times`."""
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._cache_started = self._cache_failed = False
        self._stack: ExitStack | None = None
        self._made: list[Path] = []
        self._reached: dict[Path, list[Path]] = {}

    def __enter__(self) -> BuildRuntime:
        settings = self.settings
        with ExitStack() as stack:
            # Relax a strict umask: files that others cannot read are stored as private, and all would be.
            self._umask = os.umask(0o077)
            os.umask(self._umask & ~0o055)
            stack.callback(os.umask, self._umask)
            stack.callback(self._remove_made)
            # Not in the cache: a network file system may have neither pipes nor sockets.
            self.folder = stack.enter_context(runnable_scratch(for_sockets=True))
            self.children = stack.enter_context(closing(Children(self.folder)))
            self.cache = stack.enter_context(closing(open_cache(settings, self.folder, self.children, self.reporter)))
            self.capacity = Capacity(
                cores=resources.cores(),
                memory_bytes=min(resources.memory_bytes(), settings.memory or resources.memory_bytes()),
                jobs=settings.jobs,
                farm=0 if settings.jobs else self.cache.farm_slots,
            )
            self.pool = stack.enter_context(closing(self.new_pool(self.capacity.size)))
            self.limiter = stack.enter_context(closing(JobLimiter(self.folder, self.capacity, self.children)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and not issubclass(kind, Exception):
            self.stop()
        if self._stack:
            self._stack.close()

    def start_cache(self) -> None:
        with self._lock:
            if not self._cache_started and not self.children.stopped:
                self._cache_started = True
                self.cache.start()

    def make_folder(self, folder: Path) -> None:
        """Make a folder under the user's own umask."""
        folder.mkdir(0o777 & ~self._umask, parents=True, exist_ok=True)

    def summary(self) -> str | None:
        """Return the compile cache's hit rate, unless the cache failed."""
        return self.cache.summary() if self._stack and not self._cache_failed else None

    def stop(self) -> None:
        """End every child now. Commands that run, or wait to, raise BuildError."""
        if self._stack:
            self.children.stop()

    def new_pool(self, size: int) -> JobServer:
        return JobServer(self.new_file("pool"), size)

    def new_file(self, name: str) -> Path:
        return self.folder / f"{name}-{next(self._numbers)}"

    def guarded(self, more: Sequence[Path], *, writable: Sequence[Path]) -> list[Path]:
        """Return the real paths that a build may not write to: the prefix, the store, `more`, and all they lead to.

        A link does not take away what is `writable`. A missing prefix is made, so that it can be guarded.
        """
        prefix = self.settings.prefix
        with self._lock, suppress(OSError):
            for folder in reversed([folder for folder in (prefix, *prefix.parents) if not os.path.lexists(folder)]):
                self.make_folder(folder)
                self._made.append(folder)
        needed = {Path(os.path.realpath(folder)) for folder in writable}
        named = (Path(os.path.realpath(folder)) for folder in (prefix, self.settings.cache_dir / "store", *more))
        tops = {folder for folder in named if os.path.isdir(folder) and folder != Path("/")}
        with self._lock:
            self._reached |= {folder: places_reached_from(folder) for folder in tops.difference(self._reached)}
        nearest = {
            place: next((path for path in (place, *place.parents) if path in needed or path in tops), None)
            for folder in tops
            for place in (folder, *self._reached[folder])
        }
        return sorted(place for place, holder in nearest.items() if holder not in needed)

    def _remove_made(self) -> None:
        with suppress(OSError):
            for folder in reversed(self._made):
                folder.rmdir()

    def warn_about_cache(self, text: str) -> None:
        """Warn of the compile cache once in a run."""
        with self._lock:
            has_warned, self._cache_failed = self._cache_failed, True
        (self.reporter.debug if has_warned else self.reporter.warn)(text)
