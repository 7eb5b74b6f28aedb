"""Python packages that builds import. They stay in the cache, and never enter the user's environment."""

from __future__ import annotations

from typing import TYPE_CHECKING

from buildkit import Provides, Recipe, Role, hookimpl

if TYPE_CHECKING:
    from buildkit import Build


class _Packages(Recipe):
    """Wheels, unpacked into the python/ folder that a wheel's build has on its import path."""

    def build(self, build: Build) -> None:
        build.copy("*", into="python")


class PythonTools(_Packages):
    """setuptools, scikit-build-core, pybind11 and nanobind, for building wheels."""

    name = "python-tools"
    role = Role.WHEEL_TOOLS
    provides = Provides(files=["python/setuptools/build_meta.py", "python/scikit_build_core/__init__.py"])


class FlashinferTools(_Packages):
    """What FlashInfer's kernel generator imports besides torch."""

    name = "flashinfer-tools"
    pins_file = "flashinfer-tools.pins.toml"
    provides = Provides(files=["python/tvm_ffi/include/tvm/ffi/c_api.h", "python/pynvml.py"])


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [PythonTools(), FlashinferTools()]
