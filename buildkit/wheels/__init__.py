"""Hand wheels to a user's Python environment, and prove that they import there. Torch is never touched.

Nothing is resolved: an installer that follows requirements would replace a nightly or a vendor's torch with the
index's. What is lacking is named instead, with a command that installs it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..model.report import Reporter
from ..model.target import Python
from .marks import read_mark

__all__ = ["check_environment", "install_wheels", "uninstall_wheels", "wheels_present"]


def wheels_present(python: Python, wheels: Sequence[Path]) -> bool:
    """Tell, from a few small reads, whether the environment holds exactly these wheels."""
    return all(read_mark(python, wheel) for wheel in wheels)


def check_environment(python: Python, env: Mapping[str, str]) -> None:
    """Refuse an environment that no installer may write to, before a build is spent on it."""
    from .installer import Installer

    Installer(python, env).check()


def install_wheels(
    python: Python, wheels: Sequence[Path], *, modules: Sequence[str], env: Mapping[str, str], reporter: Reporter
) -> bool:
    """Install the wheels and import `modules`, or else what the wheels hold. Return False if they were there."""
    marks = [read_mark(python, wheel) for wheel in wheels]
    if all(mark and mark.settled for mark in marks):
        return False
    from .handover import hand_over

    fresh = [wheel for wheel, mark in zip(wheels, marks, strict=True) if not mark]
    hand_over(python, wheels, fresh=fresh, modules=modules, env=env, reporter=reporter)
    return bool(fresh)


def uninstall_wheels(executable: str, wheels: Sequence[Path], reporter: Reporter) -> None:
    """Remove these wheels' packages, unless the environment is gone or someone has installed others in their place."""
    from .handover import take_back

    take_back(executable, wheels, reporter)
