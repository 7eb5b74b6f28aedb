"""Infer a `[recipes.NAME]` table from a source tree. Files are only read: none of the project's code runs."""

import ast
import email
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import Refused
from ..model.direct import PYPI
from ..model.recipe import Recipe, Role
from ..python.torch import TORCH_LIBRARIES
from ..util.documents import read_toml
from .build_files import CMakeProject, cmake_choices, cmake_options, linked_by_make, tested_by_cmake

_BUILD_FILES = {"CMakeLists.txt": "cmake", "meson.build": "meson", "configure": "autotools", "Makefile": "make"}
_NOT_BUILT = re.compile(r"\..*|tests?|testing|examples?|samples?|demos?|bench(marks?)?|docs?|build", re.IGNORECASE)
_CODE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hh", ".hpp", ".hip")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)', re.MULTILINE)
_USES_TORCH = re.compile(r"^[ \t]*(import|from) torch\b|find_package\(\s*Torch\b", re.MULTILINE)
_CMAKE_SWITCH = re.compile(r"\w+_CUDA(_TOOLKIT)?", re.IGNORECASE)
_MAKE_SWITCH = re.compile(r"^((?:USE_|WITH_|ENABLE_)?(?:CUDA|GPU))[ \t]*[?:]?=[ \t]*0[ \t]*$", re.MULTILINE)
_READS_VARIABLE = re.compile(r"""(?:environ\.get|getenv)\(\s*["'](\w*(?:BUILD|WITH|USE|ENABLE)\w*_CUDA)["']""")
_NOT_A_SWITCH_FOR_CUDA = re.compile(r"(^|_)(NO|DISABLE|SKIP|WITHOUT|ONLY|TESTS?|STATIC|DEBUG)_")


def infer(root: Path, *, fallback: str, recipes: Sequence[Recipe]) -> dict[str, Any]:
    """Return the table, with the project's `name`. `fallback` is its file's name."""
    source = SourceTree(root)
    build = source.build_system()
    name, version = source.name_and_version(fallback)
    table: dict[str, Any] = {"name": name, "version": version, "build": build}
    parts = [recipe for recipe in recipes if recipe.role is Role.CUDA_PART]
    gpus = source.gpus(parts)
    used = [part.name for part in parts if source.uses(part)] if "cuda" in gpus else []
    switches = source.cuda_switches() if "cuda" in gpus else {}
    others = (recipe for recipe in recipes if recipe.role is Role.PACKAGE and not recipe.wheel and recipe.name != name)
    wanted = source.wanted_libraries(build, switches)
    torch = build in ("wheel", "cmake") and (source.uses_torch or "torch" in wanted)
    libraries = [
        recipe.name
        for recipe in others
        if not wanted.isdisjoint([recipe.name, *map(str.lower, recipe.provides.libraries)])
        and (not recipe.gpus or set(gpus).intersection(recipe.gpus))
    ]
    switches |= dict.fromkeys(source.shared_switches(libraries), "ON")
    defines = [f"{name}={value}" for name, value in switches.items()]
    table |= {"gpu": gpus, "requires": [*(() if torch else used), *libraries]}
    tools = [*(used if torch else ()), *(["cuda-stubs"] if source.links_the_driver(torch) else ())]
    if build == "wheel":
        tools += (PYPI + line for line in source.python_requirements())
        table["modules"] = source.modules(name)
        table["env"] = dict.fromkeys(source.cuda_variables() if "cuda" in gpus else (), "1")
        if switches and not source.text("setup.py"):
            table["args"] = [f"cmake.define.{define}" for define in defines]
        elif switches:
            table["env"]["CMAKE_ARGS"] = " ".join(f"-D{define}" for define in defines)
    elif build == "cmake":
        table["args"] = [f"-D{define}" for define in (*defines, "BUILD_SHARED_LIBS=ON")]
    elif build == "make" and "cuda" in gpus:
        table["args"] = [f"{switch}=1" for switch in _MAKE_SWITCH.findall(source.text("Makefile"))]
    elif build == "autotools" and "cuda" in gpus and "--with-cuda=" in source.text("configure"):
        table["args"] = ["--with-cuda={cuda}"]
    table |= {"build-requires": tools, "memory-per-job": "3G" if torch else "1500M" if gpus else ""}
    table = {key: value for key, value in table.items() if value}
    if gpus and not source.has(".cu", ".hip"):
        table["kernels"] = []
    # With no word of torch, a wheel follows it where it is present, and so gets the libraries that came with it.
    ignores_torch = build == "wheel" and set(libraries).isdisjoint(TORCH_LIBRARIES)
    return table | ({"torch": torch} if ignores_torch or torch else {})


