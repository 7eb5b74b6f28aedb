"""buildkit itself in the root folders of other systems: Arm under qemu, an older and a newer Debian, and ROCm."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tools.debian_root import ROCM_PACKAGES, command_in, make_root

pytestmark = [pytest.mark.real, pytest.mark.skipif(os.geteuid() != 0, reason="needs root")]
CHECKOUT = Path(__file__).parents[2]
ARM_ELF = r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00"
ARM_MASK = r"\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff"
LOAD = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"


class System:
    """A Debian with conda-forge's Python, and this checkout installed for it."""

    def __init__(self, project, need, suite, packages, *, arm=False):
        self.project, root = project, project.cache / "roots" / f"{suite}{'-arm' * arm}"
        need("mmdebstrap"), need("bwrap")
        root.parent.mkdir(parents=True, exist_ok=True)
        make_root(root, suite, packages, cpu="arm64" if arm else "")
        conda, subdir = project.cache / "roots" / f"python{'-arm' * arm}", "linux-aarch64" if arm else "linux-64"
        if not conda.exists():
            create = [need("micromamba"), "create", "-yq", "--no-pyc", "-p", conda, "--platform", subdir]
            subprocess.run([*create, "-c", "conda-forge", "python=3.12"], check=True)
        source = shutil.copytree(CHECKOUT, project.root / f"source-{suite}", ignore=shutil.ignore_patterns(".*"))
        platform = f"{'aarch64' if arm else 'x86_64'}-manylinux_2_28"
        install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", sys.executable, "--reinstall"]
        wanted = ["--python-platform", platform, "--python-version", "3.12", "--target", conda / "site", source]
        subprocess.run([*install, *wanted], check=True)
        self.python = str(conda / "bin/python")
        self.env = project.env | {"PYTHONPATH": str(conda / "site"), "PATH": "/usr/bin:/bin"}
        self.words = command_in(root, [project.cache, project.root.parent])
        if arm:  # the table of interpreters is this namespace's own
            rule = f":arm:M::{ARM_ELF}:{ARM_MASK}:{need('qemu-aarch64-static')}:F"
            table = "/proc/sys/fs/binfmt_misc"
            script = f'mount -t binfmt_misc none {table} && printf %s "$0" >{table}/register && exec "$@"'
            self.words = ["unshare", "-Urm", "sh", "-c", script, rule, *self.words]

    def run(self, *argv):
        done = subprocess.run([*self.words, *argv], cwd=self.project.root, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, *arguments):
        packages = json.loads(self.run(self.python, "-m", "buildkit", "install", *arguments, "--json"))["packages"]
        return {package["name"]: package["action"] for package in packages}

    def loads(self, library):
        self.run(self.python, "-c", LOAD, library)


@pytest.fixture
def kernels(online):
    """A small CUDA library that also uses the C++ library, and that no earlier run has built."""
    online.run("new", "kernels", "--kind", "cuda-library").ok()
    with (online.root / "kernels/kernels.cu").open("a") as source:
        source.write(
            f"#include <sstream>\nauto text() {{ std::ostringstream s; s << {time.time_ns()}; return s.str(); }}\n"
        )
    return "./kernels"


def test_arm_provisions_a_toolkit_builds_a_library_and_installs_a_stacks_wheels(online, need, kernels):
    arm = System(
        online, need, "bookworm", ["g++", "make", "dash", "bash", "coreutils", "grep", "sed", "libc-bin"], arm=True
    )
    assert arm.run("uname", "-m") == "aarch64\n"
    target = ("--cuda", "13.2", "--arch", "9.0")

    assert arm.install(kernels, *target)["kernels"] == "build"
    arm.install("nccl", "cudnn", "cusparselt", "nvshmem", "cufile", "--stack", "pytorch-2.16", *target)

    for name in ("kernels", "nccl", "cudnn", "cusparseLt"):
        library = online.prefix / f"lib/lib{name}.so"
        assert library.read_bytes()[18] == 0xB7
        arm.loads(library)
    assert online.run("inspect", online.prefix / "lib/libkernels.so", "--json").json()["archs"] == ["9.0"]
    arm.run(arm.python, "-m", "buildkit", "verify")


def test_a_build_for_an_older_glibc_on_debian_13_is_a_remote_hit_on_debian_11(online, need, kernels, tmp_path):
    new, old = System(online, need, "trixie", ["g++"]), System(online, need, "bullseye", ["libstdc++6"])
    (remote := tmp_path / "remote").mkdir()
    new.env["BUILDKIT_REMOTES"] = old.env["BUILDKIT_REMOTES"] = str(remote)
    request = (kernels, "--cuda", "13.2", "--arch", "9.0", "--glibc", "2.28")
    assert new.install(*request, "--push")["kernels"] == "build"

    actions = old.install(*request, "--no-build", "--prefix", "old", "--cache-dir", "old-cache")

    assert actions == {"cuda-runtime": "remote", "kernels": "remote"}
    assert "2.31" in old.run("ldd", "--version")
    old.loads(online.root / "old/lib/libkernels.so")


def test_real_magma_builds_for_gfx942_with_debians_rocm_and_loads(online, need):
    sid = System(online, need, "sid", ROCM_PACKAGES)

    sid.install("magma==2.9.0", "--arch", "gfx942")

    assert online.run("inspect", online.prefix / "lib/libmagma.so", "--json").json()["archs"] == ["gfx942"]
    sid.loads(online.prefix / "lib/libmagma.so")


def test_a_small_library_builds_with_rocm_7_2_for_the_asked_archs_alone(online, need):
    system = System(online, need, "experimental", ["hipcc", "libamdhip64-dev", "g++", "make"])
    files = {
        "fill.hip": f"#include <hip/hip_runtime.h>\n__global__ void fill(long *x) {{ *x = {time.time_ns()}; }}\n",
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.21)
            project(fill HIP)
            add_library(fill SHARED fill.hip)
            set_property(TARGET fill PROPERTY HIP_ARCHITECTURES gfx906)
            install(TARGETS fill)
        """,
    }
    online.declare("fill", files, build="cmake", gpu="rocm", libraries=["fill"])

    system.install("fill", "--rocm", "7.2", "--arch", "gfx942;gfx950;gfx1201")

    library = online.prefix / "lib/libfill.so"
    assert set(online.run("inspect", library, "--json").json()["archs"]) == {"gfx942", "gfx950", "gfx1201"}
    system.loads(library)
