"""A build backend: install the project's packages, then let scikit-build-core build against them.

    [build-system]
    requires = ["gpu-buildkit"]
    build-backend = "buildkit.backend"

This is an entry point, as the command line is: pip shows what it writes to stderr.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import scikit_build_core.build as scikit_build

from .cli.output import Console, print_error
from .model.errors import BuildkitError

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

    reporter = Console()
    try:
        with prepared(Session(load_settings({}), reporter)) as (variables, archs), _environment(variables):
            wheel = hook(folder, settings, metadata)
        found = read_archs(Path(folder, wheel))
        if found.names and (lacking := found.lacks(archs)):
            reporter.warn(f"{wheel} has no code for {lacking}: does CMakeLists.txt set an arch list of its own?")
    except BuildkitError as error:
        print_error(error)
        raise SystemExit(error.exit_code) from None
    finally:
        reporter.close()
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
