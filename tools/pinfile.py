"""Put a release into a pins.toml, and leave the rest of the file, with its comments, as people wrote it."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from buildkit.model.documents import read_document
from buildkit.model.pins import Pins, Release, Source
from buildkit.model.version import Version


def add_release(path: Path, release: Release) -> None:
    """Add the release, newest first. If it is there, add the sources that it lacks: a pin is never changed."""
    head, *blocks = re.split(r"^(?=\[\[release\]\])", path.read_text(), flags=re.MULTILINE)
    known = read_document(path, Pins).releases
    texts = {old.version: block.strip() for old, block in zip(known, blocks, strict=True)}
    old = next((old for old in known if old.version == release.version), None)
    if old is None:
        fields = msgspec.to_builtins(msgspec.structs.replace(release, sources=[]))
        texts[release.version] = "\n".join(["[[release]]", *(f"{key} = {_value(v)}" for key, v in fields.items())])
    for source in release.sources:
        if old is None or not any((source.name, source.when) == (have.name, have.when) for have in old.sources):
            texts[release.version] += "\n" + _source(source)
    ordered = sorted(texts, key=Version, reverse=True)
    path.write_text("\n\n".join([head.strip(), *(texts[version] for version in ordered)]) + "\n")


def _source(source: Source) -> str:
    fields = msgspec.to_builtins(source)
    archives = [f"  {_value(archive)}," for archive in fields.pop("archives")]
    lines = [f"{key} = {_value(value)}" for key, value in fields.items()]
    return "\n".join(["[[release.source]]", *lines, "archives = [", *archives, "]"])


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_value(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)
