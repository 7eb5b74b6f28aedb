"""The facts about this machine that a plan may ask for. Each is looked up on first use only."""

from __future__ import annotations

import functools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from ..model.arch import Archs
from ..model.arch_parser import parse_archs
from ..model.errors import Refused
from ..model.pins import SystemNeed
from ..model.target import Compiler, Gpu, Python, Toolkit
from ..model.version import Version
from ..settings.load import Settings, private_folder
from .compilers import find_compilers, named_compiler
from .identity import compiler_identity, content_of, cpu_model
from .probes import Probes, output
from .toolkits import find_toolkits
from .tools import cmake_version


class Machine:
    """This machine. `root` is where /etc and /sys are read."""

    def __init__(self, settings: Settings, *, root: Path = Path("/")) -> None:
        self._settings = settings
        self._root = root
        self.probes = Probes(settings.cache_dir)
        self._toolkits: dict[Gpu, dict[str, Toolkit]] = {}
        self.identity = functools.cache(self._identity)
        self.content = functools.cache(self._content)

    @functools.cached_property
    def cpu(self) -> str:
        """A Jetson is aarch64 too, but NVIDIA's files for Arm servers do not run on it."""
        family = os.uname().machine
        if family == "aarch64" and (self._root / "etc/nv_tegra_release").exists():
            return "jetson"
        return family

    @functools.cached_property
    def glibc(self) -> Version:
        if "CS_GNU_LIBC_VERSION" not in os.confstr_names:
            raise Refused(
                "this system has no glibc", hints=["use a Debian, Ubuntu or RHEL image: CUDA and ROCm need glibc"]
            )
        return Version((os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc "))

    @functools.cached_property
    def python(self) -> Python:
        from .python import find_python

        return find_python(self._settings.python or None, self._settings.environ)

    def toolkits(self, gpu: Gpu) -> dict[str, Toolkit]:
        """Return the toolkits by how each was found, the machine's default first."""
        if gpu not in self._toolkits:
            home = self._settings.cuda_home if gpu == "cuda" else self._settings.rocm_home
            self._toolkits[gpu] = find_toolkits(gpu, home=home, environ=self._settings.environ, probes=self.probes)
        return self._toolkits[gpu]

    def compilers(self) -> Iterator[Compiler]:
        settings = self._settings
        if settings.cc or settings.cxx:
            yield named_compiler(cc=settings.cc, cxx=settings.cxx, environ=settings.environ, probes=self.probes)
        else:
            yield from find_compilers(environ=settings.environ, probes=self.probes)

    @functools.cached_property
    def gpus(self) -> Archs:
        """The archs of the GPUs present."""
        names = []
        if smi := self._which("nvidia-smi"):
            listed = output(Path(smi), "--query-gpu=compute_cap", "--format=csv,noheader")
            names += re.findall(r"^\d+\.\d$", listed, re.MULTILINE)
        for file in self._root.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
            if os.access(file, os.R_OK) and (
                match := re.search(r"gfx_target_version (\d+)(\d\d)(\d\d)", file.read_text())
            ):
                names.append(f"gfx{match[1]}{int(match[2]):x}{int(match[3]):x}")
        return parse_archs(names)

    def _identity(self, compiler: Compiler) -> str:
        programs = [(compiler.cc, "c"), (compiler.cxx, "c++")]
        return compiler_identity(programs, search_path=self._settings.environ.get("PATH", ""), probes=self.probes)

    def _content(self, root: Path, names: tuple[str, ...]) -> str:
        return content_of(root, names=names, skip=own_folders(self._settings), probes=self.probes)

    @functools.cached_property
    def optional_inputs(self) -> dict[str, str]:
        """What joins the key only of a build that turns out to use it."""
        inputs = {"cmake": cmake_version(), "cpu.native": cpu_model()}
        if fortran := self._which("gfortran"):
            inputs["fortran"] = compiler_identity([(Path(fortran), "f95")], search_path="", probes=self.probes)
        return inputs

    def salt(self) -> bytes:
        """Return the setting key-salt, or else a random one that this user keeps."""
        if self._settings.key_salt:
            return os.fsencode(self._settings.key_salt)
        with suppress(OSError, RuntimeError):
            return _kept_salt(platformdirs.user_state_path("buildkit"))
        return _kept_salt(private_folder())

    def library(self, name: str) -> Path | None:
        """Find the system's `libNAME.so`, as the linker would."""
        folders = (f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/usr/lib")
        return next(filter(os.path.exists, (Path(folder, f"lib{name}.so") for folder in folders)), None)

    def has(self, need: SystemNeed, *, includes: Sequence[Path] = ()) -> bool:
        if need.program:
            return bool(self._which(need.program))
        folders = ("/usr/include", f"/usr/include/{os.uname().machine}-linux-gnu", "/usr/local/include")
        return any(Path(folder, need.header).exists() for folder in (*folders, *map(str, includes)))

    def _which(self, program: str) -> str | None:
        return shutil.which(program, path=self._settings.environ.get("PATH"))


def own_folders(settings: Settings) -> list[Path]:
    """Return the folders that buildkit writes to, which may lie within a source or a site's package."""
    return [settings.prefix, settings.cache_dir, settings.build_dir]


def _kept_salt(folder: Path) -> bytes:
    file = folder / "key-salt"
    if not file.exists():
        import tempfile

        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as draft, suppress(FileExistsError):
            draft.write(os.urandom(32).hex().encode())
            os.link(draft.name, file)  # of two runs, the first wins
    return file.read_bytes()
