"""Prepare a build tree: its dependencies, its toolchain, its variables and the runner of its commands.

Only the variables that are listed here or keyed get in, so an image's CFLAGS has no effect.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from ..compilers.calls import EMBEDS
from ..compilers.rules import Rules
from ..compilers.toolkit_folders import INCLUDES_FIXED_PATH, ToolkitFolders
from ..errors import BuildError, BuildkitError, command_hint
from ..host.probes import is_script
from ..host.tools import bundled_tool
from ..jobs.runner import PackageRunner
from ..jobs.runtime import BuildRuntime
from ..model.arch import Archs
from ..model.build_tree import PROGRAMS_ON_PATH, BuildTree, Text
from ..model.plan import Buildable, closure
from ..model.recipe import Role
from ..model.resource import Handed, Wanted
from ..model.target import Compiler, Toolkit
from ..model.version import Requirement
from ..python.torch import cxx_standard, toolkit_files, torch_libraries
from ..report import Task
from ..toolchain.assembled import Toolchain
from ..toolchain.installed import PLATFORMS, InstalledToolchains
from ..toolchain.layout import add_linker_names, library_folders, link_missing, toolkit_headers_last
from ..util.cache_folder import CacheFolder, starts_with
from ..util.digests import file_digest, text_digest
from . import failed, views
from .visible_gpus import hide_other_vendor, show_gpus

# The user's own project keeps the user's home and locale, and may ask git about itself.
_NOT_FOR_A_PROJECT = ("HOME", "TMPDIR", "LANG", "GIT_CEILING_DIRECTORIES", "USER", "LOGNAME")
_SHAPES_OBJECTS = re.compile(
    r"compiler|nvcc|hipcc|env\.(PATH|COMPILER_PATH|GCC_EXEC_PREFIX|CCC_OVERRIDE_OPTIONS|SOURCE_DATE_EPOCH|HIP\w+"
    r"|(PTXAS|CUDAFE|NVVM|OCG|NVASM)_FLAGS)"
)
_HEADERS = ("h", "hh", "hpp", "hxx", "cuh", "inc", "inl")
_SOURCES = ("c", "cc", "cpp", "cxx", "cu")

LOGS = CacheFolder("logs", r"[a-z0-9][a-z0-9+-]*-([0-9a-f]{12}|shell)\.log", starts_with(rb"[$#] "))
STARTUP_HOOK = Path(__file__).parents[1] / "python/startup.py"


class Supplier(Protocol):
    """Gives a build what it turns out to need."""

    def backend_wheels(self, step: Buildable, lines: Sequence[str], into: Path) -> Mapping[str, str]:
        """Put the wheels for a build backend's requirements into a folder, and return the conditions to record."""

    def resource(self, step: Buildable, wanted: Wanted) -> Handed: ...


