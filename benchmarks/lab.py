"""What every benchmark needs: a clean folder, the commands under test, and a fair stopwatch."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import psutil

from buildkit.host.tools import bundled_tool

T = TypeVar("T")

# Without bytecode, a checkout would be compiled on every start, which an installed copy is not.
_LEFT_OUT = ("BUILDKIT_", "MAKE", "MAX_JOBS", "PYTHONDONTWRITEBYTECODE")


class Row(msgspec.Struct, omit_defaults=True):
    """One figure: two measurements from the same run, whose ratio should stay within `reach`."""

    work: str
    against: str
    ours: float
    theirs: float
    reach: float | None = None
    unit: str = "s"
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


class Skip(Exception):
    """This machine lacks something that a benchmark needs."""


class Lab:
    """One benchmark's folder. No setting of the user's reaches buildkit here, but for the origins."""

    def __init__(self, folder: Path, *, repeats: int, seed: Path | None, torch: Path | None) -> None:
        self.folder = folder
        self.repeats = repeats
        self.cache = folder / "cache"
        tools = [str(bundled_tool(name).parent) for name in ("cmake", "ninja")]
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith(_LEFT_OUT)},
            **{name: os.environ[name] for name in ("BUILDKIT_ORIGINS",) if name in os.environ},
            "PATH": os.pathsep.join([*tools, *os.get_exec_path()]),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "BUILDKIT_CACHE_DIR": str(self.cache),
        }
        self.seed = seed
        self.torch = torch

    def seed_downloads(self) -> None:
        """Take the downloads of the cache that --seed names, to spare the network."""
        if self.seed:
            self.cache.mkdir(exist_ok=True)
            self.run("cp", "-a", "--reflink=auto", "--link", self.seed / "downloads", self.cache)

    def toolkit(self, cuda: str, *parts: str) -> Path:
        """Provision a toolkit with some more parts, for both sides to use."""
        root, cache = self.folder / "toolkit", self.seed or self.folder / "toolkit-cache"
        self.buildkit("install", "cuda-nvcc", *parts, f"--cuda={cuda}", "--prefix", root, "--cache-dir", cache)
        (root / "lib64").symlink_to("lib")
        return root

    def unpacked(self, requirement: str, *flags: str) -> Path:
        """Return a folder with the source that buildkit pins for `NAME==VERSION`, for the other side to build."""
        self.buildkit("fetch", requirement, *flags, "--out=sources")
        (archive,) = self.folder.glob(f"sources/*{requirement.partition('==')[2]}*.tar.*")
        (source := self.folder / "upstream").mkdir()
        self.run("tar", "-xf", archive, "-C", source, "--strip-components=1")
        return source

    def run(self, *argv: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
        """Run a command and return all that it printed. A failure ends the benchmark: it would time nothing."""
        result = subprocess.run(
            argv,
            cwd=cwd or self.folder,
            env={**self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if result.returncode:
            raise RuntimeError(f"{argv} ended with {result.returncode}:\n{result.stdout[-4000:]}")
        return result.stdout

    def buildkit(self, *args: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
        return self.run(Path(sys.executable).with_name("buildkit"), *args, cwd=cwd, env=env)

    def pip_wheel(self, source: Path, *, env: Mapping[str, str]) -> None:
        """Build a wheel into `theirs` against the torch of --torch, as projects tell their users to."""
        flags = ("--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir", "--wheel-dir=theirs")
        self.run(str(self.torch), "-m", "pip", "wheel", *flags, source, env=env)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def remove(self, *names: str | Path) -> None:
        for name in names:
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def race(
        self, *sides: Callable[[], object], before: Callable[[], object] = lambda: None, repeats: int | None = None
    ) -> list[float]:
        """Return each side's median wall time. The sides take turns, so that a change of load falls on them all."""
        times: list[list[float]] = [[] for _ in sides]
        for _ in range(repeats or self.repeats):
            for side, own in zip(sides, times, strict=True):
                before()
                own.append(seconds(side))
        return [statistics.median(own) for own in times]


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@contextmanager
def sampling(read: Callable[[psutil.Process], T], *, every: float) -> Iterator[list[list[T]]]:
    """Read something of all descendants, every so many seconds, without relying on buildkit's own account."""
    samples: list[list[T]] = []
    ended = threading.Event()

    def sample() -> None:
        while not ended.wait(every):
            samples.append(values := [])
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    values.append(read(process))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        ended.set()


def need(program: str, source: str) -> str:
    """Return a program's path, or skip."""
    if path := shutil.which(program):
        return path
    raise Skip(f"{program} is not on PATH; it comes from {source}")
