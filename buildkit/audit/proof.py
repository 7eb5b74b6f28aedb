"""Prove that a staged package is what was asked for, before it is stored.

This module runs the checks in order. All failures are reported in one error. What cannot be checked on this machine
is recorded as unproven.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ..binary.driver import is_driver
from ..binary.inventory import BinaryInventory, is_library, take_inventory, walk
from ..binary.loader import LoadResult, ask_loader
from ..binary.runpath import FreshRunPaths, write_linkages
from ..binary.static_parts import static_parts
from ..binary.wheel import rewrite_wheel, unpack_wheel
from ..errors import ProofError
from ..model.arch import Archs
from ..model.build_tree import BuildTree
from ..model.observed import Observed
from ..model.recipe import Provides, Recipe, Spec
from ..model.records import WheelLinks
from ..model.target import Compiler, Toolkit
from .compilers import check_cuda_libraries
from .contents import check_contents, list_unchecked
from .findings import Findings
from .gpu import check_device_code
from .host_compilers import other_host_compilers
from .link import LinkTest, missing_header
from .loading import load_failures
from .paths import check_build_paths
from .portable import from_this_system, too_new
from .symbols import check_symbols
from .symlinks import check_symlinks


class Proof(msgspec.Struct, frozen=True):
    found_archs: Archs
    unproven: list[str]
    # Informational notes, such as that 8.9 is served by code for 8.0.
    notes: list[str] = []
    # The asked archs that some kernel cannot run on, or that could not be checked.
    unproven_archs: Archs = msgspec.field(default_factory=Archs)
    static_parts: list[Path] = []
    # The name and version of each compiler that made some of its code, though it is not in the key.
    other_compilers: list[tuple[str, str]] = []
    wheel_links: WheelLinks | None = None
    least_driver: int = 0


class Prover(msgspec.Struct, kw_only=True):
    """One package, laid out as a prefix or site-packages will have it, for the loader and the linker to try."""

    recipe: Recipe
    spec: Spec
    tree: BuildTree
    toolkit: Toolkit | None
    """Supplies headers and stubs for the link test."""
    compiler: Compiler | None
    outside: Sequence[Path]
    """The library folders of the machine's toolkit and of externals."""
    forbidden: Sequence[Path]
    """The cache and build folders."""
    env: Mapping[str, str]
    observed: Observed
    prefix: Path | None
    """Set for a recipe that is not relocatable."""
    glibc: str = ""
    """Set for a build that is to load on every system with that version."""
    torch_libraries: Sequence[Path] = ()
    findings: Findings = msgspec.field(default_factory=Findings)

    @property
    def provides(self) -> Provides:
        return self.recipe.provides_for(self.spec)

    def prove(self) -> Proof:
        """Set the run paths of the tree's stage, then prove it or raise ProofError."""
        libraries = check_contents(self.recipe, self.spec, self.tree.stage, self.findings)
        self._raise_problems()
        shutil.rmtree(self.tree.proof, ignore_errors=True)
        self.tree.proof.mkdir(parents=True)
        try:
            files, site = self._check_prefix(libraries), self._check_wheels()
            proof = self._check_code([files, site] if site else [files])
        finally:
            shutil.rmtree(self.tree.proof, ignore_errors=True)
        self._raise_problems()
        return msgspec.structs.replace(proof, wheel_links=_wheel_links(site)) if site else proof

    def _raise_problems(self) -> None:
        if self.findings.problems:
            raise ProofError(
                f"{self.spec.name} {self.spec.version} failed its proof",
                details=[*self.findings.problems, "Nothing was stored or installed."],
                hints=self.findings.hints,
            )

    def _check_prefix(self, libraries: Sequence[str]) -> BinaryInventory:
        tree, deps, view = self.tree, self.tree.run_time_deps, self.tree.proof / "prefix"
        fixed = [self.prefix] if self.prefix else []
        files = take_inventory(tree.stage)
        dep_libraries = [name for name, _ in walk(deps) if is_library(name)] if deps.is_dir() else []
        self._set_run_paths(files, dep_libraries, aliases=[tree.stage, deps, tree.deps, *fixed])
        _lay_out(view, files, deps, dep_libraries)
        hosts = [*(view / name for name in (*files.dynamic, *dep_libraries)), *deps.glob("bin/*")]
        loadings = ask_loader(msgspec.structs.replace(files, root=view), symbols=True)
        needs_symbols = self._check_loading(view, files, loadings, hosts)
        aliases, forbidden = [*tree.relocated, *fixed], [*self.forbidden, tree.root]
        check_symlinks(files, deps=deps, aliases=aliases, forbidden=forbidden, findings=self.findings)
        promised = [*libraries, *(f"bin/{name}" for name in self.provides.programs)]
        self._check_files(files, promised, rewritten=tree.relocated)
        self._check_linking(view, libraries, loadings, allow_undefined=needs_symbols)
        return files

    def _check_wheels(self) -> BinaryInventory | None:
        site, python = self.tree.proof / "site-packages", self.spec.python
        wheels = sorted(self.tree.stage.glob("wheels/*.whl"))
        if not (members := {wheel: unpack_wheel(wheel, site) for wheel in wheels}):
            return None
        files = take_inventory(site)
        # `buildkit env` names the prefix's libraries.
        supplied = [*(python.libraries() if python else ()), *self.tree.run_time_deps.glob("lib/*.so*")]
        # A wheel that does not import torch first needs a run path to the libraries that came with it.
        bundled = () if self.recipe.torch == "required" else self.torch_libraries
        changed = self._set_run_paths(
            files,
            [str(path.relative_to(root.parents[1])) for root in bundled for path in root.glob("lib/*.so*")],
            aliases=[Path(folder) for folder in python.site_packages] if python else [],
            # pyenv's and conda's Pythons link each extension with a run path into themselves.
            forbidden=[Path(python.executable).resolve().parent.parent / "lib"] if python else [],
            supplied=supplied,
        )
        for wheel, names in members.items():
            if own := {name: site / name for name in changed if name in names}:
                rewrite_wheel(wheel, own, wheel)
        loadings = ask_loader(files, search=list(dict.fromkeys(path.parent for path in supplied)), symbols=True)
        self._check_loading(site, files, loadings, [*(site / name for name in files.dynamic), *supplied])
        self._check_files(files, [], rewritten=[])
        return files

    def _set_run_paths(
        self,
        files: BinaryInventory,
        others: Sequence[str] = (),
        *,
        aliases: Sequence[Path],
        forbidden: Sequence[Path] = (),
        supplied: Sequence[Path] = (),
    ) -> list[str]:
        """Return the files that were changed. `others` are the libraries that will lie beside them."""
        wanted = FreshRunPaths(
            [*files.libraries, *others],
            self.outside,
            [path.name for path in supplied],
            aliases=aliases,
            forbidden=[*self.forbidden, self.tree.root, *forbidden],
            keep_relative=self.spec.prebuilt,
        ).changes(files)
        write_linkages(files.root, wanted, files.root)
        files.dynamic |= wanted
        return list(wanted)

    def _check_files(self, files: BinaryInventory, promised: list[str], *, rewritten: Sequence[Path]) -> None:
        self.findings.problems += (f"{name} is damaged: {why}" for name, why in files.damaged.items())
        stage, prebuilt, findings = self.tree.stage, self.spec.prebuilt, self.findings
        list_unchecked(files, promised, prebuilt=prebuilt, findings=findings)
        temporary = [self.tree.root, *(folder / "store" for folder in self.forbidden)]
        check_build_paths(files, temporary, stage, rewritten=rewritten, prebuilt=prebuilt, findings=findings)

    def _check_code(self, roots: Sequence[BinaryInventory]) -> Proof:
        spec, tree, toolkit, findings = self.spec, self.tree, self.toolkit, self.findings
        folders = [*([toolkit.lib] if toolkit else []), tree.run_time_deps / "lib", tree.deps / "lib", *self.outside]
        linked = [] if spec.prebuilt else static_parts(roots, folders)
        others = dict.fromkeys(sorted(self.observed.other_compilers), "some of its device code")
        if self.compiler and not spec.prebuilt:
            others |= other_host_compilers(roots, linked, self.compiler, toolkit, scratch=tree.proof, env=self.env)
        for (name, version), what in others.items():
            findings.unproven.append(f"that its key names its compiler: {name} {version} compiled {what}")
        for files in roots:
            check_cuda_libraries(files, spec, self.provides, findings)
        found, unproven_archs = check_device_code(
            roots,
            declared=self.recipe.read_archs(spec, tree.stage) if spec.gpu else None,
            spec=spec,
            provides=self.provides,
            toolkit=toolkit,
            library_folders=folders,
            observed=self.observed,
            findings=findings,
        )
        return Proof(
            found,
            findings.unproven,
            list(dict.fromkeys(findings.notes)),
            unproven_archs,
            linked,
            list(others),
            least_driver=findings.least_driver,
        )

    def _check_loading(
        self, root: Path, files: BinaryInventory, loadings: Mapping[str, LoadResult], hosts: Sequence[Path]
    ) -> bool:
        """Return whether an undefined symbol was accepted only because of the recipe's `needs`."""
        for reason, names in load_failures(loadings, self.provides.needs).items():
            hint = "add the package that has the library to the recipe's `requires`, or install it"
            self.findings.fail(f"{names} would not load: {reason}", hint)
        if absent := sorted(name for name in _missing(loadings) if not is_driver(name)):
            self.findings.unproven.append(f"that it loads: this machine has no {', '.join(absent)}")
        if self.glibc:
            self._check_portable(files, hosts)
        return check_symbols(
            loadings,
            root=root,
            hosts=hosts,
            spec=self.spec,
            provides=self.provides,
            toolkit=self.toolkit,
            in_wheel=files.root != self.tree.stage,
            findings=self.findings,
        )

    def _check_portable(self, files: BinaryInventory, hosts: Sequence[Path]) -> None:
        names = {path.name for path in hosts} | {os.path.basename(name) for name in files.libraries}
        names |= {path.name for folder in self.outside for path in folder.glob("*.so*")}

        def is_provided(name: str) -> bool:
            return name in names or is_driver(name, also=self.provides.needs)

        for problem in too_new(files.dynamic, self.glibc):
            self.findings.fail(problem, "it was not all compiled by $CC and $CXX: the project may ship binaries")
        for problem in from_this_system(files.dynamic, is_provided):
            self.findings.fail(
                problem, "name its recipe in `requires`, or the library in `needs` if your systems have it"
            )

    def _check_linking(
        self, view: Path, libraries: Sequence[str], loadings: Mapping[str, LoadResult], *, allow_undefined: bool
    ) -> None:
        stage, deps = self.tree.stage, self.tree.run_time_deps
        # Only nvcc can read a .cuh file.
        headers = [stage / "include" / name for name in self.provides.headers if not name.endswith(".cuh")]
        if not (headers or libraries):
            return
        if self.compiler is None:
            self.findings.unproven.append("that a program links against it: no C++ compiler was at hand")
            return
        test = LinkTest(compiler=self.compiler, toolkit=self.toolkit, folder=self.tree.proof / "link", env=self.env)
        folders = [stage / "include", deps / "include", *(lib.parent / "include" for lib in self.outside)]
        if headers and (errors := test.include(headers, folders)):
            if self.spec.prebuilt and self.spec.gpu and (header := missing_header(errors)):
                self.findings.unproven.append(f"that its headers compile: this machine has no {header}")
            else:
                self.findings.problems += ["a program cannot include its headers:", *errors]
        if libraries and not load_failures(loadings, self.provides.needs):
            paths = [(view if is_library(name) else stage) / name for name in libraries]
            folders = [view / "lib", *self.outside]
            if errors := test.link(paths, folders, _missing(loadings), allow_undefined=allow_undefined):
                self.findings.problems += ["a program cannot link against it:", *errors]


def _wheel_links(site: BinaryInventory) -> WheelLinks:
    own, linkages = set(map(os.path.basename, site.libraries)), site.dynamic.values()
    return WheelLinks(
        needed=sorted({library for linkage in linkages for library in linkage.needed} - own),
        run_path=list(dict.fromkeys(entry for one in linkages for entry in one.run_path if os.path.isabs(entry))),
    )


def _missing(loadings: Mapping[str, LoadResult]) -> set[str]:
    return {library for loading in loadings.values() for library in loading.missing}


def _lay_out(view: Path, files: BinaryInventory, deps: Path, dep_libraries: Sequence[str]) -> None:
    """Put the libraries and programs of a package and its dependencies together as the prefix will have them."""
    own = {*files.libraries, *files.dynamic}
    for name in sorted({*own, *dep_libraries}):
        source, target = (files.root if name in own else deps) / name, view / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if name not in files.dynamic:
            inside = name in own and source.is_symlink() and not source.readlink().is_absolute()
            target.symlink_to(source.readlink() if inside else source)
            continue
        try:
            os.link(source, target)  # the loader may resolve a symbolic link before it expands $ORIGIN
        except OSError:
            shutil.copy(source, target)
