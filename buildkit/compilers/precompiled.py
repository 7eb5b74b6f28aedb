"""Tell whether a compile may read a precompiled header that differs from the header's text.

gcc reads NAME.gch in place of NAME, while a compile cache's key holds only what the preprocessor makes of NAME.
"""

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from .command_line import possible_folders
from .headers import names_in_directives


class PrecompiledHeaders:
    def __init__(self) -> None:
        self._as_their_text: set[str] = set()

    def note(self, argv: Sequence[str], cwd: Path) -> None:
        """Remember it if this call precompiles a header into the file beside it, and adds no other header."""
        for output in _values("-o", argv):
            if output.endswith(".gch"):
                header = os.path.realpath(cwd / output.removesuffix(".gch"))
                words, forced = (
                    {os.path.realpath(cwd / w) for w in some} for some in (argv, _values("-include", argv))
                )
                is_same = header in words and forced <= {header}
                (self._as_their_text.add if is_same else self._as_their_text.discard)(os.path.realpath(cwd / output))

    def may_differ(self, argv: Sequence[str], source: Path, cwd: Path, env: Mapping[str, str]) -> bool:
        """Only the source itself or the command line can include one."""
        names = {*_values("-include", argv), *names_in_directives(str(source))}
        folders = filter(os.path.isdir, {source.parent, *(cwd / folder for folder in possible_folders(argv, env))})
        found = filter(os.path.exists, (os.path.join(folder, f"{name}.gch") for folder in folders for name in names))
        return not self._as_their_text.issuperset(map(os.path.realpath, found))


def _values(flag: str, argv: Sequence[str]) -> list[str]:
    """The value may be the next word, or follow the flag in the same one."""
    values = [word for before, word in pairwise(argv) if before == flag]
    return values + [word.removeprefix(flag) for word in argv if word.startswith(flag) and word != flag]