class Workspace:
    """A tree in which commands can run."""

    runner: PackageRunner
    rules: Rules
    supplier: Supplier

    def __init__(
        self,
        step: Buildable,
        tree: BuildTree,
        dependencies: views.Dependencies,
        environ: Mapping[str, str],
    ) -> None:
        self.step = step
        self.tree = tree
        self.dependencies = dependencies
        self._all_dependencies = closure(step.dependencies)
        self._deps_merged = False
        self.revealed: dict[str, str] = {}
        """The build's conditions that concern Python wheels."""
        self.toolchain = self._assemble_toolchain()
        self.env = self._variables(environ)
        self.build_only: dict[str, str] = {}
        """Variables that the build's commands get, but not its proof or `buildkit shell`."""
        self.watched: Toolkit | None = None
        """The machine's toolkit, for a build that is not known to need one."""
        tree.build_only.mkdir()

    @property
    def deps(self) -> Path:
        """Merged on first use, since that is quadratic over a chain of packages that are only copied."""
        if not self._deps_merged:
            self._deps_merged = True
            compiler = self.step.provisioned_compiler
            fallbacks = [dep for dep in self._all_dependencies if dep.role is Role.FALLBACK_TOOL]
            shown = (
                dep for dep in self._all_dependencies if not dep.role.in_toolkit and dep not in (compiler, *fallbacks)
            )
            views.merge(shown, self.dependencies, self.tree.deps)
            views.merge(fallbacks, self.dependencies, self.tree.fallback_tools)
            self._add_torch_libraries()
        return self.tree.deps

    @property
    def compilers(self) -> Toolchain:
        if self.toolchain is None:
            raise BuildError(f"{self.step.name} asks for a compiler, but its source is marked as prebuilt")
        return self.toolchain

    def run(self, argv: Sequence[Text], *, cwd: Path, env: Mapping[str, Text]) -> None:
        _ = self.deps
        variables = self.env | {name: os.fspath(value) for name, value in env.items()}
        path = {"PATH": f"{self.tree.build_only}{os.pathsep}{variables['PATH']}"}
        try:
            self.runner.run([os.fspath(arg) for arg in argv], cwd=cwd, env=variables | self.build_only | path)
        except BuildError as error:
            self.record_failure(cwd, variables, error)
            raise

    def record_failure(self, cwd: Path, env: dict[str, str], error: BuildkitError) -> None:
        if self.toolchain and not self.step.is_project:
            failed.record(self.tree, failed.FailedCommand(self.rules, cwd, env))
            error.details.append(command_hint("to enter it: {}", "shell", self.tree.root.name))

    def fill(self, text: str) -> str:
        """Fill in the placeholders of a table's `args` and `env`. Any other braces stay text."""
        toolkit, archs = self.toolchain and self.toolchain.launched, self.step.spec.archs
        known = {"deps": self.tree.deps, "stage": self.tree.stage, "archs": archs.torch, "archs.cmake": archs.cmake}
        known |= {toolkit.gpu: toolkit.root} if toolkit else {}

        def value(match: re.Match[str]) -> str:
            if match[1] in PLATFORMS and match[1] not in known:
                hint = f'set gpu = "{match[1]}" in its table, and build for that'
                raise BuildError(f"{self.step.name} uses {match[0]}, but has no such toolkit", hints=[hint])
            return str(known.get(match[1], match[0]))

        return re.sub(r"(?<!\$)\{([a-z.]+)\}", value, text)

    @property
    def torch_libraries(self) -> list[Path]:
        """The folders of the libraries that came with torch, which a wheel builds against in place of a recipe's."""
        step, planned = self.step, {dep.name for dep in self._all_dependencies}
        bundled = torch_libraries(step.spec.torch) if step.spec.torch and step.recipe.wheel else {}
        named = {Requirement.parse(text).name for text in step.recipe.requires(step.spec)}
        used = (name for name in bundled if name in named or step.recipe.torch == "required")
        return [bundled[name].root for name in used if name not in planned]

    @property
    def toolkit_folders(self) -> ToolkitFolders | None:
        if not (toolkit := self.toolchain and self.toolchain.toolkit):
            return None
        found = [self.step.target.toolkit.root] if self.step.target and self.step.target.toolkit else []
        allowed = [os.path.realpath(root) for root in (*found, *self._externals)]
        own = {"include": toolkit.include, "lib": toolkit.lib, "lib64": toolkit.lib, "nvvm": toolkit.root / "nvvm"}
        return ToolkitFolders(toolkit.gpu, {name: str(folder) for name, folder in own.items()}, allowed)

    @property
    def _externals(self) -> list[Path]:
        externals = {name: root for dep in (*self._all_dependencies, self.step) for name, root in dep.externals.items()}
        return list({**externals, **self.step.build_externals}.values())

    def _add_torch_libraries(self) -> None:
        for root in self.torch_libraries:
            for folder in ("include", "lib"):
                (self.tree.deps / folder).mkdir(exist_ok=True)
                link_missing(root / folder, self.tree.deps / folder)
            add_linker_names(self.tree.deps / "lib")

    def _assemble_toolchain(self) -> Toolchain | None:
        step, tree, compiler, toolkit = self.step, self.tree, self.step.compiler, None
        if gcc := step.provisioned_compiler:
            views.merge(closure([gcc]), self.dependencies, tree.compiler)
            compiler = Compiler("gcc", gcc.spec.version, tree.compiler / "bin/gcc", tree.compiler / "bin/g++")
        if compiler and (target := step.target):
            parts = [dep for dep in self._all_dependencies if dep.role.in_toolkit]
            views.merge(parts, self.dependencies, tree.toolkit)
            spare = {place: file for info in step.torch_parts for place, file in toolkit_files(info).items()}
            toolkit = PLATFORMS[target.gpu].assemble(target, parts, tree.toolkit, spare)
        return Toolchain(compiler, toolkit, step.spec.archs, tree.toolkit_home) if compiler else None

    def _variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The step's variables override ours, except that search paths are appended."""
        step, tree = self.step, self.tree
        # GIT_CEILING_DIRECTORIES keeps git from finding a checkout that encloses the tree.
        ours: dict[str, Text] = {"HOME": tree.home, "TMPDIR": tree.tmp, "LANG": "C.UTF-8"}
        ours |= {"GIT_CEILING_DIRECTORIES": tree.root, "USER": "buildkit", "LOGNAME": "buildkit"}
        ours |= self.toolchain.variables() if self.toolchain else {}
        # rustup finds its toolchains under the user's home, which a build does not have.
        if (rustup := Path(environ.get("RUSTUP_HOME") or f"{environ.get('HOME')}/.rustup")).is_dir():
            ours |= {"RUSTUP_HOME": rustup, "RUSTUP_AUTO_INSTALL": "0"}
            ours |= {name: environ[name] for name in ("RUSTUP_TOOLCHAIN",) if name in environ}
        given = {name: self.fill(value) for name, value in step.env.items()}
        if step.is_project:
            ours = {name: value for name, value in ours.items() if name not in _NOT_FOR_A_PROJECT}
            given |= {name: value for name, value in environ.items() if name not in (*ours, "PATH")}
        paths = {
            name: [*map(str, folders), *filter(None, given.get(name, "").split(os.pathsep))]
            for name, folders in self._search_paths(environ).items()
        }
        paths |= toolkit_headers_last(paths.pop("CPATH"), given)
        given.pop("CPATH", None)
        given |= {name: os.pathsep.join(folders) for name, folders in paths.items() if folders}
        return {name: os.fspath(value) for name, value in ours.items()} | given

    def _search_paths(self, environ: Mapping[str, str]) -> dict[str, Sequence[Text]]:
        step, tree = self.step, self.tree
        prefixes = [tree.deps, *self._externals]
        # The system's own folders are searched anyway, and naming them would upset their order.
        own = [prefix for prefix in prefixes if prefix != Path("/usr")]
        libraries = [tree.deps / "lib", *library_folders(own[1:])]
        toolkit = self.toolchain.toolkit if self.toolchain else None
        programs = [_bundled_tools(tree.tools), *(prefix / "bin" for prefix in own)]
        if toolkit:  # an external may hold another toolkit
            others = [folder for folder in programs[2:] if os.path.exists(folder / toolkit.compiler.name)]
            programs = [*(folder for folder in programs if folder not in others), tree.toolkit_home / "bin", *others]
        programs += [tree.compiler / "bin"] if step.provisioned_compiler else []
        programs.append(tree.fallback_tools / "bin")
        sysroots = [root / "usr" for root in tree.compiler.glob("*/sysroot")]
        users_path = [folder for folder in environ.get("PATH", os.defpath).split(os.pathsep) if os.path.isabs(folder)]
        # A compiler with its own sysroot must not use the machine's libraries.
        own_system: dict[str, Sequence[Text]] = {
            "CMAKE_LIBRARY_PATH": [root / "lib64" for root in sysroots],
            "PKG_CONFIG_LIBDIR": [root / "lib64/pkgconfig" for root in sysroots],
        }
        return own_system | {
            "PATH": [*programs, *users_path, tree.tools / "last"],
            "CMAKE_PREFIX_PATH": [*prefixes, *(PLATFORMS[toolkit.gpu].cmake_prefixes(toolkit) if toolkit else ())],
            "PKG_CONFIG_PATH": [*(folder / "pkgconfig" for folder in libraries), tree.deps / "share/pkgconfig"],
            "CPATH": [prefix / "include" for prefix in own],
            "LIBRARY_PATH": [*libraries, *([toolkit.lib / "stubs"] if toolkit else ())],
            "LD_LIBRARY_PATH": [*libraries, *(self.toolchain.compiler.loader_path if self.toolchain else ())],
        }


