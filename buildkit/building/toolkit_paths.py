"""Remove build-time toolkit paths from installed text files.

After installation the toolkit may be in the prefix or anywhere on the machine. So in a CMake package each such path
becomes a variable, set by a find_path() at the top of the file. Other files, such as pkg-config's, cannot search.
"""

import os
import re
from functools import partial
from pathlib import Path

from ..compilers.toolkit_folders import ToolkitFolders
from ..model.target import Toolkit, cuda_target_name
from .stage import rewrite_text


def replace_fixed_paths(stage: Path, folders: ToolkitFolders) -> None:
    """Where the compiler got the build's toolkit in place of a fixed path, so do those who build with the package."""

    def corrected(path: Path, text: bytes) -> bytes:
        return os.fsencode(folders.in_text(os.fsdecode(text))) if path.suffix in (".cmake", ".pc") else text

    rewrite_text(stage, f"/{folders.gpu}", corrected)


def replace_toolkit_paths(stage: Path, toolkit: Toolkit, *, found: Toolkit | None) -> None:
    """`toolkit` is the build's. It is `found`, the machine's own, or else a view, which is gone after the build."""
    roots = [toolkit.root, *([found.root] if found else [])]
    spellings = {spelling for root in roots for spelling in (str(root), os.path.realpath(root))} - {"/usr"}
    hints = f'"{stage}" ${{CUDAToolkit_ROOT}} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda'
    hints += f" [==[{found.root}]==]" if found else ""
    per_cpu = f"targets/{cuda_target_name()}"
    for root in sorted(spellings, key=len, reverse=True):
        pattern = re.compile(rf"{re.escape(root)}/(?:bin/\.\./)?(?:{per_cpu}/)?(include|lib(?:64)?)\b([\w./+-]*)")
        rewrite_text(stage, f"{root}/", partial(_with_lookups, pattern, hints, per_cpu))
        if not (found and os.path.samefile(root, found.root)):
            rewrite_text(stage, f"{root}/", partial(_with_lasting_paths, pattern, toolkit.root, found))


def _with_lasting_paths(pattern: re.Pattern[str], view: Path, found: Toolkit | None, _: Path, text: bytes) -> bytes:
    """Name the machine's toolkit for what that has. The install turns the view's path into the prefix."""

    def lasting(match: re.Match[str]) -> str:
        kind = "include" if match[1] == "include" else "lib"
        if found and os.path.exists(path := f"{found.include if kind == 'include' else found.lib}{match[2]}"):
            return path
        return f"{view}/{kind}{match[2]}"

    return os.fsencode(pattern.sub(lasting, os.fsdecode(text)))


def _with_lookups(pattern: re.Pattern[str], hints: str, per_cpu: str, path: Path, text: bytes) -> bytes:
    folders: dict[str, str] = {}

    def variable(match: re.Match[str]) -> str:
        kind = "include" if match[1] == "include" else "lib"
        is_file = kind == "lib" and re.search(r"\.(so|a)\b", match[2])
        mark = match[2][1:] if is_file else "cuda_runtime.h" if kind == "include" else "libcudart_static.a"
        name = "BUILDKIT_CUDA_" + re.sub(r"\W", "_", mark)
        suffixes = f"{kind} {kind}64 {per_cpu}/{kind}".replace("include64 ", "")
        folders[name] = f"find_path({name} {mark} HINTS {hints} PATH_SUFFIXES {suffixes} REQUIRED)\n"
        return f"${{{name}}}{match[2]}"

    if path.suffix != ".cmake":
        return text
    changed = pattern.sub(variable, os.fsdecode(text))
    return os.fsencode("".join([*folders.values(), changed]))
