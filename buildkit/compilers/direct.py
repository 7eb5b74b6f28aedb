"""The direct cache: it gives back a call's object without running the preprocessor, which is most of a cached build.

sccache has no such mode for nvcc, and ccache's misses a new header that hides an old one. This one stands in front of
sccache, and keeps the last result of each command line. gcc says which files a call read, for each of nvcc's passes.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import msgspec
import zstandard

from ..host.probes import is_script, signature
from ..model.target import Compiler, Toolkit
from ..util.atomic import replacing
from ..util.cache_folder import CacheFolder
from ..util.digests import file_digest, text_digest
from ..util.threads import in_thread
from .command_line import possible_folders
from .headers import Headers, Unknowable, changed_since, names_in, now_ns

OBJECTS = CacheFolder("objects", r"[0-9a-f]{64}", per_user=True)
_OF_THE_RUN = re.compile(
    r"_|OLDPWD|SHLVL|MAKE(FLAGS|LEVEL|_TERM\w+)?|MFLAGS|MAX_JOBS|CMAKE_BUILD_PARALLEL_LEVEL|BUILDKIT_\w+"
    r"|_PYPROJECT_HOOKS\w+|(?i:\w+_proxy)"
)
# These write further files, move the built-in folders, or make gcc list no headers.
_UNSUPPORTED = re.compile(
    r"(^|[ ,=])--?(keep|save-temps|gsplit-dwarf|coverage|f(test-coverage|profile-|module|diagnostics-format"
    r"|(device-)?time-trace|preprocessed|pch-|directives-only)|time\b|dump|sysroot|isysroot|iprefix|iwith|imultilib"
    r"|include-prefix|B|m(x?32|16)\b|wrapper|odir|output-directory|objdir|Wp,|I-)"
)
# A view of a toolkit has new copies of these in every build, so only their content can identify them.
_NVCC_COPIES = ("nvcc", "nvcc.profile")
_NVCC_PARTS = ("ptxas", "cudafe++", "fatbinary", "../nvvm/bin/cicc")
_SOURCES = (".c", ".C", ".cc", ".cpp", ".cxx", ".cu")


class _Entry(msgspec.Struct):
    read: list[bytes]
    inputs: dict[bytes, bytes]
    files: list[bytes]
    """The compiler's messages and then each output, compressed."""


class Lookup(msgspec.Struct):
    shell: list[str] = []
    """Lines for the launcher: they restore the outputs, or have the compile recorded."""
    hit: bool = False
    why: str = ""
    """Why it is no hit."""
    finish: Callable[[], None] = lambda: None
    """To call once the launcher has ended."""


class DirectCache:
    """`folder` is this user's, and `run` is private to the run."""

    def __init__(self, folder: Path, run: Path, *, max_bytes: int) -> None:
        self.hits = 0
        self.headers = Headers()
        self.run = run
        self._folder = folder
        self._max_bytes = max_bytes
        self._writer = ThreadPoolExecutor(1)
        self._writes: list[Future[None]] = []

    def load(self, key: str) -> _Entry | None:
        with suppress(OSError, msgspec.DecodeError):
            entry = msgspec.msgpack.decode((self._folder / key).read_bytes(), type=_Entry)
            os.utime(self._folder / key)
            return entry
        return None

    def save(self, key: str, make: Callable[[], _Entry | None]) -> None:
        """A result that cannot be stored is only a later miss."""

        def write() -> None:
            with suppress(OSError, Unknowable):
                if entry := make():
                    with replacing(self._folder / key) as temporary:
                        temporary.write_bytes(msgspec.msgpack.encode(entry))

        self._writes.append(self._writer.submit(write))

    def close(self) -> None:
        """Finish writing, and remove the longest unused entries beyond the size."""
        self._writer.shutdown()
        for write in self._writes:
            write.result()
        with suppress(OSError):
            room = self._max_bytes
            files = [(path.stat(), path) for path in OBJECTS.items(self._folder)] if self._writes else []
            for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
                if (room := room - status.st_size) < 0:
                    path.unlink()


