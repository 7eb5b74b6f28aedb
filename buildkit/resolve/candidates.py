"""Evaluate each release of a recipe for this request: a candidate, or the reasons to reject it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from ..errors import Refused, command_hint
from ..model.arch import Archs
from ..model.arch_parser import parse_archs
from ..model.direct import PYPI
from ..model.pins import INDEX, Limit, Release, SystemNeed
from ..model.recipe import Recipe, Role, Spec
from ..model.records import Package
from ..model.target import Compiler
from ..model.version import Requirement, Version
from ..python.torch import toolkit_parts, torch_libraries
from ..toolchain.cuda import has_part
from ..toolchain.host_compiler import HostCompilerRules
from ..toolchain.installed import PLATFORMS
from ..toolchain.libstdcxx import system_serves
from .buildable import make_step
from .catalog import IndexRelease, PythonTools
from .context import Context
from .limits import breaches, fitting_sources, option_flags, usable_archs
from .options import read_options
from .problem import Candidate, Choices, Rejected
from .releases import ReleaseChoice, like_nearest, list_releases, project_source
from .target import OF_THE_PREFIX, arch_problems, parse_arch_setting, stack_archs
from .unpinned import exact_versions, in_index, index_queries


def evaluate_releases(
    context: Context, name: str, *, like: Package | None, serves: bool, exact: Collection[str]
) -> Choices:
    """Evaluate every release, best first.

    `like` is an installed package whose version and options to keep, and its archs too if it `serves` the request.
    `exact` are the exactly requested versions.
    """
    evaluator = _Evaluator(context, context.registry.recipe(name), like, serves)
    evaluated = [evaluator.evaluate(choice) for choice in evaluator.releases(exact)]
    usable = [release for release in evaluated if isinstance(release, Candidate)]
    return Choices(
        usable, [release for release in evaluated if isinstance(release, Rejected)], unfound=evaluator.unfound
    )


def tool_scope(context: Context) -> str:
    """Contexts with the same scope share their compilers and toolkit parts."""
    settings = context.settings
    return repr((settings.cuda, settings.rocm, settings.cuda_home, settings.rocm_home, settings.glibc))


class _Evaluator:
    def __init__(self, context: Context, recipe: Recipe, like: Package | None, serves: bool) -> None:
        self._context = context
        self._recipe = recipe
        self._like = like
        self._serves = serves
        self._table = context.table(recipe.name)
        self._given_by: dict[str, str] = {}
        """Where each part of the spec came from."""
        if context.oldest_glibc != context.machine.glibc:
            self._given_by["glibc"] = context.settings.given_by["glibc"]
        self._base = self._for_target(self._base_spec())
        self.unfound: list[Refused] = []

    def releases(self, exact: Collection[str]) -> list[ReleaseChoice]:
        context, recipe, table, own = self._context, self._recipe, self._table, None
        if table.has_source:
            own = replace(project_source(context, recipe), prebuilt=self._is_usually_prebuilt())
        locked = context.lock.versions(recipe.name) if context.lock else []
        preferred = [locked, [self._like.version] if self._like else []]
        choices = list_releases(recipe, table, own, preferred=None if context.upgrades(recipe.name) else preferred)
        if not own and recipe.pins.upstream:
            named = {*exact, *exact_versions(f"=={version}" for version in filter(None, [table.version, *locked]))}
            named |= exact_versions([f"=={self._like.version}"] if self._like else [])
            choices = [*self._from_index([choice.release for choice in choices], named), *choices]
            if context.upgrades(recipe.name):
                choices.sort(key=lambda choice: Version(choice.release.version), reverse=True)
        if not choices:
            raise Refused(
                f"{table.where or recipe.folder / recipe.pins_file}: {recipe.name} {table.version} is not pinned",
                details=[line for problem in self.unfound for line in (problem.message, *problem.details)],
                hints=[
                    "add url and sha256, or git and commit",
                    *(hint for problem in self.unfound for hint in problem.hints),
                    command_hint("`{}` lists the pinned releases", "info", recipe.name),
                ],
            )
        return choices

    def _from_index(self, pinned: Sequence[Release], exact: Collection[str]) -> Iterator[ReleaseChoice]:
        recipe, spec = self._recipe, self._base
        asked = list(index_queries(recipe, spec, pinned, exact))
        for entry, version in asked:
            try:
                lookup = IndexRelease(recipe.name, entry, version, f"{spec.gpu} {spec.gpu_version}", bool(spec.update))
                if isinstance(release := self._context.look_up(lookup), Release):
                    yield like_nearest(recipe, release)
                else:
                    self.unfound.append(Refused(f"the index has no {recipe.name} for {version} either"))
            except Refused as refusal:
                self.unfound.append(refusal)
        flags = (option_flags(entry.when, spec) for entry in recipe.pins.upstream if in_index(entry))
        if exact and not asked and (flag := next(filter(None, flags), "")):
            hint = f"to take it from the index, add {flag}"
            self.unfound.append(Refused(f"the index has no {recipe.name} for these options", hints=[hint]))

    def evaluate(self, choice: ReleaseChoice) -> Candidate | Rejected:
        context, recipe, release, based_on = self._context, self._recipe, choice.release, choice.based_on
        spec = replace(self._base, version=Version(release.version), facts=release.facts)
        if recipe.role is Role.HOST_COMPILER:
            spec = replace(spec, static_runtime=bool(context.settings.glibc) or not system_serves(spec.version))
        limits_spec = replace(spec, version=based_on or spec.version)
        ignored = context.request.ignore_limits
        limits = [limit for limit in recipe.pins.limits if limit.name not in ignored and limits_spec.meets(limit.when)]
        warnings: list[str] = []
        spec = self._narrowed(spec, limits, warnings)
        warnings += self._unpinned(choice, spec)
        problems = []
        for limit in limits:
            for problem, is_upper in breaches(limit, spec, glibc=context.oldest_glibc, given_by=self._given_by):
                if is_upper and based_on:
                    warnings.append(f"{problem.message}, if it is like {based_on}")
                else:
                    problems.append(problem)
        beyond_limits = bool(problems)
        sources = fitting_sources(release.sources, spec)
        has_source = bool(sources) or recipe.role is Role.PROJECT
        spec = replace(spec, prebuilt=bool(sources) and sources[0].prebuilt)
        if spec.gpu and has_source and not recipe.role.in_toolkit:
            problems += self._target_problems(spec)
        problems = problems or [Refused(f"{spec.name} {spec.version}: {text}") for text in recipe.refusals(spec)]
        if has_source and not problems:
            try:
                return self._candidate(choice, spec, [] if based_on else limits, warnings)
            except Refused as problem:
                problems.append(problem)
        hint = command_hint(
            f"`{{}}` lists its releases; [package.{spec.name}] can give another source", "info", spec.name
        )
        if recipe.role.in_toolkit:
            hint = (
                f"name one of those releases with --{spec.gpu}, or install this toolkit and set {spec.gpu}-home to it"
            )
        elif flags := next(filter(None, (option_flags(source.when, spec) for source in release.sources)), ""):
            hint = f"add {flags}, or give another source under [package.{spec.name}]"
        return Rejected(
            release=release, spec=spec, has_source=has_source, problems=problems, beyond_limits=beyond_limits, hint=hint
        )

    def _unpinned(self, choice: ReleaseChoice, spec: Spec) -> Iterator[str]:
        sources = choice.release.sources
        from_index = any(source.name == INDEX for source in sources)
        if from_index and self._recipe.role.in_toolkit:
            yield f"{self._context.target} is not pinned: its digests are the index's, not ours"
        elif from_index:
            yield f"{spec.name} {spec.version} is not pinned: its digest is the index's, not ours"
        if choice.based_on and not (from_index and sources[0].prebuilt):
            yield f"{spec.name} {spec.version} is not pinned: it takes the steps of {choice.based_on}"

    def _base_spec(self) -> Spec:
        """Return what all releases share."""
        context, recipe, like = self._context, self._recipe, self._like
        recorded = (like.options if like else {}).items()
        as_installed = [(name, value, "the prefix") for name, value in recorded if name in recipe.options]
        if python := context.python_for(recipe):
            self._given_by |= dict.fromkeys(("python", "torch"), python.executable)
        return Spec(
            name=recipe.name,
            version=Version("0"),
            options=read_options(recipe, [*as_installed, *context.options(recipe.name)]),
            cpu=context.machine.cpu,
            python=replace(python, torch=None) if python and recipe.torch == "unused" else python,
            externals={name: external.prefix for name, external in context.settings.project.external.items()},
            system_libraries={} if context.for_any_machine or context.settings.glibc else context.machine.libraries,
        )

    def _for_target(self, spec: Spec) -> Spec:
        recipe, like = self._recipe, self._like
        if not recipe.uses_gpu(spec.options):
            return spec
        target = self._context.target
        if target.gpu not in recipe.gpus:
            raise Refused(
                f"{recipe.name} is for {recipe.gpus[0]} only, and the target is {target} (from {target.version_from})",
                hints=[f"name a release with --{recipe.gpus[0]}"],
            )
        archs, archs_from = target.archs, target.archs_from
        if self._table.arch:
            archs_from = f"{self._table.where}.arch"
            group = partial(PLATFORMS[target.gpu].arch_group, version=target.version, found=target.toolkit)
            archs = parse_arch_setting(self._table.arch, archs_from, self._context.machine, group)
        elif like and like.archs and self._serves:
            archs, archs_from = parse_archs(like.archs), f"{like.name} in the prefix"
        elif archs_from == OF_THE_PREFIX and (own := self._context.installed.get(recipe.name)) and own.archs:
            archs = parse_archs(own.archs) if own.gpu == target.gpu else archs  # the default is for new packages
        self._given_by |= {target.gpu: target.version_from, "arch": archs_from}
        archs = Archs() if recipe.role.in_toolkit else archs or target.archs  # toolkit parts cover every arch
        return replace(spec, archs=archs, update=target.update, **{target.gpu: target.version})

    def _is_usually_prebuilt(self) -> bool:
        """A project's source counts as prebuilt if the recipe's pinned source is."""
        sources = (source for release in self._recipe.pins.releases[-1:] for source in release.sources)
        return next((source.prebuilt for source in sources if self._base.meets(source.when)), False)

    def _narrowed(self, spec: Spec, limits: Sequence[Limit], warnings: list[str]) -> Spec:
        """Drop, with a warning, the archs that the release cannot serve, if the request allows that."""
        usable = spec.archs
        for limit in limits:
            usable = usable_archs(limit, usable)
        if not usable or usable == spec.archs:
            return spec
        context, archs_from = self._context, self._given_by["arch"]
        are_defaults = context.target.default_archs and archs_from == context.target.archs_from
        of_stack = {arch.base for arch in stack_archs(context.stack_set, spec.cpu)}
        lost = usable.lacks(spec.archs)
        if not (context.settings.narrow_archs or are_defaults or all(arch.base in of_stack for arch in lost)):
            return spec
        warnings.append(f"{spec.name} {spec.version} does not support {lost} of {archs_from}; it serves {usable}")
        return replace(spec, archs=usable)

    def _target_problems(self, spec: Spec) -> list[Refused]:
        context, target, torch = self._context, self._context.target, spec.torch
        platform = PLATFORMS[target.gpu]
        # A vendor's AMD kernels need no compiler that knows their arch.
        archs = Archs(spec.archs.cuda) if spec.prebuilt and spec.rocm else spec.archs
        problems = arch_problems(archs, self._given_by["arch"], target)
        toolkits = context.toolchains.toolkits(target.gpu).values()
        found = [f"this machine has {toolkit.gpu} {toolkit.version} at {toolkit.root}" for toolkit in toolkits]
        if not (platform.can_be_provisioned or spec.prebuilt or target.toolkit or context.for_any_machine):
            hint = f"install that {target.label} or set {target.gpu}-home to it: buildkit does not provision it"
            message = f"{spec.name} must be compiled, and {target} was not found"
            problems.append(Refused(message, details=found, hints=[hint]))
        if torch and self._recipe.wheel and "torch-toolkit" not in context.request.ignore_limits:
            message = (
                f"torch {torch.version} is built for {torch.built_for}, but {target.version_from} asks for {target}"
            )
            if torch.gpu == target.gpu and Version(torch.gpu_version).series != target.version.series:
                hints = [f"leave --{target.gpu} out, to follow torch", "or add --ignore-limit torch-toolkit"]
                problems.append(Refused(message, details=found, hints=hints))
            elif torch.gpu != target.gpu and self._recipe.torch == "required":
                hints = [f"use a Python whose torch is built for {target}"]
                problems.append(Refused(message, details=found, hints=hints))
        return problems

    def _candidate(self, choice: ReleaseChoice, spec: Spec, limits: Sequence[Limit], warnings: list[str]) -> Candidate:
        recipe, registry = self._recipe, self._context.registry
        requires, tools = self._not_bundled_with_torch(spec, recipe.requires(spec)), list(recipe.build_requires(spec))
        if packages := [text.removeprefix(PYPI) for text in tools if text.startswith(PYPI)]:
            tools = [text for text in tools if not text.startswith(PYPI)]
            if spec.python is None:
                raise Refused(f"{spec.name} requires {PYPI}{packages[0]}, but only a wheel's build takes such packages")
            if isinstance(holder := self._context.look_up(PythonTools(spec.name, spec.python, packages)), Recipe):
                tools.append(holder.name)
        compiler, passed_over = None, ""
        if not spec.prebuilt:
            compiler, provisioned, passed_over = self._host_compiler(spec, limits)
            tools += provisioned
            if spec.gpu and spec.archs:
                tools += PLATFORMS[spec.gpu].build_requires(recipe, spec, registry.with_role)
            if recipe.wheel:
                tools += (other.name for other in registry.with_role(Role.WHEEL_TOOLS)[:1])
        step, inputs = make_step(self._context, recipe, spec, choice.release, requires, compiler)
        tools += self._fallback_tools(step.system)
        if not (parts := self._parts_from_torch).keys().isdisjoint(tools):
            step = replace(step, torch_parts=list(parts.values()))
            tools = [text for text in tools if text not in parts]
        warnings += (f"{spec.name}: {text}" for text in recipe.warnings(spec))
        named = {Requirement.parse(text).name for text in recipe.requires(spec)} if recipe.torch != "required" else ()
        for name in sorted(set(named).difference(required.name for required in requires)):
            warnings.append(f"{spec.name} will load the {name} that came with torch; for another, name {name} too")
        if inputs.network:
            what = "; ".join(recipe.downloads(spec)) or "its table has network = true"
            warnings.append(f"{spec.name}: its build downloads what no pin checks: {what}")
        return Candidate(
            name=spec.name,
            version=choice.release.version,
            requires=requires,
            build_requires=self._not_bundled_with_torch(spec, tools),
            release=choice.release,
            named=bool(self._table.version),
            step=step,
            inputs=inputs,
            scope=tool_scope(self._context),
            warnings=warnings,
            passed_over=passed_over,
        )

    def _fallback_tools(self, needs: Sequence[SystemNeed]) -> Iterator[str]:
        context = self._context
        programs = (need for need in needs if need.program)
        if lacking := {need.program for need in programs if context.for_any_machine or not context.machine.has(need)}:
            tools = context.registry.with_role(Role.FALLBACK_TOOL)
            for tool in (tool for tool in tools if lacking.intersection(tool.provides.programs)):
                if any(fitting_sources(release.sources, self._base) for release in tool.pins.releases):
                    yield tool.name

    def _not_bundled_with_torch(self, spec: Spec, texts: Iterable[str]) -> list[Requirement]:
        """Drop the requirements that torch's bundled libraries meet. A wheel that does not load torch has a choice."""
        bundled = torch_libraries(spec.torch) if spec.torch and self._recipe.wheel else {}
        if self._recipe.torch != "required":
            bundled = {name: found for name, found in bundled.items() if not self._context.chooses(name, spec.name)}
        return [
            required
            for required in map(Requirement.parse, texts)
            if not (required.name in bundled and Version(bundled[required.name].version).matches(required.versions))
        ]

    @cached_property
    def _parts_from_torch(self) -> dict[str, Path]:
        """The parts that the machine's toolkit lacks and torch's wheels hold, so that none is downloaded."""
        context, recipe, spec = self._context, self._recipe, self._base
        loads_torch = recipe.role is Role.PROJECT or (recipe.wheel and recipe.torch == "required")
        if not (loads_torch and spec.torch and spec.cuda and Version(spec.torch.cuda).series == spec.cuda.series):
            return {}
        found, held = context.target.toolkit, {} if context.for_any_machine else toolkit_parts(spec.torch)
        return {
            part.name: held[part.name]
            for part in context.registry.with_role(Role.CUDA_PART)
            if part.name in held
            and not (context.chooses(part.name, spec.name) or (found and has_part(found, part.provides)))
            # Some images delete the headers to save room.
            and all(any(held[part.name].parent.glob(f"nvidia/*/include/{name}")) for name in part.provides.headers)
        }

    def _host_compiler(self, spec: Spec, limits: Sequence[Limit]) -> tuple[Compiler | None, list[str], str]:
        """Return the first fitting compiler or else a requirement for one, and the first rejected compiler."""
        context = self._context
        rules = HostCompilerRules(spec, limits, PLATFORMS[spec.gpu] if spec.gpu else None)
        rejects: list[str] = []
        if context.settings.glibc and (context.settings.cc or context.settings.cxx):
            raise Refused("glibc asks for a provisioned compiler, but cc or cxx names one", hints=["unset one of them"])
        for compiler in () if context.for_any_machine or context.settings.glibc else context.toolchains.compilers():
            if not (objection := rules.objection(compiler)):
                return compiler, [], "".join(rejects[:1])
            rejects.append(f"{compiler} ({compiler.cxx}): {objection}")
        if rejects and (context.settings.cc or context.settings.cxx):
            hint = "unset cc and cxx, and a fitting one is found or provisioned"
            raise Refused(f"cannot build with {rejects[0]}", hints=[hint])
        for recipe in context.registry.with_role(Role.HOST_COMPILER):
            pinned = any(release.matches(rules.gcc_versions) for release in recipe.pins.releases)
            if pinned and recipe.name not in context.settings.project.external:
                return None, [recipe.name + rules.gcc_versions], "".join(rejects[:1])
        message = "no host compiler fits, and none that does is pinned"
        hints = ["install a g++ that fits"]
        nvccs = (release for tool in context.registry.with_role(Role.CUDA_COMPILER) for release in tool.pins.releases)
        if spec.cuda and not context.target.toolkit and not any(nvcc.matches(f"=={spec.cuda}") for nvcc in nvccs):
            rejects.append(f"CUDA {spec.cuda} is not on this machine either, and cannot be provisioned")
            hints = [
                f"choose a later release with --cuda, or install {spec.cuda} and a g++ that fits, and set cuda-home"
            ]
        raise Refused(message, details=rejects, hints=hints)
