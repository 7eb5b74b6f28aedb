"""Show a plan: briefly before the work, in full for `--dry-run`."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import click

from ..engine.estimates import Estimate, estimate
from ..engine.schedule import Schedule, why_built
from ..engine.session import Session
from ..errors import BuildError, BuildkitError
from ..model.plan import Action, Buildable, Plan, Step, buildable
from ..model.recipe import Role
from ..model.records import Package
from ..settings.load import Settings
from ..util.amounts import MIB, size_text
from ..util.redaction import masked, redact
from .output import print_error, table

_REASONS_SHOWN = 3
_WORTH_SAYING_SECONDS = 30
_WORTH_SAYING_FACTOR = 1.5
_WORTH_SAYING_BYTES = 100 * MIB


def changed_pythons(plan: Plan) -> list[str]:
    pythons = (step.spec.python for step in buildable(plan.installed) if step.recipe.wheel)
    return list(dict.fromkeys(python.executable for python in pythons if python and not python.base))


def print_failures(done: Sequence[tuple[str, str]], failures: Mapping[str, BuildkitError]) -> None:
    """Close a run of --keep-going: each error in full, and then a table of everything."""
    if not failures:
        return
    for error in dict.fromkeys(failures.values()):
        print_error(error)
    rows = [(name, what, "") for name, what in done]
    rows += ((spec, "failed", reason_for(error)) for spec, error in failures.items())
    click.echo(redact(f"\n{table(rows, indent='  ')}\n"), err=True)
    raise BuildkitError(f"{len(failures)} of {len(rows)} failed")


def reason_for(error: BuildkitError) -> str:
    """In one line: the compiler's first error, or else the build's last words."""
    error = error.problems[0] if error.problems else error
    shown = [line.strip() for line in (error.output if isinstance(error, BuildError) else ()) if line.strip()]
    located = (line for line in shown if re.match(r"\S+[:(]\d+\S* (fatal )?error\b", line))
    return next(located, shown[-1] if shown else error.message)


def _estimates(session: Session, schedule: Schedule) -> dict[Step, Estimate]:
    builds = buildable(step for step, action in schedule.actions.items() if action is Action.BUILD)
    return {step: estimate(session, step) for step in builds}


def _duration(seconds: int) -> str:
    return f"{round(seconds / 60)} min" if seconds > 90 else f"{seconds} s"


def _cost(costs: Sequence[Estimate]) -> str:
    """Add up what is known. A sum that lacks a part is a lower bound."""

    def total(amounts: Sequence[float | None], text: Callable[[int], str], exactly: str = "") -> str:
        known = sum(filter(None, amounts))
        return f"{'at least ' if None in amounts else exactly}{text(math.ceil(known))}" if known else ""

    parts = [
        total([cost.download_bytes for cost in costs], lambda size: f"{size_text(size)} to download"),
        total([cost.disk_bytes for cost in costs], lambda size: f"{size_text(size)} on disk"),
        total([cost.seconds for cost in costs], _duration, "about "),
    ]
    likely, cold = (sum(cost.seconds or 0 for cost in costs), sum(cost.cold_seconds or 0 for cost in costs))
    if cold > _WORTH_SAYING_FACTOR * likely + 1:
        parts.append(f"or {_duration(math.ceil(cold))} if every file must be compiled again")
    return ", ".join(filter(None, parts))


def announce(session: Session, schedule: Schedule) -> None:
    plan = schedule.plan
    if target := plan.target:
        session.reporter.note(f"{target} (from {target.version_from}), for {target.archs} (from {target.archs_from})")
    for warning in plan.warnings:
        session.reporter.warn(warning)
    for step, lines in schedule.reasons.items():
        for line in () if step.spec.prebuilt else lines[:_REASONS_SHOWN]:
            session.reporter.note(f"{step} must be built: it {line}")
    costs = list(_estimates(session, schedule).values())
    if any(
        (cost.cold_seconds or 0) > _WORTH_SAYING_SECONDS or (cost.download_bytes or 0) > _WORTH_SAYING_BYTES
        for cost in costs
    ):
        session.reporter.note(f"Ahead: {_cost(costs)}.")


def setting_rows(settings: Settings, *, skip: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
    """Yield the folders and every other setting that is not at its default, each with where it came from."""
    for name in dict.fromkeys(["prefix", "cache-dir", *settings.given_by]):
        if name not in skip:
            value = getattr(settings, name.replace("-", "_"))
            if isinstance(value, dict):
                value = [f"{key}={item}" for key, item in value.items()]
            text = "(hidden)" if name == "farm-token" else ", ".join(value) if isinstance(value, list) else str(value)
            source = f"from {settings.given_by[name]}" if name in settings.given_by else "default"
            yield name, f"{redact(text)} ({source})"


def print_plan(
    session: Session,
    schedule: Schedule,
    installed: Mapping[str, Package],
    damage: Mapping[str, Sequence[str]],
    *,
    err: bool,
    installs: bool = True,
    replaced: Mapping[str, Sequence[str]] = {},
) -> None:
    plan = schedule.plan
    rows: list[tuple[str, str]] = []
    if target := plan.target:
        toolkit = f"at {target.toolkit.root}" if target.toolkit else "not on this machine"
        rows.append((target.gpu, f"{target.version} (from {target.version_from}), {toolkit}"))
        rows.append(("arch", f"{target.archs} (from {target.archs_from})"))
    pythons = changed_pythons(plan) if installs else []
    rows += (("python", f"{python}, whose packages will change") for python in pythons)
    rows += setting_rows(session.settings, skip=("cuda", "rocm", "arch", *(["python"] if pythons else [])))
    lines = ["Settings:", table(rows, indent="  ")]
    costs = _estimates(session, schedule)
    tools = [step for step in schedule.actions if step not in plan.installed]
    for title, steps in (("Packages:", plan.installed), ("Only for building, kept in the cache:", tools)):
        lines += ["", title] if steps else []
        for step in (step for step in steps if step in schedule.actions):
            action = schedule.actions[step]
            word = ("unpack" if step.spec.prebuilt else "compile") if action is Action.BUILD else action.value
            lines.append(f"  {word:<7}  {step}{'  ' + ';'.join(step.archs) if step.archs else ''}")
            notes = [*damage.get(step.name, ())[:3], *_step_details(session, schedule, step, installed)]
            notes += filter(None, [_cost([costs[step]])] if step in costs else ())
            notes += (f"replaces {name} in the Python environment" for name in replaced.get(step.name, ()))
            lines += (f"{'':13}{redact(note)}" for note in notes)
    if len(costs) > 1 and (total := _cost(list(costs.values()))):
        lines += ["", f"In all: {total}."]
    direct = {name: plan.manifest[name].direct for name in plan.manifest if name in plan.named}
    for name, keys in ((name, one.source | one.inferred) for name, one in direct.items() if one and one.inferred):
        import tomli_w

        lines += ["", f"# Inferred from the source of {name}. To change it, paste it into buildkit.toml."]
        lines.append(redact(tomli_w.dumps({"recipes": {name: masked(keys)}})).strip())
    click.echo("\n".join(lines), err=err)
    for warning in plan.warnings:
        session.reporter.warn(warning)


def _step_details(session: Session, schedule: Schedule, step: Step, installed: Mapping[str, Package]) -> Iterator[str]:
    action = schedule.actions[step]
    if action is Action.REMOTE:
        yield f"from {schedule.remotes[step]}"
    if step in schedule.reasons:
        yield from schedule.reasons[step]
    elif step.name in installed and not session.conditions.hold(step, installed[step.name]):
        yield from why_built(session, step, installed)
    if action is not Action.BUILD or not isinstance(step, Buildable):
        return
    first, *others = step.sources
    files = [f"{first.git} at {first.commit[:12]}"] if first.git else [first.path] if first.path else []
    files += (archive.filename for archive in first.archives)
    yield from [f"{len(files)} prebuilt files"] if step.role is not Role.PACKAGE and len(files) > 1 else files
    if others:
        yield f"or else the source {', '.join(source.name for source in others)}"
    if step.patches:
        yield f"patches: {', '.join(patch.name for patch, _ in step.patches)}"
    if compiler := step.compiler or step.provisioned_compiler:
        yield f"compiler: {compiler}"
    yield from (f"{name}: {root}" for name, root in {**step.externals, **step.build_externals}.items())
