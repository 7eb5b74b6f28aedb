"""The sets of versions that PyTorch's releases were built with. Each TOML file here is the stack of its name."""

from __future__ import annotations

from pathlib import Path

import msgspec

from buildkit import Stack, hookimpl


@hookimpl
def buildkit_stacks() -> list[Stack]:
    return [
        msgspec.structs.replace(msgspec.toml.decode(path.read_bytes(), type=Stack), name=path.stem)
        for path in sorted(Path(__file__).parent.glob("*.toml"))
    ]
