"""Make the root folder of another Debian, from the machine's own mirror, and run commands in it.

    python -m tools.debian_root make DIR sid hipcc libhipblas-dev libhipsparse-dev g++ make git
    python -m tools.debian_root run DIR -- buildkit install magma --arch gfx942

It needs root, mmdebstrap and bubblewrap. A command sees this checkout, its Python, the working folder and /tmp.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

ROCM_PACKAGES = ("hipcc", "libhipblas-dev", "libhipsparse-dev", "g++", "make", "git")
_OF_THE_MACHINE = ("/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs", "/etc/pip.conf", "/sys")


def make_root(root: Path, suite: str, packages: Sequence[str], *, cpu: str = "") -> None:
    """For another `cpu`, such as arm64, the packages are only unpacked. `experimental` is laid over sid."""
    if (root / ".complete").exists():
        return
    indexes = subprocess.run(["apt-get", "update", "--print-uris"], capture_output=True, text=True, check=True).stdout
    mirror = next(url for url in re.findall(r"(?m)^'(\S+?)/dists/", indexes) if url.endswith("debian"))
    kind = ["--variant=extract", f"--architectures={cpu}"] if cpu else ["--variant=apt"]
    expired = '--aptopt=Acquire::Check-Valid-Until "false"'  # a mirror's copy of sid may be weeks old
    options = ["--quiet", *kind, expired, f"--include={','.join(packages)}"]
    suites = ["sid", suite] if suite == "experimental" else [suite]
    options += [f'--aptopt=APT::Default-Release "{suite}"'] if len(suites) > 1 else []
    sources = (f"deb {mirror} {name} main" for name in suites)
    subprocess.run(["mmdebstrap", *options, suites[0], root, *sources], check=True)
    (root / ".complete").touch()


def command_in(root: Path, shared: Iterable[Path | str]) -> list[str]:
    """Return the words that go before a command."""
    argv = ["bwrap", "--bind", str(root), "/", "--dev", "/dev", "--proc", "/proc", "--die-with-parent"]
    argv += (word for path in _OF_THE_MACHINE for word in ("--ro-bind-try", path, path))
    return [*argv, *(word for path in map(str, shared) for word in ("--bind", path, path)), "--"]


def main(verb: str, root: str, *rest: str) -> None:
    if verb == "make":
        make_root(Path(root).absolute(), rest[0], rest[1:])
        return
    shared = [Path(__file__).parents[1], Path(sys.prefix), Path(sys.base_prefix), Path.cwd(), Path("/tmp")]
    os.environ["PATH"] = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"
    os.execvp("bwrap", [*command_in(Path(root).absolute(), shared), *rest[rest[0] == "--" :]])


if __name__ == "__main__":
    if len(sys.argv) < 4 or sys.argv[1] not in ("make", "run"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
