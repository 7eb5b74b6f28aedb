"""A failed build shows its first real error, the command, a diagnosis, and where the log and the tree are."""

import platform

import pytest

from buildkit.errors import BuildError
from buildkit.jobs.diagnose import OutputScanner
from buildkit.model.arch import Archs, CudaArch
from buildkit.report import Task
from buildkit.toolchain.assembled import Toolchain


def failure(bench, *argv, launcher="none", **env):
    with pytest.raises(BuildError) as caught, bench.building(jobs=2, launcher=launcher) as runner:
        bench.run(runner, *argv, CC=str(runner.wrap(bench.compiler.cc)), **env)
    return caught.value


@pytest.mark.parametrize("launcher", ["none", "sccache"])
@pytest.mark.parametrize("argv", [["make", "-k"], ["ninja", "-k0"]], ids=["make", "ninja"])
def test_the_first_real_error_of_a_long_parallel_log_is_shown(bench, argv, launcher):
    bench.write("tiny/warn.c", '#warning "error: only a warning"\nint warn;\n')
    bench.write("tiny/bad.h", "int bad(void) { return missing_name; }\n")
    bench.write("tiny/bad.c", '#include "bad.h"\n')
    noise = bench.write(
        "noise",
        "#!/bin/sh\nuntil [ -e done ]; do sleep .05; done; sleep .3; seq 5000\necho x.c:1: error: later; exit 1",
    )
    first = bench.write("first", "#!/bin/sh\n$CC -Werror=format -c warn.c; $CC -c bad.c; touch done; exit 1\n")
    bench.write("tiny/Makefile", f"all: a b\na:\n\t{first}\nb:\n\t{noise}\n")
    bench.write("tiny/build.ninja", f"rule r\n  command = $c\nbuild a: r\n  c = {first}\nbuild b: r\n  c = {noise}\n")

    text = str(failure(bench, *argv, launcher=launcher))

    assert "In file included from bad.c:1" in text and text.count("'missing_name' undeclared") == 1
    assert "only a warning" not in text and "later" not in text and len(text.splitlines()) < 25
    assert f"cd {bench.root}/tiny && {' '.join(argv)}" in text
    assert f"log:  {bench.root}/tiny.log" in text and f"tree: {bench.root}/tiny" in text
    assert "\n5000\n" in (bench.root / "tiny.log").read_text()


@pytest.mark.parametrize(
    ("source", "flags", "own_words", "diagnosis"),
    [
        ("#include <absent/thing.h>", "", "fatal error: absent/thing.h", "The header absent/thing.h was not found"),
        ("int main;", "-nostdlib -Wl,-nostdlib -static -lcuda", "cannot find -lcuda", "the driver's library"),
        ("int main;", "-lcuda_absent", "cannot find -lcuda_absent", "cannot find the library libcuda_absent"),
    ],
)
def test_each_known_failure_has_its_own_diagnosis(bench, source, flags, own_words, diagnosis):
    bench.write("tiny/a.c", source)
    error = failure(bench, "sh", "-c", f"$CC a.c {flags}")
    assert own_words in str(error) and diagnosis in str(error) and len(error.hints) == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the limit is 4 GB on this CPU")
def test_a_link_that_overflows_2_gb_becomes_advice(bench):
    bench.write("tiny/big.c", "char big[3L << 30];")
    bench.write("tiny/far.c", "static char far; char *get(void) { return &far; }")
    error = failure(bench, "sh", "-c", "$CC -shared -fPIC big.c far.c")
    assert "relocation truncated" in str(error) and "2 GB" in str(error) and "--arch" in error.hints[0]


def test_a_failed_configure_shows_what_cmake_said(bench):
    bench.write(
        "tiny/CMakeLists.txt", "cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\nfind_package(Absent REQUIRED)"
    )
    text = str(failure(bench, "cmake", "-G", "Ninja", "-B", "out"))
    assert "CMake Error at CMakeLists.txt:3" in text and "CMake cannot find the package Absent" in text
    assert "has been installed." in " ".join(text.split())  # the end of its last paragraph


@pytest.mark.parametrize("argv", [["make", "-k"], ["ninja", "-k0"]], ids=["make", "ninja"])
def test_a_job_that_never_says_error_is_shown_by_its_last_words(bench, argv):
    bad = bench.write("bad", "#!/bin/sh\necho the generator gives up; exit 3\n")
    noise = bench.write("noise", "#!/bin/sh\nsleep .5; seq 100\n")
    bench.write("tiny/Makefile", f"all: a b\na:\n\t{bad}\nb:\n\t{noise}\n")
    bench.write("tiny/build.ninja", f"rule r\n  command = $c\nbuild a: r\n  c = {bad}\nbuild b: r\n  c = {noise}\n")
    error = failure(bench, *argv)
    assert "the generator gives up" in error.details and "100" not in error.details


