"""Build one step of a plan: lay out its tree, run its recipe, prove the result and store it."""

from __future__ import annotations

import functools
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ..audit.elf import ELF
from ..audit.proof import Proof, prove
from ..fetch.fetcher import Fetched
from ..fetch.local import SourceFolder
from ..fetch.patch import apply_patch
from ..host.machine import Machine, own_folders
from ..jobs import confine
from ..jobs.calls import EMBEDS
from ..jobs.output import censor
from ..jobs.runner import BuildRuntime, PackageRunner, Rules
from ..model.arch import Archs
from ..model.digests import file_digest
from ..model.errors import BuildError, BuildkitError, ProofError
from ..model.plan import TOOLKIT_ROLES, Step, Target, closure
from ..model.records import Package
from ..model.report import Reporter
from ..model.target import Compiler, Toolkit
from ..settings.load import Settings
from ..store.store import Artifact, Store
from . import views
from .build import Build
from .environment import build_environment, library_folders
from .leaks import refuse_leaks
from .resume import Resumption
from .tree import BuildTree, build_root, claim_tree

Rekey = Callable[[Step, set[str]], Step]
"""Adds the inputs that a build turned out to use."""


class Builder:
    def __init__(
        self,
        *,
        settings: Settings,
        machine: Machine,
        target: Target | None,
        store: Store,
        runtime: BuildRuntime,
        link: views.Linker,
        rekey: Rekey,
        reporter: Reporter,
    ) -> None:
        self._settings = settings
        self._machine = machine
        self._target = target
        self._store = store
        self._runtime = runtime
        self._link = link
        self._rekey = rekey
        self._reporter = reporter
        self._root = build_root(settings.build_dir)

    def build(self, step: Step, fetched: Fetched) -> Artifact:
        """Return the artifact. Its key is another than the step's if the build used an optional input."""
        assert step.recipe
        verb = "unpacking" if step.spec.prebuilt else "building"
        with self._reporter.task(f"{verb} {step}") as task, claim_tree(self._root, step.name) as tree:
            tree.root.chmod(0o700 if step.secrets else self._root.stat().st_mode & 0o7777)
            resumption = Resumption(tree, f"{step.key} {fetched.source.name}", self._settings.environ)
            resumption.empty_tree()
            tree.make_folders()
            has_old_output = self._unpack(step, fetched, tree)
            objects = resumption.restore()
            if resumption.resumed:
                self._reporter.note(
                    f"{step}: resuming in {tree.root}, with a fresh source and {objects} of its objects"
                )
            needs = closure([*step.requires, *step.build_requires])

            @functools.cache
            def deps() -> Path:
                views.merge((need for need in needs if need.role not in TOOLKIT_ROLES), tree.deps, self._link)
                return tree.deps

            toolkit = None
            if self._target and step.spec.gpu and not step.spec.prebuilt:
                toolkit = views.toolkit_view(self._target, views.toolkit_parts(step), tree.toolkit, self._link)
            compiler = views.compiler_view(step.compiler, tree.compiler, self._link)
            outside = {name: root for need in (*needs, step) for name, root in need.outside.items()} | dict(
                step.build_outside
            )
            env = build_environment(
                spec=step.spec,
                tree=tree,
                externals=[root for name, root in outside.items() if name not in ("cuda", "rocm")],
                toolkit=toolkit,
                compiler=compiler,
                environ=self._settings.environ,
                passed=step.env,
            )
            prefix = None if step.recipe.relocatable else self._settings.prefix
            with (
                self._runtime.runner(
                    label=str(step),
                    tree=tree.root,
                    log=self._settings.cache_dir / "logs" / f"{step.name}-{step.key[:12]}.log",
                    memory_per_job_mb=step.recipe.memory_per_job_mb,
                    task=task,
                    compiles=compiler is not None,
                    rules=self._rules(step, [tree.source, deps()] if compiler else []),
                ) as runner,
                _resumable(resumption, runner),
            ):
                if compiler:
                    runner.name_compilers(compiler)
                    runner.trial(toolkit=toolkit, compiler=compiler, archs=step.spec.archs, env=env)
                build = Build(
                    spec=step.spec,
                    tree=tree,
                    deps=deps,
                    source_name=fetched.source.name,
                    prefix=prefix,
                    toolkit=toolkit,
                    compiler=compiler,
                    env=env,
                    runner=runner,
                    has_old_output=has_old_output,
                )
                _run_recipe(step, build)
            if prefix:
                tree.collect_destdir(prefix)
            refuse_leaks(str(step), tree.stage, step.secrets)
            task.update(detail="proving")
            proof = self._prove(step, tree, toolkit, compiler, env, prefix)
            task.update(detail="storing")
            package = self._describe(self._rekey(step, runner.used.union(resumption.used)), build, proof, runner)
            return self._store.add(package, tree.stage, relocate=[tree.stage, tree.deps, tree.toolkit])

    def _unpack(self, step: Step, fetched: Fetched, tree: BuildTree) -> bool:
        """Write the patched source, and tell whether it holds the output of the user's own build."""
        has_old_output = False
        source = fetched.source
        if source.path:
            folder = SourceFolder(Path(source.path), exclude=step.exclude, own=own_folders(self._settings))
            tree.source.mkdir()
            copied, has_old_output = folder.copy(tree.source)
            if step.folder and copied.digest != step.folder:
                raise BuildError(f"{source.path} has changed since it was planned", hints=["run the command again"])
            if copied.left_out:
                self._reporter.note(f"{step}: left out as the output of other tools: {', '.join(copied.left_out)}")
        msgspec.structs.replace(fetched, source=msgspec.structs.replace(source, path="")).unpack(tree.source)
        for patch, digest in zip(step.patches, step.inputs.get("patches", "").split(), strict=True):
            apply_patch(patch, tree.source)
            if file_digest(patch) != digest:
                raise BuildError(f"{patch} has changed since it was planned", hints=["run the command again"])
        return has_old_output

    def _rules(self, step: Step, headers: Sequence[Path]) -> Rules:
        settings, python = self._settings, step.spec.python
        shares_secrets = bool(step.secrets and (settings.compile_cache or settings.farm))
        return Rules(
            name=step.name,
            archs=Archs() if step.keep_arch_flags else step.spec.archs,
            network=step.network,
            secrets=list(step.secrets),
            cached=not shares_secrets and not _headers_embed_files(headers),
            read_only=[Path(folder) for folder in python.site_packages] if python else [],
        )

    def _prove(
        self,
        step: Step,
        tree: BuildTree,
        toolkit: Toolkit | None,
        compiler: Compiler | None,
        env: dict[str, str],
        prefix: Path | None,
    ) -> Proof:
        assert step.recipe
        at_run_time = closure(step.requires)
        # Data alone needs no view, which would cost a chain of such packages the square of its length.
        is_data = not (compiler or step.recipe.provides_for(step.spec).headers or _may_need_others(tree.stage))
        views.merge([] if is_data else at_run_time, tree.run_time_deps, self._link)
        found = self._target.toolkit if self._target and step.spec.gpu else None
        roots = {name: root for need in (*at_run_time, step) for name, root in need.outside.items()}
        outside = library_folders(root for name, root in roots.items() if name not in ("cuda", "rocm"))
        if found and found.gpu in roots:
            outside.append(found.lib)
        try:
            return prove(
                recipe=step.recipe,
                spec=step.spec,
                stage=tree.stage,
                tree=tree.root,
                deps=tree.run_time_deps,
                toolkit=toolkit or found,
                outside=outside,
                forbidden=[self._settings.cache_dir, self._root],
                compiler=compiler or (None if step.role else next(self._machine.compilers(), None)),
                env=env,
                prefix=prefix,
            )
        except ProofError as error:
            error.details.append(f"tree: {tree.root}")
            raise

    def _describe(self, step: Step, build: Build, proof: Proof, runner: PackageRunner) -> Package:
        assert step.recipe
        spec = step.spec
        provides = step.recipe.provides_for(spec)
        unproven = [*proof.unproven, *unenforced(runner, str(step), self._reporter)]
        return Package(
            name=step.name,
            version=str(spec.version),
            key=step.key,
            inputs=step.inputs,
            archs=step.archs,
            found_archs=proof.found_archs.names,
            unproven=unproven,
            unproven_archs=proof.unproven_archs.names,
            notes=proof.notes,
            needs=list(provides.needs),
            network=step.network or confine.NETWORK in runner.unenforced,
            gpu=spec.gpu or "",
            toolkit=str(spec.cuda or spec.rocm or ""),
            options=dict(spec.options),
            requires=list(step.requirements),
            source=build.source_name,
            env=dict(provides.env),
            wheels=sorted(os.path.relpath(wheel, build.stage) for wheel in build.stage.glob("wheels/*.whl")),
        )


