"""What buildkit adds to the smallest real build, and what it costs to do nothing, beside Conan and rattler-build.

Neither peer reaches a network: Conan has no remote, and rattler-build's only channel is an empty folder.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from .lab import Lab, Row, need

_CMAKE = """cmake_minimum_required(VERSION 3.20)
project(tiny CXX)
add_library(tiny SHARED tiny.cpp)
install(TARGETS tiny LIBRARY DESTINATION lib)
install(FILES tiny.h DESTINATION include)
"""
_BARE = """set -e
mkdir work; tar -xf tiny.tar.gz -C work
cmake -G Ninja -S work/tiny -B work/build -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="$PWD/prefix"
ninja -C work/build
cmake --install work/build
"""
_BUILDKIT = """packages = ["tiny"]
prefix = "prefix"
[recipes.tiny]
version = "1.0"
url = "{url}"
sha256 = "{sha256}"
build = "cmake"
"""
_CONAN = """from conan import ConanFile
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import get

class Tiny(ConanFile):
    name = "tiny"
    version = "1.0"
    package_type = "shared-library"
    settings = "os", "compiler", "build_type", "arch"

    def layout(self):
        cmake_layout(self)

    def source(self):
        get(self, "{url}", sha256="{sha256}", strip_root=True)

    def generate(self):
        CMakeToolchain(self, generator="Ninja").generate()

    def build(self):
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def package(self):
        CMake(self).install()
"""
_RATTLER = """package:
  name: tiny
  version: "1.0"
source:
  url: {url}
  sha256: {sha256}
build:
  script:
    - cmake -G Ninja -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=$PREFIX
    - ninja -C build
    - cmake --install build
"""


def run(lab: Lab) -> Iterator[Row]:
    conan = need("conan", "PyPI")
    rattler = need("rattler-build", "conda-forge")
    lab.write("tiny/CMakeLists.txt", _CMAKE)
    lab.write("tiny/tiny.h", "int tiny();\n")
    lab.write("tiny/tiny.cpp", '#include "tiny.h"\nint tiny() { return 1; }\n')
    lab.run("tar", "-czf", "tiny.tar.gz", "tiny")
    archive = lab.folder / "tiny.tar.gz"
    source = {"url": archive.as_uri(), "sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
    lab.write("buildkit.toml", _BUILDKIT.format(**source))
    lab.write("recipe/conanfile.py", _CONAN.format(**source))
    lab.write("recipe/recipe.yaml", _RATTLER.format(**source))
    lab.env["CONAN_HOME"] = str(lab.write("conan/remotes.json", '{"remotes": []}').parent)
    lab.env["RATTLER_CACHE_DIR"] = str(lab.folder / "work/rattler")
    lab.run(conan, "profile", "detect")
    channel = lab.write("channel/noarch/repodata.json", "{}").parent.parent.as_uri()
    offline = ("--channel", channel, "--config-file", lab.write("rattler.toml", ""), "--test", "skip")

    def with_conan() -> None:
        lab.run(conan, "create", "recipe", "--no-remote")

    def with_rattler() -> None:
        lab.run(rattler, "build", "-r", "recipe/recipe.yaml", "--output-dir", "work", "--env-isolation=none", *offline)

    bare, ours, conans, rattlers = lab.race(
        lambda: lab.run("sh", "-c", _BARE),
        lambda: lab.buildkit("install"),
        with_conan,
        with_rattler,
        before=lambda: lab.remove("work", "prefix", "cache", "conan/p"),
    )
    shell = "bare tar, cmake and ninja"
    yield Row("One-file CMake library, cold", shell, ours, bare, reach=1.9)
    yield Row("The same by Conan", shell, conans, bare, note=lab.run(conan, "--version").split()[-1])
    yield Row("The same by rattler-build", shell, rattlers, bare, note=lab.run(rattler, "--version").split()[-1])

    lab.buildkit("install")
    with_conan()
    ours, conans = lab.race(
        lambda: lab.buildkit("install"),
        lambda: lab.run(conan, "install", "--requires=tiny/1.0", "--no-remote", "--output-folder=work"),
        repeats=3 * lab.repeats,
    )
    yield Row("No-op", "Conan's no-op", ours, conans, reach=0.33)
