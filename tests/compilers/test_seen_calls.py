"""The launcher sees each call of a GPU compiler, and the proof uses what it saw."""

import json
import subprocess

import pytest

from buildkit.compilers.command_line import with_option_files, with_variables, without_alias
from buildkit.compilers.toolkit_folders import ToolkitFolders
from buildkit.host.probes import Probes
from buildkit.model.arch_parser import parse_archs

pytestmark = pytest.mark.usefixtures("lean_headers")

KERNEL = '__global__ void k(float *x) { *x = 1; }\nextern "C" void go() { k<<<1, 1>>>(0); }\n'
SHARED = "-Xcompiler -fPIC -shared -o libt.so"


@pytest.fixture
def install(project, need):
    need("nvcc")

    def run(*steps, arch="9.0", files=None, **keys):
        makefile = "".join(["all:\n", *(f"\t{step}\n" for step in steps), "install:\n\tcp libt.so $(PREFIX)\n"])
        files = {"k.cu": KERNEL, "Makefile": makefile, **(files or {})}
        project.declare("t", files, build="make", gpu="cuda", **keys)
        return project.run("install", "t", "--arch", arch)

    return run


def receipt(project):
    return json.loads((project.prefix / ".buildkit/t.json").read_bytes())["package"]


def test_a_call_by_a_fixed_path_gets_the_asked_archs(project, install, need):
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("this system allows no mount namespace")
    install(f"{need('nvcc')} -gencode arch=compute_80,code=sm_80 {SHARED} k.cu").ok()
    assert receipt(project)["found_archs"] == ["9.0"]


def test_the_folders_of_another_toolkit_become_those_of_the_builds_own(tmp_path):
    def corrected(line):
        folders = {"include": "/own/include", "lib": "/own/lib", "lib64": "/own/lib", "nvvm": "/own/nvvm"}
        return " ".join(ToolkitFolders("cuda", folders, allowed=["/opt/cuda-1.1/a"]).in_call(line.split(), tmp_path))

    (tmp_path / "flags").write_text("-isystem /opt/cuda/targets/sbsa-linux/include/cccl")
    line = "cc -I/usr/local/cuda/include -Wl,-L,/usr/local/cuda-1.0//lib64/stubs /usr/local/cuda/lib64/a.a @flags"
    assert corrected(line) == "cc -I/own/include -Wl,-L,/own/lib/stubs /own/lib/a.a -isystem /own/include/cccl"
    (tmp_path / "link").symlink_to("/opt/cuda-1.0")
    assert corrected("cc -Ilink/include -L /opt/cuda/nvvm/lib64") == "cc -I/own/include -L /own/nvvm/lib64"
    line = 'cc -DA="/opt/cuda/include" -D B=/opt/cuda/lib -Wl,-rpath,/opt/cuda/lib -I/opt/cuda-1.1/include'
    line += " -I/home/opt/cuda/include -I/opt/cuda-samples/include -I/opt/cuda/includes -I/opt/rocm/include"
    assert corrected(line) == line


def test_a_library_of_another_major_of_cuda_fails_the_proof(install):
    steps = ["$(CC) -shared -Wl,-soname,libcudart.so.9 -o $(PREFIX)/libcudart.so.9 -xc /dev/null"]
    steps += [f"$(NVCC) {SHARED} k.cu -Xlinker --no-as-needed,$(PREFIX)/libcudart.so.9"]
    assert "libt.so links libcudart.so.9, which is not of CUDA" in install(*steps).stderr


def test_a_file_that_fails_for_an_asked_arch_keeps_the_projects_own(project, install):
    source = f"#if __CUDA_ARCH__ >= 900\n#error too new\n#endif\n{KERNEL}"
    result = install(f"$(NVCC) -arch=sm_80 {SHARED} k.cu", files={"k.cu": source}).ok()
    assert "k.cu failed for 9.0, and so kept the project's own archs" in result.stderr
    assert receipt(project)["found_archs"] == ["8.0+PTX"]


ONLY_FOR_80 = {
    "k.cu": f"__device__ float f();\n{KERNEL.replace('= 1', '= f()')}",
    "f.cu": "#if __CUDA_ARCH__ == 800\n__device__ float f() { return 2; }\n#endif\n",
}


