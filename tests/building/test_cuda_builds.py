"""Small CUDA projects, built by a real nvcc: the machine's, or else one that is provisioned."""

import ast
import re
import subprocess
import time
from pathlib import Path

import pytest

from buildkit.host.tools import bundled_tool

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
def saxpy(online):
    def declare(files, build, **table):
        # Tests share the cache for the toolkit's sake. A variable of its own is in the keys of the store and of the
        # direct cache, so neither has a result of another test.
        table |= {"env": {"DECLARED_AT": str(time.time_ns())}}
        files = {"saxpy.cu": KERNEL, **files}
        online.declare("saxpy", files, build=build, gpu="cuda", requires=["cuda-runtime"], libraries=["saxpy"], **table)
        online.configure(cuda="12.8")
        return online

    return declare


@pytest.mark.usefixtures("lean_headers")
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


@pytest.mark.usefixtures("lean_headers")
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


@pytest.mark.usefixtures("lean_headers")
def test_a_second_arch_list_reuses_the_first_arch_with_the_newest_nvcc(saxpy, tmp_path):
    project = saxpy(
        {"CMakeLists.txt": LISTS, "saxpy.cu": KERNEL.replace("saxpy_kernel", f"k{time.time_ns()}")}, "cmake"
    )
    project.env["BUILDKIT_BUILD_DIR"] = str(tmp_path / "build")  # another test may hold the shared tree of saxpy
    first = project.run("install", "saxpy", "--cuda", "13.5", "--arch", "9.0", "-v").ok()

    second = project.run("install", "saxpy", "--cuda", "13.5", "--arch", "8.0;9.0", "-v").ok()

    assert "sccache fails" not in first.stderr + second.stderr
    assert "proven for 8.0;9.0" in second.stdout
    hits, misses = (ast.literal_eval(text) for text in re.findall(r"sccache: (?:hits|misses) (.*)", second.stderr)[-2:])
    assert hits["CUBIN"] >= misses["CUBIN"] >= 1


@pytest.mark.usefixtures("lean_headers")
def test_a_project_links_the_driver_through_a_stub_made_from_the_wheels_headers(saxpy):
    source = "#include <cuda.h>\n" + KERNEL + "int start(CUdeviceptr *p) { return cuInit(0) + cuMemAlloc(p, 1); }\n"
    makefile = MAKEFILE.format(archs="").replace("-lcudart", "-lcudart -lcuda -Wl,--no-undefined")
    project = saxpy({"Makefile": makefile, "saxpy.cu": source}, "make", **{"build-requires": ["cuda-stubs"]})

    project.run("install", "saxpy", "--cuda", "13.5", "--arch", "9.0").ok()

    assert "[libcuda.so.1]" in subprocess.check_output(["readelf", "-d", project.prefix / "lib/libsaxpy.so"], text=True)


@pytest.mark.parametrize("cuda", ["12.8", "13.0"])  # one provisioned, and one that the machine may have
@pytest.mark.usefixtures("lean_headers")
def test_a_program_builds_against_a_cmake_package_that_named_the_toolkit_by_path(saxpy, cuda):
    exports = """find_package(CUDAToolkit REQUIRED)
target_include_directories(saxpy PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(saxpy PUBLIC ${CUDA_cudart_LIBRARY})
install(TARGETS saxpy EXPORT saxpy)
install(EXPORT saxpy DESTINATION lib/cmake/saxpy FILE saxpy-config.cmake)
"""
    project = saxpy({"CMakeLists.txt": LISTS.replace("saxpy CUDA", "saxpy CXX CUDA") + exports}, "cmake")
    project.run("install", "saxpy", "--cuda", cuda, "--arch", "9.0").ok()
    lists = "project(user CXX)\nfind_package(saxpy REQUIRED)\nadd_executable(a a.cpp)\ntarget_link_libraries(a saxpy)\n"
    main = "#include <cuda_runtime.h>\nint main() { int v; cudaRuntimeGetVersion(&v); return v / 1000; }\n"
    project.write({"user/CMakeLists.txt": f"cmake_minimum_required(VERSION 3.20)\n{lists}", "user/a.cpp": main})

    for arguments in (["-S", "user", "-B", "out"], ["--build", "out"]):
        project.run("run", "--", bundled_tool("cmake"), *arguments).ok()

    assert project.run("run", "--", "out/a").exit_code == int(cuda[:2])


