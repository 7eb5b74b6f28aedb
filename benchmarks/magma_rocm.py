"""What a second arch list costs under the machine's ROCm, for every 40th of MAGMA's kernel files."""

from __future__ import annotations

from collections.abc import Iterator

from . import second_list
from .lab import Lab, Row, need
from .magma import declare_sample

_MAKEFILE = """objects := $(addsuffix .o,$(shell LC_ALL=C ls magmablas_hip/*.hip.cpp | awk 'NR % 40 == 0'))
flags := -O3 -DNDEBUG -DADD_ -std=c++17 -fPIC -Iinclude -Icontrol -Imagmablas_hip
libsample.a: $(objects) ; ar qcsD $@ $^
install: ; install -D libsample.a $(PREFIX)/lib/libsample.a
%.cpp.o: %.cpp include/magma_config.h ; $(HIPCC) $(flags) $(HIPCC_ARCH_FLAGS) -c $< -o $@
include/magma_config.h: ; echo '#define MAGMA_HAVE_HIP' >$@
"""


def run(lab: Lab) -> Iterator[Row]:
    need("hipcc", "ROCm 6, with hipBLAS and hipSPARSE")
    declare_sample(lab, _MAKEFILE, 'gpu = "rocm"')
    lab.buildkit("install", "--arch=gfx942", "--prefix=first")
    work = "MAGMA sample for gfx90a and gfx942, after gfx942"
    yield from second_list.rows(lab, "sample", work, "install", "--arch=gfx90a;gfx942", "--prefix=prefix")