@pytest.mark.parametrize(
    ("steps", "arch"),
    [
        (["$(NVCC) -arch=sm_80 -Xcompiler -fPIC -dc k.cu f.cu", f"$(NVCC) -arch=sm_80 {SHARED} k.o f.o"], "8.6"),
        (
            ["$(NVCC) -arch=sm_80 --keep -dc k.cu && test -f k.ptx", f"$(NVCC) -arch=sm_80 -rdc=true {SHARED} *.cu"],
            "80 86",
        ),
        ([f"cat f.cu k.cu | $(NVCC) -arch=sm_80 {SHARED} -x cu -"], "8.6"),
    ],
)
def test_a_build_whose_calls_cannot_fall_back_one_by_one_is_repeated_with_its_own_archs(project, install, steps, arch):
    result = install(*steps, arch=arch, files=ONLY_FOR_80).ok()
    assert "is built again with its own archs" in result.stderr
    assert receipt(project)["found_archs"][0].startswith("8.0")


def test_a_device_link_for_ptx_alone_still_has_its_kernels(project, install):
    steps = ("$(NVCC) -arch=sm_90 -Xcompiler -fPIC -dc k.cu", f"$(NVCC) -arch=sm_90 {SHARED} k.o")
    assert "holds no kernel" not in install(*steps, arch="compute_90").ok().stderr


def test_a_device_link_that_dropped_one_of_its_files_fails_the_proof(install):
    result = install(
        "$(NVCC) -gencode arch=compute_80,code=sm_80 -Xcompiler -fPIC -dc k.cu",
        f"$(NVCC) -gencode arch=compute_90,code=sm_90 {SHARED} k.o g.cu",
        files={"g.cu": "__global__ void g() {}\n"},
        **{"arch-flags": "keep"},
    )
    assert result.exit_code == 1
    assert "lacks the kernels that were compiled for 8.0" in result.stderr


def test_the_error_of_a_file_that_fails_either_way_is_that_for_the_asked_arch(install):
    result = install(f"$(NVCC) -arch=sm_35 {SHARED} k.cu", files={"k.cu": "int x = missing_name;"})
    assert result.exit_code == 1
    assert "missing_name" in result.stderr and "Unsupported gpu" not in result.stderr


def test_kernels_that_a_device_link_dropped_fail_the_proof(install):
    result = install(
        "$(NVCC) -gencode arch=compute_90,code=sm_90 -Xcompiler -fPIC -dc k.cu",
        f"$(NVCC) -gencode arch=compute_80,code=sm_80 {SHARED} k.o",
        **{"arch-flags": "keep"},
    )
    assert result.exit_code == 1
    assert "lacks the kernels that were compiled for 9.0" in result.stderr


def test_kernels_that_were_compiled_and_not_installed_fail_the_proof(install):
    result = install("$(NVCC) -c k.cu", f"$(NVCC) {SHARED} host.cu", files={"host.cu": "int f() { return 1; }"})
    assert result.exit_code == 1
    assert "compiled some into k.o" in result.stderr


@pytest.mark.parametrize(("flags", "passes"), [("-cubin -arch=sm_80", False), ("-fatbin -arch=sm_80", True)])
def test_embedded_code_is_judged_by_the_call_that_made_it(project, install, flags, passes):
    steps = [f"$(NVCC) {flags} k.cu -o k.bin", "bin2c -c -n image k.bin >image.c", "rm k.bin"]
    result = install(*steps, "$(CC) -shared -fPIC image.c -o libt.so")
    if passes:
        assert (result.exit_code, receipt(project)["found_archs"], receipt(project)["unproven"]) == (0, ["9.0"], [])
    else:
        assert result.exit_code == 1 and "libt.so lacks 9.0: it has code for 8.0" in result.stderr


def test_code_for_one_gpu_does_not_serve_its_family():
    assert parse_archs("10.0a").cannot_run(parse_archs("10.0f"))
    assert not parse_archs("10.0").cannot_run(parse_archs("10.0f"))


def test_torch_is_given_only_archs_that_it_knows():
    assert parse_archs("8.8 9.0a 10.0f 12.0f+PTX").torch == "8.6;9.0a;10.0;12.0+PTX"


def test_an_arch_beside_its_family_is_refused_before_the_build(project):
    result = project.run("install", "nccl", "--cuda", "13.0", "--arch", "10.0;10.0f", "--dry-run")
    assert result.exit_code == 2 and "leave 10.0 out" in result.stderr


