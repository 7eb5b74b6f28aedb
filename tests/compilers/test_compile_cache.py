"""The compile cache saves work, and is never the reason that a build fails."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time

import pytest

from buildkit.binary.device import read_archs
from buildkit.compilers import compile_cache
from buildkit.errors import BuildError
from buildkit.model.arch import Archs, CudaArch
from buildkit.toolchain.assembled import Toolchain
from tests.support.lean import LEAN_HEADERS

SM80, SM90 = CudaArch(8, 0), CudaArch(9, 0)


def compile_one(bench, **settings):
    bench.write("tiny/one.c", "int one(void) { return 1; }\n")
    (bench.root / "tiny/one.o").unlink(missing_ok=True)
    with bench.building(**settings) as runner:
        bench.run(runner, runner.wrap(bench.compiler.cc), "-c", "one.c", "-o", "one.o")
    assert (bench.root / "tiny/one.o").exists()
    return bench.last.summary()


@pytest.mark.parametrize("launcher", ["sccache", "ccache"])
def test_the_next_run_gets_what_the_last_one_compiled(bench, launcher):
    if launcher == "ccache" and not shutil.which("ccache"):
        pytest.skip("ccache is not installed")
    assert compile_one(bench, launcher=launcher) == f"{launcher}: 0 of 1 compile step from the cache (0%)"
    assert compile_one(bench, launcher=launcher) == f"{launcher}: 1 of 1 compile step from the cache (100%)"
    assert any((bench.root / "cache_dir" / launcher).iterdir())
    assert not bench.said.warnings


@pytest.mark.parametrize("launcher", ["sccache", "ccache"])
def test_a_new_header_that_hides_an_old_one_gives_new_code(bench, need, launcher):
    if launcher == "ccache":
        need("ccache")

    def exit_status_with(header, number):
        source = bench.write("tiny/main.c", '#include "number.h"\nint main(void) { return NUMBER; }\n')
        for path in (source, bench.write(f"tiny/{header}", f"#define NUMBER {number}\n")):
            os.utime(path, (10**9, 10**9))
        time.sleep(1.1)  # both caches mistrust a file that changed a moment ago
        with bench.building(launcher=launcher) as runner:
            bench.run(runner, runner.wrap(bench.compiler.cc), "-Ifirst", "-Ilast", "-c", "main.c", "-o", "main.o")
            bench.run(runner, bench.compiler.cc, "main.o", "-o", "main")
        return subprocess.run([bench.root / "tiny/main"]).returncode

    assert exit_status_with("last/number.h", 1) == 1
    assert exit_status_with("first/number.h", 2) == 2


@pytest.mark.parametrize(
    ("name", "source"),
    [("blob.S", '.incbin "data"'), ("blob.s", '.include "data"'), ("blob.c", 'asm(".incbin \\"data\\"");')],
)
def test_a_file_that_the_assembler_reads_is_read_anew(bench, name, source):
    bench.write(f"tiny/{name}", f"{source}\n")
    with bench.building(launcher="sccache") as runner:
        for word in ("earlier", "later"):
            bench.write("tiny/data", f'.ascii "{word}"\n')
            bench.run(runner, runner.wrap(bench.compiler.cc), "-c", name, "-o", "blob.o")
            assert word.encode() in (bench.root / "tiny/blob.o").read_bytes()


def test_a_precompiled_header_a_side_file_and_a_fixed_date_are_as_without_the_cache(bench):
    bench.write("tiny/src/date.c", "const char *date = __DATE__;\n")
    with bench.building(launcher="sccache") as runner:
        gcc = runner.wrap(bench.compiler.cc)
        for word in ("earlier", "later"):
            bench.write("tiny/all.h", f'#define WORD "{word}"\n')
            bench.write("tiny/use.c", '#include "all.h"\nconst char *word = WORD;\n')
            bench.run(runner, gcc, "-x", "c-header", "-c", "all.h", "-o", "all.h.gch")
            bench.run(runner, gcc, "-c", "use.c", "-o", "use.o")
            assert word.encode() in (bench.root / "tiny/use.o").read_bytes()
            bench.run(runner, gcc, "-fstack-usage", "-c", "src/date.c", "-o", "date.o")
            (bench.root / "tiny/date.su").unlink()
        bench.run(runner, gcc, "-c", "src/date.c", "-o", "date.o", SOURCE_DATE_EPOCH="1620000000")
    assert b"May  3 2021" in (bench.root / "tiny/date.o").read_bytes()


@pytest.mark.parametrize("flags", [[], ["-Imade"], ["-include", "made/all.h"]])
def test_a_precompiled_header_that_differs_from_its_text_is_read_anew(bench, flags):
    folder = "made/" if flags else ""
    bench.write(f"tiny/{folder}all.h", '#pragma once\n#ifndef WORD\n#define WORD "its text"\n#endif\n')
    bench.write("tiny/use.c", ("" if "-include" in flags else '#include "all.h"\n') + "const char *word = WORD;\n")
    for word in ("earlier", "later", "its text"):
        bench.write("tiny/config.h", f'#define WORD "{word}"\n')
        subprocess.run(["gcc", "config.h", "-o", f"{folder}all.h.gch"], cwd=bench.root / "tiny", check=True)
        if word == "its text":
            (bench.root / f"tiny/{folder}all.h.gch").unlink()
        with bench.building(launcher="sccache") as runner:
            bench.run(runner, runner.wrap(bench.compiler.cc), *flags, "-c", "use.c", "-o", "use.o")
        assert word.encode() in (bench.root / "tiny/use.o").read_bytes()


def test_a_stale_precompiled_header_leaves_nothing_in_the_cache(bench):
    bench.write("tiny/all.h", '#include "inner.h"\n')
    bench.write("tiny/inner.h", '#define WORD "earlier"\n')
    bench.write("tiny/use.c", '#include "all.h"\nconst char *word = WORD;\n')
    with bench.building(launcher="sccache") as runner:
        gcc = runner.wrap(bench.compiler.cc)
        bench.run(runner, gcc, "-c", "all.h")
        bench.write("tiny/inner.h", '#define WORD "later"\n')
        bench.run(runner, gcc, "-c", "use.c", "-o", "use.o")
        (bench.root / "tiny/all.h.gch").unlink()
        bench.run(runner, gcc, "-c", "use.c", "-o", "use.o")
    assert b"later" in (bench.root / "tiny/use.o").read_bytes()


def test_a_source_with_a_rare_suffix_and_a_forced_header_is_cached(bench):
    bench.write("tiny/a.h", "int a;\n")
    bench.write("tiny/a.c++", "int b;\n")
    with bench.building(launcher="sccache") as runner:
        bench.run(runner, runner.wrap(bench.compiler.cxx), "-include", "a.h", "-c", "a.c++", "-o", "a.o")
        assert "0 of 1 compile step" in bench.last.cache.summary()


def test_no_launcher_writes_no_cache(bench):
    assert compile_one(bench, launcher="none") is None
    assert not (bench.root / "cache_dir").exists()


def test_a_launcher_that_is_not_installed_costs_one_warning(bench, monkeypatch):
    monkeypatch.setenv("PATH", str(bench.root))
    assert compile_one(bench, launcher="ccache") is None
    assert len(bench.said.warnings) == 1 and "ccache is not installed" in bench.said.warnings[0]


def test_a_temporary_folder_too_deep_for_a_socket_works(bench, monkeypatch):
    deep = bench.root / ("it's deep " * 15)
    deep.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    assert "of 1 compile step" in compile_one(bench, launcher="sccache")
    assert not bench.said.warnings and not any(deep.iterdir())


def test_two_runs_share_a_cache_and_the_end_of_one_leaves_the_other_working(bench):
    with bench.runtime(launcher="sccache") as other, bench.runner(other, "other") as runner:
        compile_one(bench, launcher="sccache")
        bench.write("other/two.c", "int two;\n")
        bench.run(runner, runner.wrap(bench.compiler.cc), "-c", "two.c", tree="other")
    assert "of 1 compile step" in other.summary() and not bench.said.warnings


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")
def test_another_users_compile_cache_is_left_to_them(bench):
    theirs = bench.root / "cache_dir/sccache"
    theirs.mkdir(parents=True)
    os.chown(theirs, 12345, 12345)
    compile_one(bench, launcher="sccache")
    assert "1 of 1" in compile_one(bench, launcher="sccache") and not any(theirs.iterdir())


def test_a_new_arch_list_compiles_only_the_new_arch_and_gives_what_plain_nvcc_gives(bench, cuda):
    bench.write("tiny/k.cu", "__global__ void k(float *x) { *x *= 2; }\nvoid call(float *x) { k<<<1, 1>>>(x); }\n")
    bench.env |= LEAN_HEADERS
    seen = []
    bench.said.debug = seen.append

    def build(archs, launcher):
        with bench.building(launcher=launcher) as runner:
            # As in NCCL's Makefile, nvcc is handed the cached host compiler.
            host = ("-ccbin", runner.wrap(bench.compiler.cxx))
            bench.run(runner, runner.wrap(cuda.compiler), *host, *archs.flags, "--threads", "4", "-c", "k.cu")
        listing = subprocess.check_output(["nm", "-gj", "k.o"], cwd=bench.root / "tiny", text=True)
        return read_archs(bench.root / "tiny/k.o"), listing

    build(Archs([SM90]), "sccache")
    cached = build(Archs([SM80, SM90]), "sccache")

    hits, misses = [line for line in seen if line.startswith("sccache: ")][-2:]
    assert "'CUBIN': 1" in hits and "'CUBIN': 1" in misses and "'PTX': 1" in hits
    assert cached == build(Archs([SM80, SM90]), "none")
    assert cached[0] == Archs([SM80, SM90]) and not bench.said.warnings


def test_what_is_no_plain_compile_reaches_the_compiler_untouched(bench):
    bench.write("tiny/main.c", "#include <stdio.h>\nint main(void) { puts(TEXT); }\n")
    with bench.building(launcher="sccache") as runner:
        cc = runner.wrap(bench.compiler.cc)
        bench.run(runner, cc, "main.c", """-DTEXT="a  b $HOME `id` * it's\"""", "-o", "main")
        bench.run(runner, cc, "-c", "main.c", "-o", "never.o", "--print-search-dirs")  # as meson asks
        with pytest.raises(BuildError):  # a second try would read an empty input, and succeed
            bench.run(runner, "sh", "-c", f"echo nonsense | {cc} -x c -c - -o in.o")
    assert subprocess.check_output([bench.root / "tiny/main"], text=True) == "a  b $HOME `id` * it's\n"
    assert not bench.said.warnings


