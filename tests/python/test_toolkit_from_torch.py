"""A torch extension takes the toolkit's libraries from torch's own wheels, and downloads none of them."""

import re
from pathlib import Path

import pytest

from tests.support.wheels import compile_library, extension_source

HEADERS = {"cublas": ["cublas_v2.h", "cublasLt.h"], "cusparse": ["cusparse.h"], "cusolver": ["cusolverDn.h"]}
SETUP = """import os, setuptools
home = os.environ["CUDA_HOME"]
folders = {"include_dirs": [f"{home}/include"], "library_dirs": [f"{home}/lib64"]}
setuptools.setup(name="ops", ext_modules=[setuptools.Extension("ops", ["ops.c"], libraries=["cublas"], **folders)])
"""


def add_parts(venv, major):
    """Lay the wheels out as NVIDIA does: one folder for all from CUDA 13 on, and one for each before."""
    for name, headers in HEADERS.items():
        folder, suffix = (f"nvidia/cu{major}", "") if major >= 13 else (f"nvidia/{name}", f"_cu{major}")
        files = {f"{folder}/include/{header}": f"int {name}Answer(void);\n" for header in headers}
        library = f"{folder}/lib/lib{name}.so.{major}"
        venv.add(f"nvidia_{name}{suffix}", f"{major}.0.0", {**files, library: ""})
        code = f"int {name}Answer(void) {{ return 7; }}"
        compile_library(venv.site / library, code, f"-Wl,-soname,{Path(library).name}")


def declare(project):
    source = extension_source("ops", declare="#include <cublas_v2.h>", answer="cublasAnswer()")
    project.declare("ops", {"setup.py": SETUP, "ops.c": source}, build="wheel", gpu="cuda", torch=True, kernels=[])
    project.env["BUILDKIT_ORIGINS"] = "pypi,conda-forge"


def planned(project, venv, *more):
    plan = project.run("install", "ops", "--python", venv.python, "--arch", "9.0", "--dry-run", *more).ok().stdout
    return HEADERS.keys() & re.findall(r"(?m)^  (?:unpack|cache) +(\S+)", plan)


@pytest.mark.parametrize("cuda", ["12.8", "13.0"])
def test_no_library_is_downloaded_that_torchs_wheels_hold(project, venv, pretend, cuda):
    pretend.nvcc(f"{cuda}.1")
    declare(project)
    venv.add_torch("2.14.1", cuda=cuda)
    assert planned(project, venv) == HEADERS.keys()

    add_parts(venv, int(cuda[:2]))
    assert not planned(project, venv)

    next(venv.site.glob("nvidia/*/include/cusparse.h")).unlink()
    assert planned(project, venv) == {"cusparse"}


def test_torchs_wheels_do_not_stand_in_for_another_release_or_a_named_part(project, venv, pretend):
    pretend.nvcc("12.8.1")
    declare(project)
    venv.add_torch("2.14.1", cuda="12.8")
    add_parts(venv, 13)
    assert planned(project, venv) == HEADERS.keys()

    add_parts(venv, 12)
    assert planned(project, venv, "cublas") == {"cublas"}
    assert planned(project, venv, "--cuda", "12.9", "--ignore-limit", "torch-toolkit") == HEADERS.keys()
    project.run("lock", "ops", "--python", venv.python, "--arch", "9.0").ok()
    assert "cusolver" in (project.root / "buildkit.lock").read_text()  # another machine's torch may lack them


def test_an_extension_includes_and_links_torchs_cublas_under_cuda_home(online, venv, need):
    need("nvcc")
    if any(Path("/usr/local").glob("cuda-13.0/include/cublas_v2.h")):
        pytest.skip("this machine's toolkit has its own cuBLAS")
    declare(online)
    venv.add_torch()
    add_parts(venv, 13)
    library = str(venv.site / "nvidia/cu13/lib/libcublas.so.13")
    (venv.site / "torch/__init__.py").write_text(f"import ctypes\ncublas = ctypes.CDLL({library!r})\n")
    assert not planned(online, venv)

    online.run("install", "ops", "--python", venv.python, "--arch", "9.0").ok()

    assert venv.run("import torch, ops; print(ops.answer)").stdout == "7\n"


def test_a_header_of_cublas_alone_makes_a_cuda_build(project, venv, pretend):
    pretend.nvcc("13.0.1")
    project.write({"ops/setup.py": f"import torch\n{SETUP}", "ops/ops.c": "#include <cublas_v2.h>\n"})
    venv.add_torch()
    project.env["BUILDKIT_ORIGINS"] = "pypi,conda-forge"
    plan = project.run("install", "./ops", "--python", venv.python, "--arch", "9.0", "--dry-run").ok().stdout
    assert re.search(r'build-requires = \[\s*"cublas"', plan)
