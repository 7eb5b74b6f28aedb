"""Versions as upstreams and users spell them.

PEP 440 reads `2.27.7-1` as a post-release and `0.11b` as a beta, which they are not. Here only the leading numbers
(and a `.postN`) order a version, so that a nightly `2.9.0.dev20250801+cu128` is 2.9.0.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

import msgspec

from .errors import Refused

_NUMBERS = re.compile(r"v?(\d{1,12}(?:\.\d{1,12})*)(?:\.post(\d{1,12}))?", re.IGNORECASE | re.ASCII)
_CLAUSE = re.compile(r"(===?|!=|~=|>=|<=|>|<|=|@)?\s*([A-Za-z0-9][\w.+*-]*)", re.ASCII)
NAME = re.compile(r"[a-z0-9][a-z0-9+-]{0,63}")


@functools.total_ordering
class Version:
    """A version that compares by its numbers and prints as it was written. A bare commit has no numbers."""

    def __init__(self, text: str) -> None:
        match = _NUMBERS.match(text)
        self.text = text
        self.numbers: tuple[int, ...] = ()
        if match:
            self.numbers = tuple(int(part) for part in [*match[1].split("."), match[2]] if part is not None)

    @property
    def major(self) -> int:
        return self.numbers[0]

    @property
    def series(self) -> str:
        """The first two numbers, as in `12.8`."""
        return ".".join(map(str, (*self.numbers, 0)[:2]))

    def matches(self, wanted: str, *, aliases: Sequence[str] = ()) -> bool:
        """Tell whether this version is in a range such as `>=2.27,<2.30`. A bare `12` or `==12` is any 12.x."""
        return all(self._satisfies(operator, bound, aliases) for operator, bound in parse_range(wanted))

    def _satisfies(self, operator: str, text: str, aliases: Sequence[str]) -> bool:
        if operator == "!=":
            return not self._satisfies("==", text, aliases)
        if operator == "==":
            if _plain(text) in map(_plain, (self.text, *aliases)):
                return True
            if not _NUMBERS.fullmatch(text):
                return False
        bound = Version(text).numbers
        if not self.numbers:
            return False
        # Compare only as many numbers as the bound has: 12.9.86 is `<=12.9` and is not `>12.9`.
        mine = (self.numbers + (0,) * len(bound))[: len(bound)]
        if operator == "~=":
            return mine >= bound and mine[:-1] == bound[:-1]
        return {"==": mine == bound, ">=": mine >= bound, "<=": mine <= bound, ">": mine > bound, "<": mine < bound}[
            operator
        ]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Version) and self.text == other.text

    def __lt__(self, other: Version) -> bool:
        return (self.numbers, self.text) < (other.numbers, other.text)

    def __hash__(self) -> int:
        return hash(self.text)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Version({self.text!r})"


def _plain(text: str) -> str:
    return text.lower().removeprefix("v")


@functools.lru_cache(maxsize=1024)
def parse_range(text: str) -> tuple[tuple[str, str], ...]:
    """Split a range into (operator, bound) pairs. An empty range admits everything."""
    clauses = []
    for part in filter(None, map(str.strip, text.split(","))):
        match = _CLAUSE.fullmatch(part)
        operator = match[1] if match and match[1] not in (None, "=", "===", "@") else "=="
        if not match or (operator not in ("==", "!=") and not Version(match[2]).numbers):
            raise Refused(f"cannot read the version range {text!r}", hints=["write it like ==2.29.7 or >=2.27,<2.30"])
        clauses.append((operator, match[2].removesuffix(".*")))
    return tuple(clauses)


def canonical_name(text: str) -> str:
    """Return the one spelling of a recipe's or an option's name."""
    return text.strip().lower().replace("_", "-")


class Requirement(msgspec.Struct, frozen=True):
    """A recipe's name and the versions that will do."""

    name: str
    versions: str = ""

    @classmethod
    def parse(cls, text: str) -> Requirement:
        match = re.fullmatch(r"([A-Za-z0-9][\w+-]*)\s*([=!~<>@].*)?", text.strip().strip("\"'"), re.ASCII)
        if not match or not NAME.fullmatch(canonical_name(match[1])):
            raise Refused(
                f"cannot read the package {text!r}", hints=["write it like nccl, nccl==2.29.7 or 'nccl>=2.27'"]
            )
        clauses = parse_range(match[2] or "")
        return cls(canonical_name(match[1]), ",".join(operator + bound for operator, bound in clauses))

    def __str__(self) -> str:
        return self.name + self.versions
