"""The sandbox, arch and cache rules for one package's commands."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ..model.arch import Archs
from .toolkit_folders import ToolkitFolders


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    label: str
    compiles: bool = True
    memory_per_job_mb: int
    archs: Archs = msgspec.field(default_factory=Archs)
    """The archs to enforce."""
    native: Archs = msgspec.field(default_factory=Archs)
    """What `native` means, even if none are enforced."""
    standards: Mapping[str, int] = {}
    """The oldest C++ standard for a call that names one of these folders of headers."""
    aliases: Mapping[str, str] = {}
    """Folder paths to rewrite in compiler calls."""
    toolkit: ToolkitFolders | None = None
    """What a call gets in place of the folders of any other toolkit."""
    network: bool = False
    secrets: Sequence[str] = ()
    cached: bool = True
    """Its compiles may go through the cache."""
    read_only: Sequence[Path] = ()
    """Read-only folders besides the prefix and the store."""
    writable: Sequence[Path] = ()
    """Writable folders besides its tree, even inside read-only ones."""
    compilers: str = ""
    """A digest of the inputs of object files that a compile cache cannot see."""