def test_an_error_that_make_was_told_to_ignore_is_not_the_cause(bench):
    bench.write("tiny/Makefile", "all:\n\t-absent-optional-tool\n\tabsent-needed-tool\n")
    text = str(failure(bench, "make"))
    assert "needs the program absent-needed-tool" in text and "optional" not in text


def test_a_python_traceback_is_shown_to_its_end(bench):
    code = "".join(f"def f{n}(): f{n + 1}()\n" for n in range(30)) + "def f30(): raise KeyError('the point')\nf0()"
    assert "KeyError: 'the point'" in failure(bench, "python3", bench.write("setup.py", code)).details


def test_a_program_that_is_not_installed_is_named(bench):
    error = failure(bench, "absent-tool")
    assert error.message == "cannot build tiny: cannot run absent-tool" and "install absent-tool" in error.hints[0]


def test_no_secret_reaches_the_log_or_the_report(bench):
    bench.rules = {"secrets": ["tok-123456"]}
    script = 'echo "error: $API_TOKEN at https://me:hunter2@example.com/x"; exit 1'
    error = failure(bench, "sh", "-c", script, API_TOKEN="tok-123456")
    for text in (str(error), (bench.root / "tiny.log").read_text()):
        assert "error: *** at https://***@example.com/x" in text and "hunter2" not in text and "tok-1" not in text


def test_output_that_is_not_text_or_has_no_end_of_line_is_survived(bench):
    error = failure(bench, "sh", "-c", r"head -c 3000000 /dev/zero | tr '\0' x; printf '\n\377\376 error: bad'; exit 1")
    assert error.details[0].endswith("error: bad")


def test_ninja_reports_its_progress(bench):
    seen = []

    class Watching(Task):
        def update(self, *, done=None, total=None, detail=None):
            seen.append((done, total))

    bench.ninja_file("true", 3)
    with bench.runtime() as runtime, bench.runner(runtime, task=Watching()) as runner:
        bench.run(runner, "ninja")
    assert seen == [(1, 3), (2, 3), (3, 3)]


def trial(bench, cuda, arch, **env):
    with pytest.raises(BuildError) as caught, bench.building() as runner:
        runner.start_trial(Toolchain(bench.compiler, cuda, Archs([arch]), bench.root / "home"), {**bench.env, **env})
    assert "fails on a tiny file" in caught.value.message
    return str(caught.value)


def test_math_headers_that_clash_are_found_on_the_tiny_file_and_the_ways_out_named(bench, cuda):
    # A stand-in for glibc 2.41 beside CUDA 12.8: the C library and the toolkit disagree on whether cospi throws.
    clash = 'extern "C" double cospi(double) noexcept(true);\nextern "C" double cospi(double) noexcept(false);\n'
    bench.write("libc/math.h", f"#include_next <math.h>\n{clash}")
    text = trial(bench, cuda, CudaArch(9, 0), CPATH=str(bench.root / "libc"))
    assert "cospi" in text and "newer glibc" in text and "--cuda 13.0" in text


def test_an_arch_that_nvcc_refuses_is_found_on_the_tiny_file(bench, cuda):
    assert "cannot compile for compute_10." in trial(bench, cuda, CudaArch(1, 0))


@pytest.mark.parametrize(
    ("line", "killed"),
    [
        ("g++: fatal error: Killed signal terminated program cc1plus", True),
        ("nvcc error   : 'cicc' died due to signal 9 (Kill signal)", True),
        ("nvcc error   : 'ptxas' died due to signal 11 (Invalid memory reference)", False),
        ("clang: error: unable to execute command: Killed", True),
        ("collect2: fatal error: ld terminated with signal 9 [Killed]", True),
        ("cc1plus: out of memory allocating 65536 bytes", True),
        ("Killed", True),
        ("make[1]: *** [Makefile:9: a.o] Error 137", True),
        ('   12 |   puts("memory exhausted");', False),
        ("a.c:3:1: error: 'wasKilled' undeclared", False),
    ],
)
def test_only_a_lack_of_memory_counts_as_a_kill(line, killed):
    findings = OutputScanner()
    findings.read(line)
    assert bool(findings.kill) == killed
