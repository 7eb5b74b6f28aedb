"""Build one step of a plan: lay out its tree, run its recipe, prove the result and store it."""

from __future__ import annotations

import importlib
import os
import threading
from pathlib import Path

from ..audit.proof import Proof, prove
from ..fetch.fetcher import Fetched
from ..fetch.patch import apply_patch
from ..host.machine import Machine
from ..model.errors import BuildError, BuildkitError, ProofError
from ..model.plan import TOOLKIT_ROLES, Step, Target, closure
from ..model.records import Package
from ..model.report import Reporter
from ..model.target import Compiler, Toolkit
from ..settings.load import Settings
from ..store.store import Artifact, Store
from . import tree as trees
from . import views
from .environment import build_environment, library_folders
from .runner import Workshop
from .steps import Build


class Builder:
    def __init__(
        self,
        *,
        settings: Settings,
        machine: Machine,
        target: Target | None,
        store: Store,
        workshop: Workshop,
        link: views.Linker,
        reporter: Reporter,
    ) -> None:
        self._settings = settings
        self._machine = machine
        self._target = target
        self._store = store
        self._workshop = workshop
        self._link = link
        self._reporter = reporter
        self._root = trees.build_root(settings.build_dir)

    def build(self, step: Step, fetched: Fetched) -> Artifact:
        verb = "unpacking" if step.spec.prebuilt else "building"
        with self._reporter.task(f"{verb} {step}") as task, trees.claim_tree(self._root, step.name) as tree:
            self._unpack(step, fetched, tree)
            needs = closure([*step.requires, *step.build_requires])
            views.merge((need for need in needs if need.role not in TOOLKIT_ROLES), tree / "deps", self._link)
            toolkit = None
            if self._target and step.spec.gpu and not step.spec.prebuilt:
                toolkit = views.toolkit_view(self._target, views.toolkit_parts(step), tree, self._link)
            compiler = views.compiler_view(step.compiler, tree, self._link)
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
            assert step.recipe
            prefix = None if step.recipe.relocatable else self._settings.prefix
            with self._workshop.runner(
                label=str(step),
                tree=tree,
                log=self._settings.cache_dir / "logs" / f"{step.name}-{step.key[:12]}.log",
                memory_per_job_mb=step.recipe.memory_per_job_mb,
                task=task,
                compiles=compiler is not None,
            ) as runner:
                if compiler:
                    # The proof's reader is slow to import, and Python is idle while the compilers run.
                    threading.Thread(target=importlib.import_module, args=["elftools.elf.elffile"]).start()
                    runner.trial(toolkit=toolkit, compiler=compiler, archs=step.spec.archs, env=env)
                build = Build(
                    spec=step.spec,
                    tree=tree,
                    source_name=fetched.source.name,
                    prefix=prefix,
                    toolkit=toolkit,
                    compiler=compiler,
                    env=env,
                    runner=runner,
                )
                _run_recipe(step, build)
            if prefix:
                trees.collect_destdir(tree, prefix)
            task.update(detail="proving")
            proof = self._prove(step, tree, toolkit, compiler, env, prefix)
            task.update(detail="storing")
            package = self._describe(step, build, proof)
            return self._store.add(package, build.stage, relocate=[build.stage, build.deps, tree / "cuda"])

    def _unpack(self, step: Step, fetched: Fetched, tree: Path) -> None:
        identity = f"{step.key} {fetched.source.name}"
        if trees.reset(tree, resume=None if step.spec.prebuilt else identity):
            self._reporter.note(f"{step}: resuming in {tree}")
            return
        fetched.unpack(tree / "src")
        for patch in step.patches:
            apply_patch(patch, tree / "src")
        trees.mark_unpacked(tree, identity)

    def _prove(
        self,
        step: Step,
        tree: Path,
        toolkit: Toolkit | None,
        compiler: Compiler | None,
        env: dict[str, str],
        prefix: Path | None,
    ) -> Proof:
        assert step.recipe
        at_run_time = closure(step.requires)
        views.merge(at_run_time, tree / "run", self._link)
        found = self._target.toolkit if self._target and step.spec.gpu else None
        roots = {name: root for need in (*at_run_time, step) for name, root in need.outside.items()}
        outside = library_folders(root for name, root in roots.items() if name not in ("cuda", "rocm"))
        if found and found.gpu in roots:
            outside.append(found.lib)
        try:
            return prove(
                recipe=step.recipe,
                spec=step.spec,
                stage=tree / "stage",
                tree=tree,
                deps=tree / "run",
                toolkit=toolkit or found,
                outside=outside,
                forbidden=[self._settings.cache_dir, self._root],
                compiler=compiler or (None if step.role else next(self._machine.compilers(), None)),
                env=env,
                prefix=prefix,
            )
        except ProofError as error:
            error.details.append(f"tree: {tree}")
            raise

    def _describe(self, step: Step, build: Build, proof: Proof) -> Package:
        assert step.recipe
        spec = step.spec
        return Package(
            name=step.name,
            version=str(spec.version),
            key=step.key,
            inputs=step.inputs,
            archs=step.archs,
            found_archs=proof.found_archs.names,
            unproven=proof.unproven,
            gpu=spec.gpu or "",
            toolkit=str(spec.cuda or spec.rocm or ""),
            options=dict(spec.options),
            requires=list(step.requirements),
            source=build.source_name,
            env=dict(step.recipe.provides_for(spec).env),
            wheels=sorted(os.path.relpath(wheel, build.stage) for wheel in build.stage.glob("wheels/*.whl")),
        )


def _run_recipe(step: Step, build: Build) -> None:
    assert step.recipe
    try:
        step.recipe.build(build)
    except BuildkitError:
        raise
    except Exception as error:
        raise BuildError(
            f"the recipe {step.name} failed: {type(error).__name__}: {error}",
            details=[f"tree: {build.stage.parent}"],
            hints=["add -v to see where"],
        ) from error
