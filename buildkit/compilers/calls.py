"""Decide for each compiler call how it runs, whether it may be cached, and what it depends on."""

import functools
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import msgspec

from ..model.arch import Archs
from ..model.build_tree import BuildTree
from ..model.observed import Observed
from ..toolchain.installed import NATIVE_CPU
from ..util.digests import text_digest
from .arch_flags import enforce, is_arch_flag
from .command_line import possible_folders, with_option_files, with_variables, without_alias
from .cxx_standard import at_least
from .headers import CLOCK_MACRO, names_in_directives
from .nvcc_call import is_nvcc, read_call
from .rules import Rules

EMBEDS = r'incbin|\.include[[:space:]]+\\?"'
"""For grep: the assembler's directives that read a file, which no compile cache notices."""

_EMBEDS = re.compile(EMBEDS.replace("[[:space:]]", r"\s").encode(), re.IGNORECASE)
_QUERY_FLAG = re.compile(r"--version|-V|--help|-Wa,--help|--?(print|list)-.*|--?dryrun|-###")
_CONFIGURE_TEST = re.compile(r"conftest\..*|.*(/meson-private/|CompilerId\.|CompilerABI\.|/CMakeScratch/|\bcmTC_).*")
_HIP_DEVICE_ONLY = {"--genco", "--cuda-device-only", "--offload-device-only"}
_COMPILES = {"-c", "-dc", "-dw", "--compile", "--device-c", "-cubin", "--cubin", "-ptx", "--ptx", "-fatbin", "--fatbin"}
_SOURCES = (".c", ".C", ".s", ".S", ".cc", ".cpp", ".cxx", ".cu", ".hip")
_HEADERS = (".h", ".H", ".hh", ".hp", ".hpp", ".HPP", ".hxx", ".h++", ".tcc")
_NATIVE_GPU = re.compile(r"((-arch|--gpu-architecture|--offload-arch)=)?native")
_FROM_STDIN = {"-", "/dev/stdin"}
_KEEPS_FILES = {"-keep", "--keep", "-save-temps", "--save-temps"}
_HIP = re.compile(r"(^|/|^-x)hip(cc)?$|^--offload-arch=")
_NATIVE = re.compile(r"-m(arch|cpu|tune)=native|-xHost")
# What the preprocessor reads is in the cache's key, and what the compiler writes is no input.
_NOT_A_HIDDEN_INPUT = re.compile(
    r"-[DUILo]|-M[FTQ]|-i(nclude|macros|system|quote)|--(pre-include|output-file|dependency-)|-Wp,"
)
_HOST_COMPILER = re.compile(r"-ccbin|--compiler-bindir")
_TAKES_A_VALUE = re.compile(f"{_NOT_A_HIDDEN_INPUT.pattern}|{_HOST_COMPILER.pattern}|-X[a-z]+")
# sccache takes the value of these for a second input, and then caches nothing, unless the two are one word.
_UNKNOWN_TO_SCCACHE = re.compile(
    r"(\0--?(?:diag-(?:suppress|warn|error)|ftemplate-[a-z-]+|compress-mode|split-compile|Xcudafe|Xcicc|Xfatbin))\0"
)
_SCCACHE_FAILS = re.compile(r" (--?fatbin|-dlto|--dlink-time-opt)( |$)|\blto_\d")
# sccache would not bring these files back. Its key for a precompiled header lacks the macros.
_OTHER_OUTPUT = re.compile(
    r"(^|[ ,=])-(f(stack-usage|dump-|opt-info|callgraph-info|save-optimization-record)|aux-info|Wa,(\S+,)?-a)"
    r"|-x ?[\w+-]+-header|-o \S+\.[gp]ch( |$)"
)
_READS_PROFILE = re.compile(r"-f(profile-(\w+-)?use|auto-profile|branch-probabilities|plugin|pass-plugin)|--?specs")


class Call(msgspec.Struct):
    argv: list[str]
    cacheable: bool = False
    waits: bool = True
    """It compiles or links, and so waits for a job slot."""
    may_be_hip: bool = False
    unset: Sequence[str] = ()
    """The variables whose flags are in `argv` now."""
    variables: Mapping[str, str] = {}
    """The variables that get another value."""
    as_written: Sequence[str] = ()
    """If its archs were changed: the call without that change, which runs if the changed one fails."""
    label: str = ""
    """The file to name when warning of that fallback. Empty for a configure test."""
    keep: tuple[Path, Path] | None = None
    """Its output, and where the launcher is to leave a copy."""
    subject: str = ""
    """The source that it compiles, or else its output."""
    whole: Sequence[str] = ()
    """If it is cacheable: `argv` with its option files expanded."""


