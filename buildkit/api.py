"""Plan and install from a script. Nothing is printed, and a failure raises BuildkitError."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .engine import install as engine
from .engine.outcome import Outcome, outcome_of
from .engine.session import Session
from .model.plan import Request
from .model.report import Reporter
from .settings.load import load_settings

__all__ = ["Outcome", "install", "plan"]


def plan(
    *specs: str,
    options: Mapping[str, Any] | None = None,
    ignore_limits: Sequence[str] = (),
    locked: bool = False,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Outcome:
    """Return what `install` would do. Each setting is a keyword, as in `cuda="12.8"` or `cache_dir=path`."""
    session = _session(config, settings)
    request = Request(specs=specs, options=options or {}, ignore_limits=ignore_limits, locked=locked)
    found = engine.preview(session, request)
    return outcome_of(session.prefix.root, found.schedule, found.replaced)


def install(
    *specs: str,
    options: Mapping[str, Any] | None = None,
    ignore_limits: Sequence[str] = (),
    locked: bool = False,
    force: bool = False,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Outcome:
    """Install the packages, or with none those of buildkit.toml. `options` are by `RECIPE.OPTION`."""
    session = _session(config, settings)
    request = Request(specs=specs, options=options or {}, ignore_limits=ignore_limits, locked=locked, force=force)
    done = engine.install(session, request, engine.preview(session, request))
    return outcome_of(session.prefix.root, done.schedule, done.handed_over)


def _session(config: str | os.PathLike[str] | None, settings: Mapping[str, Any]) -> Session:
    return Session(load_settings(settings, config=Path(config) if config else None), Reporter())
