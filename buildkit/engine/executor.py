"""Get artifacts in parallel: take each from the store or a remote, or build it."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ..errors import BuildError, BuildkitError
from ..model.plan import Action, Buildable, Request, Step, closure
from ..prefix.receipt import Receipt
from ..report import Task
from ..store.store import Artifact, DamagedArtifact
from ..util.threads import in_thread
from . import estimates
from .providers import add_provider_hint
from .schedule import forbids_build, locate
from .session import Session
from .supplier import RunSupplier

if TYPE_CHECKING:
    from ..building.package import Builder
    from ..building.views import InPrefix
    from ..fetch.fetcher import Fetcher
    from ..jobs.runtime import BuildRuntime

_TREES_AT_ONCE = 16
_WIND_DOWN_SECONDS = 3
_UPDATE_SECONDS = 0.5


class Executor:
    """`intact` are the prefix's intact packages, used as dependencies if the store no longer has them."""

    def __init__(
        self, session: Session, request: Request, intact: Mapping[str, Receipt], *, uses_remotes: bool = True
    ) -> None:
        self._session = session
        self._request = request
        self._intact = intact
        self._installed = {name: receipt.package for name, receipt in intact.items()}
        self._uses_remotes = uses_remotes
        self._lock = threading.RLock()
        self._stack = ExitStack()
        self._futures: dict[Step, Future[Artifact | None]] = {}
        self._trees = threading.Semaphore(_TREES_AT_ONCE)
        self._checked: set[Step] = set()
        self._notices: set[str] = set()
        self._failure: BaseException | None = None
        self._fetcher: Fetcher | None = None
        self._runtime: BuildRuntime | None = None
        self._overall = Task()
        self.summary: str | None = None

    def gather(self, steps: Sequence[Step]) -> dict[Step, Artifact]:
        """Return the steps' artifacts. Without --keep-going, a failure stops the rest. Finished ones stay stored."""
        with self._stack:
            try:
                for step in steps:
                    self._submit(step)
                while (pending := self._pending()) and not self._failure:
                    self._overall.update(done=len(self._futures) - len(pending), total=len(self._futures))
                    wait(pending, _UPDATE_SECONDS, return_when=FIRST_COMPLETED)
            except BaseException as interruption:
                self._fail(interruption)
            if self._failure:
                wait(self._pending(), timeout=_WIND_DOWN_SECONDS)
                raise self._failure
        self.summary = self._runtime.summary() if self._runtime else None
        return {step: artifact for step in steps if (artifact := self._futures[step].result())}

    def _pending(self) -> list[Future[Artifact | None]]:
        with self._lock:
            return [future for future in self._futures.values() if not future.done()]

    def _submit(self, step: Step) -> Future[Artifact | None]:
        def work() -> Artifact | None:
            try:
                if earlier := self._session.failed.get(step.key):
                    raise earlier
                return self._obtain(step)
            except BaseException as error:
                if (
                    self._request.keep_going
                    and isinstance(error, BuildkitError)
                    and not isinstance(error, DamagedArtifact)
                ):
                    self._session.failed.setdefault(step.key, error)
                else:
                    self._fail(error)
                raise

        with self._lock:
            if step not in self._futures:
                self._futures[step] = in_thread(work)
            return self._futures[step]

    def _fail(self, error: BaseException) -> None:
        with self._lock:
            first, self._failure = self._failure is None, self._failure or error
        if first and self._fetcher and self._runtime:
            self._fetcher.cancel()
            self._runtime.stop()

    def _obtain(self, step: Step) -> Artifact | None:
        """Locate the step again, since the cache or a remote may have changed since scheduling."""
        store = self._session.store
        location = locate(self._session, step, self._installed, remotes=False)
        if (artifact := location.id and store.get(step.name, location.id)) or location.action is Action.KEEP:
            return artifact or None
        with store.building(step.name, step.key):  # another run may make it meanwhile
            location = locate(self._session, step, {}, remotes=self._uses_remotes)
            if location.action is Action.CACHE and (artifact := store.get(step.name, location.id)):
                return artifact
            if location.remote and (artifact := self._session.remotes.pull(step.name, location.id, store)):
                self._session.taken[step.key] = Action.REMOTE
                return artifact
            if not isinstance(step, Buildable):
                raise BuildError(f"{step} has left the prefix meanwhile", hints=["run the command again"])
            if forbids_build(step, self._request):
                message = f"no remote gave an intact {step}, and --no-build forbids building it"
                raise BuildError(message, hints=["drop --no-build"])
            return self._build(step)

    def _build(self, step: Buildable) -> Artifact:
        fetcher, builder = self._open_tools()
        needs = {dep: self._submit(dep) for dep in closure(step.dependencies)}
        with self._lock:
            if (notice := step.recipe.pins.notice) and notice not in self._notices:
                self._notices.add(notice)
                self._session.reporter.note(notice)
        fetched = fetcher.fetch(str(step), step.sources)
        dependencies = {dep: self._files_of(dep, future.result()) for dep, future in needs.items()}
        supplier = RunSupplier(self._session, locked=self._request.locked)
        with self._trees:
            if self._failure:
                raise self._failure
            started = time.monotonic()
            try:
                artifact = builder.build(step, fetched, dependencies, self._session.conditions, supplier)
            except BuildError as error:
                add_provider_hint(error, step, self._session.registry)
                raise
        self._session.taken[step.key] = Action.BUILD
        self._session.seconds[step.key] = seconds = time.monotonic() - started
        size = sum(entry.size for entry in artifact.manifest.entries)
        estimates.record(self._session, step, seconds, size, builder.runtime.call_times.get(step.name, ()))
        return artifact

    def _files_of(self, step: Step, artifact: Artifact | None) -> Artifact | InPrefix:
        from ..building.views import InPrefix

        if artifact is None:
            return InPrefix(self._session.prefix.root, self._intact[step.name])
        if step not in self._checked:
            self._session.store.check(artifact)
            self._checked.add(step)
        return artifact

    def _open_tools(self) -> tuple[Fetcher, Builder]:
        """Start the build machinery on first use, so that a cache hit does not pay for it."""
        from ..building.package import Builder
        from ..jobs.runtime import BuildRuntime

        session = self._session
        with self._lock:
            if self._failure:
                raise self._failure
            if not self._fetcher:
                self._overall = self._stack.enter_context(session.reporter.task("all packages", minor=True))
            self._fetcher = self._fetcher or self._stack.enter_context(session.fetcher())
            self._runtime = self._runtime or self._stack.enter_context(BuildRuntime(session.settings, session.reporter))
        return self._fetcher, Builder(runtime=self._runtime, toolchains=session.toolchains, store=session.store)


def gather_checked(session: Session, request: Request, steps: Sequence[Step]) -> dict[Step, Artifact]:
    """Return artifacts for use outside a prefix, with every digest checked."""
    while True:
        executor = Executor(session, request, {})
        try:
            artifacts = executor.gather(steps)
            for artifact in artifacts.values():
                session.store.check(artifact)
            return artifacts
        except DamagedArtifact as damaged:
            session.discard(damaged)
        finally:
            if executor.summary:
                session.reporter.note(executor.summary)
