"""Turn the chosen candidates into steps: give each its host compiler, its patches and its key."""

from __future__ import annotations

import graphlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..fetch.local import Listing, SourceFolder
from ..host.machine import own_folders
from ..host.tools import cmake_version
from ..model.arch_parser import parse_archs
from ..model.cuda_compat import newest_host_compiler
from ..model.errors import Refused
from ..model.plan import TOOLKIT_ROLES, Step
from ..model.recipe import Recipe, Spec
from ..model.target import Compiler
from ..model.version import Requirement, Version
from . import keys, variables
from .candidates import Candidate, Kept, Outside, Pinned, dependencies, external_input, pinned_candidates
from .conditions import holds
from .context import Context
from .declared import DeclaredRecipe
from .solver import check_depth

Known = Callable[[str, str], bool]
"""Tells whether there is an artifact of a name and a key."""


class StepMaker:
    def __init__(self, context: Context, chosen: Mapping[str, Candidate], known: Known) -> None:
        self._known = known
        self._context = context
        self._chosen = chosen
        self._provisioned: dict[str, Step] = {}
        self._compilers: dict[tuple[str, ...], Compiler | Step] = {}
        self.by_name: dict[str, Step] = {}
        self.warnings: list[str] = []
        for name in _in_order(chosen):
            candidate = chosen[name]
            if not isinstance(candidate, Outside):
                self.by_name[name] = self._kept(candidate) if isinstance(candidate, Kept) else self._step(candidate)

    @property
    def steps(self) -> list[Step]:
        return [*self._provisioned.values(), *self.by_name.values()]

    def _split(self, requirements: Sequence[str]) -> tuple[list[Step], dict[str, Path]]:
        names = dict.fromkeys(Requirement.parse(text).name for text in requirements)
        chosen = (self._chosen[name] for name in names)
        outside = {candidate.label: candidate.root for candidate in chosen if isinstance(candidate, Outside)}
        return [self.by_name[name] for name in names if name in self.by_name], outside

    def _kept(self, kept: Kept) -> Step:
        package, registry = kept.package, self._context.registry
        requires, outside = self._split(package.requires)
        return Step(
            spec=Spec(name=kept.name, version=Version(package.version), archs=parse_archs(package.archs)),
            key=package.key,
            inputs=package.inputs,
            as_dependency=self._as_dependency(package.key, requires, outside),
            role=registry.recipe(kept.name).role if registry.has_recipe(kept.name) else "",
            requirements=package.requires,
            requires=requires,
            outside=outside,
        )

    def _step(self, chosen: Pinned) -> Step:
        context, recipe, spec = self._context, chosen.recipe, chosen.spec
        requires, outside = self._split(chosen.requires)
        build_requires, build_outside = self._split(chosen.build_requires)
        if spec.rocm and context.target.toolkit:
            outside["rocm"] = context.target.toolkit.root
        tables = [context.adjustment(spec.name)]
        if isinstance(recipe, DeclaredRecipe) and recipe.declared not in tables:
            tables.insert(0, recipe.declared)
        patches = [recipe.folder / "patches" / patch.file for patch in recipe.pins.patches if holds(patch.when, spec)]
        patches += (patch for table in tables for patch in table.patches)
        environ = context.settings.environ
        passed = {} if spec.prebuilt else {name: environ[name] for name in context.settings.pass_env if name in environ}
        written = {name: value for table in tables for name, value in table.env.items()}
        env = passed | written
        secret = {name for name, value in env.items() if variables.is_secret(name, value, passed=name not in written)}
        downloads = recipe.downloads(spec)
        allowed = next((table.network for table in reversed(tables) if table.network is not None), bool(downloads))
        arch_flags = next((table.arch_flags for table in reversed(tables) if table.arch_flags), recipe.arch_flags)
        exclude = [glob for table in tables for glob in table.exclude]
        source, listing = chosen.sources[0], Listing("", [], [])
        if source.path:
            listing = SourceFolder(Path(source.path), exclude=exclude, own=own_folders(context.settings)).read()
        compiler = None if spec.prebuilt else self._compiler(chosen)
        inputs = {
            "name": spec.name,
            "version": str(spec.version),
            "source": keys.source_digest(source, folder=listing.digest),
            "source.private": keys.digest(json.dumps(listing.private).encode()) if listing.private else "",
            "network": "allowed" if allowed else "",
            "arch-flags": "keep" if arch_flags == "keep" and spec.gpu and compiler else "",
            "patches": " ".join(keys.input_digest(patch) for patch in patches),
            "recipe": keys.recipe_digest(recipe, context.machine.probes),
            "facts": keys.digest(json.dumps(spec.facts, sort_keys=True, default=str).encode()) if spec.facts else "",
            "build-steps": keys.BUILD_STEPS,
            "cpu": spec.cpu,
            "requires": " ".join(chosen.requires),
            "prefix": "" if recipe.relocatable else str(context.settings.prefix),
            **{f"option.{name}": json.dumps(value) for name, value in spec.options.items()},
            **{
                f"env.{name}": variables.key_input(value, secret=name in secret, salt=context.machine.salt)
                for name, value in env.items()
            },
        }
        if spec.gpu:
            # A hit is checked for all else that `provides` says, but its kernels are not read again.
            provides = recipe.provides_for(spec)
            inputs["kernels"] = "" if provides.kernels is None else json.dumps(list(provides.kernels))
            inputs[spec.gpu] = context.target.version.series
        if compiler:
            inputs |= self._compiled_inputs(spec, compiler, [*requires, *build_requires], outside | build_outside)
            inputs["cmake"] = cmake_version() if _runs_cmake(recipe) else ""
        if spec.python and (recipe.wheel or recipe.torch == "required"):
            inputs["python"] = spec.python.abi
            if torch := spec.torch:
                inputs |= {
                    "torch": f"{torch.version} {torch.commit}".strip(),
                    "torch.gpu": torch.cuda or torch.rocm,
                    "torch.cxx11-abi": str(torch.cxx11_abi),
                }
        inputs = {name: value for name, value in inputs.items() if value}
        if compiler and not self._known(spec.name, keys.key_of(inputs)):
            fuller = keys.with_optional_inputs(inputs, context.machine.optional_inputs)
            inputs = next((other for other in fuller if self._known(spec.name, keys.key_of(other))), inputs)
        key = keys.key_of(inputs)
        self.warnings += [*chosen.warnings, *(f"{spec.name}: {text}" for text in recipe.warnings(spec))]
        if allowed:
            what = "; ".join(downloads) or "its table has network = true"
            self.warnings.append(f"{spec.name}: its build downloads what no pin checks: {what}")
        return Step(
            spec=spec,
            key=key,
            as_dependency=self._as_dependency(key, requires, outside),
            inputs=inputs,
            recipe=recipe,
            role=recipe.role,
            sources=chosen.sources,
            patches=patches,
            system=[need for need in recipe.pins.system if holds(need.when, spec)],
            env=env,
            secrets={text: name for name in secret for text in variables.secret_texts(name, env[name])},
            network=allowed and not context.settings.offline,
            keep_arch_flags=arch_flags == "keep",
            exclude=exclude,
            folder=listing.digest,
            requirements=chosen.requires,
            requires=requires,
            build_requires=build_requires,
            compiler=compiler,
            outside=outside,
            build_outside=build_outside,
        )

    def _as_dependency(self, key: str, requires: Sequence[Step], outside: Mapping[str, Path]) -> str:
        """A package that is only copied has a key of its own files, but its dependents see all that it requires."""
        reached = self._dependency_inputs(requires, outside)
        return keys.key_of({"key": key, **reached}) if reached else key

    def _dependency_inputs(self, needs: Sequence[Step], outside: Mapping[str, Path]) -> dict[str, str]:
        externals = self._context.settings.project.external
        return {
            # nvcc's version stands for the toolkit's parts, so that a found and a provisioned one give one key.
            **{f"dependency.{step.name}": step.as_dependency for step in needs if step.role not in TOOLKIT_ROLES},
            **{f"external.{name}": external_input(self._context, name) for name in outside if name in externals},
        }

    def _compiled_inputs(
        self, spec: Spec, compiler: Compiler | Step, needs: Sequence[Step], outside: Mapping[str, Path]
    ) -> dict[str, str]:
        context = self._context
        identity = compiler.key if isinstance(compiler, Step) else context.machine.identity(compiler)
        inputs = {
            "archs": str(spec.archs),
            "compiler": f"{compiler} {identity[:16]}",
            "glibc": str(context.machine.glibc),
            **self._dependency_inputs(needs, outside),
        }
        if spec.gpu:
            toolkit = context.target.toolkit
            nvcc = next((str(step.spec.version) for step in needs if step.role == "cuda-compiler"), "")
            inputs["nvcc" if spec.cuda else "hipcc"] = nvcc or (toolkit.identity if toolkit else "")
        return inputs

    def _compiler(self, chosen: Pinned) -> Compiler | Step:
        """Take the machine's first compiler that nvcc and the release both accept, or else provision one."""
        cuda = chosen.spec.cuda
        rules = [
            (limit.gcc, f"{chosen.name} {chosen.spec.version} needs gcc {limit.gcc}: {limit.reason}")
            for limit in chosen.gcc
        ]
        question = (str(cuda), *(wanted for wanted, _ in rules))
        if question not in self._compilers:
            self._compilers[question] = self._choose_compiler(cuda, rules)
        return self._compilers[question]

    def _choose_compiler(self, cuda: Version | None, rules: Sequence[tuple[str, str]]) -> Compiler | Step:
        def objection(family: str, version: Version) -> str:
            if cuda and version.major > (newest := newest_host_compiler(cuda, family)):
                return f"CUDA {cuda} takes {family} {newest} at most"
            return next((why for wanted, why in rules if family == "gcc" and not version.matches(wanted)), "")

        context = self._context
        rejects: list[str] = []

        def chose(compiler: Compiler | Step) -> Compiler | Step:
            self.warnings += [f"using {compiler} in place of {reject}" for reject in rejects[:1]]
            return compiler

        for compiler in () if context.bare else context.machine.compilers():
            if not (why := objection(compiler.family, compiler.version)):
                return chose(compiler)
            rejects.append(f"{compiler} ({compiler.cxx}): {why}")
        if rejects and (context.settings.cc or context.settings.cxx):
            raise Refused(
                f"cannot build with {rejects[0]}", hints=["unset cc and cxx, and a fitting one is found or provisioned"]
            )
        for name in context.registry.with_role("host-compiler"):
            # The oldest that fits: what it builds needs a libstdc++ as new as itself wherever it runs.
            for candidate in sorted(pinned_candidates(context, name), key=lambda found: found.spec.version):
                if candidate.fits and not objection("gcc", candidate.spec.version):
                    if candidate.release.version not in self._provisioned:
                        self._provisioned[candidate.release.version] = self._step(candidate)
                    return chose(self._provisioned[candidate.release.version])
        raise Refused(
            "no host compiler fits, and none that does is pinned", details=rejects, hints=["install a g++ that fits"]
        )


def _in_order(chosen: Mapping[str, Candidate]) -> list[str]:
    graph = {name: [need.name for need in dependencies(candidate)] for name, candidate in chosen.items()}
    try:
        order = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        circle = " needs ".join(reversed(error.args[1]))
        raise Refused(f"the requirements go in a circle: {circle}", hints=["remove one of them"]) from None
    depth: dict[str, int] = {}
    for name in order:
        depth[name] = 1 + max((depth[need] for need in graph[name]), default=0)
        check_depth(name, depth[name])
    return order


def _runs_cmake(recipe: Recipe) -> bool:
    """Tell whether a build is known to use cmake. Any other gets it in its key if it turns out to."""
    if isinstance(recipe, DeclaredRecipe):
        return recipe.declared.build == "cmake"
    return "cmake" in getattr(getattr(recipe.build, "__code__", None), "co_names", ())
