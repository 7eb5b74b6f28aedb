"""NVIDIA's toolkit: the machine's own, one that is provisioned part by part, or the first completed by the second."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from ..host.probes import Probes, is_script, output
from ..model.arch import Arch, Archs, CudaArch
from ..model.plan import Step, Target
from ..model.recipe import Provides, Recipe, Role, Spec
from ..model.target import Compiler, Toolkit, cuda_target_name
from ..model.version import Version
from ..util.digests import text_digest
from .cuda_compat import (
    arch_group,
    cuda_releases_with,
    newest_host_compiler,
    pytorch_cuda_archs,
    updates_with,
)
from .layout import add_linker_names, link_missing
from .platform import Platform, Variables

_INCLUDED_BY_TORCH = {"cublas_v2.h", "cusparse.h", "cusolverDn.h"}


class Cuda(Platform):
    gpu = "cuda"
    compiler_name = "nvcc"
    home_variables = launched_home_variables = ("CUDA_HOME", "CUDA_PATH")
    arch_variables = ("TORCH_CUDA_ARCH_LIST", "CUDAARCHS")
    make_arch_variable = "NVCC_GENCODE"
    can_be_provisioned = True
    runtime_flags = ("-lcudart",)
    tiny_file = ("trial.cu", "#include <math.h>")

    def identify(self, program: Path, probes: Probes) -> Toolkit | None:
        if not os.path.isfile(program):
            return None
        nvcc = program.resolve()
        if not nvcc.with_name("nvcc.profile").exists():
            # A wrapper script: only nvcc itself knows where it lives.
            here = re.search(r"_HERE_=(.+)", _steps_of(nvcc))
            inner = Path(here[1].strip(), "nvcc") if here else nvcc
            nvcc = inner if (inner.parent.parent / "include/cuda_runtime.h").exists() else nvcc
        if not (version := _release_of(nvcc, probes)):
            return None
        archs = re.findall(r"compute_(\d+)(\d)\b", probes.ask(nvcc, "--list-gpu-arch"))
        identity = f"{version} {_site_changes(nvcc, version, probes)}".strip()
        return Toolkit("cuda", nvcc.parent.parent, Version(version), identity, tuple(map(".".join, archs)))

    def release_in(self, folder: Path) -> Version | None:
        header = Toolkit("cuda", folder, Version("")).include / "cuda_runtime_api.h"
        if os.path.isfile(header) and (found := re.search(rb"define\s+CUDART_VERSION\s+(\d+)", header.read_bytes())):
            return Version(f"{int(found[1]) // 1000}.{int(found[1]) % 1000 // 10}")
        runtimes = glob.glob("lib*/libcudart.so.*.*", root_dir=folder)  # an image for running has no headers
        return Version(Version(min(runtimes).partition(".so.")[2]).series) if runtimes else None

    def updates_of(self, toolkit: Toolkit) -> list[str]:
        return updates_with(toolkit.version)

    def arch_group(self, name: str, version: Version, found: Toolkit | None) -> Archs:
        return arch_group(name, version)

    def default_archs(self, version: Version, cpu: str) -> str:
        return pytorch_cuda_archs(version, cpu)

    def arch_objection(self, arch: Arch, version: Version, found: Toolkit | None) -> tuple[str, str] | None:
        if not isinstance(arch, CudaArch):
            return "it is an AMD arch, which needs --rocm", "install for each kind of GPU by itself"
        if releases := cuda_releases_with(arch):
            nearest = releases.rpartition("=")[2]
            hint = f"use --cuda {nearest}" if Version(nearest).matches(">=12.8") else "use a toolkit in that range"
            return None if version.matches(releases) else (f"it needs CUDA {releases}", hint)
        # For an arch that is newer than our table, trust the compiler's own list.
        if found and arch.base in found.archs and not cuda_releases_with(CudaArch(arch.major, arch.minor)):
            return None
        return "no CUDA release is known to have it", "check its spelling"

    def host_compiler_limit(self, version: Version, family: str) -> int:
        return newest_host_compiler(version, family)

    def build_requires(self, recipe: Recipe, spec: Spec, with_role: Callable[[Role], list[Recipe]]) -> list[str]:
        parts = with_role(Role.CUDA_COMPILER)[:1]
        if recipe.wheel and recipe.torch == "required" and recipe.torch_headers:
            parts += (part for part in with_role(Role.CUDA_PART) if _INCLUDED_BY_TORCH & set(part.provides.headers))
        return [part.name for part in parts]

    def assemble(self, target: Target, parts: Sequence[Step], view: Path, spare: Mapping[str, Path]) -> Toolkit | None:
        """The machine's own toolkit is linked to, never written."""
        found = target.toolkit
        if not (parts or spare or (found and _has_other_layout(found))):
            return found
        for name in ("bin", "include", "lib"):
            (view / name).mkdir(parents=True, exist_ok=True)
        (view / "lib64").symlink_to("lib")
        per_cpu = view / "targets" / cuda_target_name()
        per_cpu.mkdir(parents=True, exist_ok=True)
        for name in ("include", "lib"):
            (per_cpu / name).symlink_to(f"../../{name}")
        for name, file in spare.items():
            if not os.path.lexists(place := view / name):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(file)
        if found:
            link_missing(found.lib, view / "lib")
            if found.include.is_dir():
                link_missing(found.include, view / "include")
            link_missing(found.root, view, skip=("include", "lib", "lib64", "targets", ".buildkit"))
            if found.include.parent != found.root:  # conda's nvcc looks for its helpers there too
                link_missing(found.include.parent, per_cpu)
        add_linker_names(view / "lib")
        # nvcc finds its toolkit by its own path, and CMake, torch and sccache all follow links to it.
        nvcc = view / "bin/nvcc"
        real = nvcc.resolve()
        nvcc.unlink()
        shutil.copy2(real, nvcc)
        provisioned = (part.spec.version for part in parts if part.role is Role.CUDA_COMPILER)
        version = next(provisioned, found.version if found else target.version)
        return Toolkit("cuda", view, version, self.key_inputs(target, parts)["nvcc"])

    def launched(self, toolkit: Toolkit, home: Path) -> Toolkit:
        return replace(toolkit, root=home)

    def variables(self, toolkit: Toolkit, compiler: Compiler, archs: Archs) -> Variables:
        return {
            "CUDACXX": toolkit.compiler,
            "CUDAHOSTCXX": compiler.cxx,
            "NVCC_CCBIN": compiler.cxx,
            **self.arch_environment(archs),
        }

    def arch_environment(self, archs: Archs) -> dict[str, str]:
        return {"TORCH_CUDA_ARCH_LIST": archs.torch, "CUDAARCHS": archs.cmake}

    def python_variables(self, toolkit: Toolkit) -> Variables:
        return {"FORCE_CUDA": "1", "CUDAToolkit_ROOT": toolkit.root}

    def cmake_defines(self, toolkit: Toolkit, compiler: Compiler) -> Variables:
        return {
            "CMAKE_CUDA_COMPILER": toolkit.compiler,
            "CMAKE_CUDA_HOST_COMPILER": compiler.cxx,
            "CUDAToolkit_ROOT": toolkit.root,
            # For custom commands and FindCUDA. CMake would ask nvcc where it lives, and so find the real one.
            "CUDAToolkit_NVCC_EXECUTABLE": toolkit.compiler,
            "CUDA_NVCC_EXECUTABLE": toolkit.compiler,
        }

    def cmake_archs(self, archs: Archs) -> Variables:
        return {"CMAKE_CUDA_ARCHITECTURES": archs.cmake}

    def host_flags(self, compiler: Compiler) -> list[str]:
        return ["-ccbin", str(compiler.cxx)]