def test_a_compiler_that_sccache_does_not_know_still_runs(bench):
    odd = bench.write("odd-cc", '#!/bin/sh\n[ "$1" = -c ] && touch "$2.o"\n')
    with bench.building(launcher="sccache") as runner:
        bench.run(runner, runner.wrap(odd), "-c", "a")
        bench.run(runner, runner.wrap(odd), "-c", "b")
    assert (bench.root / "tiny/a.o").exists() and (bench.root / "tiny/b.o").exists()
    assert len(bench.said.warnings) == 1 and "sccache fails on some files of tiny" in bench.said.warnings[0]
    assert "Compiler not supported" in (bench.root / "tiny.log").read_text()


def test_a_launcher_that_fails_on_the_tiny_file_costs_one_warning_and_is_not_asked_again(bench, cuda, monkeypatch):
    calls = bench.root / "calls"
    bench.write("bin/ccache", f"#!/bin/sh\necho called >>{calls}; echo 'error: confused' >&2; exit 1\n")
    monkeypatch.setenv("PATH", f"{bench.root / 'bin'}:{os.environ['PATH']}")
    bench.write("tiny/one.c", "int one;\n")
    with bench.building(launcher="ccache") as runner:
        runner.start_trial(Toolchain(bench.compiler, cuda, Archs([SM90]), bench.root / "home"), bench.env)
        bench.run(runner, "true")
        bench.run(runner, runner.launcher, bench.compiler.cc, "-c", "one.c")
    assert (bench.root / "tiny/one.o").exists() and calls.read_text() == "called\n"
    assert len(bench.said.warnings) == 1 and "ccache fails on a tiny file" in bench.said.warnings[0]