def unenforced(runner: PackageRunner, label: str, reporter: Reporter) -> list[str]:
    """Warn of what could not be kept from a build, and return it as a receipt lists it."""
    if confine.FILES in runner.unenforced:
        reporter.warn(f"{label}: this system allows no mount namespace and no Landlock, so the prefix was writable")
    if confine.NETWORK not in runner.unenforced:
        return []
    reporter.warn(f"{label}: this system allows no network namespace and no seccomp filter, so the build had a network")
    return ["that its build used no network: this system gave no means to deny it"]


@contextmanager
def _resumable(resumption: Resumption, runner: PackageRunner) -> Iterator[None]:
    try:
        yield
    except BuildkitError:
        resumption.record(sorted(runner.used.union(resumption.used)))
        raise


def _headers_embed_files(folders: Sequence[Path]) -> bool:
    kinds = [f"--include=*.{suffix}" for suffix in ("h", "hh", "hpp", "hxx", "cuh", "inc", "inl")]
    argv = ["grep", "-REqis", *kinds, f"\\.{EMBEDS}", *map(str, folders)]
    return bool(folders) and subprocess.run(argv, env={"PATH": os.defpath, "LC_ALL": "C"}).returncode == 0


def _may_need_others(stage: Path) -> bool:
    for path in stage.rglob("*"):
        if path.is_symlink() or path.suffix == ".whl":
            return True
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                if file.read(len(ELF)) == ELF:
                    return True
    return False


def _run_recipe(step: Step, build: Build) -> None:
    assert step.recipe
    try:
        step.recipe.build(build)
    except BuildkitError:
        raise
    except Exception as error:
        raise BuildError(
            f"the recipe {step.name} failed: {type(error).__name__}: {censor(step.secrets)(str(error))}",
            details=[f"tree: {build.stage.parent}"],
            hints=["add -v to see where"],
        ) from error