@contextmanager
def prepare_build(
    step: Buildable,
    tree: BuildTree,
    dependencies: views.Dependencies,
    *,
    runtime: BuildRuntime,
    toolchains: InstalledToolchains,
    task: Task,
    folder: Path | None = None,
    trial: bool = True,
) -> Iterator[Workspace]:
    """Yield a workspace with its runner set up. `folder` is that of an editable project, which is built in place."""
    settings = runtime.settings
    space = Workspace(step, tree, dependencies, settings.environ)
    toolchain, python = space.toolchain, step.spec.python
    shares_secrets = bool(step.secrets and (settings.compile_cache or settings.farm))
    torch, toolkit, archs = step.spec.torch, toolchain and toolchain.toolkit, step.spec.archs
    if toolchain and not toolkit and step.spare_target:
        spare = step.as_cuda_build()
        toolkit = space.watched = spare.toolkit or next(iter(toolchains.toolkits("cuda").values()), None)
        archs = spare.spec.archs if spare.toolkit else archs
    space.rules = Rules(
        name=step.name,
        label="this project" if step.is_project else str(step),
        compiles=toolchain is not None,
        memory_per_job_mb=step.memory_per_job_mb,
        archs=Archs() if step.keep_arch_flags else archs,
        native=archs,
        standards={f"{torch.root}/include": cxx_standard(torch)} if torch else {},
        aliases={str(tree.toolkit_home): str(toolkit.root)} if toolkit else {},
        toolkit=space.toolkit_folders,
        network=step.network,
        secrets=list(step.secrets),
        cached=toolchain is not None and not shares_secrets and not _misleads_the_cache(space),
        compilers=_compilers_digest(space) if toolchain else "",
        read_only=[Path(folder) for folder in python.site_packages]
        if python and (folder or not step.is_project)
        else [],
        writable=[folder] if folder else [Path.cwd(), Path(tempfile.gettempdir())] if step.is_project else [],
    )
    log = LOGS.under(settings.cache_dir) / f"{step.name}-{step.key[:12]}.log"
    with PackageRunner.open(runtime, tree, space.rules, log=log, task=task) as space.runner:
        if toolkit:
            space.runner.route(toolkit, on_machine=toolchains.all_toolkits(toolkit.gpu))
        if space.watched and shutil.which("nvcc", path=space.env["PATH"]):
            space.env["PATH"] = f"{tree.toolkit_home / 'bin'}{os.pathsep}{space.env['PATH']}"
        elif toolkit and archs and not space.watched:
            _show_gpus(space, toolkit)
        if toolchain:
            space.runner.set_up(toolchain, space.env)
            if trial:
                space.runner.start_trial(toolchain, space.env)
        yield space


