"""Check that device code and linked CUDA libraries come from the toolkit that the receipt will name."""

import os
import re
import subprocess

from ..binary.bundle import CLANG_VERSION
from ..binary.driver import is_driver
from ..binary.inventory import BinaryInventory
from ..binary.module import Module
from ..model.recipe import Provides, Spec
from ..model.target import Toolkit
from ..model.version import Version
from .findings import Findings, name_some
from .kernels import Code

_NAMED_AFTER_ITS_CUDA = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink)\.so\.(\d+)")


def expected_compiler(spec: Spec, toolkit: Toolkit | None) -> str:
    """Return the toolkit's name as `Module.compilers` has it, or nothing if that is not known."""
    if spec.cuda:
        return spec.cuda.series
    if toolkit is None or spec.prebuilt:
        return ""
    argv = [str(toolkit.clang or toolkit.compiler), "--version"]
    try:
        output = subprocess.run(argv, env={**os.environ, "HIP_PLATFORM": "amd"}, capture_output=True).stdout
    except OSError:
        return ""
    return match[0].decode(errors="replace").strip() if (match := CLANG_VERSION.search(output)) else ""


def is_foreign(module: Module, expected: str) -> bool:
    return bool(expected and module.compilers) and expected not in module.compilers


def check_compilers(code: Code, expected: str, spec: Spec, provides: Provides, findings: Findings) -> None:
    if spec.prebuilt:
        _check_vendor(code, spec, findings)
        return
    unnamed = []
    for name, modules in code.items():
        if others := sorted({other for m in modules if is_foreign(m, expected) for other in m.compilers}):
            made_by = f"{'CUDA ' if spec.cuda else ''}{name_some(others)}"
            if provides.compatible and name.endswith((".cubin", ".ptx")):
                findings.unproven.append(f"that {name} suits this toolkit: {made_by} compiled it")
            else:
                findings.fail(
                    f"{name} holds code compiled by {made_by}, not by {expected}",
                    "the project may call a compiler by its path or ship binaries: make it use $NVCC or $HIPCC",
                )
        elif not expected or not all(module.compilers or module.leftover for module in modules):
            unnamed.append(name)
    if unnamed:
        findings.unproven.append(f"which toolkit compiled {name_some(unnamed)}")


def check_cuda_libraries(files: BinaryInventory, spec: Spec, provides: Provides, findings: Findings) -> None:
    """The loader's check passes with the libraries of any toolkit that this machine has."""
    if spec.prebuilt or not spec.cuda:
        return
    for name, linkage in files.dynamic.items():
        for library in linkage.needed:
            match = _NAMED_AFTER_ITS_CUDA.match(library)
            if match and int(match[1]) != spec.cuda.major and not is_driver(library, also=provides.needs):
                findings.fail(
                    f"{name} links {library}, which is not of CUDA {spec.cuda.series}",
                    "the project may name another toolkit by its path or ship binaries: make it use $CUDA_HOME",
                )


def _check_vendor(code: Code, spec: Spec, findings: Findings) -> None:
    """A vendor builds once for a major release of CUDA, and may include older code."""
    names = {name for modules in code.values() for m in modules if m.archs.cuda for name in m.compilers}
    if not (spec.cuda and names):
        return
    releases = sorted(map(Version, names))
    made_by = f"CUDA {name_some(map(str, releases))}"
    if releases[0].major > spec.cuda.major:
        findings.fail(f"its code was compiled by {made_by}, not by {spec.cuda.series}", "pin the vendor's other build")
    elif names != {spec.cuda.series}:
        findings.notes.append(f"its vendor compiled it with {made_by}")