class CompilerCalls:
    def __init__(self, tree: BuildTree, rules: Rules, *, guarded: Sequence[Path]) -> None:
        self._guarded = guarded
        self._tree = tree.root
        self._sources = [tree.source, tree.work, *rules.writable[:1]]
        self._images = tree.launch / "images"
        self._gpus = tree.gpus.with_suffix(".h")
        self._rules = rules
        self.observed = Observed()
        self.raised_to = 0
        """The C++ standard that some calls were raised to."""
        self.used: set[str] = set()
        """The conditions that the calls so far have revealed."""
        self.replaced = Archs()
        """The archs named by the calls whose list was changed."""
        self.cannot_fall_back = False
        """A changed call reads its input only once, or leaves files that are named after its archs."""
        self.when_cached: dict[Path, Path] = {}
        """Wrappers to use for compilers that the cache cannot run directly."""
        self.in_place_of: dict[Path, Path] = {}
        """By the compiler of a toolkit that the build is not to use, its own."""
        self.other_compilers: dict[Path, tuple[str, str]] = {}
        """The machine's GPU compilers that are not in the key, each with its name and version."""

    def review(self, argv: list[str], cwd: Path, variables: Mapping[str, str]) -> Call:
        argv, unset = with_variables(argv, variables, ",".join(self._rules.archs.names))
        for alias, folder in self._rules.aliases.items():
            argv = without_alias(argv, alias, folder)
        changed: dict[str, str] = {}
        if (toolkit := self._rules.toolkit) and (program := (cwd / argv[0]).resolve()) not in self.other_compilers:
            argv = [str(self.in_place_of.get(program, argv[0])), *argv[1:]]
            argv, changed = toolkit.in_call(argv, cwd), toolkit.in_variables(variables, cwd)
        call = self._decide(argv, cwd, {**variables, **changed})
        call.unset, call.variables = unset, changed
        return call

    def _decide(self, argv: list[str], cwd: Path, variables: Mapping[str, str]) -> Call:
        whole = list(with_option_files(argv, cwd))
        line = " ".join(whole)
        if native := bool(_NATIVE.search(line)):
            self.used.add(NATIVE_CPU)
        if any(map(_QUERY_FLAG.fullmatch, argv[1:])):
            return Call(argv, waits=False)

        for headers, standard in self._rules.standards.items():
            if headers in line and (raised := at_least(whole, standard)) != whole:
                argv, whole, self.raised_to = raised, raised, standard
        is_test = any(map(_CONFIGURE_TEST.fullmatch, argv[1:]))
        call = self._with_asked_archs(Call(argv), whole, cwd, is_test=is_test)
        if not _FROM_STDIN.isdisjoint(argv):
            return Call(call.argv, waits=False)
        if is_test:
            if is_nvcc(argv) and self._gpus.exists() and any(word.endswith(".cu") for word in argv):
                call.argv = [*call.argv, "--pre-include", str(self._gpus)]
            call.waits = False
            return call

        self.observed.cxx11_abis.update(value == "1" for value in re.findall(r"_USE_CXX11_ABI=(\d)", line)[-1:])
        call.keep = self._observe(whole, cwd)
        outputs = (word for flag, word in pairwise(whole) if flag == "-o")
        call.subject = next((word for word in whole if word.endswith(_SOURCES)), next(outputs, ""))
        secret = any(secret in line for secret in self._rules.secrets)
        compiles = not _COMPILES.isdisjoint(whole) and not self._writes_to_guarded(whole, cwd)
        hidden = (
            native or secret or _OTHER_OUTPUT.search(line) or ("SOURCE_DATE_EPOCH" in variables and self._uses_clock)
        )
        if compiles and not (hidden or self._has_hidden_input(whole, cwd) or _precompiled(whole, cwd, variables)):
            self._prepare_for_cache(call, whole, cwd)
        return call

    @functools.cached_property
    def _uses_clock(self) -> bool:
        """sccache hides SOURCE_DATE_EPOCH from the compiler."""
        return not subprocess.run(["grep", "-rqsE", CLOCK_MACRO.pattern, *self._sources]).returncode

    def _with_asked_archs(self, call: Call, whole: Sequence[str], cwd: Path, *, is_test: bool) -> Call:
        spelt_out = list(with_option_files(call.argv, cwd, holding=is_arch_flag))
        asks_for_native = any(map(_NATIVE_GPU.fullmatch, spelt_out))
        enforced, named = enforce(spelt_out, self._rules.native if asks_for_native else self._rules.archs, whole=whole)
        if enforced == spelt_out:
            return call
        source = next((word for word in whole if word.endswith(_SOURCES)), "")
        if not is_test:
            self.replaced = Archs([*self.replaced, *named])
            self.cannot_fall_back |= not (_FROM_STDIN | _KEEPS_FILES).isdisjoint(whole)
            call.label = os.path.basename(source)
        # A link for the project's archs would find no code in our objects, and succeed without their kernels.
        call.argv, call.as_written = enforced, call.argv if source and not asks_for_native else ()
        return call

    def _observe(self, argv: Sequence[str], cwd: Path) -> tuple[Path, Path] | None:
        """Note what a call makes of a GPU source. Return the output and a place for its copy, if it is bare code."""
        if is_nvcc(argv):
            nvcc = read_call(argv)
            sources, output, is_bare = nvcc.sources, nvcc.output, nvcc.product in ("cubin", "ptx", "fatbin")
        elif any(map(_HIP.search, argv)):
            sources = [word for word in argv if word.endswith(_SOURCES)]
            output = next((word for flag, word in pairwise(argv) if flag == "-o"), "")
            is_bare = not _HIP_DEVICE_ONLY.isdisjoint(argv)
        else:
            return None
        if not (sources and output) or cwd == self._images.parent:  # the trial is no part of the build
            return None
        if other := self.other_compilers.get((cwd / argv[0]).resolve()):
            self.observed.other_compilers.add(other)
        if not is_bare:
            self.observed.objects.append(cwd / output)
            return None
        self._images.mkdir(exist_ok=True)
        copy = self._images / f"{len(self.observed.images)}{'.ptx' if {'-ptx', '--ptx'}.intersection(argv) else ''}"
        self.observed.images[copy] = cwd / sources[0]
        return cwd / output, copy

    def _prepare_for_cache(self, call: Call, whole: Sequence[str], cwd: Path) -> None:
        argv = call.argv
        if os.path.basename(argv[0]) == "nvcc":
            if _SCCACHE_FAILS.search(" ".join(argv)):
                return
            argv = _UNKNOWN_TO_SCCACHE.sub(r"\1=", "\0".join(argv)).split("\0")
        elif "-MMD" in argv:  # the direct cache needs the system's headers in the list too
            argv = ["-MD" if word == "-MMD" else word for word in argv]
        call.whole = list(with_option_files(argv, cwd))
        call.may_be_hip = any(map(_HIP.search, whole))
        if call.may_be_hip:
            # clang puts a symbol named after the file into each HIP object. The cache's key has no name, so two files
            # of equal text would get one object, and the link would fail. This flag is in the key, and changes no code.
            names = (word for flag, word in pairwise(whole) if flag == "-o" or word.endswith(_SOURCES))
            argv = [*argv, f"-frandom-seed={text_digest(*(ascii(cwd / name) for name in names))[:16]}"]
        if self.when_cached and (stand_in := self.when_cached.get((cwd / argv[0]).resolve())):
            argv = [str(stand_in), *argv[1:]]
        call.argv, call.cacheable = argv, True

    def _writes_to_guarded(self, argv: Sequence[str], cwd: Path) -> bool:
        """sccache's server is not confined, so it must not be the one to write there."""
        outputs = (Path(os.path.realpath(cwd / word)) for flag, word in pairwise(argv) if flag in ("-o", "-MF"))
        return any(any(map(path.is_relative_to, self._guarded)) for path in outputs if self._tree not in path.parents)

    def _has_hidden_input(self, argv: Sequence[str], cwd: Path) -> bool:
        """Tell whether the compiler reads a file that the cache's key leaves out."""
        for before, word in pairwise(argv):
            if _READS_PROFILE.search(word):
                return True
            if any(flag.fullmatch(before) or flag.match(word) for flag in (_NOT_A_HIDDEN_INPUT, _HOST_COMPILER)):
                continue
            if before == "-B" or (word.startswith("-B") and word != "-B"):
                folder = cwd / word.removeprefix("-B")
                if os.path.exists(folder / "specs") or folder.is_relative_to(self._tree):
                    return True
            elif word.startswith("-"):
                values = re.split("[=,]", word)[1:]
                if any(os.path.isfile(cwd / value) for value in values):
                    return True
            elif word.endswith(_SOURCES):
                with suppress(OSError):
                    if _EMBEDS.search((cwd / word).read_bytes()):
                        return True
        return False


def _precompiled(argv: Sequence[str], cwd: Path, variables: Mapping[str, str]) -> bool:
    """Tell whether a compile may make a precompiled header from its input, or read one.

    gcc reads NAME.gch in place of NAME, while the cache's key holds the text of NAME. Only the source itself or the
    command line can include one.
    """
    sources = [
        cwd / word for before, word in pairwise(argv) if word[:1] != "-" and not _TAKES_A_VALUE.fullmatch(before)
    ]
    if any(source.suffix in _HEADERS for source in sources):
        return True
    names = {name for source in sources for name in names_in_directives(str(source))}
    names.update(re.findall(r"\0-include[\0=]?([^\0]+)", "\0".join(argv)))
    named = {*(source.parent for source in sources), *(cwd / word for word in possible_folders(argv, variables))}
    folders = filter(os.path.isdir, named)
    return any(os.path.exists(os.path.join(folder, f"{name}.gch")) for folder in folders for name in names)
