"""Make the stub of a driver's library from its headers, since NVIDIA's wheels have none."""

from __future__ import annotations

import re
from pathlib import Path

from buildkit import Build

# By stub: its headers, the pattern of its functions' names, and the error code that says "no driver".
_LIBRARIES = {
    "libcuda.so": ("cuda*.h", r"cu[A-Z]\w+", 34),
    "libnvidia-ml.so": ("nvml.h", r"nvml[A-Z]\w+", 9),
}


def build_stub(build: Build, stub: str, include: Path) -> None:
    path = build.stage / stub
    headers, name, error = _LIBRARIES[path.name]
    text = "".join(header.read_text(errors="replace") for header in sorted(include.glob(headers)))
    names = set(re.findall(rf"(?:CUDAAPI|DECLDIR)\s+({name})\s*\(", text))
    # A macro turns a name into its current version, or into its form for per-thread streams.
    for form, current in re.findall(rf"#\s*define\s+{name}\s+(?:__CUDA_API_(PTDS|PTSZ)\()?({name})", text):
        names |= {current, *([f"{current}_{form.lower()}"] if form else [])}
    names |= {"cuProfilerStart", "cuProfilerStop"} if "cuInit" in names else set()  # their header is another part's
    source = build.work / "stub.c"
    source.write_text("".join(f"int {function}(void) {{ return {error}; }}\n" for function in sorted(names)))
    path.parent.mkdir(parents=True)
    build.run(build.cc, "-shared", "-fPIC", "-nostdlib", "-s", f"-Wl,-soname,{path.name}.1", source, "-o", path)
