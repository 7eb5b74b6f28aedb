"""Choose one candidate for each name, with resolvelib, and explain it when there is none."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import resolvelib

from ..host.toolkits import has_all
from ..model.arch_parser import parse_archs
from ..model.errors import Refused, refuse_all
from ..model.plan import TOOLKIT_ROLES
from ..model.records import Package
from ..model.version import Requirement, Version
from ..settings.project import Adjustment
from .candidates import (
    Candidate,
    Kept,
    Outside,
    Pinned,
    dependencies,
    external_input,
    given_options,
    no_source,
    pinned_candidates,
)
from .context import Context

MAX_DEPTH = 256


def check_depth(name: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Refused(f"the requirements around {name} are deeper than the limit of {MAX_DEPTH}")


class Solver(resolvelib.AbstractProvider[Requirement, Candidate, str]):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._named = {root.name for root in context.roots}
        self._rebuilt: dict[str, Package] = {}
        self._pinned: dict[str, list[Pinned] | Refused] = {}
        self._present: dict[str, Kept | Outside | None] = {}
        # An nvcc in the prefix looks for headers and libraries beside itself, so the machine's cannot serve it.
        whole = [name for role in ("cuda-toolkit", "cuda-compiler") for name in context.registry.with_role(role)]
        self._machine_has_parts = not context.bare and self._named.isdisjoint(whole)

    def rebuild(self, package: Package) -> None:
        """Plan an installed package again, with the version, options and archs that it has."""
        self._rebuilt[package.name] = package
        self._pinned.pop(package.name, None)
        self._present.pop(package.name, None)

    def problems(self, requirements: Sequence[Requirement]) -> list[Refused]:
        """Say why no candidate meets all these requirements on one name. Empty if one does."""
        name = requirements[0].name
        if self._matching(name, requirements):
            return []
        if isinstance(outside := self._already_there(name), Outside) and outside.label == name:
            return [Refused(f"the external {name} has version {outside.version}", hints=[f"remove [external.{name}]"])]
        pinned = self._releases(name)
        if isinstance(pinned, Refused):
            return [pinned]
        wanted = [*requirements, *filter(None, [self._context.stack_pins.get(name)])]
        in_range = [candidate for candidate in pinned if all(self.is_satisfied_by(r, candidate) for r in wanted)]
        fitting = sorted((c.spec.version for c in pinned if c.fits), reverse=True)
        others = [f"these releases of {name} fit: {', '.join(map(str, fitting))}"] if fitting else []
        if in_range:
            # A release with no fitting source would hide the reasons that the others share.
            nearest = min(in_range, key=lambda candidate: (not candidate.sources, len(candidate.problems)))
            first, *rest = nearest.problems or [no_source(in_range)]
            if nearest.sources and nearest.beyond_limits:
                rest += [no_source([c]) for c in in_range if not c.problems and not c.sources][:1]
            return [Refused(first.message, details=first.details, hints=[*first.hints, *others]), *rest]
        ranges = " and ".join(dict.fromkeys(r.versions for r in wanted if r.versions))
        of_stack = f", as the stack {self._context.settings.stack} asks" if len(wanted) > len(requirements) else ""
        pin = f"for another version, give its version and source under [package.{name}] in buildkit.toml"
        return [Refused(f"no pinned release of {name} is {ranges}{of_stack}", hints=[*others, pin])]

    def solve(self) -> dict[str, Candidate]:
        again = [Requirement(package.name, f"=={package.version}") for package in self._rebuilt.values()]
        if chosen := self._best_of_each([*self._context.roots, *again]):
            return chosen
        resolver = resolvelib.Resolver(self, resolvelib.BaseReporter())
        try:
            return resolver.resolve([*self._context.roots, *again], max_rounds=100_000).mapping
        except resolvelib.ResolutionImpossible as error:
            causes = list(error.causes)
        except resolvelib.ResolutionTooDeep:
            raise Refused("the version ranges are too tangled to solve", hints=["name exact versions"]) from None
        problems = []
        for name in dict.fromkeys(cause.requirement.name for cause in causes):
            about = [cause for cause in causes if cause.requirement.name == name]
            # Every release of a package that was tried has its own cause, and they mostly say the same.
            askers = {(cause.parent and cause.parent.name, cause.requirement): cause for cause in about[::-1]}
            problems += [Refused(f"{self._asker(c.parent, name)} needs {c.requirement}") for c in askers.values()]
            problems += self.problems([cause.requirement for cause in about])
        refuse_all("the requirements cannot all be met", problems)
        raise AssertionError("resolvelib gave no cause")

    def _best_of_each(self, roots: Sequence[Requirement]) -> dict[str, Candidate] | None:
        """Take each name's best candidate, if they all agree. They mostly do, and a search costs the square of this."""
        chosen: dict[str, Candidate] = {}
        waiting = [(root, 1) for root in roots]
        agree = True
        for requirement, depth in waiting:
            name = requirement.name
            check_depth(name, depth)
            if name in chosen:
                agree = agree and self.is_satisfied_by(requirement, chosen[name])
            elif found := self._matching(name, [requirement]):
                chosen[name] = found[0]
                waiting += ((need, depth + 1) for need in dependencies(found[0]))
            else:
                agree = False
        return chosen if agree else None

    def identify(self, requirement_or_candidate: Requirement | Candidate) -> str:
        return requirement_or_candidate.name

    def get_preference(self, identifier: str, *args: Any, **kwargs: Any) -> str:
        return identifier

    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[Requirement]],
        incompatibilities: Mapping[str, Iterator[Candidate]],
    ) -> list[Candidate]:
        rejected = set(incompatibilities[identifier])
        return [found for found in self._matching(identifier, requirements[identifier]) if found not in rejected]

    def is_satisfied_by(self, requirement: Requirement, candidate: Candidate) -> bool:
        if isinstance(candidate, Pinned):
            # A project that gives the version has named it, even if it is only a commit.
            named = self._context.adjustment(candidate.name).version and not requirement.versions
            return bool(named) or candidate.release.matches(requirement.versions)
        version = candidate.package.version if isinstance(candidate, Kept) else candidate.version
        return not version or Version(version).matches(requirement.versions)

    def get_dependencies(self, candidate: Candidate) -> list[Requirement]:
        return dependencies(candidate)

    def _asker(self, parent: Candidate | None, name: str) -> str:
        if isinstance(parent, Pinned):
            return f"{parent.name} {parent.spec.version}" + (
                ", which is installed," if parent.name in self._rebuilt else ""
            )
        if parent:
            return f"the installed {parent.name}"
        return "the prefix" if name in self._rebuilt else "the request"

    def _matching(self, name: str, requirements: Iterable[Requirement]) -> list[Candidate]:
        wanted = [*requirements, *filter(None, [self._context.stack_pins.get(name)])]
        present = self._already_there(name)
        found: list[Candidate] = [present] if present else []
        if not isinstance(present, Outside):
            pinned = self._releases(name)
            found += [] if isinstance(pinned, Refused) else [candidate for candidate in pinned if candidate.fits]
        return [candidate for candidate in found if all(self.is_satisfied_by(r, candidate) for r in wanted)]

    def _releases(self, name: str) -> list[Pinned] | Refused:
        if name not in self._pinned:
            try:
                self._pinned[name] = pinned_candidates(self._context, name, like=self._like(name))
            except Refused as refusal:
                self._pinned[name] = refusal
        return self._pinned[name]

    def _like(self, name: str) -> Package | None:
        """Return the installed package whose choices are repeated: one to rebuild, or a dependency that serves."""
        package = self._context.installed.get(name)
        if package and (name in self._rebuilt or (name not in self._named and self._serves(package))):
            return package
        return None

    def _already_there(self, name: str) -> Kept | Outside | None:
        if name not in self._present:
            self._present[name] = self._find_present(name)
        return self._present[name]

    def _find_present(self, name: str) -> Kept | Outside | None:
        context = self._context
        if external := context.settings.project.external.get(name):
            if not os.path.isdir(external.prefix) and not context.bare:
                raise Refused(
                    f"{external.where}.prefix: {external.prefix} is not a folder", hints=["correct or remove it"]
                )
            return Outside(name, name, external.prefix, external.version)
        if name in self._named or name in self._rebuilt:
            return None
        if package := context.installed.get(name):
            # What the project describes is keyed anew, so that an edit to it is noticed.
            adjusted = context.adjustment(name) != Adjustment() or any(given_options(context, name))
            locked = not context.lock or any(
                (p.name, p.version) == (name, package.version) for p in context.lock.packages
            )
            # A receipt cannot be held against the lock's digests, but a key can.
            trusted = locked and not adjusted and not context.request.locked and self._has_same_externals(package)
            if name not in context.damaged and trusted and self._serves(package):
                return Kept(name, package)
            if name in context.damaged:
                return None
        recipe = context.registry.recipe(name) if context.registry.has_recipe(name) else None
        if recipe and recipe.role in TOOLKIT_ROLES and self._machine_has_parts:
            toolkit = context.target.toolkit
            ours = package and toolkit and toolkit.root == context.settings.prefix.resolve()
            if toolkit and toolkit.gpu == "cuda" and not ours and has_all(toolkit, recipe.provides):
                return Outside(name, "cuda", toolkit.root)
        return None

    def _has_same_externals(self, package: Package) -> bool:
        externals = self._context.settings.project.external
        return all(
            package.inputs[f"external.{name}"] == external_input(self._context, name)
            for name in externals
            if f"external.{name}" in package.inputs
        )

    def _serves(self, package: Package) -> bool:
        """Tell whether an installed dependency covers the target."""
        if package.wheels:
            return False  # it may have been built for another Python
        if not package.gpu:
            return True
        target, registry = self._context.target, self._context.registry
        if package.gpu != target.gpu or Version(package.toolkit).major != target.version.major:
            return False
        if registry.has_recipe(package.name) and registry.recipe(package.name).role in TOOLKIT_ROLES:
            return package.toolkit == target.version.series
        return covers(package, target.archs.names)


def covers(package: Package, archs: Sequence[str]) -> bool:
    """Tell whether a package holds these archs, or, if a vendor built it, runs on them."""
    wanted = parse_archs(archs)
    if "archs" in package.inputs:
        return not parse_archs(package.archs).lacks(wanted)
    return not package.found_archs or not parse_archs(package.found_archs).cannot_run(wanted)
