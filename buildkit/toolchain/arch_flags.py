"""Make one call of nvcc or hipcc compile for the archs that were asked for.

Many projects hard-code a list, and many choose archs file by file, rightly. So the oldest plain arch that a call
names is read as "this file needs at least that", and the call is compiled for the asked archs from there upward.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ..model.arch import Archs, CudaArch, RocmArch

_NVCC_FLAG = re.compile(r"(-gencode|--generate-code|-arch|--gpu-architecture|-code|--gpu-code)(?:=(.*))?", re.DOTALL)
_NVCC_TARGET = re.compile(r"(sm|compute|lto)_(\d+)(\d)([af]?)")
_PASSED_ON = re.compile(r"-X\w+|--[a-z]+-options")
_ONE_ARCH_ONLY = re.compile(r"--?(E|M|MM|ptx|cubin|optix-ir|ltoir|preprocess|generate-(nonsystem-)?dependencies)")
_HIP_FLAG = re.compile(r"--(?:offload-arch|amdgpu-target|cuda-gpu-arch)=(.*)")


def enforce(argv: Sequence[str], asked: Archs) -> tuple[list[str], Archs]:
    """Return the call as it is to run, and the archs that it named if they were changed."""
    if asked.cuda and any(os.path.basename(word) == "nvcc" for word in argv[:2]):
        return _enforce_nvcc(argv, asked)
    if asked.rocm:
        return _enforce_hip(argv, asked)
    return list(argv), Archs()


def cuda_archs_for(named: Archs, asked: Archs) -> Archs:
    """Return the archs that a call which names some is compiled for."""
    if not named or named == asked:
        return asked
    oldest = min(((arch.major, arch.minor) for arch in named.cuda if not arch.suffix), default=None)
    special = [CudaArch(arch.major, arch.minor, arch.suffix) for arch in named.cuda if arch.suffix]
    chosen: list[CudaArch] = []
    for arch in asked.cuda:
        can_compile = oldest is not None and (arch.major, arch.minor) >= oldest
        own = [form for form in special if form.base == arch.base]
        if any(form.sm == arch.sm for form in own) or (can_compile and not (own and arch.real)):
            chosen.append(arch)
        elif own:
            chosen += own
            chosen += [CudaArch(arch.major, arch.minor, real=False, ptx=True)] if arch.ptx and can_compile else []
        else:
            chosen += (form for form in special if form.runs_on(arch))
    return Archs(chosen) or named


def _enforce_nvcc(argv: Sequence[str], asked: Archs) -> tuple[list[str], Archs]:
    rest: list[str] = []
    codes: list[str] = []
    words = iter(argv)
    for word in words:
        if _ONE_ARCH_ONLY.fullmatch(word):
            return list(argv), Archs()
        if flag := _NVCC_FLAG.fullmatch(word):
            value = next(words, "") if flag[2] is None else flag[2]
            codes.append(_codes(flag[1], value, alone=not any(re.match(r"-code|--gpu-code", w) for w in argv)))
        else:
            rest += [word, next(words, "")] if _PASSED_ON.fullmatch(word) else [word]
    targets = _NVCC_TARGET.findall(" ".join(codes))
    named = Archs(
        CudaArch(int(major), int(minor), suffix, real=kind != "compute", ptx=kind == "compute")
        for kind, major, minor, suffix in targets
    )
    chosen = cuda_archs_for(named, asked)
    if chosen == named:
        return list(argv), Archs()
    flags = chosen.flags
    kinds = {kind for kind, *_ in targets}
    if "lto" in kinds or (not {"-dlto", "--dlink-time-opt"}.isdisjoint(rest) and not _links(rest)):
        for_lto = [flag.replace("code=sm_", "code=lto_") for flag in flags]
        flags = list(dict.fromkeys([*flags, *for_lto])) if {"sm", "lto"} <= kinds else for_lto
        rest = [word for word in rest if word not in ("-dlto", "--dlink-time-opt")]
    return [*rest, *flags], named


def _codes(flag: str, value: str, *, alone: bool) -> str:
    """Return the part of a flag that names what is embedded. `-arch=sm_80` alone means machine code and PTX."""
    if flag in ("-arch", "--gpu-architecture"):
        return f"{value} {value.replace('sm_', 'compute_')}" if alone else ""
    return re.sub(r"arch=\w+", "", value)


def _links(argv: Sequence[str]) -> bool:
    return {"-c", "-dc", "--compile", "--device-c"}.isdisjoint(argv)


def _enforce_hip(argv: Sequence[str], asked: Archs) -> tuple[list[str], Archs]:
    """AMD's archs have no order: a subset of the asked ones stays, and any other list becomes the asked one."""
    names = [name for word in argv if (flag := _HIP_FLAG.fullmatch(word)) for name in flag[1].split(",")]
    named = Archs(RocmArch(name.split(":")[0], tuple(sorted(name.split(":")[1:]))) for name in names)
    bases = {arch.base for arch in named}
    subset = Archs(arch for arch in asked.rocm if arch.base in bases)
    chosen = subset if bases and bases <= {arch.base for arch in asked} else asked
    # hipcc takes its default from the environment. Only clang, on a HIP file, has none.
    if chosen == named or not (named or " -x hip " in f" {' '.join(argv)} "):
        return list(argv), Archs()
    return [*(word for word in argv if not _HIP_FLAG.fullmatch(word)), *chosen.flags], named