def _show_gpus(space: Workspace, toolkit: Toolkit) -> None:
    step, tree = space.step, space.tree
    space.build_only, stand_ins = show_gpus(tree, toolkit, step.spec.archs, space.env["PATH"])
    space.env["PATH"], hidden = hide_other_vendor(tree, toolkit, space.env["PATH"])
    space.runner.stand_ins |= stand_ins | hidden
    if step.spec.torch and not step.recipe.wheel:  # a wheel's build has the hook anyway
        shutil.copyfile(STARTUP_HOOK, tree.build_only / "sitecustomize.py")
        space.build_only["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(tree.build_only), space.env.get("PYTHONPATH")])
        )


def _compilers_digest(space: Workspace) -> str:
    """Digest the key inputs and tools that affect object files, for the compile cache's key."""
    step, compiler = space.step, space.compilers.compiler
    is_wrapped = is_script(compiler.cxx) and not step.provisioned_compiler  # a site's script may read any variable
    names = [name for name in step.inputs if _SHAPES_OBJECTS.fullmatch(name) or (is_wrapped and name[:4] == "env.")]
    parts = [f"{name}={step.inputs[name]}" for name in sorted(names)]
    parts += (tool.as_dependency for tool in filter(None, [step.provisioned_compiler]))
    parts += (file_digest(assembler) for assembler in space.deps.glob("bin/as"))
    return text_digest(*parts)[:32]


def _bundled_tools(folder: Path) -> Path:
    """Put our own cmake, ninja and patchelf on the PATH without the rest of our environment."""
    (folder / "last").mkdir(parents=True)
    for name in PROGRAMS_ON_PATH:
        (folder / name).symlink_to(bundled_tool(name))
    # Many builds generate sources with python3, which a bare image may lack.
    (folder / "last/python3").symlink_to(os.path.realpath(sys.executable))
    return folder


def _misleads_the_cache(space: Workspace) -> bool:
    if space.toolkit_folders and _any_file_holds(INCLUDES_FIXED_PATH, (*_HEADERS, *_SOURCES), space.tree.source):
        return True
    return _any_file_holds(f"\\.{EMBEDS}", _HEADERS, space.tree.source, space.deps)


def _any_file_holds(pattern: str, suffixes: Sequence[str], *folders: Path) -> bool:
    argv = ["grep", "-REqis", *(f"--include=*.{suffix}" for suffix in suffixes), pattern, *map(str, folders)]
    return subprocess.run(argv, env={"PATH": os.defpath, "LC_ALL": "C"}).returncode == 0
