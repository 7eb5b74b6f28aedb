"""Turn the option `kernels` into NCCL's ONLY_FUNCS.

NCCL takes a regular expression, passes it through a shell, and builds an empty library if nothing matches. So each
word is checked here against the names in its src/device/generate.py.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_OPERATIONS = ("Sum", "Prod", "MinMax", "PreMulSum", "SumPostDiv")
_TYPES = ("i8", "u8", "i32", "u32", "i64", "u64", "f16", "f32", "f64", "bf16", "f8e4m3", "f8e5m2")
_PROTOCOLS = ("LL", "LL128", "SIMPLE")
_SCATTERING = ("RING", "COLLNET_DIRECT", "NVLS", "PAT")
_REDUCING = ("TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE")
_WORDS_AFTER: dict[str, Sequence[Sequence[str]]] = {
    "SendRecv": (),
    "AllGather": (_SCATTERING, _PROTOCOLS),
    "AllGatherV": (("RING",), _PROTOCOLS),
    "Broadcast": (("RING",), _PROTOCOLS),
    "AllReduce": (_OPERATIONS, _TYPES, _REDUCING, _PROTOCOLS),
    "Reduce": (_OPERATIONS, _TYPES, ("RING",), _PROTOCOLS),
    "ReduceScatter": (_OPERATIONS, _TYPES, _SCATTERING, _PROTOCOLS),
}


def mistakes(entries: Sequence[str]) -> list[str]:
    """Say which entries name no kernel, and what may stand in the place of the wrong word."""
    return [
        f"nccl.kernels: cannot read {' '.join(words)!r}: {mistake}"
        for words in _split(entries)
        if (mistake := _mistake(words))
    ]


def pattern(entries: Sequence[str]) -> str:
    """Return the value of ONLY_FUNCS. An entry that stops early takes every kernel that starts with its words."""
    names = "|".join(" ".join(words) for words in _split(entries))
    return f"({names})( .+)?" if names else ""


def _split(entries: Sequence[str]) -> list[list[str]]:
    return [words for part in re.split(r"[,;|\n]", ",".join(entries)) if (words := part.split())]


def _mistake(words: Sequence[str]) -> str:
    collective = _find(words[0], _WORDS_AFTER)
    if not collective:
        return f"it must start with one of {', '.join(_WORDS_AFTER)}"
    places = _WORDS_AFTER[collective]
    if len(words) > len(places) + 1:
        return f"{collective} takes at most {len(places)} more words"
    for word, choices in zip(words[1:], places, strict=False):
        if word != "*" and not _find(word, choices):
            return f"in the place of {word!r} write * or one of {', '.join(choices)}"
    return ""


def _find(word: str, choices: Iterable[str]) -> str | None:
    return next((choice for choice in choices if choice.lower() == word.lower()), None)
