"""Work out what one release would be for this request, and every reason why it cannot be."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..model.arch import Archs
from ..model.arch_parser import parse_archs
from ..model.errors import Refused
from ..model.pins import Limit, Release, Source
from ..model.plan import TOOLKIT_ROLES
from ..model.recipe import Provides, Recipe, Spec
from ..model.records import Package
from ..model.version import Requirement, Version, canonical_name
from ..settings import values
from .conditions import breaches, describe, fitting_sources, holds, usable_archs
from .context import Context
from .declared import DeclaredRecipe
from .options import read_options
from .releases import ReleaseChoice, offers
from .target import arch_problems

_INCLUDED_BY_TORCH = {"cublas_v2.h", "cusparse.h", "cusolverDn.h"}


class Outside(msgspec.Struct, frozen=True, eq=False):
    """A requirement that the machine's toolkit or an `[external]` meets."""

    name: str
    label: str
    """`cuda`, or the external's name."""
    root: Path
    version: str = ""


class Kept(msgspec.Struct, frozen=True, eq=False):
    """A dependency that stays as the prefix has it."""

    name: str
    package: Package


class Pinned(msgspec.Struct, kw_only=True, eq=False):
    """A release of a recipe."""

    name: str
    recipe: Recipe
    release: Release
    spec: Spec
    sources: list[Source] = []
    gcc: list[Limit] = []
    """The limits on the host compiler, which is chosen later."""
    requires: list[str] = []
    build_requires: list[str] = []
    problems: list[Refused] = []
    beyond_limits: bool = False
    """Some of the problems are the pins' own limits, which another release may not have."""
    warnings: list[str] = []

    @property
    def fits(self) -> bool:
        return bool(self.sources) and not self.problems


Candidate = Outside | Kept | Pinned


def dependencies(candidate: Candidate) -> list[Requirement]:
    if isinstance(candidate, Outside):
        return []
    texts = candidate.package.requires if isinstance(candidate, Kept) else candidate.requires + candidate.build_requires
    return [Requirement.parse(text) for text in texts]


def pinned_candidates(context: Context, name: str, *, like: Package | None = None) -> list[Pinned]:
    """Judge every release of a recipe, best first. `like` is an installed package whose choices are to be repeated."""
    recipe = context.registry.recipe(name)
    adjustment = context.adjustment(name)
    base, given_by = _base_spec(context, recipe, like)
    if isinstance(recipe, DeclaredRecipe):
        table = adjustment if adjustment.has_source else recipe.declared
        prebuilt = recipe.declared.build == "copy"
    else:
        table = adjustment
        usual = (
            fitting_sources(recipe.pins.releases[-1].sources, base)
            if adjustment.has_source and recipe.pins.releases
            else []
        )
        prebuilt = bool(usual) and usual[0].prebuilt
    listed = offers(recipe, table, pinner=context.pinner, prebuilt=prebuilt)
    if like:
        listed.sort(key=lambda offer: offer.release.version != like.version)
    if context.lock:
        locked = {package.version for package in context.lock.packages if package.name == name}
        listed.sort(key=lambda offer: offer.release.version not in locked)
    return [_judge(context, recipe, offer, base, given_by) for offer in listed]


def external_input(context: Context, name: str) -> str:
    """Return an external as a key holds it: its folder, which ends up in run paths, and its content."""
    external, registry = context.settings.project.external[name], context.registry
    provides = registry.recipe(name).provides if registry.has_recipe(name) else Provides()
    headers = (header.partition("/")[0] for header in provides.headers)
    content = context.machine.content(external.prefix, (name.removeprefix("lib"), *provides.libraries, *headers))
    return " ".join(filter(None, [str(external.prefix), external.version, content[:16]]))


def given_options(context: Context, name: str) -> Iterator[tuple[str, Any, str]]:
    """Yield (option, value, where) for a recipe, weakest first."""
    for option, value in context.stack_set.options.get(name, {}).items():
        yield option, value, f"the stack {context.settings.stack}"
    adjustment = context.adjustment(name)
    for option, value in adjustment.options.items():
        yield option, value, f"{adjustment.where}.options.{option}"
    for key, value in context.request.options.items():
        recipe, _, option = key.partition(".")
        if canonical_name(recipe) == name:
            yield option, value, f"-o {key}"


