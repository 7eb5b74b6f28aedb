"""A failed build's report names its cause, and its hints work when they are pasted."""

import shutil
import subprocess

import msgspec
import pytest

from buildkit.binary.demangle import demangled
from buildkit.jobs.diagnose import OutputScanner

INSTALL = "install:\n\ttouch $(PREFIX)/done\n"


def paste(project, text):
    """Write the first table that a report offers as buildkit.toml."""
    lines = text.partition("in this folder:\n")[2].splitlines()
    table = [lines[0], *(line for line in lines[1:3] if " = " in line)]
    project.write({"buildkit.toml": "\n".join(table)})
    return msgspec.toml.decode("\n".join(table))


def scanned(*lines):
    scanner = OutputScanner()
    for line in lines:
        scanner.read(line)
    return scanner


@pytest.fixture(autouse=True)
def uncached(project):
    project.env["BUILDKIT_LAUNCHER"] = "none"


def test_an_exported_variable_that_the_build_asks_for_is_named_with_the_lines_to_pass_it(project):
    project.write({"app/Makefile": f"all:\n\t@test -n '$(SDK_ROOT)' || ! echo error: set SDK_ROOT\n{INSTALL}"})
    project.env["SDK_ROOT"] = "/nowhere"
    assert paste(project, project.run("install", "./app").stderr) == {"package": {"app": {"pass-env": ["SDK_ROOT"]}}}
    project.run("install", "./app").ok()


def test_a_project_that_compiles_its_kernels_on_first_use_gets_its_one_line(project, need):
    need("nvcc")
    project.write({"app/Makefile": f"all:\n{INSTALL}", "app/k.cu": "__global__ void k() {}"})
    result = project.run("install", "./app", "--arch", "8.9")
    assert result.exit_code == 1
    assert paste(project, result.stderr) == {"package": {"app": {"kernels": []}}}
    project.run("install", "./app", "--arch", "8.9").ok()


def test_a_header_of_the_toolkit_that_a_project_does_not_find_gets_the_lines_that_add_its_folder(project, need):
    need("nvcc")
    files = {"a.c": "#include <cuda_runtime.h>\n", "Makefile": "all:\n\t$(CC) -c a.c\ninstall:\n\tcp a.c $(PREFIX)\n"}
    project.declare("a", files, build="make", gpu="cuda", kernels=[])
    project.env["BUILDKIT_LAUNCHER"] = "none"
    said = project.run("install", "a", "--arch", "9.0").stderr
    assert "requires" not in said
    with (project.root / "buildkit.toml").open("a") as file:
        file.write(said.partition("in this folder:")[2])
    project.run("install", "a", "--arch", "9.0").ok()


def test_an_edit_in_the_shell_becomes_a_patch_that_builds(project):
    makefile = f"all:\n\tdate +%N > made.h\n\t$(CC) -c 'a b.c'\n{INSTALL}"
    project.write({"app/Makefile": makefile, "app/a b.c": "int a = wrong;"})
    assert project.run("install", "./app").exit_code == 1
    assert project.run("shell", "app", "--save-patch", "fix.patch").exit_code == 2
    edit = """echo '#define wrong 1' > new.h && sed -i '1i #include "new.h"' 'a b.c' && make"""
    project.run("shell", "app", "--", "sh", "-c", edit).ok()

    paste(project, project.run("shell", "app", "--save-patch", "fix.patch").ok().stdout)

    assert "made.h" not in (project.root / "fix.patch").read_text()
    project.run("install", "./app").ok()


def test_an_sdist_that_lacks_a_header_is_suspected(project):
    info = (
        "Name: app\nVersion: 1\nProject-URL: Docs, https://docs.invalid\nProject-URL: Source, https://git.invalid/app\n"
    )
    files = {"PKG-INFO": info, "Makefile": "all:\n\t$(CC) -c a.c\n", "a.c": '#include "csrc/gone.h"\n'}
    report = project.run("install", project.archive("app-1", files)["url"]).stderr
    assert "may be incomplete, since it lacks: csrc/gone.h" in report
    assert "git+https://git.invalid/app@REF" in report


def test_an_empty_submodule_that_the_repository_above_lists_is_named(project):
    project.write({"repo/.gitmodules": "[submodule]\n\tpath = app/vendor\n", "repo/app/Makefile": "all:\n\tfalse\n"})
    (project.root / "repo/app/vendor").mkdir()
    report = project.run("install", "./repo/app").stderr
    assert "lacks its git submodules: vendor" in report and "git submodule update" in report


