"""A build backend: install the project's packages, then let scikit-build-core build against them.

    [build-system]
    requires = ["gpu-buildkit"]
    build-backend = "buildkit.backend"

This is an entry point, as the command line is: pip shows what it writes to stderr.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import scikit_build_core.build as scikit_build

from .fetch.secrets import redact
from .model.errors import BuildkitError
from .model.report import Reporter, Task

ConfigSettings = dict[str, list[str] | str] | None


def build_wheel(
    wheel_directory: str, config_settings: ConfigSettings = None, metadata_directory: str | None = None
) -> str:
    return _build(scikit_build.build_wheel, wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: ConfigSettings = None, metadata_directory: str | None = None
) -> str:
    return _build(scikit_build.build_editable, wheel_directory, config_settings, metadata_directory)


def __getattr__(name: str) -> Any:
    """The hooks for sdists, metadata and requirements compile nothing, and are scikit-build-core's own."""
    if name not in scikit_build.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(scikit_build, name)


def _build(
    hook: Callable[[str, ConfigSettings, str | None], str], folder: str, settings: ConfigSettings, metadata: str | None
) -> str:
    from .audit.device import read_archs
    from .engine.project import prepared
    from .engine.session import Session
    from .settings.load import load_settings

    reporter = _Lines()
    try:
        with prepared(Session(load_settings({}), reporter)) as (variables, archs), _environment(variables):
            wheel = hook(folder, settings, metadata)
        found = read_archs(Path(folder, wheel))
        if found.names and (lacking := found.lacks(archs)):
            reporter.warn(f"{wheel} has no code for {lacking}: does CMakeLists.txt set an arch list of its own?")
    except BuildkitError as error:
        raise SystemExit(redact(f"error: {error}")) from None
    return wheel


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


class _Lines(Reporter):
    def note(self, text: str) -> None:
        sys.stderr.write(f"buildkit: {redact(text)}\n")

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")

    @contextmanager
    def task(self, label: str, *, in_bytes: bool = False) -> Iterator[Task]:
        self.note(label)
        yield Task()