def test_a_host_compiler_that_is_not_in_the_key_is_named(project, need):
    makefile = f"all:\n\t{need('clang-19')} -shared -o libt.so t.c\ninstall:\n\tcp libt.so $(PREFIX)\n"
    project.declare("t", {"t.c": "int t;", "Makefile": makefile}, build="make")
    assert "clang 19." in project.run("install", "t").ok().stdout
    assert "clang, also 19." in project.run("sbom").ok().stdout


@pytest.mark.parametrize("launcher", ["sccache", "ccache"])
def test_a_changed_assembler_gives_new_objects(project, need, launcher):
    need("ccache")
    makefile = "all:\n\t$(CC) -c t.c\ninstall:\n\tcp t.o $(PREFIX)\n"
    project.declare("t", {"t.c": "int t;", "Makefile": makefile}, build="make")
    env = {"PATH": f"{project.root}/site:{project.env['PATH']}", "BUILDKIT_LAUNCHER": launcher}
    for flags in ("", "--defsym marker=1"):
        project.write({"site/as": f'#!/bin/sh\nexec {need("as")} {flags} "$@"\n'})
        project.run("install", "t", env=env).ok()
    assert b"marker" in (project.prefix / "t.o").read_bytes()


def test_an_answer_is_forgotten_when_a_file_that_it_names_changes(tmp_path, need):
    (helper := tmp_path / "cc1").write_text(f"{helper} one")
    assert Probes(tmp_path / "cache").ask(need("cat"), str(helper)).endswith("one")
    helper.write_text(f"{helper} other")
    assert Probes(tmp_path / "cache").ask(need("cat"), str(helper)).endswith("other")


def test_a_script_is_asked_in_every_run(tmp_path, monkeypatch):
    (script := tmp_path / "nvcc").write_text('#!/bin/sh\necho "$SITE"\n')
    script.chmod(0o755)
    for site in ("old", "new"):
        monkeypatch.setenv("SITE", site)
        assert Probes(tmp_path / "cache").ask(script, "--version") == f"{site}\n"


def test_flags_count_in_nested_option_files_and_in_variables(tmp_path):
    (tmp_path / "outer").write_text("-DX --options-file inner")
    (tmp_path / "inner").write_text("-arch=sm_80")
    (tmp_path / "includes").write_text("-I.")
    argv, unset = with_variables(["nvcc", "-optf", "includes"], {"NVCC_PREPEND_FLAGS": "-optf=outer"}, "")
    words = with_option_files(argv, tmp_path, holding=lambda word: "arch" in word)
    assert (list(words), unset) == (["nvcc", "-DX", "-arch=sm_80", "-optf", "includes"], ["NVCC_PREPEND_FLAGS"])


@pytest.mark.parametrize("flag", ["-Wl,-rpath,", "-Wl,-rpath=", "-Xlinker -rpath -Xlinker ", "-Wl,-rpath -Wl,"])
def test_a_run_path_into_the_toolkits_mirror_keeps_its_text(flag):
    argv = f"g++ -L/mirror/lib -I/mirror2 {flag}/x:/mirror/lib:: -Wl,-rpath-link,/mirror/lib".split()
    expected = f"g++ -L/cuda/lib -I/mirror2 {flag}/cuda/lib:/x:/mirror/lib:: -Wl,-rpath-link,/cuda/lib".split()
    assert without_alias(argv, "/mirror", "/cuda") == expected


def test_hipcc_keeps_its_default_archs_beside_those_of_a_variable():
    variables = {"HIPCC_COMPILE_FLAGS_APPEND": "--offload-arch=gfx906", "HCC_AMDGPU_TARGET": "gfx90a"}
    argv, _ = with_variables(["hipcc", "-c", "k.hip"], variables, "gfx90a")
    assert argv[3:] == ["--offload-arch=gfx906", "--offload-arch=gfx90a"]


def test_a_make_that_a_compiler_starts_under_ninja_joins_the_pool(bench):
    """As gcc's lto-wrapper does. make 4.3 stops at ninja's form of the jobserver."""
    compiler = bench.write("lto-gcc", "#!/bin/sh\nexec ${MAKE:-make}\n")
    bench.makefile("true", jobs=2)
    with bench.building() as runner:
        bench.ninja_file(f"{runner.wrap(compiler)} -flto", jobs=1)
        bench.run(runner, "ninja")
    assert (bench.root / "tiny/t1").exists()
