"""The commands that write something other than a prefix: wheels, and a folder of sources."""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path

from ..drafts import replacing
from ..model.errors import Refused, refuse_all
from ..model.plan import Buildable, Plan, Request, buildable
from ..threads import side_by_side
from .executor import gather_checked
from .landing import check_provides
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
            if not (isinstance(step, Buildable) and step.recipe.wheel)
        ],
    )
    if request.push:
        session.remotes.check_push()
    return make_schedule(session, plan, request, wanted=wanted, intact={})


def export_wheels(session: Session, request: Request, schedule: Schedule, out: Path) -> list[Path]:
    out.mkdir(parents=True, exist_ok=True)
    written = []
    with session.store.in_use():
        schedule, artifacts = gather_checked(session, request, schedule, lambda: schedule_wheels(session, request))
        for step in buildable(artifacts):
            artifact = artifacts[step]
            check_provides(step, artifact.root, artifact.manifest.entries)
            if request.push:
                session.remotes.push(artifact)
            for wheel in map(Path, artifact.manifest.package.wheels):
                with replacing(out / wheel.name) as draft:
                    shutil.copyfile(artifact.root / wheel, draft)
                written.append(out / wheel.name)
    return written


def export_sources(session: Session, request: Request, out: Path) -> Plan:
    """Gather all that a machine with no toolkit and no compiler would download."""
    plan = session.plan(request, for_any_machine=True)
    steps = buildable(plan.steps)
    for notice in dict.fromkeys(step.recipe.pins.notice for step in steps if step.recipe.pins.notice):
        session.reporter.note(notice)
    with session.store.in_use(), session.fetcher() as fetcher:
        lacking = {step: lines for step in steps if (lines := fetcher.missing(step.sources))}
        hints = ["allow more in the setting origins, or name a mirror"]
        refuse_all(
            "cannot fetch",
            [Refused(f"{step} is out of reach", details=lines, hints=hints) for step, lines in lacking.items()],
        )
        with side_by_side(4) as start:
            for step in steps:
                start(partial(fetcher.export, str(step), step.sources, out))
    return plan
