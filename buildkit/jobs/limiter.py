"""Let a compiler start only when the cores and the memory have room for it.

The jobserver alone cannot do this: make takes a token back before we could withhold it, a token says nothing of a
job's size or threads, and a `-j` in someone's script leaves the pool. So each launcher asks here first. It makes a
named pipe and a file of its arguments, sends us their name, and waits for a line on the pipe. Its end closes when the
compile is over, however it ends.

sccache's server runs one step for each core, whichever files they belong to. So where a package may use every core, an
nvcc call hands it the steps of all its archs at once, and the last file of a build keeps no core idle.
"""

import os
import select
import shlex
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..compilers.calls import Call
from ..compilers.direct import DirectCalls, Lookup
from ..host.processes import Children
from ..host.resources import available_bytes
from ..util.threads import in_thread
from .memory import Capacity, Share, nvcc_targets, room_for, threads_of, with_threads

_SAMPLE_SECONDS = 0.2
_SETTLE_SECONDS = 1.0


class Finished(NamedTuple):
    """What the trace shows of a call."""

    started: float
    peak_bytes: int
    cached: bool
    lookup: Lookup


class PackageJobs(msgspec.Struct, eq=False):
    """A package whose compilers pass the limiter."""

    share: Share
    review: Callable[[list[str], Path, Mapping[str, str]], Call]
    """Decides how a call runs, given its arguments, its working folder and its variables."""
    use_cache: Callable[[], bool]
    cache_splits_calls: bool = False
    """The cache is sccache, and it compiles on this machine."""
    direct: DirectCalls | None = None
    trace: Callable[[Call, Finished], None] | None = None
    held_back: bool = False
    call_times: list[tuple[float, bool]] = []
    """For each compile, its seconds and whether the direct cache takes it."""


class _Job(msgspec.Struct):
    package: PackageJobs
    pipe: Path
    given: list[str]
    call: Call
    asked: int
    """The threads that nvcc was told to use, or 0."""
    threads: int = 1
    """How many jobs it counts as."""
    pooled: bool = False
    """The compile cache spreads its archs over the cores."""
    lookup: Lookup = msgspec.field(default_factory=Lookup)
    started: float = 0
    peak_bytes: int = 0


