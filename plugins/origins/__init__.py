"""The bundled origins. Each finds its registry in the machine's own configuration, so a company's proxy just works."""

from __future__ import annotations

from buildkit import Origin, hookimpl

from .conda import CondaForge
from .debian import Debian
from .pypi import PyPI


@hookimpl
def buildkit_origins() -> list[Origin]:
    return [PyPI(), CondaForge(), Debian()]
