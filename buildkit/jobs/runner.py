"""Run the commands of every build in a plan, on one share of the machine."""

from __future__ import annotations

import errno
import itertools
import os
import shlex
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import msgspec

from ..host import resources
from ..model.arch import Archs
from ..model.errors import BuildError
from ..model.report import Reporter, Task
from ..model.target import Compiler, Toolkit
from . import confine
from .calls import CompilerCalls
from .compile_cache import open_cache
from .diagnose import OutputScanner
from .launcher import POOL_VARIABLE, Scripts
from .limiter import JobLimiter, PackageJobs
from .memory import MIB, Capacity, Share, count, fewer_jobs, gib
from .output import censor, lines_of, show_progress
from .pool import JobServer
from .processes import Children

if TYPE_CHECKING:
    from ..settings.load import Settings

_KILLED_STATUSES = (-9, 137)
_TINY_KERNEL = "__global__ void trial(float *x) { x[threadIdx.x] = sqrtf(x[0]); }\n"
_TINY_FILES = {
    "cuda": ("trial.cu", f"#include <math.h>\n{_TINY_KERNEL}"),
    "rocm": ("trial.hip", f"#include <hip/hip_runtime.h>\n{_TINY_KERNEL}"),
}


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    """What one package's commands may do."""

    name: str = "NAME"
    """The package, for hints."""
    archs: Archs = msgspec.field(default_factory=Archs)
    """Those to enforce."""
    network: bool = False
    secrets: Sequence[str] = ()
    cached: bool = True
    """Its compiles may go through the cache."""
    read_only: Sequence[Path] = ()
    """Folders to guard besides the prefix and the store."""
    writable: Sequence[Path] = ()
    """Folders besides its tree that it needs, even if they lie within those."""


