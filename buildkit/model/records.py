"""What buildkit stores about a built package. These formats outlive releases: add only fields that have defaults."""

from __future__ import annotations

from typing import Literal

import msgspec

from .pins import OptionValue

PREFIX_PLACEHOLDER = "@BUILDKIT_PREFIX@"
"""Stands for the prefix in the stored copy of a file that is rewritten on install."""


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One file, symbolic link or empty folder, by its path under the prefix."""

    path: str
    kind: Literal["file", "link", "dir"] = "file"
    sha256: str = ""
    size: int = 0
    executable: bool = False
    target: str = ""
    relocate: bool = False
    private: bool = False
    """The build left it unreadable to group and others, and so it stays."""

    @property
    def mode(self) -> int:
        """The permission bits of a file, wherever it is written."""
        return (0o755 if self.executable else 0o644) & (0o700 if self.private else 0o777)


class Package(msgspec.Struct, frozen=True, kw_only=True):
    """What was built, from what, and what the proof found."""

    name: str
    version: str
    key: str
    inputs: dict[str, str]
    """Everything that shapes the output. The key is its sha256."""
    archs: list[str] = []
    """Those asked for, where they shape the output."""
    found_archs: list[str] = []
    """Those that the proof read in the files."""
    unproven: list[str] = []
    """What the proof could not check."""
    unproven_archs: list[str] = []
    """Those asked for that the proof could not find kernels for."""
    notes: list[str] = []
    """The proof's remarks."""
    needs: list[str] = []
    """Globs of the libraries that only the machine which runs it has."""
    network: bool | None = None
    """Whether its build could use the network. Older records do not say."""
    gpu: str = ""
    toolkit: str = ""
    """The CUDA or ROCm release, as in `12.8`."""
    options: dict[str, OptionValue] = {}
    requires: list[str] = []
    """Its run-time requirements, as in `nccl>=2.27`."""
    source: str = ""
    """The name of the source that was used."""
    env: dict[str, str] = {}
    wheels: list[str] = []
    """The paths of its wheels."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """An artifact in the store or on a remote."""

    schema: int = 1
    package: Package
    entries: list[Entry]


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """What holds for a package in one prefix only."""

    requested: bool = True
    """The user named it. Otherwise it leaves with the last package that requires it."""
    outside: dict[str, str] = {}
    """The folders outside the prefix that it relies on: `cuda` or `rocm`, and each external by name."""
    pythons: list[str] = []
    """The interpreters that were handed its wheels."""
