"""Build one step of a plan: unpack its source, run its recipe, prove the result and store it."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from ..audit.findings import name_some
from ..audit.proof import Proof, Prover
from ..binary.elf import ELF
from ..binary.inventory import read_head
from ..errors import BuildError, BuildkitError, ProofError, table_hint
from ..fetch.fetcher import Fetched
from ..fetch.git import tag_head
from ..fetch.local import SourceFolder
from ..fetch.patch import apply_patch
from ..host import confine
from ..host.probes import signature
from ..jobs.output import censor
from ..jobs.runtime import BuildRuntime
from ..model.build_tree import BuildTree
from ..model.plan import Buildable, closure
from ..model.target import Toolkit
from ..plugin.declared import is_declared
from ..resolve.conditions import CUDA_ARCHS, CUDA_COMPILER, Conditions
from ..store.store import Artifact, Store
from ..toolchain.installed import InstalledToolchains
from ..toolchain.layout import outside_libraries
from ..util.digests import file_digest
from . import views
from .build import Build, refuse_unused_args
from .causes import add_likely_causes, withheld_variables
from .copies import copy_linked_dependencies
from .downloads import handing_in
from .incomplete import refuse_lfs_pointers, restore_script_modes
from .leaks import refuse_leaks
from .record import describe, imported_from_user
from .resume import Resumption
from .stage import add_compilers_libraries, add_license_texts, drop_indexes, move_libraries_to_lib, rewrite_text
from .toolkit_paths import replace_fixed_paths, replace_toolkit_paths
from .tree import build_root, claim_tree, collect_destdir
from .workspace import Supplier, Workspace, prepare_build

_AGAIN = "run the command again"


class Builder:
    def __init__(self, *, runtime: BuildRuntime, toolchains: InstalledToolchains, store: Store) -> None:
        self.runtime = runtime
        self._settings = runtime.settings
        self._reporter = runtime.reporter
        self._toolchains = toolchains
        self._store = store
        self._root = build_root(runtime.settings.build_dir)

    def build(
        self,
        step: Buildable,
        fetched: Fetched,
        dependencies: views.Dependencies,
        conditions: Conditions,
        supplier: Supplier,
    ) -> Artifact:
        try:
            return self._try(step, fetched, dependencies, conditions, supplier)
        except BuildError as error:
            if not error.blames_archs:
                raise
            cause = next(iter(error.output), error.message)
        self._reporter.warn(f"{step} failed for {step.spec.archs}, and is built again with its own archs: {cause}")
        return self._try(replace(step, keep_arch_flags=True), fetched, dependencies, conditions, supplier)

    def _try(
        self,
        step: Buildable,
        fetched: Fetched,
        dependencies: views.Dependencies,
        conditions: Conditions,
        supplier: Supplier,
    ) -> Artifact:
        verb = "unpacking" if step.spec.prebuilt else "building"
        with (
            self._reporter.task(f"{verb} {step}", minor=step.spec.prebuilt) as task,
            claim_tree(self._root, step.name) as tree,
        ):
            tree.root.chmod(0o700 if step.secrets else self._root.stat().st_mode & 0o7777)
            users_packages = signature(step.spec.python.site_packages) if step.spec.python else ""
            inputs = f"{step.key} {fetched.source.name} {step.keep_arch_flags} {users_packages}"
            resumption = Resumption(tree, inputs, self._settings.environ)
            resumption.empty_tree()
            has_old_output = self._unpack(step, fetched, tree)
            objects = resumption.restore()
            if resumption.resumed:
                self._reporter.note(
                    f"{step}: resuming in {tree.root}, with a fresh source and {objects} of its objects"
                )
            prefix = None if step.recipe.relocatable else self._settings.prefix
            with prepare_build(
                step,
                tree,
                dependencies,
                runtime=self.runtime,
                toolchains=self._toolchains,
                task=task,
            ) as space:
                space.supplier = supplier
                if not step.spec.prebuilt and (names := withheld_variables(space, self._settings.environ)):
                    self._reporter.warn(
                        f"{step} does not get {', '.join(names)}, which you have exported; "
                        f"to pass that on, set BUILDKIT_PASS_ENV={','.join([*step.passed, *names])}"
                    )
                try:
                    with handing_in(space, self.runtime, self._toolchains.probes) as resources:
                        build = Build(space, fetched.source.name, prefix=prefix, has_old_output=has_old_output)
                        _run_recipe(step, build)
                except BuildkitError as error:
                    resumption.record(space.runner.used)
                    if isinstance(error, BuildError) and not self.runtime.children.stopped:
                        add_likely_causes(error, space, self._settings.environ)
                    raise
            if space.watched and (space.runner.observed.objects or space.runner.observed.images):
                _become_cuda_build(space, space.watched)
            self._tidy_stage(space, prefix)
            has_license = bool(step.license) and add_license_texts(tree.stage, tree.source, step.name)
            refuse_lfs_pointers(str(step), tree.stage)
            refuse_leaks(step, tree.stage)
            task.rename(f"proving {step}")
            proof = self.prove(space, prefix)
            task.rename(f"storing {step}")
            if step.license and not has_license:
                proof.notes.append("its source has no licence text")
            seen = [views.package_of(files) for files in dependencies.values()]
            revealed = dict.fromkeys([*space.runner.used, *resumption.used, *imported_from_user(space)], "")
            if (tree.site / "bin/cmake").exists():  # a build requirement ran in place of ours
                revealed.pop("cmake", None)
            package = describe(
                space, proof, fetched, resources, conditions.of_build(step, revealed | space.revealed, seen)
            )
            return self._store.add(package, tree.stage, relocate=tree.relocated, built_against=seen)

    def prove(self, space: Workspace, prefix: Path | None = None) -> Proof:
        step, tree, toolchain = space.step, space.tree, space.toolchain
        at_run_time = closure(step.requires)
        # Skip the view for data packages: it is quadratic over a dependency chain.
        is_data = not (toolchain or step.provides.headers or _has_binaries_or_links(tree.stage))
        views.merge([] if is_data else at_run_time, space.dependencies, tree.run_time_deps)
        found = step.target.toolkit if step.target else None
        runtime = step.compiler.runtime if step.compiler else None
        try:
            proof = Prover(
                recipe=step.recipe,
                spec=step.spec,
                tree=tree,
                toolkit=toolchain.toolkit if toolchain else found,
                compiler=toolchain.compiler if toolchain else next(self._toolchains.compilers(), None),
                outside=[*outside_libraries([*at_run_time, step]), *filter(None, [runtime])],
                forbidden=[self._settings.cache_dir, self._root],
                env=space.env,
                observed=space.runner.observed,
                prefix=prefix,
                torch_libraries=space.torch_libraries,
                glibc="" if step.spec.prebuilt else step.glibc,
            ).prove()
        except ProofError as error:
            add_likely_causes(error, space, self._settings.environ)
            error.details.append(f"tree: {tree.root}")
            space.record_failure(tree.source, space.env, error)
            raise
        if confine.NETWORK in space.runner.unenforced:
            proof.unproven.append("that its build used no network: this system gave no means to deny it")
        return proof

    def _tidy_stage(self, space: Workspace, prefix: Path | None) -> None:
        tree, toolkit = space.tree, space.watched or (space.toolchain and space.toolchain.toolkit)
        if prefix:
            collect_destdir(tree, prefix)
        copy_linked_dependencies(tree, space.dependencies, at_run_time=closure(space.step.requires))
        drop_indexes(tree.stage)
        move_libraries_to_lib(tree.stage, prefix or tree.stage)
        if space.step.glibc and space.toolchain:
            add_compilers_libraries(tree.stage, tree.compiler / "lib", space.step.name)
        if toolkit:
            home, root = os.fsencode(tree.toolkit_home), os.fsencode(toolkit.root)
            rewrite_text(tree.stage, str(tree.toolkit_home), lambda _, text: text.replace(home, root))
        if space.rules.toolkit:
            replace_fixed_paths(tree.stage, space.rules.toolkit)
        if toolkit and toolkit.gpu == "cuda" and (target := space.step.target):
            replace_toolkit_paths(tree.stage, toolkit, found=target.toolkit)

    def _unpack(self, step: Buildable, fetched: Fetched, tree: BuildTree) -> bool:
        """Write the patched source, and tell whether it holds the output of the user's own build."""
        has_old_output, source = False, fetched.source
        if source.path:
            folder = SourceFolder(
                Path(source.path), exclude=step.exclude, own=self._settings.own_folders, prebuilt=step.spec.prebuilt
            )
            copied, has_old_output = folder.copy(tree.source)
            if step.folder_digest not in ("", copied.digest):
                planned = self._toolchains.probes.parts(step.folder_digest)
                names = sorted({name for name, _ in planned.items() ^ copied.files.items()})
                hint = table_hint("if that is no part of the source", f"package.{step.name}", {"exclude": names[:5]})
                message = f"{source.path} has changed since it was planned: {name_some(names)}"
                raise BuildError(message, hints=[_AGAIN, hint])
            if copied.left_out:
                self._reporter.note(f"{step}: left out as the output of other tools: {', '.join(copied.left_out)}")
        fetched.unpack(tree.source)
        if source.git and is_declared(step.recipe) and (version := step.spec.version).numbers:
            # The key holds the version and not the tag, so the tag may say no more than that.
            spells_it = re.fullmatch(rf"(\D.*[-/])?v?{re.escape(version.text)}", source.tag)
            tag_head(tree.source, source.tag if spells_it else f"v{version}")
        if any(archive.filename.endswith(".zip") for archive in source.archives):
            restore_script_modes(tree.source)
        for patch, digest in step.patches:
            apply_patch(patch, tree.source)
            if file_digest(patch) != digest:
                raise BuildError(f"{patch} has changed since it was planned", hints=[_AGAIN])
        if not (tree.source / step.subdir).is_dir():
            raise BuildError(f"the source of {step} has no folder {step.subdir}", hints=["correct `subdir`"])
        return has_old_output