class BuildRuntime:
    """The job pool, the compile cache and the processes of one run. Leaving it ends them all."""

    def __init__(self, *, settings: Settings, reporter: Reporter) -> None:
        self.reporter = reporter
        self.settings = settings
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._cache_started = self._cache_blamed = False
        self._stack: ExitStack | None = None
        self._made: list[Path] = []

    def __enter__(self) -> BuildRuntime:
        settings = self.settings
        with ExitStack() as stack:
            # A file that others cannot read stays private. Under a strict umask, all that a build makes would.
            self._umask = os.umask(0o077)
            os.umask(self._umask & ~0o055)
            stack.callback(os.umask, self._umask)
            stack.callback(self._remove_made)
            # Not in the cache: a network file system may have neither pipes nor sockets.
            scratch = tempfile.TemporaryDirectory(prefix="buildkit-", ignore_cleanup_errors=True)
            self.folder = Path(stack.enter_context(scratch))
            self.children = stack.enter_context(closing(Children(self.folder)))
            self.cache = stack.enter_context(closing(open_cache(settings, self.folder, self.children, self.reporter)))
            self.capacity = Capacity(
                cores=resources.cores(),
                memory_bytes=min(resources.memory_bytes(), settings.memory or resources.memory_bytes()),
                jobs=settings.jobs,
                farm=0 if settings.jobs else self.cache.farm_slots,
            )
            self.pool = stack.enter_context(closing(self.new_pool(self.capacity.size)))
            self.limiter = stack.enter_context(closing(JobLimiter(self.folder, self.capacity, self.children)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and not issubclass(kind, Exception):
            self.stop()
        if self._stack:
            self._stack.close()

    @contextmanager
    def runner(
        self, *, label: str, tree: Path, log: Path, memory_per_job_mb: int, task: Task, compiles: bool, rules: Rules
    ) -> Iterator[PackageRunner]:
        """Lend one package a runner. Any number of threads may each have one."""
        share = self.capacity.share(memory_per_job_mb * MIB)
        if compiles:
            self.reporter.note(f"{label}: {count(share.jobs, 'job')}, {share.reason}")
            with self._lock:
                if not self._cache_started and not self.children.stopped:
                    self._cache_started = True
                    self.cache.start()
        log.parent.mkdir(0o777 & ~self._umask, parents=True, exist_ok=True)
        with log.open("w", encoding="utf-8", errors="replace", buffering=1) as file:
            runner = PackageRunner(
                self, label=label, tree=tree, log=file, share=share, task=task, compiles=compiles, rules=rules
            )
            yield runner
            runner.conclude()

    def summary(self) -> str | None:
        """Say how the compile cache did, before or after the run's end."""
        return self.cache.summary() if self._stack else None

    def stop(self) -> None:
        """End every child now. Commands that run, or wait to, raise BuildError."""
        if self._stack:
            self.children.stop()

    def new_pool(self, size: int) -> JobServer:
        return JobServer(self.new_file("pool"), size)

    def new_file(self, name: str) -> Path:
        return self.folder / f"{name}-{next(self._numbers)}"

    def guarded(self) -> list[Path]:
        """Return the folders that no build may write to. A missing prefix is made, so that it can be guarded."""
        prefix = self.settings.prefix
        with self._lock, suppress(OSError):
            for folder in reversed([folder for folder in (prefix, *prefix.parents) if not os.path.lexists(folder)]):
                folder.mkdir(0o777 & ~self._umask)
                self._made.append(folder)
        return [prefix, self.settings.cache_dir / "store"]

    def _remove_made(self) -> None:
        with suppress(OSError):
            for folder in reversed(self._made):
                folder.rmdir()

    def blame_cache(self, text: str) -> None:
        """Warn of the compile cache once in a run."""
        with self._lock:
            blamed, self._cache_blamed = self._cache_blamed, True
        (self.reporter.debug if blamed else self.reporter.warn)(text)


class PackageRunner:
    """Runs one package's commands. See steps.Runner."""

    def __init__(
        self,
        runtime: BuildRuntime,
        *,
        label: str,
        tree: Path,
        log: TextIO,
        share: Share,
        task: Task,
        compiles: bool,
        rules: Rules,
    ) -> None:
        self._runtime = runtime
        self._label = label
        self._tree = tree
        self._log = log
        self._share = share
        self._task = task
        self._compiles = compiles
        self._rules = rules
        self._cached = compiles and rules.cached
        self._calls = CompilerCalls(
            tree, archs=rules.archs, secrets=rules.secrets, guarded=[runtime.settings.prefix.resolve()]
        )
        self._unenforced = runtime.new_file("unenforced")
        self._resumes = 0
        self._clean = censor(rules.secrets)
        self._scripts = Scripts(tree / "launch")
        if compiles:
            cache = runtime.cache
            self._jobs = PackageJobs(share, self._calls.review, use_cache=lambda: self._cached and cache.ready())
            number = runtime.limiter.register(self._jobs)
            self._bypassed = runtime.folder / f"{number}.bypassed"
            self._scripts.write_launcher(run=runtime.folder, package=number, cache=cache.program, cache_env=cache.env)

    @property
    def jobs(self) -> int:
        return self._share.jobs

    @property
    def launcher(self) -> Path | None:
        return self._scripts.launcher if self._compiles else None

    @property
    def used(self) -> set[str]:
        """The key inputs that showed only as the build ran."""
        return self._calls.used | self._scripts.used()

    @property
    def unenforced(self) -> set[str]:
        """What this system gave no means to confine: `network` or `files`."""
        return set(self._unenforced.read_text().split()) if self._unenforced.exists() else set()

    def name_compilers(self, compiler: Compiler) -> None:
        self._scripts.name_compilers(compiler)

    def wrap(self, compiler: Path) -> Path:
        return self._scripts.wrap(compiler) if self._compiles else compiler

    def run(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> None:
        """Run a command to its end. If a compiler is killed, run it again in the same tree with fewer jobs."""
        while True:
            status, scanner = self._attempt(argv, cwd, env)
            if status == 0:
                return
            killed = bool(scanner.kill) or status in _KILLED_STATUSES
            jobs = fewer_jobs(self.jobs, resumes=self._resumes) if killed else None
            if jobs is None:
                raise self._failure(f"cannot build {self._label}", argv, cwd, env, status, scanner)
            self._runtime.reporter.warn(
                f"{self._label}: a compiler was killed, probably for lack of memory; "
                f"resuming with {count(jobs, 'job')} instead of {self.jobs}"
            )
            self._share.jobs = jobs
            self._resumes += 1

    def trial(self, *, toolkit: Toolkit | None, compiler: Compiler, archs: Archs, env: Mapping[str, str]) -> None:
        """Compile one tiny GPU file, to learn in a second what would otherwise show deep in the build."""
        if toolkit is None:  # the host compiler has been probed, and the launcher falls back file by file
            return
        name, text = _TINY_FILES[toolkit.gpu]
        folder = self._scripts.launcher.parent
        (folder / name).write_text(text)
        host = ["-ccbin", str(compiler.cxx)] if toolkit.gpu == "cuda" else []
        argv = [str(toolkit.compiler), "-c", name, "-o", "trial.o", *archs.flags, *host]
        status, scanner = self._attempt([str(self._scripts.launcher), *argv], folder, env)
        if status:
            tools = f"{toolkit.compiler.name} {toolkit.version} with {compiler}"
            message = f"cannot build {self._label}: {tools} fails on a tiny file"
            error = self._failure(message, argv, folder, env, status, scanner)
            error.hints = error.hints or [
                f"choose another toolkit with --{toolkit.gpu}, or host compilers with BUILDKIT_CC and BUILDKIT_CXX"
            ]
            raise error
        if self._report_bypasses("a tiny file", f"so {self._label} is built without it"):
            self._cached = False

    def conclude(self) -> None:
        """Tell what shaped a build that ended well."""
        if replaced := self._calls.replaced:
            self._runtime.reporter.note(
                f"{self._label}: calls for {replaced} were compiled for {self._rules.archs}; "
                f'arch-flags = "keep" under [package.{self._rules.name}] keeps the project\'s own lists'
            )
        if self._compiles:
            self._report_bypasses(f"some files of {self._label}", "which were compiled without it")
            held = ", and jobs were held back" if self._jobs.held_back else ""
            self._write(f"# the processes of this run have peaked at {gib(self._runtime.limiter.peak_bytes)}{held}")

    def _report_bypasses(self, what: str, outcome: str) -> bool:
        if not self._bypassed.exists():
            return False
        name = self._runtime.cache.name
        for record in self._bypassed.read_text(errors="replace").split("\0")[:-1]:
            self._write(self._clean(f"# {name} failed where the compiler alone did not: {record.strip()}"))
        self._bypassed.unlink()
        self._runtime.blame_cache(f"{name} fails on {what}, {outcome}; its words are in {self._log.name}")
        return True

    def _attempt(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[int, OutputScanner]:
        runtime = self._runtime
        self._write(self._clean(f"$ {_command(argv, cwd)}"))
        scanner = OutputScanner()
        with ExitStack() as stack:
            if self._compiles:
                stack.enter_context(runtime.pool.slot())
                # A package that must run fewer jobs gets a smaller pool. The limiter still counts its compilers.
                narrow = self.jobs < runtime.capacity.size
                pool = stack.enter_context(closing(runtime.new_pool(self.jobs - 1))) if narrow else runtime.pool
                path = self._scripts.with_shims(env.get("PATH", os.defpath))
                env = {**env, "PATH": path, POOL_VARIABLE: str(pool.path)}
            pipe, output = os.pipe()
            stack.callback(os.close, pipe)
            try:
                process = runtime.children.start(self._confined(argv, cwd, env), cwd=cwd, env=env, output=output)
            except (OSError, ValueError) as error:
                raise self._not_started(argv[0], error) from error
            finally:
                os.close(output)
            stack.callback(runtime.children.finish, process)
            for line in map(self._clean, lines_of(process, pipe)):
                self._write(line)
                scanner.read(line)
                show_progress(line, self._task)
            status = process.wait()
        if runtime.children.stopped:
            raise BuildError(f"the build of {self._label} was stopped")
        return status, scanner

    def _confined(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> list[str]:
        program = argv[0] if os.sep not in argv[0] else cwd / argv[0]
        if not shutil.which(program, path=env.get("PATH")):
            code = errno.EACCES if os.sep in argv[0] and os.path.exists(program) else errno.ENOENT
            raise OSError(code, os.strerror(code), argv[0])
        return confine.command(
            list(argv),
            network=self._rules.network,
            read_only=_existing([*self._runtime.guarded(), *self._rules.read_only]),
            writable=_existing([self._tree, self._runtime.folder, *self._runtime.cache.folders, *self._rules.writable]),
            report=str(self._unenforced),
        )

    def _write(self, line: str) -> None:
        self._log.write(f"{line}\n")
        self._runtime.reporter.debug(line)

    def _not_started(self, program: str, error: OSError | ValueError) -> BuildError:
        if isinstance(error, InterruptedError):
            return BuildError(f"the build of {self._label} was stopped")
        missing = isinstance(error, FileNotFoundError) and error.filename == program and os.sep not in program
        return BuildError(
            f"cannot build {self._label}: cannot run {program}",
            details=["It is not on the build's PATH." if missing else str(error), f"tree: {self._tree}"],
            hints=[f"install {program} with the system's package manager"] if missing else [],
        )

    def _failure(
        self, message: str, argv: Sequence[str], cwd: Path, env: Mapping[str, str], status: int, scanner: OutputScanner
    ) -> BuildError:
        advice = scanner.advice()
        if scanner.kill or status in _KILLED_STATUSES:
            advice = (
                f"A compiler was killed, probably for lack of memory, with {count(self.jobs, 'job')} at a time and "
                f"a limit of {gib(self._runtime.capacity.memory_bytes)}.",
                "give the machine or the container more memory, or ask for fewer archs; the next run resumes",
            )
        elif scanner.wants_network and not self._rules.network:
            advice = (
                "The build probably wants the network, which it does not have: what it downloaded would be in no key.",
                "pin what it downloads as part of its source; or else, without --offline, "
                f"allow it with network = true under [package.{self._rules.name}]",
            )
        hints = list(advice[1:] if advice else ())
        if replaced := self._calls.replaced:
            hints.append(
                f"calls for {replaced} were compiled for {self._rules.archs}; if that is the cause, "
                f'set arch-flags = "keep" under [package.{self._rules.name}]'
            )
        ending = f"exit status {status}" if status > 0 else f"signal {-status}"
        details = [*scanner.excerpt, "", *(advice[:1] if advice else ())]
        details += [f"command ({ending}): {self._clean(_command(argv, cwd))}"]
        details += [f"log:  {self._log.name}", f"tree: {self._tree}"]
        return BuildError(message, details=details, hints=hints)


def _existing(folders: Sequence[Path]) -> list[str]:
    return [path for path in dict.fromkeys(map(os.path.realpath, folders)) if os.path.isdir(path) and path != "/"]


def _command(argv: Sequence[str], cwd: Path) -> str:
    return f"cd {shlex.quote(str(cwd))} && {shlex.join(argv)}"
