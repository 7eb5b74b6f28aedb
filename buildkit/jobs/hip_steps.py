"""Compile a HIP file arch by arch, so that sccache keeps each arch by itself, as it does for nvcc.

clang compiles the file for each arch, bundles the code objects, and compiles the host half around the bundle. This
script makes each compile a call of its own. The object is the one that the whole call gives for the same -cuid. A
call with other steps, as under -fgpu-rdc, stays whole.

The launcher runs it as `hip_steps.py CACHE COMPILER ARGUMENTS`, so it imports only the standard library.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

_EMBED = "-fcuda-include-gpubinary"
_BUNDLER_FILES = re.compile(r"--?(in|out)puts?=")
_ARCH_FLAG = re.compile(r"--(offload-arch|amdgpu-target|cuda-gpu-arch)=")
_FOR_THE_HOST_HALF = re.compile(r"\0(-o\0[^\0]*|-M[FTQ]\0?[^\0]+|-MM?D|-MP)(?=\0|$)")


def compile_in_steps(cache: str, argv: list[str]) -> None:
    if not (bundler := _bundler(argv)):
        os.execvp(cache, [cache, *argv])
    archless = "\0".join(word for word in argv if not _ARCH_FLAG.match(word))
    # The halves find each other's static variables by this name. clang's own would change with the arch list.
    unit = hashlib.sha256(os.fsencode(f"{os.getcwd()}\0{archless}")).hexdigest()[:16]
    shared = ["-Wno-unused-command-line-argument", *([] if "\0-cuid=" in archless else [f"-cuid={unit}"])]
    device = (
        *_FOR_THE_HOST_HALF.sub("", archless).split("\0"),
        *shared,
        "--cuda-device-only",
        "--no-gpu-bundle-output",
    )

    folder = Path(f"{argv[argv.index('-o') + 1]}.steps")
    folder.mkdir(exist_ok=True)
    try:
        objects = {arch: str(folder / f"{arch}.co") for arch in re.findall(r"-(gfx[^,\s]+)", " ".join(bundler[1:]))}
        for arch, code_object in objects.items():
            _run(cache, *device, f"--offload-arch={arch}", "-o", code_object)
        bundle = folder / "bundle"
        _run(*bundler, *(f"-input={path}" for path in (os.devnull, *objects.values())), f"-output={bundle}")
        # sccache refuses -Xclang, and leaves a preprocessor's flag out of its key. The seed brings the bundle into it.
        seed = hashlib.sha256(bundle.read_bytes()).hexdigest()
        embed = ("-Xpreprocessor", _EMBED, "-Xpreprocessor", str(bundle), f"-frandom-seed={seed}")
        _run(cache, *argv, *shared, "--cuda-host-only", *embed)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _bundler(argv: list[str]) -> list[str]:
    """Ask clang for its steps. If they are the usual ones, return the bundler's command without its files."""
    listing = subprocess.run([*argv, "-###"], capture_output=True).stderr
    steps = [shlex.split(line) for line in os.fsdecode(listing).splitlines() if line.startswith(' "')]
    is_usual = len(steps) > 2 and "offload-bundler" in steps[-2][0] and _EMBED in steps[-1]
    return [word for word in steps[-2] if not _BUNDLER_FILES.match(word)] if is_usual else []


def _run(*argv: str) -> None:
    if status := subprocess.call(argv):
        sys.exit(status if status > 0 else 128 - status)


if __name__ == "__main__":
    compile_in_steps(sys.argv[1], sys.argv[2:])