def _become_cuda_build(space: Workspace, toolkit: Toolkit) -> None:
    """A build that calls nvcc is a CUDA build, whatever its table says."""
    step = space.step.as_cuda_build()
    if not step.target:
        hint = "name a release with --cuda and NVIDIA's archs with --arch, or turn CUDA off in its `args` or `env`"
        raise BuildError(f"{step} called nvcc, but this request has no CUDA target", hints=[hint])
    if step.toolkit != toolkit:
        hint = table_hint("to build it with that toolkit", f"package.{step.name}", {"gpu": "cuda"})
        raise BuildError(
            f"{step} called the machine's nvcc {toolkit.version}, and not that of {step.target}", hints=[hint]
        )
    space.step, space.toolchain = step, replace(space.compilers, toolkit=toolkit, archs=step.spec.archs)
    space.revealed |= dict.fromkeys((CUDA_ARCHS, CUDA_COMPILER), "")


def _has_binaries_or_links(stage: Path) -> bool:
    return any(
        path.is_symlink() or path.suffix == ".whl" or (path.is_file() and read_head(path).startswith(ELF))
        for path in stage.rglob("*")
    )


def _run_recipe(step: Buildable, build: Build) -> None:
    try:
        step.recipe.build(build)
        refuse_unused_args(build)
    except BuildkitError:
        raise
    except Exception as error:
        raise BuildError(
            f"the recipe {step.name} failed: {type(error).__name__}: {censor(step.secrets)(str(error))}",
            details=[f"tree: {build.stage.parent}"],
            hints=["add -v to see where"],
        ) from error
