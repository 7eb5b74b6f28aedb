"""UCX with its CUDA transports.

Its configure script takes whatever the machine happens to have, so each optional part is switched on or off here.
"""

from __future__ import annotations

from buildkit import Build, Option, Provides, Recipe, hookimpl

_LEFT_OUT = ("bfd", "fuse3", "gdrcopy", "go", "java", "knem", "rocm", "ugni", "xpmem")
_DEBUG_AIDS = ("assertions", "debug", "logging", "params-check")


class Ucx(Recipe):
    """Communication over shared memory, TCP, InfiniBand and CUDA, as MPI and UCC use it."""

    name = "ucx"
    gpus = ("cuda",)
    options = {"infiniband": Option(default=False, help="also build the InfiniBand and RoCE transports")}
    provides = Provides(
        libraries=["ucp", "uct", "ucs", "ucm"],
        headers=["ucp/api/ucp.h"],
        programs=["ucx_info"],
        files=["lib/ucx/libuct_cuda.so"],
        kernels=[],
        env={"UCX_HOME": "{prefix}"},
    )

    def build(self, build: Build) -> None:
        if not (build.source / "configure").exists():
            _generate_configure(build)
        # UCX makes every warning an error, and each new compiler brings new ones. CFLAGS are left to the user.
        build.replace("configure", "-g -Wall -Werror", "-g -Wall")
        rdma = "with" if build.options["infiniband"] else "without"
        build.autotools(
            f"--with-cuda={build.cuda.root}",
            *(f"--{rdma}-{part}" for part in ("verbs", "rdmacm")),
            *(f"--without-{part}" for part in _LEFT_OUT),
            *(f"--disable-{part}" for part in (*_DEBUG_AIDS, "static", "doxygen-doc", "openmp")),
            "--enable-mt",
        )
        for libtool_archive in build.stage.glob("lib/**/*.la"):
            libtool_archive.unlink()


def _generate_configure(build: Build) -> None:
    """Debian's repack lacks the folder debian/, whose templates automake insists on and no build reads."""
    (build.source / "debian").mkdir(exist_ok=True)
    for name in ("rules.in", "control.in", "changelog.in", "compat", "copyright", "ucx.prerm"):
        (build.source / "debian" / name).touch()
    build.run("sh", "autogen.sh")


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Ucx()]
