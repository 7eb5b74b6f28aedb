"""Find the Python that wheels are for, and read what its torch is.

Importing torch takes seconds and can fail on a machine without a driver, so its facts are read from its files.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..errors import NoPython, Refused
from ..model.target import Python, Torch
from ..model.version import Version

_PROBE_SECONDS = 60
_MARK = "\0buildkit\0"
# The mark sets the answer apart from whatever a sitecustomize prints.
_PROBE = r"""
import sys
sys.path[:] = filter(None, sys.path)
import importlib.machinery, importlib.util, os
torch = importlib.util.find_spec("torch")
stdlib = os.path.dirname(os.__file__)
folders = [p for p in sys.path if os.path.isdir(p) and p != stdlib and os.path.basename(p) != "lib-dynload"]
version = "%d.%d.%d" % sys.version_info[:3]
abi = importlib.machinery.EXTENSION_SUFFIXES[0].split(".")[1]
facts = [sys.executable, version, abi, torch and torch.origin or ""] + [os.path.abspath(p) for p in folders]
sys.stdout.flush()
os.write(1, os.fsencode("\0buildkit\0" + "\0".join(facts) + "\0buildkit\0"))
"""
# c10::Device::Device(const std::string&), as it is mangled under the string ABI from before C++11.
_OLD_ABI_SYMBOL = b"_ZN3c106DeviceC1ERKSs"
_NAME_ONE = "name the interpreter, as in --python .venv/bin/python"


def find_python(given: str | None, environ: Mapping[str, str]) -> Python:
    """Describe the interpreter given, or else that of the active environment, of ./.venv, or the first on PATH."""
    executable, version, abi, torch_init, *folders = _probe(_locate(given, environ), environ)
    if not Version(version).matches(">=3.10"):
        raise NoPython(f"{executable} is Python {version}, and wheels need 3.10 or newer", hints=[_NAME_ONE])
    torch = _read_torch(Path(torch_init).parent, folders) if torch_init.endswith("__init__.py") else None
    return Python(executable, version, abi, folders, torch)


def python_program(given: str | None, environ: Mapping[str, str]) -> str:
    """Return what `find_python` would start, or nothing. It starts nothing."""
    with suppress(NoPython):
        return _locate(given, environ)
    return ""


def _locate(given: str | None, environ: Mapping[str, str]) -> str:
    return _given(given, environ) if given else _default(environ)


def _given(text: str, environ: Mapping[str, str]) -> str:
    """Take a path, an environment's folder, a name on PATH or a bare version."""
    path = os.path.expanduser(text.strip())
    name = f"python{path}" if re.fullmatch(r"3(\.\d+t?)?", path) else path
    if found := shutil.which(name, path=environ.get("PATH", "")) or shutil.which(os.path.join(path, "bin", "python")):
        return found
    if os.path.isdir(path):
        why = "the folder has no bin/python"
    elif os.path.lexists(path) and os.sep in path:
        why = "it cannot be run"
    else:
        why = "there is no such file" if os.sep in path else f"there is no {name} on PATH"
    raise NoPython(f"cannot use {text!r} as the Python: {why}", hints=[_NAME_ONE])


def _default(environ: Mapping[str, str]) -> str:
    if active := environ.get("VIRTUAL_ENV"):
        if found := shutil.which(os.path.join(active, "bin", "python")):
            return found
        raise NoPython(
            f"VIRTUAL_ENV is {active}, which has no working bin/python", hints=["unset VIRTUAL_ENV", _NAME_ONE]
        )
    # A conda environment need not hold a Python, and conda's base stays active under a venv that is only on PATH.
    path = environ.get("PATH", "")
    first = shutil.which("python3", path=path) or shutil.which("python", path=path)
    conda = environ.get("CONDA_PREFIX") if environ.get("CONDA_DEFAULT_ENV") != "base" else None
    local = None if Path(".venv").resolve() == Path(sys.prefix).resolve() else os.path.abspath(".venv")
    pythons = (shutil.which(os.path.join(folder, "bin", "python")) for folder in (conda, local) if folder)
    if found := next(filter(None, pythons), first):
        return found
    raise NoPython("there is no Python on PATH, and no environment is active", hints=[_NAME_ONE])


def _probe(program: str, environ: Mapping[str, str]) -> list[str]:
    try:
        result = subprocess.run(
            [program, "-B", "-c", _PROBE],
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
    except OSError as error:
        raise NoPython(f"cannot run {program}: {error.strerror}", hints=[_NAME_ONE]) from error
    except subprocess.TimeoutExpired as error:
        raise NoPython(f"{program} gave no answer in {_PROBE_SECONDS} s", hints=[_NAME_ONE]) from error
    parts = os.fsdecode(result.stdout).split(_MARK)
    if len(parts) != 3:
        said = result.stderr.decode(errors="replace").splitlines()[-3:]
        raise NoPython(f"{program} is not a working Python 3", details=said, hints=[_NAME_ONE])
    return parts[1].split("\0")


def _read_torch(root: Path, folders: list[str]) -> Torch:
    try:
        text = (root / "version.py").read_text(encoding="utf-8", errors="replace")
    except OSError:
        text = ""
    facts = dict(re.findall(r"""^(\w+)\s*(?::[^=\n]*)?=\s*["']([^"'\n]*)["']""", text, re.MULTILINE))
    version = facts.get("__version__", "")
    if not Version(version).numbers:
        raise Refused(
            f"the torch at {root} has no version.py that gives its version",
            hints=["finish building or reinstall that torch; if it is a stray checkout, take it off PYTHONPATH"],
        )
    c10 = root / "lib" / "libc10.so"
    return Torch(
        version=version,
        root=str(root),
        commit=facts.get("git_version", ""),
        cuda=facts.get("cuda", ""),
        rocm=_rocm_release(version, facts),
        cxx11_abi=not (c10.is_file() and _OLD_ABI_SYMBOL in c10.read_bytes()),
        requires=_requirements([root.parent, *map(Path, folders)]),
    )


def _rocm_release(version: str, facts: Mapping[str, str]) -> str:
    """Older builds name only HIP's version, whose first two numbers were still the release's."""
    if not facts.get("hip"):
        return ""
    local = re.search(r"\+.*rocm(\d+(?:\.\d+){1,2})", version)
    return facts.get("rocm") or (local[1] if local else Version(facts["hip"]).series)


def _requirements(folders: list[Path]) -> list[str]:
    import importlib.metadata

    found = importlib.metadata.distributions(name="torch", path=list(map(str, folders)))
    return next((distribution.requires or [] for distribution in found), [])