def test_an_abi_flag_that_differs_from_torchs_is_named(project, venv):
    venv.add_torch(cxx11_abi=True)
    makefile = f"all:\n\t$(CXX) -D_GLIBCXX_USE_CXX11_ABI=0 -shared -fPIC a.cpp -o $(PREFIX)/a.so\n{INSTALL}"
    source = "#include <string>\nnamespace c10 { void f(std::string); }\nvoid g() { c10::f({}); }\n"
    project.declare("app", {"Makefile": makefile, "a.cpp": source}, build="make", torch=True)
    report = project.run("install", "app", "--python", venv.python).stderr
    assert "nothing defines c10::f(std::string)" in report
    assert "-D_GLIBCXX_USE_CXX11_ABI=0, but this torch was built with 1" in report


def test_a_traceback_shows_the_projects_frames_alone():
    scanner = scanned(
        "Traceback (most recent call last):",
        '  File "/env/pyproject_hooks/_in_process/_in_process.py", line 389, in <module>',
        "    main()",
        '  File "<frozen importlib._bootstrap>", line 1204, in _gcd_import',
        '  File "<string>", line 12, in <module>',
        "Exception: no CPU version",
    )
    assert scanner.excerpt[1:] == ['  File "setup.py", line 12, in <module>', "Exception: no CPU version"]


@pytest.mark.parametrize(
    ("line", "api"),
    [
        ("a.cu:1:10: fatal error: THC/THC.h: No such file or directory", "THC/THC.h"),
        ('a.cu(9): error: no suitable conversion function from "const at::DeprecatedTypeProperties" to', "Deprecated"),
        ("a.cpp:3:9: error: 'rfft' is not a member of 'at'", "rfft"),
    ],
)
def test_an_api_that_torch_has_removed_is_named(line, api):
    assert f"It uses {api}" in scanned(line).advice().cause


def test_a_word_that_only_looks_mangled_stays():
    assert demangled("_ZN3c101fEi and _Zebra") == "c10::f(int) and _Zebra"


def test_cargo_finds_its_toolchain_and_says_how_to_vendor_crates(project, need):
    if subprocess.run([need("cargo"), "--version"], capture_output=True).returncode:
        pytest.skip("cargo has no toolchain")
    manifest = '[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\nabsent = "1"\n'
    project.declare(
        "app", {"Makefile": "all:\n\tcargo build\n", "Cargo.toml": manifest, "src/lib.rs": ""}, build="make"
    )
    assert "cargo vendor" in project.run("install", "app").stderr


def test_logs_and_built_wheels_in_a_source_folder_cause_no_rebuild(project):
    project.write({"app/Makefile": f"all:\n{INSTALL}"})
    with (project.root / "app/said.txt").open("w") as log:
        subprocess.run(
            [*project.command, "install", "./app"], cwd=project.root, env=project.env, stderr=log, check=True
        )
    shutil.move(project.root / "app/said.txt", project.root / "app/build.log")
    project.write({"app/dist/app-1-py3-none-any.whl": ""})
    assert project.run("install", "./app", "--json").actions == {"app": "keep"}


def test_a_package_that_cmake_lacks_gets_the_lines_that_name_a_copy(project):
    find = 'find_path(H site.h)\nif(NOT H)\nmessage(FATAL_ERROR "no luck")\nendif()'
    lists = (
        "project(app NONE)\nset(CMAKE_MODULE_PATH ${CMAKE_SOURCE_DIR})\nfind_package(Site)\ninstall(FILES a TYPE DOC)"
    )
    lists = f"cmake_minimum_required(VERSION 3.24)\n{lists}"
    project.write({"app/CMakeLists.txt": lists, "app/FindSite.cmake": find, "app/a": "", "site/include/site.h": ""})
    lines = project.run("install", "./app").stderr.partition("in this folder:\n")[2]
    project.write({"buildkit.toml": lines.replace("/where/it/is", "site")})
    project.run("install", "./app").ok()


def test_a_package_that_is_required_already_is_not_offered_again(project):
    project.declare("dep", {"Makefile": f"all:\n{INSTALL}"}, build="make")
    lists = "cmake_minimum_required(VERSION 3.24)\nproject(app NONE)\nfind_package(Dep REQUIRED)"
    project.declare("app", {"CMakeLists.txt": lists}, build="cmake", requires=["dep"])
    assert "hint: it has dep, so it may look for a file that this lacks" in project.run("install", "app").stderr


def test_a_part_of_cub_that_is_gone_is_named():
    line = 'a.h(34): error: no instance of overloaded function "ops::cub::DeviceScan::ExclusiveSum" matches'
    assert "a part of cub that this CUDA has removed" in scanned(line).advice().cause
