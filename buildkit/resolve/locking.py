"""Describe a plan as a lock file, and tell how a plan has drifted from one."""

from __future__ import annotations

from collections.abc import Iterator

from ..model.plan import Plan, Step
from ..settings.lockfile import Lock, LockedFile, LockedPackage
from . import keys
from .conditions import fitting_sources
from .releases import portable


def lock_of(plan: Plan) -> Lock:
    packages = [_package(step) for step in plan.steps if step.recipe]
    return Lock(
        schema=1,
        requested=sorted(plan.requested),
        target=f"{plan.target.gpu} {plan.target.version}" if plan.target else "",
        packages=sorted(packages, key=lambda package: (package.name, package.version)),
    )


def drift(lock: Lock, plan: Plan, *, whole: bool) -> Iterator[str]:
    """Say what differs. The lock may hold more, since it also serves machines that have no toolkit or compiler.

    Unless the plan is for the `whole` project, it may ask for only some of the packages.
    """
    now = lock_of(plan)
    if whole and now.requested != lock.requested:
        yield f"packages: locked {', '.join(lock.requested)}, now {', '.join(now.requested)}"
    if now.target != lock.target and (whole or now.target):
        yield f"target: locked {lock.target or 'none'}, now {now.target or 'none'}"
    for package in now.packages:
        versions = {locked.version: locked for locked in lock.packages if locked.name == package.name}
        if package.version not in versions:
            yield f"{package.name}: locked {' and '.join(versions) or 'not at all'}, now {package.version}"
            continue
        before = versions[package.version].files
        for verb, files, others in (("no longer has", before, package.files), ("now has", package.files, before)):
            for file in files:
                if file not in others:
                    yield f"{package.name}: {verb} {file.url} {file.tag} ({file.digest[:12]})".replace("  ", " ")


def _package(step: Step) -> LockedPackage:
    assert step.recipe
    sources = list(step.sources)
    if sources[0].name != "project":
        # Every CPU's files, so that one lock serves them all.
        releases = (release for release in step.recipe.pins.releases if release.version == str(step.spec.version))
        sources = fitting_sources(next(releases).sources, step.spec, any_cpu=True)
    files = []
    for source in sources:
        if source.git:
            files.append(LockedFile(url=portable(source.git), tag=source.tag, digest=source.commit))
        if source.path:
            files.append(LockedFile(url="folder", digest=step.inputs["source"]))
        files += (LockedFile(url=portable(archive.urls[0]), digest=archive.sha256) for archive in source.archives)
    files += (LockedFile(url=f"patch:{patch.name}", digest=keys.input_digest(patch)) for patch in step.patches)
    return LockedPackage(name=step.name, version=str(step.spec.version), files=files)
