"""Run one package's commands, with a log and a share of the machine."""

from __future__ import annotations

import errno
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TextIO

from ..audit.findings import name_some
from ..compilers.calls import Call, CompilerCalls
from ..compilers.direct import DirectCalls
from ..compilers.launcher import POOL_VARIABLE, Scripts
from ..compilers.rules import Rules
from ..errors import BuildError, Refused, table_hint
from ..host import confine
from ..model.build_tree import BuildTree
from ..model.observed import Observed
from ..model.target import Toolkit
from ..report import Task
from ..toolchain.assembled import Toolchain
from ..util.amounts import MIB, count, size_text
from ..util.threads import in_thread
from .diagnose import Advice, OutputScanner
from .limiter import Finished, PackageJobs
from .memory import fewer_jobs
from .output import censor, lines_of, show_progress
from .runtime import BuildRuntime

_KILLED_STATUSES = (-9, 137)
_UNENFORCED = {
    confine.FILES: "this system allows no mount namespace, and Landlock could not serve, so the prefix was writable",
    confine.NETWORK: "this system allows no network namespace and no seccomp filter, so the build had a network",
}


class PackageRunner:
    def __init__(self, runtime: BuildRuntime, tree: BuildTree, rules: Rules, *, log: TextIO, task: Task) -> None:
        self.runtime = runtime
        self._label = rules.label
        self._tree = tree.root
        self._toolkit_home = tree.toolkit_home
        self._rules = rules
        self._log = log
        self._task = task
        self._share = runtime.capacity.share(rules.memory_per_job_mb * MIB)
        self._cached = rules.cached
        self._resumes = 0
        self._trial: Future[None] | None = None
        self._clean = censor(rules.secrets)
        self._unenforced = runtime.new_file("unenforced")
        self._writable = [tree.root, runtime.folder, *runtime.cache.folders, *rules.writable]
        guarded = runtime.guarded(rules.read_only, writable=self._writable) if rules.compiles else []
        self._calls = CompilerCalls(tree, rules, guarded=guarded)
        self._scripts = Scripts(tree.launch)
        self.stand_ins = self._scripts.stand_ins
        """By a path, the script, file or folder that confined commands see there."""
        self.launcher = self._scripts.launcher
        """The compiler launcher, which sends a call through the cache and the job pool."""
        self.wrap = self._scripts.wrap
        self.shim = self._scripts.shim
        if rules.compiles:
            runtime.reporter.note(f"{rules.label}: {count(self.jobs, 'job')}, {self._share.reason}")
            runtime.start_cache()
            cache = runtime.cache
            self._jobs = PackageJobs(
                self._share,
                self._calls.review,
                use_cache=lambda: self._cached and cache.ready(),
                cache_splits_calls=cache.name == "sccache" and not cache.farm_slots,
                trace=self._trace if runtime.reporter.tracing else None,
            )
            runtime.call_times[rules.name] = self._jobs.call_times
            number = runtime.limiter.register(self._jobs)
            self._bypassed = runtime.folder / f"{number}.bypassed"
            self._as_written = runtime.folder / f"{number}.as-written"
            cache_env = {**cache.env, **cache.also_keyed_by(rules.compilers)}
            self._scripts.write_launcher(run=runtime.folder, package=number, cache=cache.program, cache_env=cache_env)

    @classmethod
    @contextmanager
    def open(
        cls, runtime: BuildRuntime, tree: BuildTree, rules: Rules, *, log: Path, task: Task
    ) -> Iterator[PackageRunner]:
        """Yield a runner for one package. Runners in several threads may share a runtime."""
        runtime.make_folder(log.parent)
        with log.open("w", encoding="utf-8", errors="replace", buffering=1) as file:
            runner = cls(runtime, tree, rules, log=file, task=task)
            try:
                yield runner
            finally:
                runner._end_log()
            runner._report_success()

    @property
    def jobs(self) -> int:
        """The most compilers that this package may run at once."""
        return self._share.jobs

    @property
    def used(self) -> set[str]:
        """The names of the conditions that the build has revealed."""
        return self._calls.used | self._scripts.used()

    @property
    def observed(self) -> Observed:
        return self._calls.observed

    @property
    def unenforced(self) -> set[str]:
        """What this system could not confine: `network` or `files`."""
        return set(self._unenforced.read_text().split()) if self._unenforced.exists() else set()

    def run(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> None:
        """Run a command to its end. If a compiler is killed, run it again in the same tree with fewer jobs."""
        while True:
            status, scanner = self._attempt(argv, cwd, env)
            self._await_trial()
            if status == 0:
                return
            killed = bool(scanner.kill) or status in _KILLED_STATUSES
            jobs = fewer_jobs(self.jobs, resumes=self._resumes) if killed else None
            if jobs is None:
                raise self._failure(f"cannot build {self._label}", argv, cwd, status, scanner)
            self.runtime.reporter.warn(
                f"{self._label}: a compiler was killed, probably for lack of memory; "
                f"resuming with {count(jobs, 'job')} instead of {self.jobs}"
            )
            self._share.jobs = jobs
            self._resumes += 1

    def run_attached(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> int:
        """Run the user's own command on the terminal, unconfined, and return its exit status."""
        with self._in_pool(env) as env:
            try:
                process = subprocess.Popen(argv, cwd=cwd, env=env)
            except (OSError, ValueError) as error:
                raise Refused(f"cannot run {argv[0]}: {getattr(error, 'strerror', error)}") from error
            before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the command too
            try:
                status = process.wait()
            finally:
                signal.signal(signal.SIGINT, before)
                process.terminate()
        return status if status >= 0 else 128 - status

    def route(self, toolkit: Toolkit, *, on_machine: Iterable[Toolkit]) -> None:
        """Send calls of a toolkit's compiler through the launcher, and those of others that a fixed path may name."""
        self._scripts.mirror_toolkit(toolkit, self._toolkit_home)
        self._scripts.stand_in_for(toolkit.compiler)
        for other in on_machine:
            self._scripts.stand_in_for(other.compiler)
            if stand_ins := self._rules.toolkit and self._rules.toolkit.stand_ins(other):
                self.stand_ins |= stand_ins
                self._calls.in_place_of[other.compiler.resolve()] = toolkit.compiler
            elif other.identity != toolkit.identity:
                self._calls.other_compilers[other.compiler.resolve()] = other.compiler.name, str(other.version)
        if self.runtime.cache.name == "sccache" and toolkit.gpu == "cuda" and toolkit.version.matches(">=13.3"):
            self._calls.when_cached[toolkit.compiler.resolve()] = self._scripts.nvcc_for_sccache(toolkit.compiler)

    def set_up(self, toolchain: Toolchain, env: Mapping[str, str]) -> None:
        """Put the host compilers on the PATH, and the direct cache before them."""
        self._scripts.name_compilers(toolchain.compiler)
        if direct := self.runtime.cache.direct:
            self._jobs.direct = DirectCalls(direct, toolchain.compiler, toolchain.toolkit, env, self._rules.compilers)

    def start_trial(self, toolchain: Toolchain, env: Mapping[str, str]) -> None:
        """Try and probe the compilers beside the first command."""
        if self._jobs.direct:
            self._jobs.direct.prepare()
        if argv := toolchain.trial(self.launcher.parent):
            self._trial = in_thread(lambda: self._run_trial(toolchain, argv, env))

    def _trace(self, call: Call, finished: Finished) -> None:
        facts: dict[str, object] = {"package": self._label, "peak memory": size_text(finished.peak_bytes)}
        if finished.lookup.hit or not finished.cached:
            facts["cache"] = "hit" if finished.cached else "not cacheable"
        else:
            missed = self.runtime.cache.missed(call)
            facts["cache"] = {True: "miss", False: "hit after preprocessing", None: "unknown"}[missed]
            facts["why"] = finished.lookup.why
        name = self._clean(os.path.basename(call.subject or call.argv[0]))
        self.runtime.reporter.span("compiler", name, finished.started, time.monotonic(), facts)

    def _await_trial(self) -> None:
        if self._trial:
            self._trial.result()

    def _run_trial(self, toolchain: Toolchain, argv: list[str], env: Mapping[str, str]) -> None:
        """Compile a tiny file, so that a broken toolchain fails early and is not blamed on the project."""
        folder = self.launcher.parent
        status, scanner = self._attempt([str(self.launcher), *argv], folder, env)
        if status:
            message = f"cannot build {self._label}: {toolchain} fails on a tiny file"
            error = self._failure(message, argv, folder, status, scanner)
            error.hints = error.hints or [
                "choose another toolkit with --cuda or --rocm, or host compilers with BUILDKIT_CC and BUILDKIT_CXX"
            ]
            raise error
        if any("trial.o" in record.split() for record in self._bypasses()):
            self._cached = False
            self._warn_about_cache("a tiny file", f"so {self._label} is built without it")

    def _end_log(self) -> None:
        wait(filter(None, [self._trial]))
        for record in self._bypasses() if self._rules.compiles else ():
            self._write(self._clean(f"# {self.runtime.cache.name} failed where the compiler alone did not: {record}"))
        for record in _records(self._as_written) if self._rules.compiles else ():
            self._write(self._clean(f"# built with the project's own archs, since ours failed: {record}"))

    def _report_success(self) -> None:
        """Report notes and warnings after a successful build."""
        self._await_trial()
        for subject in sorted(self.unenforced):
            self.runtime.reporter.warn(f"{self._label}: {_UNENFORCED[subject]}")
        if replaced := self._calls.replaced:
            self.runtime.reporter.note(
                f"{self._label}: compiled for {self._rules.archs} where the project asks for {replaced}; "
                f'arch-flags = "keep" under [package.{self._rules.name}] keeps the project\'s own lists'
            )
        if standard := self._calls.raised_to:
            self.runtime.reporter.note(f"{self._label}: its C++ standard was raised to C++{standard}, as torch needs")
        if self._rules.compiles:
            if self._bypasses():
                self._warn_about_cache(f"some files of {self._label}", "which were compiled without it")
            if files := [record.partition("\n")[0] for record in _records(self._as_written)]:
                self.runtime.reporter.warn(
                    f"{self._label}: {name_some(files)} failed for {self._rules.archs}, and so kept the project's own "
                    f"archs; the compiler's messages are in {self._log.name}"
                )
            held = ", and jobs were held back" if self._jobs.held_back else ""
            self._write(
                f"# the processes of this run have peaked at {size_text(self.runtime.limiter.peak_bytes)}{held}"
            )

    def _bypasses(self) -> list[str]:
        """Return each call that failed only through the compile cache, with the cache's error."""
        return _records(self._bypassed)

    def _warn_about_cache(self, what: str, outcome: str) -> None:
        name = self.runtime.cache.name
        self.runtime.warn_about_cache(f"{name} fails on {what}, {outcome}; its words are in {self._log.name}")

    def _attempt(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[int, OutputScanner]:
        runtime = self.runtime
        self._write(self._clean(f"$ {_command(argv, cwd)}"))
        scanner = OutputScanner()
        with ExitStack() as stack:
            env = stack.enter_context(self._in_pool(env))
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

    @contextmanager
    def _in_pool(self, env: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
        """Hold a place in the job pool, and yield the variables with which make and ninja join it."""
        runtime = self.runtime
        with ExitStack() as stack:
            if self._rules.compiles:
                stack.enter_context(runtime.pool.slot())
                # A package that must run fewer jobs gets a smaller pool. The limiter still counts its compilers.
                narrow = self.jobs < runtime.capacity.size
                pool = stack.enter_context(closing(runtime.new_pool(self.jobs - 1))) if narrow else runtime.pool
                path = self._scripts.with_shims(env.get("PATH", os.defpath))
                env = {**env, "PATH": path, POOL_VARIABLE: str(pool.path)}
            yield env

    def _confined(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> list[str]:
        program = argv[0] if os.sep not in argv[0] else cwd / argv[0]
        if not shutil.which(program, path=env.get("PATH")):
            code = errno.EACCES if os.sep in argv[0] and os.path.exists(program) else errno.ENOENT
            raise OSError(code, os.strerror(code), argv[0])
        return confine.command(
            list(argv),
            network=self._rules.network,
            read_only=list(map(str, self.runtime.guarded(self._rules.read_only, writable=self._writable))),
            writable=_existing(self._writable),
            report=str(self._unenforced),
            stand_ins=self.stand_ins,
            also_at=self._scripts.originals,
        )

    def _write(self, line: str) -> None:
        self._log.write(f"{line}\n")
        self.runtime.reporter.debug(line)

    def _not_started(self, program: str, error: OSError | ValueError) -> BuildError:
        if isinstance(error, InterruptedError):
            return BuildError(f"the build of {self._label} was stopped")
        missing = isinstance(error, FileNotFoundError) and error.filename == program and os.sep not in program
        return BuildError(
            f"cannot build {self._label}: cannot run {program}",
            details=["It is not on the build's PATH." if missing else str(error), f"tree: {self._tree}"],
            hints=[f"install {program} with the system's package manager"] if missing else [],
        )

    def _failure(self, message: str, argv: Sequence[str], cwd: Path, status: int, scanner: OutputScanner) -> BuildError:
        advice = scanner.advice()
        if scanner.kill or status in _KILLED_STATUSES:
            advice = Advice(
                f"A compiler was killed, probably for lack of memory, with {count(self.jobs, 'job')} at a time and "
                f"a limit of {size_text(self.runtime.capacity.memory_bytes)}.",
                "give the machine or the container more memory, or ask for fewer archs; the next run resumes",
            )
        elif scanner.wants_network and not self._rules.network:
            advice = Advice(
                "The build probably wants the network, which it does not have: what it downloaded would be in no key.",
                "to let it download what no pin checks, unless the run is --offline",
                keys={"network": True},
            )
        table = f"package.{self._rules.name}"
        hints = [table_hint(advice.hint, table, advice.keys) if advice.keys else advice.hint] if advice else []
        if replaced := self._calls.replaced:
            hints.append(
                f"it was compiled for {self._rules.archs} where the project asks for {replaced}; if that is the cause, "
                f'set arch-flags = "keep" under [package.{self._rules.name}]'
            )
        ending = f"exit status {status}" if status > 0 else f"signal {-status}"
        details = [*scanner.excerpt, "", *([advice.cause] if advice else [])]
        details += [f"command ({ending}): {self._clean(_command(argv, cwd))}"]
        details += [f"log:  {self._log.name}", f"tree: {self._tree}"]
        error = BuildError(message, details=details, hints=hints)
        error.output, error.missing = scanner.excerpt, advice.missing if advice else None
        error.blames_archs = self._calls.cannot_fall_back or bool(replaced and scanner.device_link_failed)
        return error


def _records(file: Path) -> list[str]:
    """Read what launchers have appended to a file."""
    return [record.strip() for record in file.read_text(errors="replace").split("\0")[:-1]] if file.exists() else []


def _existing(folders: Sequence[Path]) -> list[str]:
    return [path for path in dict.fromkeys(map(os.path.realpath, folders)) if os.path.isdir(path) and path != "/"]


def _command(argv: Sequence[str], cwd: Path) -> str:
    return f"cd {shlex.quote(str(cwd))} && {shlex.join(argv)}"