def _base_spec(context: Context, recipe: Recipe, like: Package | None) -> tuple[Spec, dict[str, str]]:
    """Return what all releases share, and where each part of it came from."""
    recorded = [
        (name, value, "the prefix") for name, value in (like.options if like else {}).items() if name in recipe.options
    ]
    python = context.python_for(recipe)
    spec = Spec(
        name=recipe.name,
        version=Version("0"),
        options=read_options(recipe, [*recorded, *given_options(context, recipe.name)]),
        cpu=context.machine.cpu,
        python=msgspec.structs.replace(python, torch=None) if python and recipe.torch == "unused" else python,
        externals={name: external.prefix for name, external in context.settings.project.external.items()},
        system_library=(lambda name: None) if context.bare else context.machine.library,
    )
    given_by = dict.fromkeys(("python", "torch"), python.executable) if python else {}
    if not recipe.gpus:
        return spec, given_by
    target = context.target
    if target.gpu not in recipe.gpus:
        raise Refused(
            f"{recipe.name} is for {recipe.gpus[0]} only, and the target is {target} (from {target.version_from})",
            hints=[f"name a release with --{recipe.gpus[0]}"],
        )
    archs, archs_from = target.archs, target.archs_from
    adjustment = context.adjustment(recipe.name)
    if not adjustment.arch and isinstance(recipe, DeclaredRecipe):
        adjustment = recipe.declared
    if adjustment.arch:
        archs_from = f"{adjustment.where}.arch"
        archs = values.read(
            lambda text: parse_archs(text, native=lambda: context.machine.gpus), adjustment.arch, where=archs_from
        )
    elif like and like.archs:
        archs, archs_from = parse_archs(like.archs), f"{like.name} in the prefix"
    given_by |= {target.gpu: target.version_from, "arch": archs_from}
    return msgspec.structs.replace(spec, archs=archs or target.archs, **{target.gpu: target.version}), given_by


def _judge(context: Context, recipe: Recipe, offer: ReleaseChoice, base: Spec, given_by: Mapping[str, str]) -> Pinned:
    release = offer.release
    spec = msgspec.structs.replace(base, version=Version(release.version), facts=release.facts)
    found = Pinned(name=recipe.name, recipe=recipe, release=release, spec=spec)
    judged_as = msgspec.structs.replace(spec, version=offer.borrowed_from or spec.version)
    ignored = context.request.ignore_limits
    limits = [limit for limit in recipe.pins.limits if limit.name not in ignored and holds(limit.when, judged_as)]
    if spec.gpu and context.target.default_archs and given_by["arch"] == context.target.archs_from:
        spec = _narrowed(spec, limits, found.warnings, given_by["arch"])
    if offer.borrowed_from:
        found.warnings.append(f"{spec.name} {spec.version} is not pinned: it takes the steps of {offer.borrowed_from}")
    for limit in limits:
        for problem, upper in breaches(limit, spec, glibc=context.machine.glibc, given_by=given_by):
            if upper and offer.borrowed_from:
                found.warnings.append(f"{problem.message}, if it is like {offer.borrowed_from}")
            else:
                found.problems.append(problem)
    found.beyond_limits = bool(found.problems)
    found.gcc = [] if offer.borrowed_from else [limit for limit in limits if limit.gcc]
    found.sources = fitting_sources(release.sources, spec)
    found.spec = spec = msgspec.structs.replace(spec, prebuilt=bool(found.sources) and found.sources[0].prebuilt)
    if spec.gpu and found.sources:
        found.problems += _target_problems(context, recipe, spec, given_by["arch"])
    if not found.problems:
        found.problems += [Refused(f"{spec.name} {spec.version}: {text}") for text in recipe.refusals(spec)]
    if found.fits:
        found.requires = _normal(recipe.requires(spec))
        found.build_requires = _normal([*recipe.build_requires(spec), *_implied_tools(context, recipe, spec)])
    return found


