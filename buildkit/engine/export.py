"""The commands that write something other than a prefix: wheels, the lock file, and a folder of sources."""

from __future__ import annotations

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..model.errors import Refused, refuse_all
from ..model.plan import Plan, Request
from ..resolve.locking import lock_of
from ..resolve.releases import portable
from ..settings.lockfile import Lock, lock_path, read_lock, write_lock
from ..settings.project import Adjustment
from .schedule import Schedule, make_schedule
from .session import Session
from .supply import gather_checked


def schedule_wheels(session: Session, request: Request) -> Schedule:
    plan = session.plan(request)
    wanted = [step for step in plan.installed if step.name in plan.named]
    refuse_all(
        "cannot export wheels",
        [
            Refused(f"{step.name} builds no wheel", hints=[f"use `buildkit install {step.name}`"])
            for step in wanted
            if not (step.recipe and step.recipe.wheel)
        ],
    )
    if request.push:
        session.remotes.check_push()
    return make_schedule(session, plan, request, wanted=wanted, sound={})


def export_wheels(session: Session, request: Request, plan: Plan, out: Path) -> list[Path]:
    out.mkdir(parents=True, exist_ok=True)
    wanted = [step for step in plan.installed if step.name in plan.named]
    with session.store.in_use():
        written = []
        for artifact in gather_checked(session, plan, request, wanted).values():
            if request.push:
                session.remotes.push(artifact)
            for wheel in map(Path, artifact.manifest.package.wheels):
                draft = Path(shutil.copyfile(artifact.root / wheel, out / f".{wheel.name}.part"))
                written.append(draft.replace(out / wheel.name))
    return written


def lock_project(session: Session, request: Request, *, update: bool) -> tuple[Path, Lock]:
    """Write the lock file. What it pins already stays, unless `update`."""
    path = lock_path(session.settings.project.file)
    before = read_lock(path)  # a newer format is refused here, and so never overwritten
    with session.store.in_use(), session.fetcher() as fetcher:

        def look_up(name: str, table: Adjustment) -> str:
            known = before.digest(name, portable(table.git or table.url[0]), table.tag) if before and not update else ""
            return known or (fetcher.commit(table.git, table.tag) if table.git else fetcher.digest(table.url))

        lock = lock_of(session.plan(request, bare=True, pinner=look_up, fresh=update))
    write_lock(path, lock)
    return path, lock


def export_sources(session: Session, request: Request, out: Path) -> Plan:
    """Gather all that a machine with no toolkit and no compiler would download."""
    plan = session.plan(request, bare=True)
    for notice in dict.fromkeys(
        step.recipe.pins.notice for step in plan.steps if step.recipe and step.recipe.pins.notice
    ):
        session.reporter.note(notice)
    with session.store.in_use(), ThreadPoolExecutor(4) as threads, session.fetcher() as fetcher:
        lacking = {step: lines for step in plan.steps if (lines := fetcher.missing(step.sources))}
        hints = ["allow more in the setting origins, or name a mirror"]
        refuse_all(
            "cannot fetch",
            [Refused(f"{step} is out of reach", details=lines, hints=hints) for step, lines in lacking.items()],
        )
        list(threads.map(lambda step: fetcher.export(str(step), step.sources, out), plan.steps))
    return plan
