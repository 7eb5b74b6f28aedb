"""The parts that one command works with, each made on first use."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..host.machine import Machine
from ..model.errors import Refused, suggest
from ..model.plan import Plan, Request
from ..model.records import Package
from ..model.report import Reporter
from ..prefix.prefix import Prefix
from ..registry import Registry
from ..resolve.context import Context
from ..resolve.declared import DeclaredRecipe
from ..resolve.planner import make_plan
from ..resolve.releases import LookUp
from ..settings.load import Settings
from ..settings.lockfile import Lock, lock_path, read_lock
from ..store.store import DamagedArtifact, Store
from .policy import RunPolicy

if TYPE_CHECKING:
    from ..fetch.fetcher import Fetcher
    from ..remote.client import Remotes


class Session:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self.settings = settings
        self.reporter = reporter
        self.machine = Machine(settings)
        self._policy = RunPolicy(settings)
        self.store = Store(settings.cache_dir, reporter, self._policy)
        self.prefix = Prefix(settings.prefix, reporter)
        self._discarded: set[str] = set()
        while settings.warnings:  # once, though a run may make several sessions
            reporter.warn(settings.warnings.pop(0))

    @functools.cached_property
    def registry(self) -> Registry:
        registry = Registry(disabled=self.settings.disable_plugins, reporter=self.reporter)
        for name, declared in self.settings.project.recipes.items():
            registry.add_recipe(DeclaredRecipe(name, declared), by=declared.where)
        return registry

    @functools.cached_property
    def remotes(self) -> Remotes:
        from ..remote.client import Remotes

        return Remotes(settings=self.settings, kinds=self.registry.remotes, reporter=self.reporter)

    @functools.cached_property
    def allowed_origins(self) -> list[str]:
        known = ["upstream", *self.registry.origins]
        for name in self.settings.origins:
            if name not in known and name != "none":
                where = self.settings.given_by["origins"]
                raise Refused(f"{where}: there is no origin named {name!r}", hints=suggest(name, [*known, "none"]))
        return [name for name in self.settings.origins or known if name != "none"]

    def fetcher(self) -> Fetcher:
        from ..fetch.fetcher import Fetcher

        settings = self.settings
        return Fetcher(
            cache_dir=settings.cache_dir,
            origins=self.registry.origins,
            allowed=self.allowed_origins,
            mirrors=settings.mirrors,
            offline=settings.offline,
            sources=settings.sources,
            reporter=self.reporter,
        )

    def discard(self, damaged: DamagedArtifact) -> None:
        """Drop a damaged artifact so that it is made anew. One that is damaged twice in a run points at the disk."""
        key = damaged.artifact.manifest.package.key
        if key in self._discarded:
            raise damaged
        self._discarded.add(key)
        self.reporter.warn(f"{damaged.message}; getting it again")
        self.store.discard(damaged.artifact)

    def plan(
        self,
        request: Request,
        *,
        installed: Mapping[str, Package] | None = None,
        damaged: frozenset[str] = frozenset(),
        bare: bool = False,
        pinner: LookUp | None = None,
        lock: Lock | None = None,
    ) -> Plan:
        """Resolve a request, by default as for an empty prefix. `lock` stands in for the lock file."""
        path = lock_path(self.settings.project.file)
        lock = lock or read_lock(path)
        if request.locked and not lock:
            raise Refused(f"--locked needs {path}, which does not exist", hints=["run `buildkit lock` first"])
        context = Context(
            request,
            settings=self.settings,
            registry=self.registry,
            machine=self.machine,
            installed=installed or {},
            damaged=damaged,
            lock=lock,
            pinner=pinner,
            bare=bare,
        )

        def known(name: str, key: str) -> bool:
            here = (name in context.installed and context.installed[name].key == key) or self.store.has(name, key)
            return here or bool(self.settings.remotes and not bare and self.remotes.locate(name, key))

        with self.store.shared_with_group():  # planning stores what it learns of the machine's tools
            plan = make_plan(context, known)
        self._policy.steps |= {step.name: step for step in plan.steps if step.recipe}
        if request.locked and lock:
            from ..resolve.locking import drift

            if drifted := list(drift(lock, plan, path.parent, whole=not request.specs)):
                raise Refused(
                    f"the request has drifted from {path}",
                    details=drifted,
                    hints=["run `buildkit lock` to accept that"],
                )
        return plan
