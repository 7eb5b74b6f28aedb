"""Make the Package record of a finished build."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..audit.proof import Proof
from ..binary.static_parts import LIBSTDCXX
from ..binary.wheel import declared_license
from ..fetch.fetcher import Fetched
from ..host import confine
from ..model.build_tree import PROGRAMS_ON_PATH
from ..model.plan import closure
from ..model.records import Package, SourceFile, StaticPart
from ..resolve.conditions import IMPORT
from ..resolve.variables import masked_options
from ..util.redaction import redact
from .views import entries_of
from .workspace import Workspace


def describe(
    space: Workspace, proof: Proof, fetched: Fetched, resources: Sequence[SourceFile], conditions: dict[str, str]
) -> Package:
    step, stage, toolchain = space.step, space.tree.stage, space.toolchain
    compilers: dict[str, str] = {toolchain.compiler.family: str(toolchain.compiler.version)} if toolchain else {}
    if toolchain and toolchain.toolkit:
        compilers[toolchain.toolkit.compiler.name] = str(toolchain.toolkit.version)
    for name, version in proof.other_compilers:
        compilers[f"{name}, also"] = " and ".join(filter(None, [compilers.get(f"{name}, also"), version]))
    return Package(
        name=step.name,
        version=str(step.spec.version),
        key=step.key,
        inputs=step.inputs,
        conditions=conditions,
        archs=step.archs,
        found_archs=proof.found_archs.names,
        unproven=proof.unproven,
        unproven_archs=proof.unproven_archs.names,
        least_driver=proof.least_driver,
        notes=proof.notes,
        needs=list(step.provides.needs),
        network=step.network or confine.NETWORK in space.runner.unenforced,
        gpu=step.spec.gpu or "",
        toolkit=str(step.spec.gpu_version or ""),
        options=masked_options(step.recipe, step.spec.options),
        requires=list(step.requirements),
        source=fetched.source.name,
        env=dict(step.provides.env),
        wheels=sorted(os.path.relpath(wheel, stage) for wheel in stage.glob("wheels/*.whl")),
        wheel_links=proof.wheel_links,
        license=step.license,
        source_files=[*_source_files(fetched, step.folder_digest), *resources],
        patches={patch.name: digest for patch, digest in step.patches},
        compilers=compilers,
        static_parts=[StaticPart(archive.name, *_owner(archive, space)) for archive in proof.static_parts],
    )


def _source_files(fetched: Fetched, folder_digest: str) -> Iterator[SourceFile]:
    source = fetched.source
    if source.git:
        yield SourceFile(redact(source.git), commit=source.commit)
    if source.path:
        yield SourceFile(Path(source.path).absolute().as_uri(), folder_digest)
    for url, (archive, file) in zip(fetched.urls, fetched.files, strict=True):
        declared = declared_license(file) if archive.filename.endswith(".whl") else ""
        yield SourceFile(redact(url), archive.sha256, license=declared)


def _owner(archive: Path, space: Workspace) -> tuple[str, str]:
    """Return the name and version of the package that a static library belongs to."""
    toolchain, deps = space.compilers, closure(space.step.dependencies)
    if archive == LIBSTDCXX:
        return "gcc", str(toolchain.compiler.version) if toolchain.compiler.family == "gcc" else ""
    for dep in deps:
        if any(entry.path == f"lib/{archive.name}" for entry in entries_of(space.dependencies[dep])):
            return dep.name, str(dep.spec.version)
    externals = {name: root for step in (*deps, space.step) for name, root in step.externals.items()}
    if toolchain.toolkit and archive.parent == toolchain.toolkit.lib:
        return f"{toolchain.toolkit.gpu}-toolkit", str(toolchain.toolkit.version)
    return next((name for name, root in externals.items() if archive.is_relative_to(root)), archive.stem), ""


def imported_from_user(space: Workspace) -> list[str]:
    """Name the conditions for the packages that the start-up hook saw the build import."""
    tree = space.tree
    names = set(tree.imports.read_text(encoding="utf-8", errors="replace").split()) if tree.imports.exists() else set()
    names -= {*PROGRAMS_ON_PATH}  # a backend looks for these modules, but runs the programs that it is given
    # A key has torch already. A project that looks for itself would find each earlier build of it.
    names -= {"torch"} if space.step.spec.torch else set()
    for wheel in filter(zipfile.is_zipfile, tree.stage.glob("wheels/*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            names -= {member.partition("/")[0].partition(".")[0] for member in archive.namelist()}
    return [IMPORT + name for name in names if name.isidentifier()]
