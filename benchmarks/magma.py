"""What a second arch list costs for a sample of MAGMA: every 40th CUDA file and every 40th host file.

The sample is compiled with the flags of MAGMA's CMake build, and its magma_config.h names the archs as that one does.
"""

from __future__ import annotations

from collections.abc import Iterator

from . import second_list
from .lab import Lab, Row, need

_MAKEFILE = """every = $(shell LC_ALL=C ls $(1) | awk 'NR % 40 == 0')
objects := $(addsuffix .o,$(call every,magmablas/*.cu) $(call every,src/*.cpp) interface_cuda/interface.cpp)
flags := -O3 -DNDEBUG -DADD_ -std=c++17 -Iinclude -Icontrol -Imagmablas -isystem $(CUDA_HOME)/include
libsample.a: $(objects) ; ar qcsD $@ $^
install: ; install -D libsample.a $(PREFIX)/lib/libsample.a
%.cu.o: %.cu include/magma_config.h ; $(NVCC) $(flags) $(NVCC_GENCODE) -Xcompiler=-fPIC -c $< -o $@
%.cpp.o: %.cpp include/magma_config.h ; $(CXX) $(flags) -fPIC -c $< -o $@
include/magma_config.h:
\techo '#define MAGMA_HAVE_CUDA' >$@
\techo '#define MAGMA_CUDA_ARCH "$(CUDAARCHS)"' >>$@
\techo '#define MAGMA_CUDA_ARCH_MIN $(firstword $(subst -, ,$(CUDAARCHS)))0' >>$@
"""
_PROJECT = """packages = ["sample"]
[recipes.sample]
version = "2.9.0"
url = "debian:pool/main/m/magma-rocm/magma-rocm_2.9.0+ds.orig.tar.xz"
sha256 = "1b1a65d941dc37890958964652bd606e1c3f7876fd3015f068cc918ba530d12d"
patches = ["sample.patch"]
build = "make"
"""


def run(lab: Lab) -> Iterator[Row]:
    declare_sample(lab, _MAKEFILE, 'gpu = "cuda"', 'build-requires = ["cublas", "cusparse"]')
    lab.env["BUILDKIT_CUDA"] = "12.8"
    lab.buildkit("install", "--arch=9.0", "--prefix=first")
    work = "MAGMA sample for 8.0 and 9.0, after 9.0"
    yield from second_list.rows(lab, "sample", work, "install", "--arch=8.0;9.0", "--prefix=prefix")


def declare_sample(lab: Lab, makefile: str, *settings: str) -> None:
    """Write a project whose one package is MAGMA's source with this Makefile."""
    need("make", "the system")
    lab.seed_downloads()
    lines = makefile.splitlines(keepends=True)
    added = "".join(f"+{line}" for line in lines)
    lab.write("sample.patch", f"--- /dev/null\n+++ b/GNUmakefile\n@@ -0,0 +1,{len(lines)} @@\n{added}")
    lab.write("buildkit.toml", _PROJECT + "\n".join(settings))
