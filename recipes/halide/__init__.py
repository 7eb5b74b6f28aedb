"""Halide as the wheel that PyTorch's Inductor looks for: the bindings, libHalide, its headers and autoschedulers."""

from __future__ import annotations

from buildkit import Build, Provides, Recipe, hookimpl


class Halide(Recipe):
    """A language and compiler for image and array processing, with its Python bindings."""

    name = "halide"
    wheel = True
    memory_per_job_mb = 1500
    provides = Provides(modules=["halide"])

    def build(self, build: Build) -> None:
        # WebAssembly needs LLD, which would bring in LLVM as a shared library, to clash with Triton's or Mesa's.
        build.replace("CMakeLists.txt", "COMPONENTS WebAssembly X86", "COMPONENTS X86")
        # Upstream asks git for the version.
        build.replace("pyproject.toml", "dynamic = ['version']", f'version = "{build.spec.version}"')
        build.replace("pyproject.toml", "metadata.version.provider", "# metadata.version.provider")
        if build.spec.version.matches("21.0"):  # it lists a header that it no longer has
            build.replace("src/autoschedulers/common/CMakeLists.txt", "Errors.h", "")
        llvm = build.deps / "llvm"
        defines = {
            **dict.fromkeys(("LLVM_ROOT", "Clang_ROOT", "ZLIB_ROOT", "zstd_ROOT"), str(llvm)),
            **dict.fromkeys(("Halide_LLVM_SHARED_LIBS", "Halide_WASM_BACKEND", "WITH_SERIALIZATION"), "OFF"),
            "WITH_UTILS": "OFF",
            "CMAKE_INSTALL_LIBDIR": "lib",
            # LLVM's objects have relocations on `push` that older linkers, such as binutils 2.40's, relax into calls.
            "CMAKE_SHARED_LINKER_FLAGS": "-Wl,--no-relax",
        }
        build.wheel(settings={f"cmake.define.{name}": value for name, value in defines.items()})


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Halide()]
