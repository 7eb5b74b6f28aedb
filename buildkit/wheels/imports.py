"""Import a wheel's modules in the user's interpreter, and read what a failure means."""

from __future__ import annotations

import re
import subprocess
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ..model.target import Python

_SECONDS = 600
_SCRIPT = """
import importlib, site, sys
folder, *entries = sys.argv[1:]
sys.path[:] = filter(None, [folder, *sys.path])
if folder:
    site.addsitedir(folder)
for entry in entries:
    name, _, attribute = entry.partition(":")
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        # A torch extension finds torch's libraries only once torch has loaded them.
        if "libc10" not in str(error) and "libtorch" not in str(error):
            raise
        import torch
        module = importlib.import_module(name)
    if attribute and not getattr(module, attribute):
        sys.exit(f"{name} imports, but {name}.{attribute} is false")
"""
_EXTENSION = re.compile(r"((?:\w+/)*(\w+))(?:\.abi3|\.cpython-[\w-]+)?\.so")
_NO_DRIVER = re.compile(r"(libcuda|libnvidia-ml)\.so\.1: cannot open shared object file")


class Failure(msgspec.Struct, frozen=True):
    """The last words of an import that failed."""

    lines: list[str]

    @property
    def lacks_driver(self) -> bool:
        return any(map(_NO_DRIVER.search, self.lines))


def try_import(
    python: Python, modules: Sequence[str], env: Mapping[str, str], *, folder: Path | None = None
) -> Failure | None:
    """Import each `module`, or `module:attribute` where the attribute must be true. `folder` is searched first."""
    argv = [python.executable, "-B", "-c", _SCRIPT, str(folder or ""), *modules]
    try:
        result = subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        return Failure([f"the import did not end in {_SECONDS} s"])
    if result.returncode == 0:
        return None
    crash = [f"the interpreter died of signal {-result.returncode}"] if result.returncode < 0 else []
    return Failure([*result.stderr.strip().splitlines()[-12:], *crash])


def own_modules(wheel: zipfile.ZipFile) -> list[str]:
    """Name the extension modules of a wheel, or its top-level packages if it has none."""
    names = wheel.namelist()
    matches = filter(None, map(_EXTENSION.fullmatch, names))
    extensions = [m[1].replace("/", ".") for m in matches if f"PyInit_{m[2]}\0".encode() in wheel.read(m[0])]
    packages = filter(None, (re.fullmatch(r"(\w+)(?:/__init__)?\.py", name) for name in names))
    return extensions or [match[1] for match in packages if match[1] not in ("test", "tests", "setup")]
