"""`buildkit env` and `run`: make a prefix known to compilers, CMake, pkg-config, the loader and PyTorch's build."""

from __future__ import annotations

import os
import signal
from typing import Any

import click

from ..engine.session import Session
from ..model.errors import Refused
from ..prefix.env import FORMATS, render, variables
from ..prefix.prefix import Receipt
from . import common


@click.command("env")
@click.option(
    "--format", "form", type=click.Choice(list(FORMATS), case_sensitive=False), default="sh", show_default=True
)
@common.prefix_flag
@common.base_flags
def env(form: str, **given: Any) -> None:
    """Print the variables that make a prefix usable.

    \b
      eval "$(buildkit env)"
    """
    session = common.open_session(given)
    click.echo(render(session.prefix.root, _receipts(session), form, os.environ).rstrip("\n"))


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("argv", metavar="-- COMMAND [ARG]...", nargs=-1, required=True, type=click.UNPROCESSED)
@common.prefix_flag
@common.base_flags
def run(argv: tuple[str, ...], **given: Any) -> None:
    """Run a command with those variables set."""
    session = common.open_session(given)
    environ = {**os.environ, **variables(session.prefix.root, _receipts(session), os.environ)}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, environ)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise Refused(
            f"cannot run {argv[0]}: {why}", hints=["for a shell's syntax, use: buildkit run -- sh -c '...'"]
        ) from error


def _receipts(session: Session) -> dict[str, Receipt]:
    receipts = session.prefix.receipts()
    if not receipts:
        raise Refused(
            f"nothing is installed in {session.prefix.root}", hints=["name the prefix with --prefix or BUILDKIT_PREFIX"]
        )
    return receipts
