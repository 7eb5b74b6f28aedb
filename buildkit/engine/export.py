"""The commands that write something other than a prefix: wheels, and a folder of sources."""

from __future__ import annotations

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..model.errors import Refused, Rekeyed, refuse_all
from ..model.plan import Plan, Request
from .executor import gather_checked
from .schedule import Schedule, make_schedule
from .session import Session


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
    return make_schedule(session, plan, request, wanted=wanted, intact={})


def export_wheels(session: Session, request: Request, plan: Plan, out: Path) -> list[Path]:
    out.mkdir(parents=True, exist_ok=True)
    with session.store.in_use():
        while True:
            try:
                artifacts = gather_checked(session, plan, request, [s for s in plan.installed if s.name in plan.named])
                break
            except Rekeyed:
                plan = session.plan(request)
        written = []
        for artifact in artifacts.values():
            if request.push:
                session.remotes.push(artifact)
            for wheel in map(Path, artifact.manifest.package.wheels):
                draft = Path(shutil.copyfile(artifact.root / wheel, out / f".{wheel.name}.part"))
                written.append(draft.replace(out / wheel.name))
    return written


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
