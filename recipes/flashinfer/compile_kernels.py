"""Compile a chosen part of FlashInfer's kernels. This runs in the user's Python, from the top of the source tree.

FlashInfer's own `python -m flashinfer.aot` has coarse switches, downloads headers for some modules, and stops at the
first module that none of the archs supports. So it still drives the build, but each function that describes a module
is asked only if its group was chosen, and may decline.
"""

from __future__ import annotations

import argparse
import importlib
import inspect
import os
import re
import sys
import types
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

_LEFT_OUT = types.SimpleNamespace(name="")
_REASONS = {
    "No supported CUDA architectures": "it supports none of the archs",
    "FLASHINFER_NO_DOWNLOAD": "it needs files that FlashInfer downloads",
}


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("--kernels", "--dtypes", "--head-dims", "--features", "--modules"):
        parser.add_argument(name, type=lambda text: text.split(","), required=True)
    parser.add_argument("--work", required=True)
    parser.add_argument("--out", required=True)
    args = parser.parse_args()

    aot = _load_aot()
    _keep_only(aot, args.kernels)
    if "comm" in args.kernels:
        _keep_only(importlib.import_module("flashinfer.jit.comm"), args.kernels)
    sizes = [f"{size.partition('x')[0]},{size.rpartition('x')[2]}" for size in args.head_dims]
    sys.argv = ["aot", "--out-dir", args.out, "--build-dir", args.work]
    _configure(
        aot,
        list(filter(None, args.modules)),
        f16_dtype_=[getattr(aot.torch, name) for name in args.dtypes if not name.startswith("float8")],
        f8_dtype_=[getattr(aot.torch, name) for name in args.dtypes if name.startswith("float8")],
        fa2_head_dim_=[aot.parse_head_dim(size) for size in sizes],
        # The Hopper kernels exist for heads of up to 256.
        fa3_head_dim_=[aot.parse_head_dim(size) for size in sizes if "512" not in size],
        use_sliding_window_=sorted({False, "sliding-window" in args.features}),
        use_logits_soft_cap_=sorted({False, "soft-cap" in args.features}),
        add_oai_oss="sinks" in args.kernels,
        add_comm="comm" in args.kernels,
        add_gemma=False,
        **dict.fromkeys(("add_moe", "add_act", "add_misc", "add_xqa"), True),
    )
    aot.main()


def _load_aot() -> Any:
    """Import the module without the package's __init__, which wants all that FlashInfer needs at run time."""
    os.environ["FLASHINFER_NO_DOWNLOAD"] = "1"
    # These would be another version's, and FlashInfer checks them on import.
    sys.modules.update(dict.fromkeys(("flashinfer_jit_cache", "flashinfer_cubin")))  # type: ignore[arg-type]
    package = sys.modules["flashinfer"] = types.ModuleType("flashinfer")
    package.__path__ = [str(Path("flashinfer").resolve())]
    aot = importlib.import_module("flashinfer.aot")
    if hasattr(aot.jit_env, "CCCL_INCLUDE_DIRS"):
        # It points its other headers into the source tree, but would take the toolkit's CCCL for its own.
        cccl = Path("3rdparty/cccl").resolve()
        aot.jit_env.CCCL_INCLUDE_DIRS = [cccl / "cub", cccl / "libcudacxx" / "include", cccl / "thrust"]
    return aot


def _keep_only(module: Any, chosen: list[str]) -> None:
    """Put a guard before each function that describes a module."""
    group_of = importlib.import_module("groups").group_of

    def guard(name: str, generate: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*args: Any, **kwargs: Any) -> Any:
            group = group_of(name)
            # Only prefill takes values of another size than the keys.
            uneven = kwargs.get("head_dim_qk") != kwargs.get("head_dim_vo")
            if group not in chosen or (uneven and group != "prefill"):
                return _LEFT_OUT
            try:
                return generate(*args, **kwargs)
            except RuntimeError as error:
                reason = next((reason for sign, reason in _REASONS.items() if sign in str(error)), None)
                if not reason:
                    raise
                print(f"left out {name}: {reason}")
                return _LEFT_OUT

        return guarded

    for name, value in list(vars(module).items()):
        # The logging module serves every group.
        if re.fullmatch(r"gen_\w+_module(_\w+)?|get_\w+_spec", name) and name != "gen_spdlog_module":
            setattr(module, name, guard(name, value))


def _configure(aot: Any, globs: list[str], **choices: Any) -> None:
    """Override the arguments of the function that lists the modules. Its command line cannot ask for no 8-bit type."""
    list_modules = aot.gen_all_modules

    def configured(*args: Any, **kwargs: Any) -> list[Any]:
        arguments = inspect.signature(list_modules).bind(*args, **kwargs).arguments
        specs = list_modules(**{name: choices.get(name, value) for name, value in arguments.items()})
        specs = [spec for spec in specs if spec is not _LEFT_OUT]
        if all(spec.name == "spdlog" for spec in specs):
            sys.exit("error: this release has no kernel of the chosen groups for these archs")
        specs = _matching(specs, globs) if globs else specs
        print("compiling", *(spec.name for spec in specs), sep="\n  ", flush=True)
        return specs

    aot.gen_all_modules = configured


def _matching(specs: list[Any], globs: list[str]) -> list[Any]:
    chosen = {"spdlog"}
    for glob in globs:
        if not (names := [spec.name for spec in specs if fnmatchcase(spec.name.lower(), glob.lower())]):
            print("the chosen groups have", *(spec.name for spec in specs), sep="\n  ", flush=True)
            sys.exit(f"error: no module matches {glob!r} of flashinfer.modules; the log lists them all")
        chosen.update(names)
    return [spec for spec in specs if spec.name in chosen]


if __name__ == "__main__":
    main()
