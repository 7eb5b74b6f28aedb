"""Give a build its own toolkit's headers and libraries where it names a fixed place, such as /usr/local/cuda."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ..model.target import Toolkit
from .command_line import HEADER_VARIABLES, RUN_PATH, with_option_files

INCLUDES_FIXED_PATH = r'include[[:space:]]*[<"]/(usr/local|opt)/cuda'
"""For grep. A compile cache's server would read such a header without the build's mounts."""

_PATH = re.compile(r"(?:(?<![\w./+-])|(?<=-[IL])|(?<=-isystem))[\w./][\w./+-]*")
_MACRO_OR_RUN_PATH = re.compile(rf"((?<![^\0])-D\0?[^\0]*|{RUN_PATH})")
_FIXED = re.compile(
    r"(/(?:usr/local|opt)/(cuda|rocm)(?:-[\d.]+)?)/+(?:bin/\.\./)?(?:targets/[\w-]+/)?(include|lib|lib64|nvvm)(/.*)?"
)


class ToolkitFolders(msgspec.Struct, frozen=True):
    gpu: str
    own: Mapping[str, str]
    """By a folder's usual name, where the build's toolkit has it."""
    allowed: Sequence[str]
    """The real paths of that toolkit and of the externals, which are in the key."""

    def in_call(self, argv: Sequence[str], cwd: Path) -> list[str]:
        """Macros and run paths stay as they are, since they outlast the build."""
        program, *words = argv
        words = list(with_option_files(words, cwd, holding=lambda word: self.in_text(word, cwd) != word))
        pieces = _MACRO_OR_RUN_PATH.split("\0".join(["", *words]))  # every other piece is one
        pieces[::2] = (self.in_text(piece, cwd) for piece in pieces[::2])
        return [program, *"".join(pieces).split("\0")[1:]]

    def in_variables(self, env: Mapping[str, str], cwd: Path) -> dict[str, str]:
        """Return the search paths that must change."""
        paths = {name: self.in_text(env[name], cwd) for name in (*HEADER_VARIABLES, "LIBRARY_PATH") if name in env}
        return {name: path for name, path in paths.items() if path != env[name]}

    def in_text(self, text: str, cwd: Path | None = None) -> str:
        """With `cwd`, a path also counts if it leads there."""

        def corrected(path: re.Match[str]) -> str:
            fixed = _FIXED.fullmatch(path[0]) or (cwd and _FIXED.fullmatch(os.path.realpath(cwd / path[0])))
            if not fixed or fixed[2] != self.gpu or self._is_allowed(fixed[1]):
                return path[0]
            return f"{self.own[fixed[3]]}{fixed[4] or ''}"

        return _PATH.sub(corrected, text)

    def stand_ins(self, other: Toolkit) -> dict[str, str]:
        """Return what to mount over another CUDA toolkit, for all that reach it with no flag for us to correct.

        Its shared libraries stay, since programs may need them to run. The proof finds a link to one.
        """
        places = (other.include, other.lib / "libcudart_static.a") if other.gpu == "cuda" else ()
        ours = {os.path.realpath(place): self.in_text(str(place)) for place in places if place.exists()}
        return {real: own for real, own in ours.items() if os.path.exists(own) and os.path.realpath(own) != real}

    def _is_allowed(self, place: str) -> bool:
        return any(Path(root).is_relative_to(os.path.realpath(place)) for root in self.allowed)
