"""Gather a compiler's flags from its arguments, option files and variables, and read the folders that they name."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .arch_flags import HIP_ARCH_FLAG
from .nvcc_call import is_nvcc

RUN_PATH = r"(?:(?<=-rpath[=,\0])|(?<=-rpath\0-Wl,)|(?<=-rpath\0-Xlinker[=\0]))(?!-)[^,\0]*"
HEADER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
FLAG_VARIABLES = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "HIPCC_LINK_FLAGS_APPEND",
)
HIP_DEFAULT = "HCC_AMDGPU_TARGET"

_OPTION_FILE_FLAGS = ("--options-file", "-optf")
_MAX_NESTING = 15  # as in nvcc


def with_variables(argv: Sequence[str], variables: Mapping[str, str], hip_default: str) -> tuple[list[str], list[str]]:
    """Return the call with the flags of its variables as arguments, and the variables that must then be unset.

    `hip_default` is the arch list that the build was given for hipcc, which needs no flags.
    """
    before, after, compile_flags, link_flags = (_split(variables.get(name, "")) for name in FLAG_VARIABLES)
    if is_nvcc(argv):
        start = 1 if argv[0].endswith("nvcc") else 2
        whole = [*argv[:start], *before, *argv[start:], *after]
    elif os.path.basename(argv[0]) == "hipcc":
        added = [*compile_flags, *([] if {"-c", "-E", "-M"}.intersection(argv) else link_flags)]
        default = variables.get(HIP_DEFAULT, "")
        # hipcc adds its default unless the arguments themselves name an arch.
        if not any(map(HIP_ARCH_FLAG.match, argv)) and (default != hip_default or any(map(HIP_ARCH_FLAG.match, added))):
            added += (f"--offload-arch={name}" for name in default.split(",") if name)
        whole = [*argv, *added]
    else:
        return list(argv), []
    return whole, [name for name in FLAG_VARIABLES if variables.get(name)]


def with_option_files(
    argv: Sequence[str], cwd: Path, *, holding: Callable[[str], bool] = bool, depth: int = 0
) -> Iterator[str]:
    """Expand the option files in a command line, but only those with a word for which `holding` is true."""
    words = iter(argv)
    for word in words:
        flag, sign, value = word.partition("=")
        given, files = [word], []
        if flag in _OPTION_FILE_FLAGS:
            given += [] if sign else [value := next(words, "")]
            files = value.split(",")
        elif word.startswith("@"):
            files = [word[1:]]
        if files and depth < _MAX_NESTING:
            with suppress(OSError, ValueError):  # the compiler says what is wrong with the file
                text = [word for name in files for word in shlex.split(os.fsdecode((cwd / name).read_bytes()))]
                inner = list(with_option_files(text, cwd, depth=depth + 1))
                given = inner if any(map(holding, inner)) else given
        yield from given


def possible_folders(argv: Sequence[str], env: Mapping[str, str]) -> Iterator[str]:
    """Yield more than the folders to search, whichever way their flags are spelt. The rest do not exist."""
    yield ""
    for word in argv[1:]:
        for part in {word, *re.split(r"[=,]", word), *re.split(r"[=,\s]", word)}:
            yield re.sub(r"^-(I|isystem|iquote|idirafter)", "", part.strip("\"'")).strip("\"'")
    for name in HEADER_VARIABLES:
        yield from env.get(name, "").split(":")


def _split(flags: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(flags)
    return flags.split()


def without_alias(argv: Sequence[str], alias: str, folder: str) -> list[str]:
    """Write `folder` wherever a call names it by an alias.

    A run path keeps what it had, after the folder: on install, CMake looks in the binary for the text that it passed.
    """

    def real(text: str) -> str:
        return re.sub(rf"{re.escape(alias)}(?![\w.-])", lambda _: folder, text)

    pieces = re.split(f"({RUN_PATH})", "\0".join(argv))  # every other piece is one
    pieces[::2] = map(real, pieces[::2])
    pieces[1::2] = (":".join([*(real(p) for p in path.split(":") if real(p) != p), path]) for path in pieces[1::2])
    return "".join(pieces).split("\0")
