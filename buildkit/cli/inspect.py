"""`buildkit inspect`."""

from __future__ import annotations

from pathlib import Path

import click

from ..audit.device import read_archs
from ..model.errors import BuildkitError, Refused
from . import common
from .output import print_json


@click.command("inspect")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@common.json_flag
@click.option("-v", "--verbose", is_flag=True, expose_value=False, help="Show tracebacks.")
def command(file: Path, as_json: bool) -> None:
    """Show the GPU archs in a library, object, archive or wheel."""
    try:
        archs = read_archs(file)
    except BuildkitError as error:
        raise Refused(error.message, details=error.details, hints=error.hints) from error
    if as_json:
        print_json(file=file, archs=archs.names)
    elif archs:
        click.echo(str(archs))
    else:
        click.echo(f"{file} holds no device code.", err=True)
