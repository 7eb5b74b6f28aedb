"""Make the plan for a request, given what the prefix holds already."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from ..errors import Refused, command_hint, refuse_all, suggest
from ..model.plan import Buildable, Kept, Plan, Step, buildable, closure
from ..model.records import Package
from ..model.target import LABELS
from ..model.version import Requirement, Version, canonical_name
from ..plugin.declared import is_declared
from .catalog import Lookup
from .conditions import Conditions
from .context import Context, LacksAnswer
from .entries import entry_for
from .explain import held_back, unmet
from .inspection import Inspection
from .keys import is_for_python
from .problem import FromExternal, Problem
from .solver import solve
from .steps import Steps


def make_plan(context: Context) -> Plan | list[Lookup]:
    """Return the plan, or the look-ups that the catalog lacks, or refuse with every reason at once."""
    try:
        return _plan(context)
    except LacksAnswer:
        return context.lacking


def _plan(context: Context) -> Plan:
    again = list(context.request.again)
    requested = [str(root) for root in context.roots] or list(dict.fromkeys(wanted.name for wanted in again))
    subject = f"cannot {'upgrade' if context.request.upgrade else 'install'} {', '.join(requested)}"
    named = dict.fromkeys(root.name for root in context.roots)
    staying: dict[str, Refused] = {}
    while True:
        inspection = Inspection(context, again)
        problem = inspection.problem()
        if context.lacking:
            raise LacksAnswer
        unplannable = _unplannable(problem, context.request.again) if context.request.may_stay and not staying else {}
        if unplannable and (others := [wanted for wanted in again if wanted.name not in unplannable]):
            again, staying = others, unplannable
            continue
        refuse_all(subject, [*_unknown_names(context), *_unmet_roots(problem, context)])
        nodes = solve(problem)
        made = Steps()
        by_name = {name: step for name, node in nodes.items() if (step := made.of(node))}
        roots = (*named, *(wanted.name for wanted in again))
        in_prefix = set(closure(by_name[name] for name in roots if name in by_name))
        if not (stale := list(_stale_dependents(context, {step.name: step for step in in_prefix}))):
            break
        refuse_all(subject, [problem for package in stale for problem in _left_to_external(context, package.name)])
        again += (Requirement(package.name, f"=={package.version}") for package in stale)

    steps = list(made.in_order.values())
    installed = [step for step in steps if step in in_prefix]
    contexts = {step: inspection.contexts[step.name] for step in buildable(installed)}
    reached = closure(nodes.values(), lambda node: (*node.requires, *node.build_requires))
    unused = _unused(context, {node.choice.name for node in reached}, steps)
    refuse_all(subject, [*unused, *_mixed_targets(context, installed), *_mixed_toolkits(steps)])
    refuse_all(subject, [] if context.for_any_machine else list(_unserved_pythons(contexts)))
    targets = [step.target for step in sorted(buildable(steps), key=lambda s: s.name not in named) if step.target]
    warnings = [
        *(context.stack_set.notes if context.roots else ()),
        *((note for name, note in context.stack_set.package_notes.items() if name in nodes) if context.roots else ()),
        *(f"{name} stays: {reason.message}" for name, reason in staying.items()),
        *made.warnings,
        *(f"{name} is left to [external.{name}]" for name in named if isinstance(nodes[name].choice, FromExternal)),
        *(f"{step} stays, since others require it" for step in installed if step.name in context.settings.without),
        *_lost_archs(installed),
        *_unused_archs(context, [step for step in buildable(installed) if step.name in named]),
        *sorted(context.toolchains.warnings),
    ]
    chosen = {name: node.choice for name, node in nodes.items()}
    return Plan(
        steps=steps,
        installed=installed,
        requested=requested,
        named=frozenset(named),
        target=next(iter(targets), None),
        warnings=list(dict.fromkeys(warnings)),
        manifest={step.name: entry_for(own, step) for step, own in contexts.items()},
        other_pythons={step.name: own.settings.other_pythons for step, own in contexts.items()},
        held_back=[line for name in chosen if context.upgrades(name) for line in held_back(problem, name, chosen)],
    )


def _unplannable(problem: Problem, wanted: Sequence[Requirement]) -> dict[str, Refused]:
    reasons = {one.name: unmet(problem, [other for other in wanted if other.name == one.name]) for one in wanted}
    return {name: found[0] for name, found in reasons.items() if found}


def _unmet_roots(problem: Problem, context: Context) -> Iterator[Refused]:
    by_name: dict[str, list[Requirement]] = {}
    for root in (*problem.roots, *problem.rebuilt):
        by_name.setdefault(root.name, []).append(root)
    asked = {wanted.name for wanted in (*problem.roots, *context.request.again)}
    for name, requirements in by_name.items():
        for reason in unmet(problem, requirements):
            if name in asked:
                yield reason
            else:
                message = f"the installed {name} would have to be rebuilt, but {reason.message}"
                hint = command_hint("or first `{}`", "uninstall", name)
                yield Refused(message, details=reason.details, hints=[*reason.hints, hint])


def _left_to_external(context: Context, name: str) -> Iterator[Refused]:
    if name in context.settings.project.external:
        hint = command_hint("first `{}`, or remove that table", "uninstall", name)
        yield Refused(f"the installed {name} would have to be rebuilt, but is left to [external.{name}]", hints=[hint])


def _stale_dependents(context: Context, planned: Mapping[str, Step]) -> Iterator[Package]:
    """Yield the installed packages that were built against one that the plan replaces."""
    before, conditions = context.installed, Conditions(context.local, context.settings)
    replaced = {name for name, step in planned.items() if name in before and not conditions.hold(step, before[name])}
    for name, package in before.items():
        stays = name not in planned or isinstance(planned[name], Kept)
        if stays and any(Requirement.parse(text).name in replaced for text in package.requires):
            yield package


def _lost_archs(installed: list[Step]) -> Iterator[str]:
    for step in installed:
        for dep in step.requires:
            if dep.archs and not dep.spec.prebuilt and (lacking := dep.spec.archs.lacks(step.spec.archs)):
                yield f"{step.name} is for {lacking}, which {dep.name} does not hold"


def _unused_archs(context: Context, named: Sequence[Buildable]) -> Iterator[str]:
    """A flag is meant for what the command names. A setting, or a flag beside -r, may be for other packages."""
    for step in named if context.settings.given_by.get("arch") == "--arch" and not context.request.files else ():
        if not step.spec.gpu and is_declared(step.recipe):
            yield f"{step} has no `gpu` in its table, so --arch counts only if its build calls nvcc"
        elif not any(other.spec.gpu for other in closure(named)):
            yield f"{step} has no GPU code, so --arch has no effect"


def _unknown_names(context: Context) -> Iterator[Refused]:
    registry = context.registry
    for name, table in context.settings.project.package.items():
        if registry.has_recipe(name):
            if table.corrections and not is_declared(registry.recipe(name)):
                key = next(iter(table.corrections)).replace("_", "-")
                hint = f"remove it, or describe the whole package under [recipes.{name}] with replaces = true"
                yield Refused(f"{table.where}: {key} is only for a project with no recipe of its own", hints=[hint])
            continue
        # Any other table may be for a project that a SPEC names in another command.
        hints = suggest(name, registry.recipe_names, only_near=True)
        if hints or table.has_source:
            hints.append(f"a new recipe goes under [recipes.{name}]")
            yield Refused(f"{table.where}: there is no recipe named {name!r}", hints=hints)
    for key in context.request.options:
        recipe, dot, _ = key.partition(".")
        if not dot:
            yield Refused(
                f"-o {key}: the option's recipe is missing",
                hints=[f"write it like -o {(context.roots or context.request.again)[0].name}.{key}=VALUE"],
            )
        elif not registry.has_recipe(canonical_name(recipe)):
            yield Refused(
                f"-o {key}: there is no recipe named {recipe!r}", hints=suggest(recipe, registry.recipe_names)
            )


def _unused(context: Context, chosen: Collection[str], steps: Sequence[Step]) -> Iterator[Refused]:
    """An option or an ignored limit that has no effect is probably a mistake."""
    for key in context.request.options:
        if (name := canonical_name(key.partition(".")[0])) not in chosen:
            yield Refused(
                f"-o {key}: {name} is not part of this request", hints=[f"name {name} too, or drop the option"]
            )
    limits = {"torch-toolkit", *(limit.name for step in buildable(steps) for limit in step.recipe.pins.limits)}
    for name in context.request.ignore_limits:
        if name not in limits:
            yield Refused(
                f"--ignore-limit {name}: no recipe of this request has that limit", hints=suggest(name, limits)
            )


def _mixed_targets(context: Context, installed: list[Step]) -> Iterator[Refused]:
    planned = {step.name: (step.target.gpu, step.target.version) for step in buildable(installed) if step.target}
    if not planned:
        return
    gpu, version = next((planned[root.name] for root in context.roots if root.name in planned), min(planned.values()))
    held = {name: (package.gpu, Version(package.toolkit)) for name, package in context.installed.items() if package.gpu}
    for step in buildable(installed):
        held.pop(step.name, None)
    for_gpus = (package for package in context.installed.values() if package.gpu)
    leaving = [
        package.name for package in for_gpus if (package.gpu, Version(package.toolkit).major) != (gpu, version.major)
    ]
    for name, (its_gpu, release) in (held | planned).items():
        if (its_gpu, release.major) != (gpu, version.major):
            yield Refused(
                f"the prefix holds {name} for {its_gpu} {release}, which cannot be mixed with {LABELS[gpu]} {version}",
                hints=[
                    command_hint("use another --prefix, or first `{}`", "uninstall", *(leaving or [name])),
                    *_upgrade_hint(gpu, version),
                ],
            )


def _mixed_toolkits(steps: Sequence[Step]) -> Iterator[Refused]:
    """A prefix holds one version of each toolkit part, which must match every build's CUDA version."""
    for step in (step for step in buildable(steps) if step.target):
        for dep in step.dependencies:
            if dep.role.in_toolkit and (release := dep.spec.cuda) and release != step.spec.cuda:
                message = f"{step.name} was asked for CUDA {step.spec.cuda}, but would get the {dep.name} of {release}"
                yield Refused(message, hints=[*_upgrade_hint("cuda", release), "or use another --prefix"])
                break


def _unserved_pythons(contexts: Mapping[Buildable, Context]) -> Iterator[Refused]:
    for step, context in contexts.items():
        for python in map(context.local.python, context.settings.other_pythons if step.recipe.wheel else ()):
            if not is_for_python(step, python):
                yield one_build_cannot_serve(step, python.executable, "its version or its torch")


def one_build_cannot_serve(step: Step, executable: str, difference: str) -> Refused:
    return Refused(
        f"one build of {step} cannot also serve {executable}, which differs from the first Python in {difference}",
        hints=[f"take `python` out of [package.{step.name}], and run the command for each with --python and --prefix"],
    )


def _upgrade_hint(gpu: str, version: Version) -> list[str]:
    return [command_hint("to move the whole prefix: {}", "upgrade", "--cuda", str(version))] if gpu == "cuda" else []
