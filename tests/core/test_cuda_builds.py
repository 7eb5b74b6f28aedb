"""Small CUDA projects, built by a real nvcc: the machine's, or else one that is provisioned."""

import pytest

KERNEL = """
__global__ void saxpy_kernel(float a, float *x, float *y) { y[threadIdx.x] += a * x[threadIdx.x]; }
extern "C" void saxpy(float a, float *x, float *y) { saxpy_kernel<<<1, 32>>>(a, x, y); }
"""
LISTS = """cmake_minimum_required(VERSION 3.20)
project(saxpy CUDA)
add_library(saxpy SHARED saxpy.cu)
install(TARGETS saxpy)
"""
MAKEFILE = """libsaxpy.so: saxpy.cu
\t$(NVCC) {archs} -Xcompiler -fPIC -c saxpy.cu -o saxpy.o
\t$(CXX) -shared -o $@ saxpy.o -L$(CUDA_HOME)/lib64 -lcudart
install:
\tinstall -D -t $(PREFIX)/lib libsaxpy.so
"""


@pytest.fixture
def saxpy(online, tmp_path):
    def declare(files, build, **table):
        # The cache is kept between test runs for the toolkit's sake, and this makes the project new to it.
        files = {"saxpy.cu": KERNEL, "origin.txt": f"{tmp_path} {tmp_path.stat().st_mtime_ns}", **files}
        online.declare("saxpy", files, build=build, gpu="cuda", requires=["cuda-runtime"], libraries=["saxpy"], **table)
        online.configure(cuda="12.8")
        return online

    return declare


def test_a_cmake_project_holds_exactly_the_archs_asked_for(saxpy):
    project = saxpy({"CMakeLists.txt": LISTS}, "cmake")

    assert project.run("install", "saxpy", "--arch", "9.0a,8.0+PTX", "--json").actions["saxpy"] == "build"

    assert project.run("inspect", project.prefix / "lib/libsaxpy.so", "--json").json()["archs"] == ["8.0+PTX", "9.0a"]
    project.declare("other", {"share/other": ""}, build="copy", gpu="cuda", requires=["saxpy"])

    def action(arch):
        return project.run("install", "other", "--arch", arch, "--dry-run", "--json").actions["saxpy"]

    assert (action("8.0"), action("8.6")) == ("keep", "build")  # a dependency stays while its archs cover the request
    project.declare("lone", {"share/lone": ""}, build="copy", gpu="cuda")
    mixed = project.run("install", "lone", "--cuda", "13.0", "--arch", "9.0")
    assert mixed.exit_code == 2
    assert "saxpy for cuda 12.8" in mixed.stderr


def test_a_make_project_gets_the_list_and_loads_with_no_variable_set(saxpy):
    project = saxpy({"Makefile": MAKEFILE.format(archs="$(NVCC_GENCODE)")}, "make")

    assert "proven for 8.0;9.0" in project.run("install", "saxpy", "--arch", "8.0 9.0").ok().stdout

    loaded = project.run("run", "--", "env", "-i", "ldd", project.prefix / "lib/libsaxpy.so").ok().stdout
    assert "libcudart.so.12 => /" in loaded
    assert str(project.cache) not in loaded


def test_a_project_that_ignores_the_arch_list_fails_the_proof_and_nothing_is_kept(saxpy):
    project = saxpy(
        {"Makefile": MAKEFILE.format(archs="-gencode=arch=compute_80,code=sm_80")}, "make", **{"arch-flags": "keep"}
    )
    request = ("install", "saxpy", "--arch", "8.0,9.0")

    result = project.run(*request)

    assert result.exit_code == 1
    assert "lacks 9.0" in result.stderr
    assert project.prefix_contents() == {}
    assert project.run(*request, "--dry-run", "--json").actions["saxpy"] == "build"
