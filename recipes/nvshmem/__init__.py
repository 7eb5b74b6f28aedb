"""NVSHMEM, as NVIDIA builds it."""

from __future__ import annotations

from buildkit import Build, Provides, Recipe, Vendor, hookimpl

_CMAKE_CONFIG = """\
include(CMakeFindDependencyMacro)
find_dependency(CUDAToolkit)
get_filename_component(NVSHMEM_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(NVSHMEM_INCLUDE_DIR "${NVSHMEM_PREFIX}/include")
set(NVSHMEM_LIB_DIR "${NVSHMEM_PREFIX}/lib")
if(NOT TARGET nvshmem::nvshmem_host)
  add_library(nvshmem::nvshmem_host SHARED IMPORTED)
  add_library(nvshmem::nvshmem_device STATIC IMPORTED)
  set_property(TARGET nvshmem::nvshmem_host PROPERTY IMPORTED_LOCATION "${NVSHMEM_LIB_DIR}/libnvshmem_host.so")
  set_property(TARGET nvshmem::nvshmem_device PROPERTY IMPORTED_LOCATION "${NVSHMEM_LIB_DIR}/libnvshmem_device.a")
  set_target_properties(nvshmem::nvshmem_host nvshmem::nvshmem_device PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${NVSHMEM_INCLUDE_DIR}" INTERFACE_LINK_LIBRARIES CUDA::cudart_static)
endif()
"""
_CMAKE_VERSION = """\
set(PACKAGE_VERSION {version})
if(NOT PACKAGE_FIND_VERSION OR
   (PACKAGE_FIND_VERSION_MAJOR EQUAL {version.major} AND PACKAGE_FIND_VERSION VERSION_LESS_EQUAL PACKAGE_VERSION))
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
"""


class Nvshmem(Vendor):
    """One address space over the memory of many NVIDIA GPUs."""

    name = "nvshmem"
    gpus = ("cuda",)
    provides = Provides(
        libraries=["nvshmem_host"],
        headers=["nvshmem_host.h"],
        files=["include/nvshmem.h", "lib/libnvshmem_device.a"],
        env={"USE_NVSHMEM": "1", "NVSHMEM_HOME": "{prefix}"},
        # Each bootstrap and transport is a plugin, loaded only on a cluster that has its library.
        needs=[f"lib{name}.so*" for name in ("mpi", "oshmem", "pmix", "fabric", "ucp", "ucs", "mlx5", "ibverbs")],
    )

    def build(self, build: Build) -> None:
        super().build(build)
        folder = build.stage / "lib/cmake/nvshmem"
        if not folder.exists():  # NVIDIA's archive has these files, and its wheel does not
            folder.mkdir(parents=True)
            (folder / "NVSHMEMConfig.cmake").write_text(_CMAKE_CONFIG)
            (folder / "NVSHMEMConfigVersion.cmake").write_text(_CMAKE_VERSION.format(version=build.spec.version))


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Nvshmem()]