def test_a_server_that_cannot_start_costs_one_warning(bench, monkeypatch):
    broken = bench.write("sccache", "#!/bin/sh\necho 'no such luck'; exit 2\n")
    monkeypatch.setattr(compile_cache, "bundled_tool", lambda name: broken)
    assert compile_one(bench, launcher="sccache") is None
    assert len(bench.said.warnings) == 1 and "no such luck" in bench.said.warnings[0]


def test_a_server_that_dies_half_way_costs_one_warning(bench):
    bench.write("tiny/one.c", "int one;\n")
    with bench.building(launcher="sccache") as runner:
        bench.run(runner, runner.launcher, bench.compiler.cc, "-c", "one.c", "-o", "first.o")
        server = bench.last.cache._server
        server.send_signal(signal.SIGKILL)
        server.wait()
        bench.run(runner, runner.launcher, bench.compiler.cc, "-c", "one.c")
    assert (bench.root / "tiny/one.o").exists()
    assert len(bench.said.warnings) == 1 and "server ended" in bench.said.warnings[0]


def test_a_cache_folder_that_cannot_be_made_does_not_fail_the_build(bench):
    bench.write("cache_dir", "a file where the folder should be")
    compile_one(bench, launcher="sccache")


def test_a_failed_command_can_be_repeated_by_hand_after_the_run(bench):
    bench.write("tiny/one.c", "int one = missing_name;\n")
    with pytest.raises(BuildError) as failure, bench.building(launcher="sccache") as runner:
        bench.run(runner, runner.wrap(bench.compiler.cc), "-c", "one.c")
    (command,) = re.findall(r"command \(exit status 1\): (.*)", str(failure.value))

    again = subprocess.run(["sh", "-c", command], capture_output=True, text=True)
    assert again.returncode == 1 and "missing_name" in again.stderr

    bench.write("tiny/one.c", "int one;\n")
    subprocess.run(["sh", "-c", command], check=True)
    assert (bench.root / "tiny/one.o").exists()
