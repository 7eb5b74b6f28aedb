"""`buildkit cache`, `cache list` and `cache prune`."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

from ..building.tree import TREES, build_root
from ..building.workspace import LOGS
from ..compilers.compile_cache import CCACHE, SCCACHE
from ..compilers.direct import OBJECTS
from ..compilers.farm import FARM
from ..engine.estimates import TIMINGS
from ..engine.session import Session
from ..environments.cached import ENVIRONMENTS
from ..errors import Refused
from ..fetch.download_cache import DOWNLOADS, GIT, LOOKUPS
from ..host.probes import PROBES
from ..prefix.history import HISTORIES, copy_in_cache, recent_states
from ..settings import values
from ..settings.load import Settings
from ..store import prune as pruning
from ..store.store import STORE
from ..util.amounts import count, size_text
from . import common, sharing
from .output import print_json, table

FOLDERS = (
    STORE,
    DOWNLOADS,
    GIT,
    LOOKUPS,
    TREES,
    LOGS,
    SCCACHE,
    OBJECTS,
    CCACHE,
    FARM,
    HISTORIES,
    PROBES,
    ENVIRONMENTS,
    TIMINGS,
)
_SECONDS = {"hour": 3600, "day": 86400, "week": 7 * 86400}


@click.group("cache", invoke_without_command=True)
@common.json_flag
@common.base_flags
@click.pass_context
def command(context: click.Context, /, as_json: bool, **given: Any) -> None:
    """Show the cache's size, prune it, or share it."""
    if name := context.invoked_subcommand:
        if as_json or any(given.values()):
            raise click.UsageError(f"flags go after `cache {name}`", context)
        return
    settings = common.open_session(given).settings
    found = _items(settings)
    parts = {folder.name: [item for item in found if item.part == folder.name] for folder in FOLDERS}
    if as_json:
        rows = [{"name": part, "items": len(items), "bytes": _total(items)} for part, items in parts.items()]
        print_json(cache=settings.cache_dir, bytes=_total(found), parts=rows)
    else:
        click.echo(f"{settings.cache_dir} holds {size_text(_total(found))}")
        lines = ((part, size_text(_total(items)), count(len(items), "item")) for part, items in parts.items())
        click.echo(table(lines, indent="  "))


@command.command("list")
@common.base_flags
def listing(**given: Any) -> None:
    """List the cache's builds by name and size."""
    session = common.open_session(given)
    click.echo(table(_rows(session, _items(session.settings))))


@command.command("prune")
@click.option("--older-than", metavar="AGE", help="Remove what has not been used for this long, as in 12h, 30d or 2w.")
@click.option("--max-size", metavar="SIZE", help="Remove the longest unused until the cache fits, as in 50G.")
@click.option("--all", "everything", is_flag=True, help="Remove all that no run is using.")
@click.option("--downloads", is_flag=True, help="Remove only downloads: all of them, or by --older-than or --max-size.")
@click.option("--dry-run", is_flag=True, help="Show what would go, and stop.")
@common.base_flags
def prune(
    older_than: str | None, max_size: str | None, everything: bool, downloads: bool, dry_run: bool, **given: Any
) -> None:
    """Free disk space, by default of what has not been used for 30 days.

    No prefix needs the cache, and a run in progress keeps all that it uses. With no flag, so do the last states of
    each prefix, for `rollback`.
    """
    max_bytes = None if max_size is None else values.read(values.size, max_size, where="--max-size")
    if unbounded := older_than is None and max_size is None:
        older_than, everything = "30d", everything or downloads
    max_age_s = None if older_than is None else _age(older_than)
    session = common.open_session(given)
    states = list(recent_states(session.store.cache_dir))
    recent = {session.store.root / name / key for _, state in states for name, key in state.ids.items()}
    recent |= {copy_in_cache(prefix, session.store.cache_dir) for prefix, _ in states}
    found = _items(session.settings)
    spared = {item.path for item in found if downloads and item.part not in (DOWNLOADS.name, GIT.name)}
    result = pruning.prune(
        session.store,
        found,
        max_age_s=-math.inf if everything else max_age_s,
        max_bytes=max_bytes,
        dry_run=dry_run,
        spared=spared | recent if unbounded and not everything else spared,
        last=recent,
    )
    if dry_run and result.removed:
        click.echo(table(_rows(session, result.removed)))
    for item in result.removed:
        session.reporter.debug(str(item.path))
    verb = "Would remove" if dry_run else "Removed"
    removed = f"{count(len(result.removed), 'item')} of {size_text(_total(result.removed))}"
    click.echo(f"{verb} {removed}, leaving {size_text(result.left_bytes)}.")
    if result.kept:
        why = "a run in progress may need them, or you may not remove them"
        session.reporter.note(f"Kept {count(len(result.kept), 'item')} of {size_text(_total(result.kept))}: {why}.")
    gone = {item.path.name for item in result.removed if item.part == "store"}
    present = dict(states)
    for prefix, state in states:
        packages = (member.package for member in state.packages.values())
        if lost := [p for p in packages if p.id in gone and p.id not in present[prefix].ids.values()]:
            names = ", ".join(f"{package.name} {package.version}" for package in lost)
            needs = "would need" if dry_run else "now needs"
            session.reporter.warn(
                f"a rollback of {prefix} to state {state.number} {needs} a remote, or a new install of {names}"
            )


command.add_command(sharing.push)
command.add_command(sharing.keygen)


def _items(settings: Settings) -> list[pruning.Item]:
    places = {folder: folder.under(settings.cache_dir) for folder in FOLDERS}
    return pruning.items(places | {TREES: build_root(settings.build_dir)})


def _rows(session: Session, items: Sequence[pruning.Item]) -> Iterator[tuple[str, ...]]:
    """Give each artifact and build tree a row, and each other part of the cache one."""
    yield "PART", "WHAT", "SIZE", "LAST USED"
    groups: dict[object, list[pruning.Item]] = {}
    for item in items:
        groups.setdefault(item.path if item.part in (STORE.name, TREES.name) else item.part, []).append(item)
    for *others, last in sorted(groups.values(), key=lambda group: group[0].part):
        what = last.path.name if last.part == TREES.name else count(len(others) + 1, "item")
        if last.part == STORE.name:
            known = (p for p in session.store.packages(last.path.parent.name) if p.id == last.path.name)
            named = (
                f"{p.name} {p.version} {p.gpu} {p.toolkit} {'' if p.prebuilt else ';'.join(p.archs)}" for p in known
            )
            what = " ".join(next(named, last.path.parent.name).split())
        yield last.part, what, size_text(_total([*others, last])), time.strftime("%Y-%m-%d", time.localtime(last.used))


def _age(text: str) -> float:
    if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*([a-z]+)", values.unquoted(text).lower()):
        for unit, seconds in _SECONDS.items():
            if match[2] in (unit[0], unit, f"{unit}s"):
                return float(match[1]) * seconds
    raise Refused(f"--older-than: cannot read {text!r} as an age", hints=["give hours, days or weeks: 12h, 30d, 2w"])


def _total(items: Sequence[pruning.Item]) -> int:
    return sum(item.size_bytes for item in items)