class DirectCalls:
    """Looks up one package's calls. `digest` covers what the package's key holds of its compilers."""

    def __init__(
        self, cache: DirectCache, compiler: Compiler, toolkit: Toolkit | None, env: Mapping[str, str], digest: str
    ) -> None:
        self._cache, self._compiler, self._env, self._digest = cache, compiler, env, digest
        self._hosts = {os.path.realpath(compiler.cc), os.path.realpath(compiler.cxx)}
        is_plain = toolkit and toolkit.gpu == "cuda" and not is_script(toolkit.compiler)
        self._toolkit = toolkit if is_plain else None

    def prepare(self) -> None:
        """Probe the compilers in the background, so that the first call need not wait for that."""
        in_thread(lambda: self._tools)

    def look_up(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], job: Path) -> Lookup:
        """`argv` has its option files expanded. The launcher's files are named after `job`."""
        began = now_ns()
        try:
            is_nvcc = self._check(argv, cwd, env)
            outputs = _outputs(argv)
            settled = (
                f"{k}={v}" for k, v in env.items() if not (_OF_THE_RUN.fullmatch(k) or str(self._cache.run) in v)
            )
            key = text_digest(self._tools[0], ascii([str(cwd), *argv, *sorted(settled)]))
            folders = [*self._tools[1], *(os.path.join(cwd, word) for word in possible_folders(argv, env))]

            def inputs(read: Sequence[bytes]) -> dict[bytes, bytes]:
                names = names_in(os.fsencode("\n".join(word for word in argv if word not in outputs)))
                found = self._cache.headers.inputs(map(os.fsdecode, read), folders, names)
                return {os.fsencode(path): digest for path, digest in found.items()}

            why = "no earlier call had this command line"
            if entry := self._cache.load(key):
                changed = {path for path, _ in entry.inputs.items() ^ inputs(entry.read).items()}
                if not changed:
                    return self._restore(entry, outputs, job)
                first = min(changed.intersection(entry.read) or changed)
                why = f"{os.path.basename(os.fsdecode(first))} {'has changed' if first in entry.inputs else 'is new'}"
        except (Unknowable, OSError, zstandard.ZstdError) as error:
            return Lookup(why=str(error))

        def finish() -> None:
            with suppress(OSError):
                files = [Path(f"{job}.{name}").read_bytes() for name in ("err", *range(len(outputs)))]
                # With -MD, gcc writes its list there alone. nvcc does not hand that flag on.
                listed = files[2] if outputs[1:] and not is_nvcc else Path(f"{job}.read").read_bytes()
                if Path(f"{job}.done").exists():
                    self._cache.save(key, lambda: entry_of(files, listed))

        def entry_of(files: list[bytes], listed: bytes) -> _Entry | None:
            paths = [*_prerequisites(listed), *(os.fsencode(word) for word in argv[1:] if word.endswith(_SOURCES))]
            whole = dict.fromkeys(os.path.join(os.fsencode(cwd), path) for path in paths)
            read = [path for path in whole if not path.startswith(bytes(self._cache.run))]  # nvcc's own files
            found = inputs(read)
            if any(changed_since(os.fsdecode(path), began) for path in found):
                return None
            return _Entry(read, found, list(map(zstandard.ZstdCompressor(1, write_checksum=True).compress, files)))

        copies = (f"copy_out {number} {shlex.quote(path)}" for number, path in enumerate(outputs))
        record = " && ".join([*copies, ': >"$job.done"'])
        return Lookup(['export SUNPRO_DEPENDENCIES="$job.read x"', f"record() {{ {record}; }}"], False, why, finish)

    def _restore(self, entry: _Entry, outputs: Sequence[str], job: Path) -> Lookup:
        for name, data in zip(("own", *range(len(outputs))), entry.files, strict=True):
            Path(f"{job}.{name}").write_bytes(zstandard.decompress(data))
        self._cache.hits += 1
        copies = (f"copy_in {number} {shlex.quote(path)}" for number, path in enumerate(outputs))
        return Lookup([f"restore() {{ {' && '.join(copies)}; }}"], hit=True)

    def _check(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> bool:
        """Refuse a call that is not plain enough, and tell whether it is nvcc's."""
        program = os.path.realpath(cwd / argv[0])
        is_nvcc = self._toolkit is not None and program == os.path.realpath(self._toolkit.compiler)
        named = re.findall(r"\0(?:-ccbin|--compiler-bindir)[=\0]([^\0]+)", "\0".join(argv))
        hosts = (named or [env.get("NVCC_CCBIN", "")]) if is_nvcc else [program]
        if self._compiler.family != "gcc" or not self._hosts.issuperset(os.path.realpath(cwd / h) for h in hosts):
            raise Unknowable("its compiler is not the package's gcc or nvcc")
        if found := _UNSUPPORTED.search(" ".join(argv[1:])):
            raise Unknowable(f"it has the flag -{found[2]}")
        if "-MMD" in argv and not is_nvcc:
            raise Unknowable("-MMD leaves out some headers")
        if (
            sum(word.endswith(_SOURCES) for word in argv) != 1
            or "DEPENDENCIES_OUTPUT" in env
            or " " in str(self._cache.run)
        ):
            raise Unknowable("gcc cannot list its headers")
        return is_nvcc

    @cached_property
    def _tools(self) -> tuple[str, list[str]]:
        """Return a digest of the compilers as they behave now, and the folders that they search by themselves."""
        said = ""
        for program, language in ((self._compiler.cc, "c"), (self._compiler.cxx, "c++")):
            argv = [str(program), "-E", "-dM", "-v", f"-x{language}", os.devnull]
            done = subprocess.run(argv, env={**self._env, "LC_ALL": "C"}, capture_output=True)
            said += os.fsdecode(done.stderr + b"\n".join(sorted(done.stdout.splitlines())))
        folders = [a or b for a, b in re.findall(r'(?m)^ (/[^\n]+)$|^ignoring \w+ directory "(.+)"$', said)]
        parts: list[Path] = []
        if toolkit := self._toolkit:
            folders += [str(toolkit.include), str(toolkit.include / "cccl")]
            parts += ((toolkit.compiler.parent / name).resolve() for name in _NVCC_PARTS)
            copies = (toolkit.compiler.parent / name for name in _NVCC_COPIES)
            said += " ".join(file_digest(file) for file in copies if file.exists())
        return text_digest(self._digest, said, signature(parts)), folders


def _outputs(argv: Sequence[str]) -> list[str]:
    """Return the object, and the dependency file if there is one."""
    values = {flag: [word for before, word in pairwise(argv) if before == flag] for flag in ("-o", "-MF")}
    values["-MF"] += (word for before, word in pairwise(argv) if before == "--dependency-output")
    lists = any(re.fullmatch(r"-MM?D|--generate-(nonsystem-)?dependencies-with-compile", word) for word in argv)
    hidden = any(re.search(r"^-MF.|^--dependency-output=|[=,\s]-M[MDF]", word) for word in argv)
    if len(values["-o"]) != 1 or len(values["-MF"]) != lists or hidden:
        raise Unknowable("it does not name its outputs plainly")
    return [*values["-o"], *values["-MF"]]


def _prerequisites(rules: bytes) -> Iterator[bytes]:
    """Read the make rules that gcc writes."""
    for rule in rules.replace(b"\\\n", b" ").splitlines():
        for word in re.findall(rb"(?:\\.|[^\s\\])+", rule.partition(b": ")[2]):
            yield re.sub(rb"\\([ #\t:])", rb"\1", word).replace(b"$$", b"$")
