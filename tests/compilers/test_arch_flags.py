"""Each call of nvcc or hipcc is compiled for the archs that were asked for, and a file keeps its own lower bound."""

import pytest

from buildkit.compilers.arch_flags import enforce
from buildkit.model.arch_parser import parse_archs


@pytest.mark.parametrize(
    ("asked", "named", "compiled"),
    [
        ("8.9", "7.5 8.0 8.7 9.0 10.0", "8.9"),
        ("9.0", "8.0", "9.0"),
        ("9.0", "", "9.0"),
        ("8.0 9.0", "8.0", "8.0 9.0"),
        ("9.0", "8.0 9.0a", "9.0a"),
        ("8.0 9.0", "9.0", "9.0"),
        ("8.0", "9.0", "9.0"),
        ("8.0", "9.0a", "9.0a"),
        ("9.0 10.0", "9.0a", "9.0a"),
        ("9.0", "9.0a 10.0a", "9.0a"),
        ("9.0a 10.0", "9.0a 10.0", "9.0a 10.0"),
        ("10.3", "10.0f", "10.0f"),
        ("10.0f", "8.0 10.0a", "10.0a 10.0f"),
        ("10.0f", "10.0", "10.0f"),
        ("10.0 10.3", "8.0 10.0f", "10.0f"),
        ("9.0", "8.0+PTX", "9.0"),
        ("9.0+PTX", "8.0 9.0a", "9.0a compute_90"),
        ("gfx90a gfx942", "gfx942", "gfx942"),
        ("gfx942", "gfx906 gfx90a", "gfx942"),
        ("gfx90a:xnack-", "gfx90a", "gfx90a:xnack-"),
    ],
)
def test_a_list_becomes_the_asked_one(asked, named, compiled):
    start = ["hipcc" if "gfx" in asked else "nvcc", "-c", "k.cu"]
    argv, _ = enforce([*start, *parse_archs(named).flags], parse_archs(asked))
    assert argv == [*start, *parse_archs(compiled).flags]


@pytest.mark.parametrize(
    "flags",
    [
        "-gencode arch=compute_80,code=sm_80",
        "--generate-code=arch=compute_80,code=[compute_80,sm_80]",
        "-arch sm_80",
        "-arch=compute_80 -code=sm_80,sm_86",
        "--gpu-architecture=native",
        "-arch=all-major",
    ],
)
def test_every_spelling_is_read(flags):
    argv, _ = enforce(["nvcc", *flags.split(), "-Xptxas", "-arch=sm_75", "-c", "k.cu"], parse_archs("9.0"))
    assert argv == ["nvcc", "-Xptxas", "-arch=sm_75", "-c", "k.cu", "-gencode=arch=compute_90,code=sm_90"]


def test_a_file_for_link_time_optimisation_stays_one():
    argv, _ = enforce(["nvcc", "-dc", "-dlto", "-arch=sm_80", "k.cu"], parse_archs("9.0"))
    assert argv == ["nvcc", "-dc", "k.cu", *(f"-gencode=arch=compute_90,code={c}_90" for c in ("compute", "lto"))]


@pytest.mark.parametrize("line", ["nvcc -ptx -arch=sm_80 k.cu", "nvcc -cubin -arch=sm_80 k.cu", "gcc -c -arch x k.c"])
def test_a_call_that_takes_one_arch_or_is_no_gpu_compiler_stays(line):
    assert enforce(line.split(), parse_archs("8.9;9.0"))[0] == line.split()


@pytest.mark.parametrize("extra", ["", "-rdc=true", "--options-file flags"])
@pytest.mark.usefixtures("lean_headers")
def test_a_makefile_with_archs_of_its_own_builds_for_the_asked_ones(project, need, extra):
    need("nvcc")
    flags = f"{extra} -Xcompiler -fPIC {'' if 'file' in extra else '-arch=sm_80'}"
    makefile = f"all:\n\t$(NVCC) {flags} -c k.cu\n\t$(NVCC) {flags} -shared -o libk.so k.o\n"
    files = {
        "k.cu": "__global__ void k(float *x) { *x = 1; }\nvoid call() { k<<<1, 1>>>(0); }\n",
        "flags": "-arch=sm_80",
        "Makefile": f"{makefile}install:\n\tinstall -D -t $(PREFIX)/lib libk.so\n",
    }
    project.declare("k", files, build="make", gpu="cuda")

    result = project.run("install", "k", "--arch", "8.9").ok()

    assert project.run("inspect", project.prefix / "lib/libk.so").stdout == "8.9\n"
    assert "compiled for 8.9 where the project asks for" in result.stderr


@pytest.mark.usefixtures("lean_headers")
def test_a_project_may_keep_its_own_list(project, need):
    need("nvcc")
    makefile = (
        "all:\n\t$(NVCC) -arch=sm_90 -Xcompiler -fPIC -shared -o libk.so k.cu\ninstall:\n\tcp libk.so $(PREFIX)\n"
    )
    files = {"k.cu": "__global__ void k() {}\nvoid call() { k<<<1, 1>>>(); }\n", "Makefile": makefile}
    project.declare("k", files, build="make", gpu="cuda", **{"arch-flags": "keep"})
    project.run("install", "k", "--arch", "9.0").ok()
    assert project.run("inspect", project.prefix / "libk.so").stdout == "9.0+PTX\n"
