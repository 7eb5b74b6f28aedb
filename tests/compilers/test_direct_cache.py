"""The direct cache skips the preprocessor, and gives what an uncached compile gives."""

import random
import shutil
import subprocess
import time
from concurrent.futures import wait
from contextlib import contextmanager

import pytest

from buildkit.model.arch import Archs
from buildkit.model.plan import Target
from buildkit.toolchain.assembled import Toolchain
from buildkit.toolchain.cuda import Cuda
from tests.support.lean import LEAN_HEADERS

MAIN = """#include "a.h"
#include <sub/b.h>
#define NAME(x) #x
#define HEADER(x) NAME(x.h)
#include HEADER(c)
#if __has_include(<d.h>)
int has_d;
#endif
"""
FOLDERS = ("", "first/", "second/", "path/", "last/", "last/sub/")
NAMES = ("a.h", "sub/b.h", "c.h", "d.h", "e.h")


@pytest.fixture
def compiling(bench):
    @contextmanager
    def start(toolkit=None):
        with bench.building(launcher="sccache") as runner:
            runner.set_up(Toolchain(bench.compiler, toolkit, Archs(), bench.root / "home"), bench.env)
            direct = bench.last.cache.direct

            def compile_(*argv, **env):
                """Tell whether it was a hit."""
                time.sleep(0.02)  # a file that changed in the same tick of the clock is not trusted
                before = direct.hits
                bench.run(runner, runner.launcher, *argv, **env)
                while any(direct.run.glob("*.args")):  # the limiter has yet to hand the result to the writer
                    time.sleep(0.002)
                wait(direct._writes)
                return direct.hits > before

            yield compile_

    return start


@pytest.mark.parametrize("depfile", [[], ["-MD", "-MF", "main.d"], ["-MMD", "-MF", "main.d"]], ids=["", "MD", "MMD"])
def test_after_any_change_of_headers_the_object_is_that_of_an_uncached_compile(bench, compiling, depfile):
    chance, tree, hits = random.Random(len(depfile) and len(depfile[0])), bench.root / "tiny", 0
    bench.write("tiny/main.c", MAIN)
    for number, name in enumerate(("a.h", "c.h", "e.h")):
        bench.write(f"tiny/last/{name}", f"int last{number};\n")
    bench.write("tiny/last/sub/b.h", '#include "e.h"\n')
    argv = [bench.compiler.cc, "-Ifirst", "-I", "second", "-isystem", "last", "-c", "main.c"]
    with compiling() as compile_:
        env = {"CPATH": "path"}
        for step in range(40):
            path, action = tree / (chance.choice(FOLDERS[:4]) + chance.choice(NAMES)), chance.randrange(6)
            if action == 0:
                bench.write(path, f"int variable{step};\n")
            elif action == 1:
                for written in [file for file in tree.rglob("*.h") if "last" not in file.parts][:1]:
                    written.unlink()
            elif action == 2:
                bench.write(f"tiny/{chance.choice(FOLDERS[4:])}e.h", f"int variable{step};\n")
            elif action == 3 and step % 3 == 0:
                env = {"CPATH": chance.choice(["path", "second:path", "first"])}
            hits += compile_(*argv, *depfile, "-o", "main.o", **env)
            subprocess.run([*argv, "-o", "plain.o"], cwd=tree, env=bench.env | env, check=True)
            assert (tree / "main.o").read_bytes() == (tree / "plain.o").read_bytes(), step
    assert hits > 5


def test_a_hit_brings_back_the_warnings_and_the_dependency_file(bench, compiling):
    bench.write("tiny/my header.h", "#warning mind this\n")
    bench.write("tiny/a.c", '#include "my header.h"\n')
    for expected in (False, True):
        (bench.root / "tiny/a.d").unlink(missing_ok=True)
        with compiling() as compile_:
            assert compile_(bench.compiler.cc, "-MD", "-MF", "a.d", "-c", "a.c", "-o", "a.o") == expected
        assert "mind this" in (bench.root / "tiny.log").read_text()
        assert "my\\ header.h" in (bench.root / "tiny/a.d").read_text()


@pytest.mark.parametrize(("source", "flags"), [("const char *t = __TIME__;", []), ("int a;", ["-gsplit-dwarf", "-g"])])
def test_a_call_that_files_do_not_decide_or_that_writes_more_is_never_a_hit(bench, compiling, source, flags):
    bench.write("tiny/a.c", source)
    with compiling() as compile_:
        assert not any(compile_(bench.compiler.cc, *flags, "-c", "a.c", "-o", "a.o") for _ in range(2))


def test_the_headers_of_each_of_nvccs_passes_count(bench, compiling, cuda):
    bench.write("tiny/k.cu", '#ifdef __CUDA_ARCH__\n#include "device.h"\n#else\n#include "host.h"\n#endif\n')
    bench.write("tiny/device.h", "")
    bench.write("tiny/host.h", "")
    argv = (cuda.compiler, "-ccbin", bench.compiler.cxx, "-arch=sm_80", "-c", "k.cu", "-o", "k.o")
    with compiling(cuda) as compile_:
        assert [compile_(*argv, **LEAN_HEADERS) for _ in range(2)] == [False, True]
        for header in ("device.h", "host.h"):
            bench.write(f"tiny/{header}", "static int changed;\n")
            assert not compile_(*argv, **LEAN_HEADERS)


def test_a_toolkit_that_is_assembled_again_hits_unless_its_nvcc_differs(bench, compiling, cuda):
    bench.write("tiny/k.cu", "int k;\n")
    target = Target(
        gpu="cuda",
        version=cuda.version,
        archs=Archs(),
        toolkit=cuda,
        version_from="",
        archs_from="",
        default_archs=False,
    )
    view, hits = bench.root / "view", []
    for appended in (b"", b"", b"another nvcc"):
        shutil.rmtree(view, ignore_errors=True)
        toolkit = Cuda().assemble(target, [], view, {"include/spare.h": bench.root / "tiny/k.cu"})
        with toolkit.compiler.open("ab") as nvcc:
            nvcc.write(appended)
        argv = (toolkit.compiler, "-ccbin", bench.compiler.cxx, "-arch=sm_80", "-c", "k.cu", "-o", "k.o")
        with compiling(toolkit) as compile_:
            hits.append(compile_(*argv, **LEAN_HEADERS))
    assert hits == [False, True, False]