def has_part(toolkit: Toolkit, provides: Provides) -> bool:
    """Tell whether a toolkit holds every file of one of its parts."""
    homes = {"lib": [toolkit.lib], "include": [toolkit.include, toolkit.include / "cccl"]}

    def has(path: str) -> bool:
        top, _, rest = path.partition("/")
        places = [toolkit.root / path, *(home / rest for home in homes.get(top, ()))]
        return any(
            os.path.exists(f"{place}{suffix}") for place in places for suffix in ("", f".{toolkit.version.major}")
        )

    promised = provides.paths()
    return toolkit.gpu == "cuda" and bool(promised) and all(any(map(has, choices)) for choices in promised)


def _has_other_layout(toolkit: Toolkit) -> bool:
    """conda has no include/ and lib64/ at the top, and NVIDIA's wheels lack the names that a linker takes."""
    runtime = toolkit.lib / "libcudart.so"
    from_wheels = os.path.exists(f"{runtime}.{toolkit.version.major}") and not runtime.exists()
    return from_wheels or toolkit.include.parent != toolkit.root


def _release_of(tool: Path, probes: Probes) -> str:
    match = re.search(r"release [\d.]+, V(\d+\.\d+[\d.]*)", probes.ask(tool, "--version"))
    return match[1] if match else ""


def _steps_of(nvcc: Path) -> str:
    unset = dict.fromkeys(("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"), "")  # these do not reach a build by themselves
    return output(nvcc, "--dryrun", "-c", "-x", "cu", os.devnull, env=unset)


def _site_changes(nvcc: Path, version: str, probes: Probes) -> str:
    """Digest what a site has changed about nvcc: scripts in place of its programs, its profile, or another ptxas.

    An unmodified nvcc gives none, so a found and a provisioned toolkit of one version have the same key.
    """
    helpers = [nvcc.with_name(name) for name in ("ptxas", "nvlink", "fatbinary", "cudafe++")]
    changes = [probes.digest(tool) for tool in (nvcc, *helpers, nvcc.parent / "../nvvm/bin/cicc") if is_script(tool)]
    changes += {_release_of(helpers[0], probes)} - {version, ""}
    if is_script(nvcc):  # it may take flags from anywhere, and nvcc's steps show them
        changes += (re.sub(r"\S*tmpxft_\S+", "", step) for step in re.findall(r"(?m)^#\$ [^=\s]+ .*", _steps_of(nvcc)))
    if (profile := nvcc.with_name("nvcc.profile")).is_file():
        text = re.sub(r"(?m)^\s*#.*", "", profile.read_text(errors="replace"))
        changes += re.findall(r'(?<![^\s"=])-(?![IL]|isystem)[^\s"]+', text)
    return text_digest(*changes)[:16] if changes else ""
