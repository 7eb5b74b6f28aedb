"""Add a release to a recipe's pins, from the places that catalog.toml names.

python -m tools.pin nccl 2.30.7
"""

from __future__ import annotations

from pathlib import Path

import click

from buildkit.model.documents import convert, read_toml
from buildkit.model.errors import BuildkitError, Refused, suggest
from buildkit.model.version import Version

from .lookups import Entry, Places, look_up
from .pinfile import add_releases

TOOLS = Path(__file__).parent


def read_catalog(path: Path = TOOLS / "catalog.toml") -> dict[str, list[Entry]]:
    return convert(read_toml(path), dict[str, list[Entry]], where=str(path))


def pins_path(recipes: Path, name: str) -> Path:
    """Find the pins of a recipe that has a folder of its own, or of one that shares its folder."""
    return next(recipes.glob(f"*/{name}.pins.toml"), recipes / name.replace("-", "_") / "pins.toml")


@click.command()
@click.argument("recipe")
@click.argument("version")
@click.option("--only", metavar="SOURCE", help="Ask only the place of this name, such as wheel.")
@click.option("--url", help="The archive or NVIDIA's manifest, if not where the catalog says. Needs --only.")
@click.option("--index-url", envvar="PIP_INDEX_URL", help="The index of wheels.")
@click.option("--channel", default="conda-forge", help="A mirror of conda-forge.")
@click.option("--recipes", type=Path, default=TOOLS.parent / "recipes", help="The folder of recipes.")
@click.option("--catalog", type=Path, default=TOOLS / "catalog.toml", help="The catalog to read.")
def main(
    recipe: str,
    version: str,
    only: str | None,
    url: str | None,
    index_url: str | None,
    channel: str,
    recipes: Path,
    catalog: Path,
) -> None:
    """Pin VERSION of RECIPE. For a part of the CUDA toolkit, VERSION is the CUDA release, as in 12.8."""
    if url and not only:
        raise click.UsageError("--url needs --only, to say which source it stands for")
    places = Places(index_url=index_url, channel=channel, url=url)
    try:
        number = _number(version)
        entries = _entries(read_catalog(catalog), recipe, only)
        # Look everything up first, so that a place which fails leaves the file as it was.
        found = [release for entry in entries for release in look_up(entry, number, places)]
        if not found:
            raise Refused(f"no place in {catalog} has {recipe} {version}")
        add_releases(pins_path(recipes, recipe), found)
        for release in found:
            source = release.sources[0]
            click.echo(f"{recipe} {release.version}: {source.name} {source.when.cpu} {source.when.cuda}".rstrip())
    except BuildkitError as error:
        raise click.ClickException(str(error)) from error


def _number(text: str) -> Version:
    """Read a version as a release page spells it: `v2.30.7-1` is 2.30.7."""
    numbers = Version(text.strip()).numbers
    if not numbers:
        raise Refused(f"cannot read the version {text!r}", hints=["write it like 2.30.7"])
    return Version(".".join(map(str, numbers)))


def _entries(catalog: dict[str, list[Entry]], recipe: str, only: str | None) -> list[Entry]:
    if recipe not in catalog:
        raise Refused(f"the catalog has no recipe {recipe!r}", hints=suggest(recipe, catalog))
    names = {entry.source_name for entry in catalog[recipe]}
    if only and only not in names:
        raise Refused(f"{recipe} has no source {only!r}", hints=suggest(only, names))
    return [entry for entry in catalog[recipe] if only in (None, entry.source_name)]


if __name__ == "__main__":
    main()
