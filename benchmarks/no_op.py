"""Commands with nothing to do, against the same for one pinned package."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator
from functools import partial

from .lab import Lab, Row

_PROJECTS = {
    "bitarray": "3.13.0",
    "crcmod": "1.7",
    "lru-dict": "1.4.1",
    "markupsafe": "3.0.4",
    "simplejson": "4.3.0",
    "ujson": "6.1.0",
    "wrapt": "2.5.2",
    "xxhash": "4.1.0",
}
_PINNED = """packages = ["one"]
prefix = "prefix"
[recipes.one]
version = "1.0"
url = "{url}"
sha256 = "{sha256}"
build = "make"
"""


def run(lab: Lab) -> Iterator[Row]:
    lab.write("one/Makefile", "all:\ninstall:\n\ttouch $(PREFIX)/one\n")
    lab.run("tar", "-czf", archive := lab.folder / "one.tar.gz", "one")
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    project = lab.write("pinned/buildkit.toml", _PINNED.format(url=archive.as_uri(), sha256=digest)).parent
    lab.seed_downloads()
    lab.env["BUILDKIT_CUDA_HOME"] = str(lab.toolkit("13.0"))

    def install(name: str, specs: list[str]) -> partial[str]:
        lab.run(sys.executable, "-m", "venv", "--without-pip", name)
        return partial(lab.buildkit, "install", *specs, f"--python=./{name}", f"--prefix={name}-prefix")

    sides = (
        partial(lab.buildkit, "install", cwd=project),
        install("exact", [f"pypi:{name}=={version}" for name, version in _PROJECTS.items()]),
        install("newest", [f"pypi:{name}" for name in _PROJECTS]),
        partial(lab.buildkit, "shell", "--arch=9.0", "--python=./exact", "--", "true"),
    )
    lab.race(*sides, repeats=2)
    one, exact, newest, shell = lab.race(*sides, repeats=3 * lab.repeats)
    against = "a no-op for one pinned package"
    yield Row("A no-op for eight `pypi:NAME==V`", against, exact, one, reach=2)
    yield Row("The same without versions, which asks the index", against, newest, one)
    yield Row("`shell -- true`", against, shell, one, reach=2)
