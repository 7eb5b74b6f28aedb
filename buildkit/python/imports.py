"""Import a wheel's modules in the user's interpreter, and read what a failure means."""

from __future__ import annotations

import re
import subprocess
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ..binary.driver import is_driver
from ..model.target import Python

_SECONDS = 600
_MARK = "\0buildkit\0"
_SCRIPT = r"""
import importlib, json, re, site, sys, traceback
folder, needs_torch, *entries = sys.argv[1:]
sys.path[:] = filter(None, [folder, *sys.path])
if folder:
    site.addsitedir(folder)

def load(name):
    try:
        return importlib.import_module(name)
    except ImportError as error:
        # A torch extension finds torch's libraries, and NVIDIA's, only once torch has loaded them.
        if not re.search(needs_torch, str(error)):
            raise
    import torch
    return importlib.import_module(name)

failures = []
for entry in entries:
    name, _, attribute = entry.partition(":")
    try:
        module = load(name)
        if attribute and not getattr(module, attribute):
            failures.append({"lines": [f"{name} imports, but {name}.{attribute} is false"], "causes": []})
    except BaseException as error:
        lines, chain = traceback.format_exc().splitlines()[-12:], [error]
        while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
            chain.append(cause)
        # An error of another kind while handling an ImportError is a fault of its own.
        chain = chain if isinstance(error, ImportError) or error.__cause__ else chain[:1]
        failures.append({"lines": lines, "causes": [f"{type(cause).__name__}: {cause}" for cause in chain]})
report = json.dumps(failures, ensure_ascii=False).encode(errors="replace")
sys.__stderr__.buffer.write(b"\0buildkit\0%s\0buildkit\0" % report)
"""
_EXTENSION = re.compile(r"((?:\w+/)*(\w+))(?:\.abi3|\.cpython-[\w-]+)?\.so")
_NOT_FOUND = re.compile(r"([\w.+-]+): cannot open shared object file")
_BLAMED = re.compile(
    r"(?:No module named|cannot import name \S+ from|AttributeError: module) '(\w+)"
    r"|No package metadata was found for ([\w.-]+)"
    r"|lib(\w+?)(?:_\w+)?\.so[\d.]*: cannot open"
    r"|undefined symbol: _Z[A-Z]*\d(c10|torch|at)"
)
_PROJECTS = {
    "at": "torch",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "c10": "torch",
    "cudart": "cudaruntime",
    "cv2": "opencv",
    "functorch": "torch",
    "google": "protobuf",
    "pil": "pillow",
    "pkgresources": "setuptools",
    "pynvml": "nvidiaml",
    "skimage": "scikitimage",
    "sklearn": "scikitlearn",
}
"""Modules, libraries and namespaces that are not named after their project."""


class ImportFailure(msgspec.Struct, frozen=True):
    """The last words of an import that failed."""

    lines: list[str]
    causes: list[str] = []
    """The exception and those that led to it, or else what the package logged."""

    @property
    def lacks_driver(self) -> bool:
        return any(map(is_driver, _NOT_FOUND.findall("\n".join(self.causes))))

    def is_explained_by(self, project: str) -> bool:
        """Tell whether what could not be found belongs to a project, going by its normalized name."""
        words = project.split("-")
        runs = {"".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)}
        names = runs | {run.removeprefix("py") for run in runs} | {run.removesuffix("py") for run in runs}
        blamed = {re.sub(r"[\W_]", "", "".join(found).lower()) for found in _BLAMED.findall("\n".join(self.causes))}
        return any(name in names or _PROJECTS.get(name) in names for name in blamed)


def try_import(
    python: Python,
    modules: Sequence[str],
    env: Mapping[str, str],
    *,
    folder: Path | None = None,
    requires_torch: bool = False,
) -> list[ImportFailure]:
    """Import each `module`, or `module:attribute` where the attribute must be true. `folder` is searched first."""
    needs_torch = f"libc10|libtorch|{_NOT_FOUND.pattern}" if requires_torch else "libc10|libtorch"
    argv = [python.executable, "-B", "-c", _SCRIPT, str(folder or ""), needs_torch, *modules]
    try:
        result = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return [ImportFailure([f"the import did not end in {_SECONDS} s"])]
    log, *report = result.stderr.decode(errors="replace").split(_MARK)
    logged, status = log.strip().splitlines()[-12:], result.returncode
    if status or not report:
        end = f"died of signal {-status}" if status < 0 else f"ended with status {status}"
        return [ImportFailure([*logged, f"the interpreter {end}"], logged)]
    failures = msgspec.json.decode(report[0], type=list[ImportFailure])
    return [failure if failure.causes else ImportFailure([*logged, *failure.lines], logged) for failure in failures]


def own_modules(path: Path) -> list[str]:
    """Name the extension modules of a wheel, or its top-level packages if it has none."""
    with zipfile.ZipFile(path) as wheel:
        names = wheel.namelist()
        matches = filter(None, map(_EXTENSION.fullmatch, names))
        extensions = [m[1].replace("/", ".") for m in matches if f"PyInit_{m[2]}\0".encode() in wheel.read(m[0])]
    packages = filter(None, (re.fullmatch(r"(\w+)(?:/__init__)?\.py", name) for name in names))
    return extensions or [match[1] for match in packages if match[1] not in ("test", "tests", "setup")]
