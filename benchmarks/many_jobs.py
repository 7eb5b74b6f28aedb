"""Whether a serial setup.py gains from more jobs than this machine has cores. Its compiler sleeps, and so needs none.

There is no compile cache, since sccache runs only one step for each real core.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial

from .lab import Lab, Row, need

_EXTENSIONS, _FILES, _SLEEP_SECONDS = 4, 8, 2
_SETUP = f"""from setuptools import Extension, setup
extensions = [Extension(f"e{{e}}", [f"e{{e}}_{{f}}.c" for f in range({_FILES})]) for e in range({_EXTENSIONS})]
setup(name="sleepy", version="1", ext_modules=extensions)
"""


def run(lab: Lab) -> Iterator[Row]:
    lab.write("sleepy/setup.py", _SETUP)
    for name in (f"e{extension}_{file}" for extension in range(_EXTENSIONS) for file in range(_FILES)):
        lab.write(f"sleepy/{name}.c", f"int {name};\n")
    sleep = f'case " $* " in *" e"?_?".c "*) sleep {_SLEEP_SECONDS} ;; esac'
    compiler = lab.write("bin/gcc", f'#!/bin/sh\n{sleep}\nexec {need("gcc", "the system")} "$@"\n')
    compiler.chmod(0o755)
    lab.env |= {"BUILDKIT_CC": str(compiler), "BUILDKIT_CXX": need("g++", "the system"), "BUILDKIT_LAUNCHER": "none"}
    lab.seed_downloads()

    def build(jobs: int) -> None:
        lab.buildkit("wheel", "./sleepy", f"--jobs={jobs}", f"--python={sys.executable}", "--out=out")

    build(16)  # this provisions setuptools
    clean = partial(lab.remove, lab.cache / "store/sleepy", "out")
    many, two = lab.race(partial(build, 16), partial(build, 2), before=clean, repeats=1)
    work = f"{_EXTENSIONS * _FILES} files that sleep {_SLEEP_SECONDS} s, in {_EXTENSIONS} extensions, with `--jobs 16`"
    yield Row(work, "`--jobs 2`", many, two)