class SourceTree:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._files = list(_built_files(root))
        self._pyproject = read_toml(root / "pyproject.toml") if (root / "pyproject.toml").is_file() else {}

    def text(self, name: str | Path) -> str:
        path = self._root / name
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""

    def has(self, *suffixes: str) -> bool:
        return any(path.suffix in suffixes for path in self._files)

    def build_system(self) -> str:
        if Path("setup.py") in self._files or "build-system" in self._pyproject:
            return "wheel"
        if found := next((kind for file, kind in _BUILD_FILES.items() if Path(file) in self._files), ""):
            return found
        if "project" in self._pyproject:
            return "wheel"
        known = ("pyproject.toml", "setup.py", *_BUILD_FILES)
        below = sorted({str(path.parent) for path in self._files if path.name in known}, key=len)[:3]
        hints = [f"for the project in {folder}, add #subdirectory={folder}" for folder in below]
        raise Refused(f"it has none of {', '.join(known)}", hints=[*hints, "or describe it in a [recipes.NAME] table"])

    def name_and_version(self, fallback: str) -> tuple[str, str]:
        metadata = email.message_from_string(self.text("PKG-INFO"))
        project = _table(self._pyproject.get("project"))
        cmake = re.search(
            r"(?im)^[ \t]*project\s*\(\s*\"?([\w.-]+)[^)]*?(?:VERSION\s+([\d.]+)|\))", self.text("CMakeLists.txt")
        )
        file = re.match(r"(.*?)(?:[-_]v?(\d[\w.+~-]*?))?(?:\.orig)?(?:\.tar(?:\.\w+)?|\.tgz|\.zip|\.git)?$", fallback)
        found = [
            (metadata["Name"], metadata["Version"]),
            (project.get("name"), project.get("version")),
            (self._setup_keyword("name"), self._setup_keyword("version")),
            *(match.groups() for match in (cmake, file) if match),
        ]
        name, version = (next((str(value) for value in column if value), "") for column in zip(*found, strict=True))
        return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-"), re.sub(r"[^\w.+-]", "+", version)[:64]

    @property
    def uses_torch(self) -> bool:
        required = any(re.match(r"torch(?![\w.-])", line) for line in self._declared_requirements())
        in_cmake = "Torch" in self._required_by_cmake({})
        return (
            required or in_cmake or any(_USES_TORCH.search(self.text(file)) for file in ("setup.py", "CMakeLists.txt"))
        )

    def gpus(self, parts: Sequence[Recipe]) -> list[str]:
        """A part of the toolkit with no library, such as NVTX, serves programs without a GPU too."""
        headers = {header for part in parts if part.provides.libraries for header in part.provides.headers}
        if self.has(".cu") or not self._includes.isdisjoint({"cuda_runtime_api.h", *headers}):
            return ["cuda"]
        return ["rocm"] if self.has(".hip") or "hip/hip_runtime.h" in self._includes else []

    def uses(self, part: Recipe) -> bool:
        """Tell whether some file includes a header of a part of the toolkit."""
        families = "|".join(map(re.escape, part.provides.libraries)) or "(?!)"
        own = (name for name in self._includes if re.fullmatch(rf"({families})(_\w+|Sp|Xt)?\.h", name))
        return any(own) or "cudart" in part.provides.libraries or not self._includes.isdisjoint(part.provides.headers)

    def links_the_driver(self, uses_torch: bool) -> bool:
        if uses_torch:  # most include its header for nothing
            return bool(re.search(r"""-lcuda\b|libraries.*["']cuda["']""", self.text("setup.py")))
        return "cuda.h" in self._includes

    def cuda_switches(self) -> dict[str, str]:
        """Return the topmost CMake settings that turn CUDA on, each with its value."""
        for text in map(self.text, [*self._cmake_files, *self._cmake_modules]):
            off = (name for name, is_on in cmake_options(text).items() if not is_on)
            found = dict.fromkeys(filter(_CMAKE_SWITCH.fullmatch, off), "ON")
            found |= {name: one for name, ones in cmake_choices(text).items() for one in ones if one.upper() == "CUDA"}
            if switches := {name: value for name, value in found.items() if not _NOT_A_SWITCH_FOR_CUDA.search(name)}:
                return switches
        return {}

    def shared_switches(self, libraries: Sequence[str]) -> list[str]:
        """Return the CMake options without which it would look for a static copy of a library."""
        text = "\n".join(map(self.text, [*self._cmake_files[:1], *self._cmake_modules] if libraries else ()))
        options = dict.fromkeys(sorted(tested_by_cmake(text)), False) | cmake_options(text)
        endings = tuple(f"SHARED_{name.upper()}" for name in libraries)
        return [name for name, is_on in options.items() if not is_on and name.isidentifier() and name.endswith(endings)]

    def wanted_libraries(self, build: str, switches: Mapping[str, str]) -> set[str]:
        """Name, in lower case, the libraries that its build looks for and cannot do without."""
        names = list(linked_by_make(self.text("Makefile"))) if build == "make" else []
        scripts = self.text("setup.py") + self.text("pyproject.toml")
        runs_cmake = re.search("(?i)cmake|scikit.build|skbuild", scripts)
        if (build == "cmake" or runs_cmake) and self._cmake_files:
            names += self._required_by_cmake(switches, self._cmake_files[0].parent)
        for listed in re.findall(r"(?m)\blibraries[ \t]*=[ \t]*\[([^\]]*)\][ \t]*[,)]", self.text("setup.py")):
            names += re.findall(r"""["']([\w.+-]+)["']""", listed)
        return {name.lower() for name in names}

    def cuda_variables(self) -> list[str]:
        """Return the environment variables that turn CUDA on in setup.py."""
        names = _READS_VARIABLE.findall(self.text("setup.py"))
        return [name for name in names if not _NOT_A_SWITCH_FOR_CUDA.search(name)]

    def python_requirements(self) -> list[str]:
        lines = [line for line in self._declared_requirements() if not re.match(r"torch(?![\w.-]|.*@)", line)]
        # A backend may ask for these only as it runs, and an old setup.py just imports them.
        implied = {
            "cython": self.has(".pyx"),
            "numpy": bool(re.search(r"\b(import|from) numpy\b", self.text("setup.py"))),
        }
        named = {re.split(r"[^\w.-]", line.lower())[0] for line in lines}
        return [*lines, *(name for name, used in implied.items() if used and name not in named)]

    def declared_dependencies(self) -> list[str]:
        """Return what it needs at run time, as far as its files state that literally."""
        project = _table(self._pyproject.get("project"))
        lines = project.get("dependencies") or self._setup_keyword("install_requires") or []
        lines = lines.splitlines() if isinstance(lines, str) else list(lines)
        extras = _table(project.get("optional-dependencies") or self._setup_keyword("extras_require"))
        for extra, more in extras.items():
            for need, _, marker in (str(line).partition(";") for line in more):
                lines.append(f'{need} ; {f"({marker}) and " if marker else ""}extra == "{extra}"')
        return list(map(str, lines))

    def modules(self, name: str) -> list[str]:
        module = name.replace("-", "_")
        return [module] if any((self._root / top / module / "__init__.py").exists() for top in (".", "src")) else []

    def _required_by_cmake(self, switches: Mapping[str, str], top: Path = Path()) -> Iterator[str]:
        return CMakeProject(top, self._cmake_modules, self.text).required(switches)

    def _declared_requirements(self) -> list[str]:
        declared = (_table(self._pyproject.get("build-system")).get("requires"), self._setup_keyword("setup_requires"))
        lines = (line for found in declared for line in (found if isinstance(found, list | tuple) else [found]))
        return list(dict.fromkeys(line.strip() for line in lines if isinstance(line, str)))

    def _setup_keyword(self, name: str) -> Any:
        """Return an argument of setup(), if it is a literal."""
        with suppress(SyntaxError, ValueError, TypeError, RecursionError):
            for node in ast.walk(ast.parse(self.text("setup.py"))):
                if isinstance(node, ast.Call) and ast.unparse(node.func) in ("setup", "setuptools.setup"):
                    return next((ast.literal_eval(word.value) for word in node.keywords if word.arg == name), None)
        return None

    @functools.cached_property
    def _cmake_files(self) -> list[Path]:
        """The topmost first."""
        return sorted((path for path in self._files if path.name == "CMakeLists.txt"), key=lambda path: len(path.parts))

    @functools.cached_property
    def _cmake_modules(self) -> list[Path]:
        return sorted((path for path in self._files if path.suffix == ".cmake"), key=lambda path: len(path.parts))

    @functools.cached_property
    def _includes(self) -> set[str]:
        return {name for path in self._files if path.suffix in _CODE for name in _INCLUDE.findall(self.text(path))}


def _table(value: object) -> dict[str, Any]:
    """What is wrong with a pyproject.toml is for the build to say."""
    return value if isinstance(value, dict) else {}


def _built_files(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(
            name for name in folders if not (_NOT_BUILT.fullmatch(name) or Path(folder, name, "pyvenv.cfg").exists())
        )
        yield from (Path(folder, name).relative_to(root) for name in sorted(files))
