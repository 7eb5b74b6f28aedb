"""Make the plan for a request, given what the prefix holds already."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..model.errors import Refused, refuse_all, suggest
from ..model.plan import Plan, Step, closure
from ..model.records import Package
from ..model.version import Requirement, Version, canonical_name
from .candidates import Candidate, Outside
from .context import Context
from .solver import Solver
from .steps import Known, StepMaker


def make_plan(context: Context, known: Known) -> Plan:
    """Return the plan, or refuse with every reason at once."""
    solver = Solver(context)
    problems = list(_unknown_names(context))
    by_name: dict[str, list[Requirement]] = {}
    for root in context.roots:
        by_name.setdefault(root.name, []).append(root)
    for requirements in by_name.values():
        problems += solver.problems(requirements)
    subject = f"cannot install {', '.join(map(str, context.roots))}"
    refuse_all(subject, problems)

    wanted = dict.fromkeys(by_name)
    while True:
        chosen = solver.solve()
        maker = StepMaker(context, chosen, known)
        installed = closure(maker.by_name[name] for name in wanted if name in maker.by_name)
        stale = list(_stale_dependents(context, {step.name: step for step in installed}))
        if not stale:
            break
        for package in stale:
            if package.name in context.settings.project.external:
                raise Refused(
                    f"the installed {package.name} would have to be rebuilt, but is left to [external.{package.name}]",
                    hints=[f"first `buildkit uninstall {package.name}`, or remove that table"],
                )
            if not context.registry.has_recipe(package.name):
                raise Refused(
                    f"the installed {package.name} would have to be rebuilt, and its recipe is not at hand",
                    hints=[f"run this where its recipe is, or first `buildkit uninstall {package.name}`"],
                )
            solver.rebuild(package)
            wanted[package.name] = None

    steps = maker.steps
    in_prefix = set(installed)
    target = context.target if any(step.spec.gpu for step in steps) else None
    refuse_all(subject, [*_unused(context, chosen, steps), *_other_target(context, installed)])
    externals = [name for name in wanted if isinstance(chosen[name], Outside)]
    warnings = [
        *context.stack_set.notes,
        *maker.warnings,
        *(f"{name} is left to [external.{name}]" for name in externals),
        *_lost_archs(installed),
    ]
    return Plan(
        steps=steps,
        installed=[step for step in steps if step in in_prefix],
        requested=[str(root) for root in context.roots],
        named=frozenset(root.name for root in context.roots),
        target=target,
        warnings=list(dict.fromkeys(warnings)),
    )


def _stale_dependents(context: Context, planned: Mapping[str, Step]) -> Iterator[Package]:
    """Yield the installed packages that were built against one that the plan replaces."""
    before = context.installed
    replaced = {name for name, step in planned.items() if name in before and before[name].key != step.key}
    for name, package in before.items():
        stays = name not in planned or planned[name].recipe is None
        if stays and any(Requirement.parse(text).name in replaced for text in package.requires):
            yield package


def _lost_archs(installed: list[Step]) -> Iterator[str]:
    for step in installed:
        for need in step.requires:
            if "archs" in need.inputs and (lacking := need.spec.archs.lacks(step.spec.archs)):
                yield f"{step.name} is for {lacking}, which {need.name} does not hold"


def _unknown_names(context: Context) -> Iterator[Refused]:
    names = context.registry.recipe_names
    for name, table in context.settings.project.package.items():
        if name not in names:
            hints = [*suggest(name, names), f"a new recipe goes under [recipes.{name}]"]
            yield Refused(f"{table.where}: there is no recipe named {name!r}", hints=hints)
    for key in context.request.options:
        recipe, dot, _ = key.partition(".")
        if not dot:
            yield Refused(
                f"-o {key}: the option's recipe is missing",
                hints=[f"write it like -o {context.roots[0].name}.{key}=VALUE"],
            )
        elif canonical_name(recipe) not in names:
            yield Refused(f"-o {key}: there is no recipe named {recipe!r}", hints=suggest(recipe, names))


def _unused(context: Context, chosen: Mapping[str, Candidate], steps: list[Step]) -> Iterator[Refused]:
    """An option or a lifted limit that touches nothing is most likely a mistake."""
    for key in context.request.options:
        if (name := canonical_name(key.partition(".")[0])) not in chosen:
            yield Refused(
                f"-o {key}: {name} is not part of this request", hints=[f"name {name} too, or drop the option"]
            )
    limits = {"torch-toolkit", *(limit.name for step in steps if step.recipe for limit in step.recipe.pins.limits)}
    for name in context.request.ignore_limits:
        if name not in limits:
            yield Refused(
                f"--ignore-limit {name}: no recipe of this request has that limit", hints=suggest(name, limits)
            )


def _other_target(context: Context, installed: list[Step]) -> Iterator[Refused]:
    if not any(step.spec.gpu for step in installed):
        return
    target = context.target
    replaced = {step.name for step in installed if step.recipe}
    for name, package in context.installed.items():
        same = (package.gpu, Version(package.toolkit or "0").major) == (target.gpu, target.version.major)
        if package.gpu and not same and name not in replaced:
            yield Refused(
                f"the prefix holds {name} for {package.gpu} {package.toolkit}, which cannot be mixed with {target}",
                hints=[f"use another --prefix, or first `buildkit uninstall {name}`"],
            )