def test_a_build_for_an_older_glibc_runs_under_that_loader_and_has_no_key_of_this_machine(online, tmp_path):
    source = """#include <stdexcept>
#include <sstream>
#include <thread>
#include <omp.h>
extern "C" int old() {
    std::ostringstream text;
    std::thread([&] { text << 4 << 2; }).join();
    try { throw std::runtime_error(text.str()); }
    catch (std::exception &e) { return atoi(e.what()) + omp_in_parallel(); }
}"""
    makefile = (
        "all:\n\t$(CXX) -shared -fPIC -pthread -fopenmp a.cpp -o libold.so $(MORE)\n\t$(CC) main.c -L. -lold -o old\n"
    )
    makefile += "install:\n\tinstall -D -t $(PREFIX)/lib libold.so && install -D -t $(PREFIX)/bin old\n"
    files = {
        "a.cpp": source,
        "main.c": f"int old(); int main() {{ return old(); }} // {time.time_ns()}",
        "Makefile": makefile,
    }
    online.declare("old", files, build="make", libraries=["old"])
    request = ("install", "old", "--glibc", "2.28")

    online.run(*request).ok()

    loader = next(online.cache.glob("store/gcc/*/files/*/sysroot/lib64/ld-linux-*"))
    assert subprocess.run([loader, "--library-path", loader.parent, online.prefix / "bin/old"], env={}).returncode == 42
    assert online.run(*request, "--json", env={"PATH": str(tmp_path), "CXX": "another"}).actions == {"old": "keep"}
    assert "needs glibc >=2.28, not 2.17" in online.run("install", "old", "--glibc", "2.17").stderr

    zlib = subprocess.check_output(["g++", "-print-file-name=libz.so.1"], text=True).strip()
    files["Makefile"] = makefile.replace("$(CXX)", "/usr/bin/g++").replace("$(MORE)", f"-Wl,--no-as-needed {zlib}")
    online.declare("old", files, build="make", libraries=["old"])
    failed = online.run(*request).stderr
    assert "which a system with glibc 2.28 lacks" in failed
    assert "libz.so.1" in failed


@pytest.mark.real
def test_the_toolkit_of_an_active_conda_environment_serves(saxpy, need, tmp_path):
    conda = tmp_path / "conda"
    packages = ["cuda-nvcc=12.8", "cuda-cudart-dev", "gxx_linux-64=14"]
    subprocess.run([need("micromamba"), "create", "-yq", "-p", conda, "-c", "conda-forge", *packages], check=True)
    project = saxpy({"Makefile": MAKEFILE.format(archs="")}, "make")
    project.env |= {"PATH": f"{conda}/bin:{project.env['PATH']}", "CXX": f"{conda}/bin/x86_64-conda-linux-gnu-c++"}

    assert project.run("install", "saxpy", "--arch", "9.0", "--json").actions == {"saxpy": "build"}

    assert f"libcudart.so.12 => {conda}/" in subprocess.check_output(
        ["ldd", project.prefix / "lib/libsaxpy.so"], text=True
    )


@pytest.mark.usefixtures("lean_headers")
def test_a_compile_with_options_that_sccache_cannot_parse_is_still_cached(saxpy):
    options = "-diag-suppress 20012,186 -Xcudafe --diag_suppress=177 -ftemplate-depth 900"
    project = saxpy({"Makefile": MAKEFILE.format(archs=options)}, "make")

    result = project.run("install", "saxpy", "--arch", "9.0").ok()

    assert " of 8 compile steps" in result.stdout  # four for the trial, and four for the file


def test_cmake_can_install_what_cxx_linked_against_the_toolkit(project, need):
    need("nvcc")
    lists = "cmake_minimum_required(VERSION 3.20)\nproject(a C)\nfind_package(CUDAToolkit REQUIRED)\n"
    lists += "add_library(a SHARED a.c)\ntarget_link_libraries(a CUDA::cudart)\ninstall(TARGETS a)\n"
    code = "#include <cuda_runtime.h>\nint a(void) { return cudaGetLastError(); }\n"
    # CMake links through the launcher if CC names that, as it does under make and in a wheel's build.
    makefile = "all:\n\tcmake -B b -DCMAKE_INSTALL_PREFIX=$(PREFIX) && cmake --build b\ninstall:\n\tcmake --install b\n"
    files = {"CMakeLists.txt": lists, "a.c": code, "Makefile": makefile}
    project.declare("a", files, build="make", gpu="cuda", requires=["cuda-runtime"], libraries=["a"], kernels=[])

    project.run("install", "a", "--arch", "9.0", env={"BUILDKIT_LAUNCHER": "none"}).ok()

    assert str(project.cache).encode() not in (project.prefix / "lib/liba.so").read_bytes()


VERSIONS = """#include <cuda_runtime.h>
#include <stdio.h>
int main() { int linked; cudaRuntimeGetVersion(&linked); printf("%d %d", CUDART_VERSION, linked); }
"""
FIXED_PATHS = {
    "make": "all:\n\tCPATH=/usr/local/cuda/include $(CC) -c a.c\n\t$(CC) a.o -L/usr/local/cuda/lib64 -lcudart\n"
    "install:\n\tinstall -D a.out $(PREFIX)/bin/a\n\techo -I/usr/local/cuda/include >$(PREFIX)/a.pc\n",
    "cmake": "cmake_minimum_required(VERSION 3.21)\nproject(a C)\ninclude_directories(/usr/local/cuda/include)\n"
    "link_directories(/usr/local/cuda/lib64)\nadd_executable(a a.c)\n"
    "target_link_libraries(a cudart_static stdc++ dl rt pthread)\ninstall(TARGETS a)\n"
    'file(WRITE a.pc "-I/usr/local/cuda/include")\ninstall(FILES a.pc DESTINATION .)\n',
}