def _normal(requirements: list[str]) -> list[str]:
    return [str(Requirement.parse(text)) for text in requirements]


def _narrowed(spec: Spec, limits: list[Limit], warnings: list[str], archs_from: str) -> Spec:
    archs = spec.archs
    for limit in limits:
        archs = usable_archs(limit, archs)
    if not archs or archs == spec.archs:
        return spec
    warnings.append(
        f"{spec.name} {spec.version} does not support {archs.lacks(spec.archs)} of {archs_from}; it serves {archs}"
    )
    return msgspec.structs.replace(spec, archs=archs)


def no_source(candidates: Sequence[Pinned]) -> Refused:
    """Explain that none of these releases has files for the request."""
    spec = candidates[0].spec
    wanted = " ".join(filter(None, [spec.cpu, spec.gpu, str(spec.cuda or spec.rocm or "")]))
    sources = (source for candidate in candidates for source in candidate.release.sources)
    known = {describe(part.when) for s in sources for part in ([s] if describe(s.when) else s.archives)} - {""}
    subject = f"{spec.name} {spec.version}" if len(candidates) == 1 else spec.name
    return Refused(
        f"{subject} has no source for {wanted}{' with these options' if spec.options else ''}",
        details=[f"it has one for: {'; '.join(sorted(known))}"] if known else [],
        hints=[
            "name one of those releases with --cuda, or install this toolkit and set cuda-home to it"
            if candidates[0].recipe.role in TOOLKIT_ROLES
            else f"`buildkit info {spec.name}` lists its releases; [package.{spec.name}] can give another source"
        ],
    )


def _target_problems(context: Context, recipe: Recipe, spec: Spec, archs_from: str) -> list[Refused]:
    target = context.target
    if recipe.role in TOOLKIT_ROLES:
        return []
    # AMD's prebuilt kernels need no compiler that knows their arch.
    archs = Archs(spec.archs.cuda) if spec.prebuilt and spec.rocm else spec.archs
    problems = arch_problems(archs, archs_from, target)
    found = [f"this machine has {t.gpu} {t.version} at {t.root}" for t in context.machine.toolkits(target.gpu).values()]
    if spec.rocm and not spec.prebuilt and not target.toolkit and not context.bare:
        hint = "install that ROCm or set rocm-home to it: buildkit does not provision ROCm"
        problems.append(
            Refused(f"{spec.name} must be compiled, and {target} was not found", details=found, hints=[hint])
        )
    torch = spec.torch
    if torch and recipe.wheel and "torch-toolkit" not in context.request.ignore_limits:
        own = getattr(torch, target.gpu)
        if (own and Version(own).series != target.version.series) or (not own and recipe.torch == "required"):
            built_for = f"CUDA {torch.cuda}" if torch.cuda else f"ROCm {torch.rocm}" if torch.rocm else "no GPU"
            problems.append(
                Refused(
                    f"torch {torch.version} is built for {built_for}, but {target.version_from} asks for {target}",
                    details=found,
                    hints=[f"leave --{target.gpu} out, to follow torch", "or add --ignore-limit torch-toolkit"]
                    if own
                    else [f"use a Python whose torch is built for {target}"],
                )
            )
    return problems


def _implied_tools(context: Context, recipe: Recipe, spec: Spec) -> list[str]:
    """Name the tools that a build gets without asking."""
    if spec.prebuilt:
        return []
    roles = {
        "cuda-compiler": spec.cuda is not None,
        "wheel-tools": recipe.wheel,
        "meson": isinstance(recipe, DeclaredRecipe) and recipe.declared.build == "meson",
    }
    registry = context.registry
    tools = [name for role, wanted in roles.items() if wanted for name in registry.with_role(role)[:1]]
    if spec.cuda and spec.torch and isinstance(recipe, DeclaredRecipe) and recipe.torch == "required":
        parts = map(registry.recipe, registry.with_role("cuda-part"))
        tools += (part.name for part in parts if _INCLUDED_BY_TORCH.intersection(part.provides.headers))
    return tools
