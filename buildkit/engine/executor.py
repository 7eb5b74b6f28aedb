"""Get the artifacts of a plan, side by side: from the store, from a remote, or by building them.

Work is driven by demand. A step asks for its tools only once it turns out that it must be built, so a hit downloads no
compiler, and a hit that proves damaged still gets one.
"""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from ..model.errors import BuildError, Rekeyed
from ..model.plan import Plan, Request, Step, closure
from ..prefix.prefix import Receipt
from ..resolve.keys import key_of
from ..store.store import Artifact, DamagedArtifact
from ..store.view import link_into
from .schedule import forbids_build
from .session import Session

if TYPE_CHECKING:
    from ..building.package import Builder
    from ..fetch.fetcher import Fetcher
    from ..jobs.runner import BuildRuntime

T = TypeVar("T")
_TREES_AT_ONCE = 16
_WIND_DOWN_SECONDS = 3


class Executor:
    """`intact` are the undamaged packages of the prefix, which serve as dependencies when the store has lost them."""

    def __init__(self, session: Session, plan: Plan, request: Request, intact: Mapping[str, Receipt]) -> None:
        self._session = session
        self._plan = plan
        self._request = request
        self._intact = intact
        self._lock = threading.RLock()
        self._stack = ExitStack()
        self._futures: dict[Step, Future[Artifact | None]] = {}
        self._threads: list[threading.Thread] = []
        self._trees = threading.Semaphore(_TREES_AT_ONCE)
        self._checked: set[Step] = set()
        self._notices: set[str] = set()
        self._failure: BaseException | None = None
        self._tools: tuple[Fetcher, BuildRuntime, Builder] | None = None
        self.actions: dict[Step, str] = {}
        """What really happened to each step that was not in the store."""
        self._rekeyed: Rekeyed | None = None
        self.summary: str | None = None

    def gather(self, steps: Sequence[Step]) -> dict[Step, Artifact]:
        """Return the steps' artifacts. The first failure stops everything else, and what was finished stays stored."""
        with self._stack:
            try:
                pending = {self._ask(step) for step in steps}
                while pending and not self._failure:
                    wait(pending, return_when=FIRST_EXCEPTION)
                    with self._lock:
                        pending = {future for future in self._futures.values() if not future.done()}
            except BaseException as interruption:
                self._fail(interruption)
            deadline = time.monotonic() + _WIND_DOWN_SECONDS
            for thread in self._threads:
                thread.join(max(0, deadline - time.monotonic()))
            if self._failure:
                raise self._failure
        self.summary = self._tools[1].summary() if self._tools else None
        if self._rekeyed:
            raise self._rekeyed
        return {step: artifact for step in steps if (artifact := self._futures[step].result())}

    def _ask(self, step: Step) -> Future[Artifact | None]:
        with self._lock:
            if step not in self._futures:
                self._futures[step] = self._start(lambda: self._obtain(step))
            return self._futures[step]

    def _start(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except Rekeyed as rekeyed:  # what needs it waits for the next plan, and the rest goes on
                self._rekeyed = rekeyed
                future.set_exception(rekeyed)
            except BaseException as error:
                self._fail(error)
                future.set_exception(error)

        # A daemon, because one that waits for another run's lock cannot be woken.
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)
        return future

    def _fail(self, error: BaseException) -> None:
        with self._lock:
            first, self._failure = self._failure is None, self._failure or error
        if first and self._tools:
            self._tools[0].cancel()
            self._tools[1].stop()

    def _obtain(self, step: Step) -> Artifact | None:
        session, store = self._session, self._session.store
        if artifact := store.get(step.name, step.key):
            return artifact
        if step.name in self._intact and self._intact[step.name].package.key == step.key:
            return None
        with store.building(step.name, step.key):
            if artifact := store.get(step.name, step.key):
                return artifact
            if session.settings.remotes and (artifact := session.remotes.pull(step.name, step.key, store)):
                self.actions[step] = "remote"
                return artifact
            if forbids_build(step, self._request):
                raise BuildError(
                    f"no remote gave an intact {step}, and --no-build forbids building it", hints=["drop --no-build"]
                )
            self.actions[step] = "build"
            return self._build(step)

    def _build(self, step: Step) -> Artifact:
        assert step.recipe
        fetcher, _, builder = self._open_tools()
        needs = [self._ask(need) for need in closure(step.needs)]
        with self._lock:
            notice = step.recipe.pins.notice
            if notice and notice not in self._notices:
                self._notices.add(notice)
                self._session.reporter.note(notice)
        fetched = fetcher.fetch(str(step), step.sources)
        for need in needs:
            need.result()
        with self._trees:
            self._open_tools()  # which ends this step here if another has failed meanwhile
            artifact = builder.build(step, fetched)
        if (key := artifact.manifest.package.key) != step.key:
            raise Rekeyed(key)
        return artifact

    def _rekey(self, step: Step, used: set[str]) -> Step:
        optional = self._session.machine.optional_inputs if used.difference(step.inputs) else {}
        inputs = step.inputs | {name: value for name, value in optional.items() if name in used}
        rekeyed = msgspec.structs.replace(step, inputs=inputs, key=key_of(inputs))
        self.actions[rekeyed] = "build"
        return rekeyed

    def _open_tools(self) -> tuple[Fetcher, BuildRuntime, Builder]:
        from ..building.package import Builder
        from ..jobs.runner import BuildRuntime

        session = self._session
        with self._lock:
            if self._failure:
                raise self._failure
            if not self._tools:
                fetcher = self._stack.enter_context(session.fetcher())
                runtime = self._stack.enter_context(BuildRuntime(settings=session.settings, reporter=session.reporter))
                builder = Builder(
                    settings=session.settings,
                    machine=session.machine,
                    target=self._plan.target,
                    store=session.store,
                    runtime=runtime,
                    link=self._link,
                    rekey=self._rekey,
                    reporter=session.reporter,
                )
                self._tools = fetcher, runtime, builder
            return self._tools

    def _link(self, step: Step, view: Path) -> None:
        artifact = self._futures[step].result()
        if artifact is None:
            _copy_installed(self._intact[step.name], self._session.prefix.root, view)
            return
        if step not in self._checked:
            self._session.store.check(artifact)
            self._checked.add(step)
        link_into(artifact, view)


def gather_checked(session: Session, plan: Plan, request: Request, steps: Sequence[Step]) -> dict[Step, Artifact]:
    """Return artifacts for use outside a prefix, with every digest checked."""
    while True:
        executor = Executor(session, plan, request, {})
        try:
            artifacts = executor.gather(steps)
            for artifact in artifacts.values():
                session.store.check(artifact)
        except DamagedArtifact as damaged:
            session.discard(damaged)
        else:
            if executor.summary:
                session.reporter.note(executor.summary)
            return artifacts


def _copy_installed(receipt: Receipt, prefix: Path, view: Path) -> None:
    """Copy an installed package into a view, so that a build neither learns of the prefix nor writes through to it."""
    for entry in receipt.entries:
        source, place = prefix / entry.path, view / entry.path
        place.parent.mkdir(parents=True, exist_ok=True)
        if entry.kind == "dir" or os.path.lexists(place):
            continue
        if entry.kind == "link":
            place.symlink_to(entry.target)
        elif entry.relocate:
            place.write_bytes(source.read_bytes().replace(os.fsencode(prefix), os.fsencode(view)))
            place.chmod(entry.mode)
        else:
            shutil.copy2(source, place)