@pytest.mark.parametrize(("build", "file"), [("make", "Makefile"), ("cmake", "CMakeLists.txt")])
def test_a_fixed_path_to_the_machines_toolkit_gives_the_release_that_was_asked_for(online, build, file):
    table = {"gpu": "cuda", "requires": ["cuda-runtime"], "kernels": [], "env": {"DECLARED_AT": str(time.time_ns())}}
    online.declare("a", {"a.c": VERSIONS, file: FIXED_PATHS[build]}, build=build, **table)

    online.run("install", "a", "--cuda", "12.8", "--arch", "9.0").ok()

    assert subprocess.check_output(online.prefix / "bin/a", env={}, text=True) == "12080 12080"
    headers = Path((online.prefix / "a.pc").read_text().strip().removeprefix("-I"))
    assert re.search(r"CUDART_VERSION +12080", (headers / "cuda_runtime_api.h").read_text())


@pytest.mark.usefixtures("lean_headers")
def test_the_machines_toolkit_is_covered_for_what_reaches_it_without_a_flag(saxpy, need):
    need("/usr/local/cuda/bin/nvcc")
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("this system allows no mount namespace")
    makefile = MAKEFILE.format(archs="").replace("$(NVCC)", "/usr/local/cuda/bin/nvcc")
    makefile += f"\t$(CC) -c a.c\n\t{need('gcc')} a.o -o $(PREFIX)/a -L/usr/local/cuda/lib64 -lcudart_static -lstdc++\n"
    source = VERSIONS.replace("cuda_runtime.h", "/usr/local/cuda/include/cuda_runtime_api.h")
    project = saxpy({"Makefile": makefile, "a.c": source}, "make")

    assert "proven for 9.0" in project.run("install", "saxpy", "--arch", "9.0").ok().stdout

    assert subprocess.check_output(project.prefix / "a", text=True) == "12080 12080"


@pytest.mark.usefixtures("lean_headers")
def test_the_nvcc_of_an_external_does_not_hide_the_toolkits(saxpy):
    project = saxpy(
        {"Makefile": MAKEFILE.format(archs="").replace("$(NVCC)", "nvcc")}, "make", **{"build-requires": ["o"]}
    )
    project.write({"other/bin/nvcc": "#!/bin/sh\nexit 1\n"})
    (project.root / "other/bin/nvcc").chmod(0o755)
    project.configure(external={"o": {"prefix": str(project.root / "other")}})

    assert "proven for 9.0" in project.run("install", "saxpy", "--arch", "9.0").ok().stdout


@pytest.mark.parametrize("cuda", ["12.8", "13.0"])  # one provisioned, and one that the machine may have
@pytest.mark.usefixtures("lean_headers")
def test_a_program_builds_with_a_pkg_config_file_that_named_the_toolkit_by_path(saxpy, cuda):
    flags = "-I$(CUDA_HOME)/targets/$(shell ls $(CUDA_HOME)/targets)/include -L$(CUDA_HOME)/lib64 -lcudart"
    makefile = MAKEFILE.format(archs="") + "\tmkdir $(PREFIX)/lib/pkgconfig\n"
    makefile += f"\tprintf 'Name: a\\nDescription: a\\nVersion: 1\\nLibs: {flags}' >$(PREFIX)/lib/pkgconfig/a.pc\n"
    project = saxpy({"Makefile": makefile}, "make", **{"build-requires": ["cuda-stubs"]})  # which make it a view
    project.run("install", "saxpy", "--cuda", cuda, "--arch", "9.0").ok()
    project.write({"a.c": VERSIONS})

    flags = subprocess.check_output(["pkg-config", "--libs", project.prefix / "lib/pkgconfig/a.pc"], text=True)
    subprocess.run(["gcc", "a.c", *flags.split()], cwd=project.root, check=True)

    assert project.run("run", "--", "./a.out").ok().stdout.startswith(cuda[:2])


def test_one_hint_serves_a_project_that_searches_for_neither_the_toolkits_headers_nor_its_libraries(project, need):
    need("nvcc")
    files = {"a.c": VERSIONS, "Makefile": "all:\n\t$(CC) a.c -lcudart\ninstall:\n\tinstall -D a.out $(PREFIX)/bin/a\n"}
    project.declare("a", files, build="make", gpu="cuda", requires=["cuda-runtime"], kernels=[])
    said = project.run("install", "a", "--arch", "9.0").stderr

    with (project.root / "buildkit.toml").open("a") as config:
        config.write(said[said.index("[package.a]") :])

    project.run("install", "a", "--arch", "9.0").ok()
