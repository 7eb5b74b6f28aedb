"""Add to a failed build's report what is known of its surroundings: variables, its source and torch's ABI."""

import re
from collections.abc import Mapping
from pathlib import Path

from ..audit.findings import name_some
from ..errors import BuildError, BuildkitError, ProofError, table_hint
from .incomplete import add_source_defects
from .workspace import Workspace

_READS = re.compile(r"""(?:\benviron(?:\.get\(|\[)|\bgetenv\()\s*["'](\w+)["']|\$ENV\{(\w+)\}""")
_OF_EVERY_SESSION = re.compile(
    r"CI|CONDA_\w+|VIRTUAL_ENV|(OLD)?PWD|SHELL|TERM|HOSTNAME|LANG|LC_\w+|MAX_JOBS|BUILDKIT_\w+|\w*_?PATH|\w{1,3}"
)


def withheld_variables(space: Workspace, environ: Mapping[str, str], output: str = "") -> list[str]:
    """Name the exported variables that the build does not get, though its scripts read them or its error names them."""
    named = {*_variables_read(space), *re.findall(r"\b[A-Z][A-Z0-9_]+\b", output)}
    if space.step.recipe.wheel:
        named |= {name for name in environ if name == "CMAKE_ARGS" or name.startswith("SKBUILD_")}
    withheld = (name for name in sorted(named.intersection(environ)) if name not in space.env and environ[name])
    return [name for name in withheld if not _OF_EVERY_SESSION.fullmatch(name)]


def add_likely_causes(error: BuildkitError, space: Workspace, environ: Mapping[str, str]) -> None:
    step, table = space.step, f"package.{space.step.name}"
    output = "\n".join(error.output) if isinstance(error, BuildError) else ""
    if isinstance(error, BuildError):
        add_source_defects(error, space.tree.source, next((Path(s.path) for s in step.sources if s.path), None))
        _blame_search_paths(error, space)
    if names := withheld_variables(space, environ, output):
        error.details.append(f"You have exported {name_some(names)}, which a build gets only if it is passed.")
        error.hints.append(table_hint("to pass that on", table, {"pass-env": [*step.passed, *names]}))
    if isinstance(error, ProofError) and step.spec.gpu and not space.runner.observed.objects:
        switches = [name for name in _variables_read(space) if re.search("CUDA|GPU|HIP|ROCM", name)]
        if switches := [name for name in switches if name not in space.env]:
            error.details.append(f"Its build scripts read {name_some(switches, 6)}, which can be set in `env`.")
    abi = step.spec.torch and step.spec.torch.cxx11_abi
    if isinstance(abi, bool) and (not abi) in space.runner.observed.cxx11_abis:
        error.details.append(
            f"It compiles with -D_GLIBCXX_USE_CXX11_ABI={int(not abi)}, but this torch was built with {int(abi)}."
        )
        error.hints.insert(0, "remove that flag from its build files, or use a torch that was built with it")


def _blame_search_paths(error: BuildError, space: Workspace) -> None:
    """No further requirement can help if the toolkit has the missing header or library."""
    toolkit, missing = space.toolchain and space.toolchain.toolkit, error.missing
    if not (toolkit and missing):
        return
    file = {"header": toolkit.include / missing.name, "library": toolkit.lib / f"lib{missing.name}.so"}.get(
        missing.kind
    )
    if file and file.is_file():
        purpose, home = "the toolkit has it, but the project does not search there", f"{{{toolkit.gpu}}}"
        keys = {"env.CPATH": f"{home}/include", "env.LIBRARY_PATH": f"{home}/{toolkit.lib.relative_to(toolkit.root)}"}
        error.hints[:1], error.missing = [table_hint(purpose, f"package.{space.step.name}", keys)], None


def _variables_read(space: Workspace) -> list[str]:
    files = (space.tree.source / space.step.subdir / name for name in ("setup.py", "CMakeLists.txt"))
    texts = (file.read_text(errors="replace") for file in files if file.is_file())
    return list(dict.fromkeys("".join(groups) for text in texts for groups in _READS.findall(text)))