class JobLimiter:
    def __init__(self, folder: Path, capacity: Capacity, children: Children) -> None:
        self.peak_bytes = 0
        """The highest sample of all the run's children together."""
        self._folder = folder
        self._capacity = capacity
        self._children = children
        self._packages: list[PackageJobs] = []
        self._waiting: dict[int, _Job] = {}
        self._running: dict[int, _Job] = {}
        self._unlimited: dict[int, _Job] = {}
        self._used_bytes = 0
        self._next_kill = 0.0
        self._closed = False
        os.mkfifo(folder / "limiter", 0o600)
        self._requests = os.open(folder / "limiter", os.O_RDWR)
        self._poll = select.poll()
        self._poll.register(self._requests, select.POLLIN)
        self._lock = threading.Lock()
        self._serving = in_thread(self._serve)

    def register(self, package: PackageJobs) -> int:
        """Return the number by which a package's launchers name it."""
        with self._lock:
            self._packages.append(package)
            return len(self._packages) - 1

    def close(self) -> None:
        self._closed = True
        os.write(self._requests, b"\n")
        self._serving.exception()
        os.close(self._requests)
        self._serving.result()

    def _serve(self) -> None:
        next_sample = 0.0
        try:
            while not self._closed:
                for fd, _ in self._poll.poll(_SAMPLE_SECONDS * 1000):
                    if fd == self._requests:
                        # Each request is one atomic write, and this reads all that a pipe holds.
                        for name in os.read(fd, 1 << 20).decode().split():
                            self._queue(name)
                    else:
                        self._release(fd)
                if time.monotonic() >= next_sample:
                    self._sample()
                    next_sample = time.monotonic() + _SAMPLE_SECONDS
                self._admit()
        finally:
            if not self._closed:  # otherwise the launchers would wait forever
                self._children.stop()
            for fd in (*self._waiting, *self._running, *self._unlimited):
                self._release(fd)

    def _queue(self, name: str) -> None:
        pipe = self._folder / name
        try:
            (cwd, *argv), lines = (
                os.fsdecode(Path(f"{pipe}.{kind}").read_bytes()).split("\0")[:-1] for kind in ("args", "env")
            )
            fd = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:  # the launcher has been killed
            pipe.unlink(missing_ok=True)
            return
        package = self._packages[int(name.partition(".")[0])]
        env = {name: value for name, _, value in (line.partition("=") for line in lines)}
        call = package.review(argv, Path(cwd), env)
        job = _Job(package, pipe, argv, call, threads_of(call.argv, cores=self._capacity.cores))
        if package.direct and call.cacheable and not call.may_be_hip and package.use_cache():
            job.lookup = package.direct.look_up(call.whole, Path(cwd), {**env, **call.variables}, pipe)
        waits = call.waits and not job.lookup.hit
        (self._waiting if waits else self._unlimited)[fd] = job
        self._poll.register(fd, 0)  # an error, always reported, means that no reader is left
        if not waits:
            _answer(fd, job)

    def _release(self, fd: int) -> None:
        job = self._running.pop(fd, None) or self._unlimited.pop(fd, None) or self._waiting.pop(fd)
        self._poll.unregister(fd)
        os.close(fd)
        job.lookup.finish()
        if job.started and job.call.cacheable:
            job.package.call_times.append((time.monotonic() - job.started, bool(job.lookup.shell)))
        if job.package.trace and job.started:
            cached = job.call.cacheable and job.package.use_cache()
            job.package.trace(job.call, Finished(job.started, job.peak_bytes, cached, job.lookup))
        for suffix in ("", ".args", ".env", ".err", ".own", ".read", ".done", ".0", ".1"):
            Path(f"{job.pipe}{suffix}").unlink(missing_ok=True)

    def _admit(self) -> None:
        """Start jobs first come, first served, each with as many threads as fit."""
        for fd, job in list(self._waiting.items()):
            package = job.package
            own = sum(other.threads for other in self._running.values() if other.package is package)
            if own >= package.share.jobs:
                continue
            if self._running and not self._fits(package, 1):
                return
            job.pooled = self._may_pool(job, own)
            wish = 1 if job.pooled else min(job.asked, package.share.jobs - own)
            job.threads = next((threads for threads in range(wish, 1, -1) if self._fits(package, threads)), 1)
            self._running[fd] = self._waiting.pop(fd)
            _answer(fd, job)

    def _may_pool(self, job: _Job, own: int) -> bool:
        """Tell whether the job may use every core. `own` counts its package's running jobs."""
        package, cores = job.package, self._capacity.cores
        if not (package.cache_splits_calls and job.call.cacheable and nvcc_targets(job.call.argv) > 1):
            return False
        return package.share.jobs >= cores and self._has_memory(package, cores - own) and package.use_cache()

    def _fits(self, package: PackageJobs, threads: int) -> bool:
        if sum(other.threads for other in self._running.values()) + threads > self._capacity.size:
            return False
        fits = self._has_memory(package, threads)
        package.held_back |= not fits
        return fits

    def _has_memory(self, package: PackageJobs, threads: int) -> bool:
        return room_for(
            threads * package.share.bytes_per_job,
            reserved=sum(other.threads * other.package.share.bytes_per_job for other in self._running.values()),
            used=self._used_bytes,
            available=available_bytes(),
            limit=self._capacity.memory_bytes,
        )

    def _sample(self) -> None:
        sizes = self._children.memory()
        self.peak_bytes = max(self.peak_bytes, sum(resident for resident, _ in sizes.values()))
        self._used_bytes = sum(private for _, private in sizes.values())
        for job in (job for job in self._running.values() if job.package.trace):
            mark = f"BUILDKIT_IN_JOB={job.pipe.name}\0".encode()
            job.peak_bytes = max(job.peak_bytes, sum(size for pid, (size, _) in sizes.items() if mark in _environ(pid)))
        # The kernel does not enforce --memory, and would swap instead. The runner resumes with fewer jobs.
        over = self._used_bytes > self._capacity.memory_bytes
        if over and time.monotonic() >= self._next_kill and self._could_run_fewer():
            with suppress(OSError):
                os.kill(max(sizes, key=lambda pid: sizes[pid][1]), signal.SIGKILL)
            self._next_kill = time.monotonic() + _SETTLE_SECONDS

    def _could_run_fewer(self) -> bool:
        """Killing a job helps only if its package can resume with fewer jobs."""
        running = self._running.values()
        are_several = len(running) > 1 or any(job.pooled or job.threads > 1 for job in running)
        return are_several and all(job.package.share.jobs > 1 for job in running)


def _environ(pid: int) -> bytes:
    """sccache's server gives each compiler its client's variables."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/environ").read_bytes()
    return b""


def _answer(fd: int, job: _Job) -> None:
    """Let a launcher start. If its call changed, replace its arguments file with shell code that applies the change."""
    call, argv, job.started = job.call, job.call.argv, time.monotonic()
    if job.pooled or job.asked:
        argv = with_threads(argv, nvcc_targets(argv) if job.pooled else job.threads)
    lines = [f"set -- {shlex.join(argv)}"] if argv != job.given else []
    lines += [*(f"unset {name}" for name in call.unset), *job.lookup.shell]
    lines += (f"export {name}={shlex.quote(value)}" for name, value in call.variables.items())
    if call.as_written:
        lines.append(f"as_written={shlex.quote(shlex.join(call.as_written))} label={shlex.quote(call.label)}")
    if call.keep:
        lines.append(f"output={shlex.quote(str(call.keep[0]))} copy={shlex.quote(str(call.keep[1]))}")
    if changed := bool(lines):
        Path(f"{job.pipe}.args").write_bytes(os.fsencode("\n".join([*lines, ""])))
    mode = "cache" if job.call.cacheable and job.package.use_cache() else "plain"
    if mode == "cache" and job.call.may_be_hip:
        mode = "hip-steps" if job.package.cache_splits_calls else "hip-whole"
    with suppress(BrokenPipeError):
        os.write(fd, f"{'restore' if job.lookup.hit else mode} {'changed' if changed else ''}\n".encode())
