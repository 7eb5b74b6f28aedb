"""`buildkit list`, `verify` and `uninstall`."""

from __future__ import annotations

from typing import Any

import click

from ..engine import remove
from ..engine.landing import load_damage
from ..model.errors import BuildkitError, Refused, suggest
from ..model.version import canonical_name
from . import common
from .output import print_json, table


@click.command("list")
@common.prefix_flag
@common.json_flag
@common.base_flags
def listing(as_json: bool, **given: Any) -> None:
    """List what a prefix holds."""
    session = common.open_session(given)
    packages = [receipt.package for _, receipt in sorted(session.prefix.receipts().items())]
    if as_json:
        fields = ("name", "version", "key", "archs", "unproven")
        print_json(prefix=session.prefix.root, packages=[{name: getattr(p, name) for name in fields} for p in packages])
    elif packages:
        rows = (
            (
                p.name,
                p.version,
                f"{p.gpu} {p.toolkit}",
                " ".join([";".join(p.archs), *(["(partly unproven)"] if p.unproven else [])]).strip(),
            )
            for p in packages
        )
        click.echo(table(rows))
    else:
        session.reporter.note(f"Nothing is installed in {session.prefix.root}.")


@click.command("verify")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@common.prefix_flag
@common.base_flags
def verify(names: tuple[str, ...], **given: Any) -> None:
    """Check installed files against their receipts, and that they load."""
    session = common.open_session(given)
    prefix = session.prefix
    receipts = prefix.receipts()
    findings = prefix.damaged_receipts()
    if not receipts and not findings and not prefix.root.is_dir():
        raise Refused(f"there is no prefix at {prefix.root}", hints=["name it with --prefix"])
    rows, damaged = [], sorted(prefix.lost())
    for name in [canonical_name(name) for name in names] or sorted(receipts):
        if name in damaged:
            continue
        if name not in receipts:
            raise Refused(f"{name} is not installed in {prefix.root}", hints=suggest(name, receipts))
        receipt = receipts[name]
        found = [*prefix.damage(receipt, deep=True), *load_damage(session, name, receipts)]
        findings += (f"{name}: {line}" for line in found)
        damaged += [name] if found else []
        unproven = "".join(f"; unproven: {text}" for text in receipt.package.unproven)
        state = f"{len(found)} damaged" if found else "all as installed"
        rows.append((name, receipt.package.version, f"{len(receipt.entries)} files, {state}{unproven}"))
    click.echo(table(rows) or f"Nothing is installed in {prefix.root}.")
    if findings:
        hint = f"run the command that installed {', '.join(damaged) or 'it'} again with --force: it repairs the files"
        raise BuildkitError(f"the prefix {prefix.root} is damaged", details=findings, hints=[hint])


@click.command("uninstall")
@click.argument("names", metavar="NAME...", nargs=-1, required=True, shell_complete=common.complete_recipes)
@common.prefix_flag
@click.option("--force", is_flag=True, help="Remove it even though another package requires it.")
@common.base_flags
def uninstall(names: tuple[str, ...], force: bool, **given: Any) -> None:
    """Remove packages, and the dependencies that came only for them."""
    session = common.open_session(given)
    click.echo(f"Removed {', '.join(remove.uninstall(session, names, force=force))} from {session.prefix.root}.")
