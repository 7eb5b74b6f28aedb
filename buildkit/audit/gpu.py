"""The proof of device code: read it from every file, set aside what was only linked in, and judge the rest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ..model.arch import Archs
from ..model.arch_parser import parse_archs
from ..model.errors import BuildkitError
from ..model.recipe import Provides, Spec
from ..model.target import Toolkit
from .compilers import check_compilers, expected_compiler, is_foreign
from .device import loadable_archs, read_modules
from .findings import Findings, name_some
from .inventory import BinaryInventory
from .kernels import Code, check_archs, serves, serves_any_list
from .module import Module


def check_device_code(
    roots: Sequence[BinaryInventory],
    *,
    declared: Iterable[str] | None,
    spec: Spec,
    provides: Provides,
    toolkit: Toolkit | None,
    library_folders: Sequence[Path],
    findings: Findings,
) -> tuple[Archs, Archs]:
    """Return the archs found, and those of the asked ones that are unproven.

    `declared` is the answer of the recipe's `read_archs`. `library_folders` are those that the build could link from.
    """
    everything = _read(roots, spec, findings)
    code: Code = {name: kept for name, modules in everything.items() if (kept := [m for m in modules if m.has_code])}
    if not spec.gpu:
        if code:
            findings.unproven.append(f"the device code of {name_some(code)}: the recipe names no `gpu`")
        return Archs(), Archs()
    expected = expected_compiler(spec, toolkit) if code else ""
    any_list = serves_any_list(spec, provides)
    found = Archs() if any_list else loadable_archs(module for modules in code.values() for module in modules)
    if not spec.prebuilt:
        code = _without_linked_in(code, expected, spec.archs, library_folders, findings)
    check_compilers(code, expected, spec, provides, findings)
    if declared is not None:
        found = parse_archs(declared)
        return found, check_archs({"it": [Module(archs=found)]}, spec, provides, findings)
    if any(not m.leftover or m.archs.cannot_run(spec.archs) for modules in code.values() for m in modules):
        return found, check_archs(code, spec, provides, findings)
    if not spec.archs or any_list:
        return found, Archs()
    if everything:
        findings.unproven.append(f"its archs: {name_some(everything)} holds no kernel of its own")
    elif spec.prebuilt or provides.kernels is not None:
        findings.unproven.append("its archs: it has no device code that buildkit can read")
    else:
        findings.fail(
            f"it holds no device code at all, but {spec.archs} was asked for",
            "if it built for the CPU alone, set its switch for the GPU in `env` or `args`; "
            "if it has no kernels of its own, say so with `kernels = []`",
        )
    return found, spec.archs


def _read(roots: Sequence[BinaryInventory], spec: Spec, findings: Findings) -> Code:
    code = {}
    for files in roots:
        for name in files.binaries:
            try:
                if modules := read_modules(files.root / name, label=name):
                    code[name] = modules
            except BuildkitError as error:
                report = findings.problems if spec.gpu else findings.unproven
                report.append(f"the contents of {name}, which cannot be read: {'; '.join(error.details)}")
    return code


def _without_linked_in(code: Code, expected: str, archs: Archs, folders: Sequence[Path], findings: Findings) -> Code:
    """Leave out the modules of other packages' static libraries, such as libcublas_static.a.

    Those have their own archs and toolkits. They are looked up only if some module would be objected to.
    """
    modules = [module for modules in code.values() for module in modules]
    if not any(is_foreign(m, expected) or not all(serves(m.archs, arch) for arch in archs) for m in modules):
        return code
    origins: dict[bytes, Path] = {}
    for library in sorted({path.resolve() for folder in folders for path in folder.glob("*.a")}):
        with suppress(BuildkitError):
            theirs = [module for module in read_modules(library) if module.has_code]
            # A library that cannot serve the request excuses nothing.
            if not loadable_archs(theirs).cannot_run(archs):
                origins |= {module.digest: library for module in theirs}
    own = {}
    for name, held in code.items():
        if linked := [origins[m.digest].name for m in held if m.digest in origins and not m.leftover]:
            findings.notes.append(f"{name} holds kernels from {name_some(linked)}")
        if kept := [module for module in held if module.digest not in origins]:
            own[name] = kept
    return own
