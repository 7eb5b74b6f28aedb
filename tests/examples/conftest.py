"""Install packages with pip, as their users would, but into a folder of the test's own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

NCCL_HEADER = """
#pragma once
#include <cuda_runtime.h>
typedef enum { ncclSuccess, ncclUnhandledCudaError } ncclResult_t;
typedef struct ncclComm *ncclComm_t;
enum { ncclFloat, ncclSum };
extern "C" ncclResult_t ncclGetVersion(int *version);
extern "C" ncclResult_t ncclAllReduce(const void *, void *, size_t, int, int, ncclComm_t, cudaStream_t);
"""
NCCL_SOURCE = """
int ncclGetVersion(int *version) { *version = 29900; return 0; }
int ncclAllReduce() { return 0; }
"""
NCCL_MAKEFILE = """
libnccl.so: nccl.c
\t$(CC) -shared -fPIC -Wl,-soname,$@ $< -o $@
install:
\tinstall -D -t $(PREFIX)/lib libnccl.so && install -D -t $(PREFIX)/include nccl.h
"""


@pytest.fixture
def examples():
    return EXAMPLES


@pytest.fixture
def copy_example(project):
    return lambda name: shutil.copytree(EXAMPLES / name, project.root / name)


@pytest.fixture
def stand_in_for_nccl(project):
    """Two functions in place of NCCL, which takes minutes to build. It proves the plumbing, and nothing about NCCL."""
    files = {"nccl.h": NCCL_HEADER, "nccl.c": NCCL_SOURCE, "Makefile": NCCL_MAKEFILE}
    project.declare("nccl", files, build="make", version="2.99.0", replaces=True)


@pytest.fixture
def pip_install(project, tmp_path):
    """Return a function that installs a folder and puts it on the import path of the project's runs."""

    def install(folder, *arguments):
        command = [sys.executable, "-m", "pip", "install", "-v", "--no-index", "--no-deps", "--no-build-isolation"]
        done = subprocess.run(
            [*command, "--prefix", tmp_path / "python", *arguments, folder],
            env=project.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        sites = map(str, (tmp_path / "python").glob("**/*-packages"))
        project.env["PYTHONPATH"] = os.pathsep.join(filter(None, [*sites, os.environ.get("PYTHONPATH")]))
        return done

    return install
