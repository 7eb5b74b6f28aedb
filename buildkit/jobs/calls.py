"""Judge each compiler call of one package: how it is to run, whether it may be cached, and what it depends on."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import msgspec

from ..model.arch import Archs
from ..model.digests import text_digest
from ..toolchain.arch_flags import enforce
from ..toolchain.cxx_standard import at_least
from ..toolchain.installed import NATIVE_CPU
from .rules import Rules

EMBEDS = r'incbin|\.include[[:space:]]+\\?"'
"""For grep: the assembler's directives that read a file, which no compile cache notices."""

_EMBEDS = re.compile(EMBEDS.replace("[[:space:]]", r"\s").encode(), re.IGNORECASE)
_PROBE = re.compile(
    r"--version|-V|--help|-Wa,--help|--?(print|list)-.*|conftest\..*|.*(/meson-private/|CompilerId\.).*"
)
_COMPILES = {"-c", "-dc", "-dw", "--compile", "--device-c", "-cubin", "--cubin", "-ptx", "--ptx", "-fatbin", "--fatbin"}
_SOURCES = (".c", ".C", ".s", ".S", ".cc", ".cpp", ".cxx", ".cu", ".hip")
_HIP = re.compile(r"(^|/|^-x)hip(cc)?$|^--offload-arch=")
_NATIVE = re.compile(r"-m(arch|cpu|tune)=native|-xHost")
_OPTION_FILE_FLAGS = ("--options-file", "-optf")
# What the preprocessor reads is in the cache's key, and what the compiler writes is no input.
_HARMLESS = re.compile(r"-[DUILo]|-M[FTQ]|-i(nclude|macros|system|quote)|--(pre-include|output-file|dependency-)|-Wp,")
_HOST_COMPILER = re.compile(r"-ccbin|--compiler-bindir")
# sccache takes the value of these for a second input, and then caches nothing, unless the two are one word.
_UNKNOWN_TO_SCCACHE = re.compile(
    r"(\0--?(?:diag-(?:suppress|warn|error)|ftemplate-[a-z-]+|compress-mode|split-compile|Xcudafe|Xcicc|Xfatbin))\0"
)
_READS_PROFILE = re.compile(r"-f(profile-(\w+-)?use|auto-profile|branch-probabilities|plugin|pass-plugin)|--?specs")


class Call(msgspec.Struct, frozen=True):
    argv: list[str]
    cacheable: bool = False
    waits: bool = True
    """It is real work, which waits for a core."""
    may_be_hip: bool = False


class CompilerCalls:
    def __init__(self, tree: Path, rules: Rules, *, guarded: Sequence[Path]) -> None:
        self._guarded = guarded
        self._tree = tree
        self._rules = rules
        self.raised_to = 0
        """The C++ standard that some calls were raised to."""
        self.used: set[str] = set()
        """The key inputs that the calls so far have brought in."""
        self.replaced = Archs()
        """The archs named by the calls whose list was changed."""
        self.when_cached: dict[Path, Path] = {}
        """Compilers that the cache understands only through a stand-in."""

    def review(self, argv: list[str], cwd: Path) -> Call:
        for alias, folder in self._rules.aliases.items():
            argv = [re.sub(rf"{re.escape(alias)}(?![\w.-])", folder.replace("\\", "\\\\"), word) for word in argv]
        whole = list(_with_option_files(argv, cwd))
        line = " ".join(whole)
        if native := bool(_NATIVE.search(line)):
            self.used.add(NATIVE_CPU)
        if any(map(_PROBE.fullmatch, argv[1:])):
            return Call(argv, waits=False)
        for headers, standard in self._rules.standards.items():
            if headers in line and (raised := at_least(whole, standard)) != whole:
                argv, whole, self.raised_to = raised, raised, standard
        enforced, named = enforce(whole, self._rules.archs)
        if named:
            self.replaced = Archs([*self.replaced, *named])
        if enforced != whole:
            argv = enforced if named or whole == argv else [*argv, *enforced[len(whole) :]]
        if not {"-", "/dev/stdin"}.isdisjoint(argv):  # could not be read a second time
            return Call(argv, waits=False)
        secret = any(secret in line for secret in self._rules.secrets)
        compiles = not _COMPILES.isdisjoint(whole) and not self._writes_to_guarded(whole, cwd)
        cacheable = compiles and not (native or secret or self._has_hidden_input(whole, cwd))
        if cacheable and os.path.basename(argv[0]) == "nvcc":
            argv = _UNKNOWN_TO_SCCACHE.sub(r"\1=", "\0".join(argv)).split("\0")
        if may_be_hip := cacheable and any(map(_HIP.search, whole)):
            # clang puts a symbol named after the file into each HIP object. The cache's key has no name, so two files
            # of equal text would get one object, and the link would fail. This flag is in the key, and changes no code.
            names = (word for flag, word in pairwise(whole) if flag == "-o" or word.endswith(_SOURCES))
            argv = [*argv, f"-frandom-seed={text_digest(*(ascii(cwd / name) for name in names))[:16]}"]
        if cacheable and self.when_cached and (stand_in := self.when_cached.get((cwd / argv[0]).resolve())):
            argv = [str(stand_in), *argv[1:]]
        return Call(argv, cacheable=cacheable, may_be_hip=may_be_hip)

    def _writes_to_guarded(self, argv: Sequence[str], cwd: Path) -> bool:
        """sccache's server is not confined, so it must not be the one to write there."""
        outputs = (Path(os.path.realpath(cwd / word)) for flag, word in pairwise(argv) if flag in ("-o", "-MF"))
        return any(any(map(path.is_relative_to, self._guarded)) for path in outputs if self._tree not in path.parents)

    def _has_hidden_input(self, argv: Sequence[str], cwd: Path) -> bool:
        """Tell whether the compiler reads a file that the cache's key leaves out."""
        for before, word in pairwise(argv):
            if _READS_PROFILE.search(word):
                return True
            if any(flag.fullmatch(before) or flag.match(word) for flag in (_HARMLESS, _HOST_COMPILER)):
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


def _with_option_files(argv: Sequence[str], cwd: Path) -> Iterator[str]:
    """Yield a command line with the words of its response files in their place."""
    words = iter(argv)
    for word in words:
        flag, sign, value = word.partition("=")
        given = [word]
        if flag in _OPTION_FILE_FLAGS:
            given += [] if sign else [value := next(words, "")]
        elif word.startswith("@"):
            value = word[1:]
        else:
            yield word
            continue
        with suppress(OSError, ValueError):
            given = shlex.split(os.fsdecode((cwd / value).read_bytes()))
        yield from given
