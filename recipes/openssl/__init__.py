"""OpenSSL that works in any prefix, and trusts the certificates that the machine trusts."""

from __future__ import annotations

from buildkit import Build, Provides, Recipe, hookimpl


class Openssl(Recipe):
    """TLS and cryptography."""

    name = "openssl"
    provides = Provides(
        libraries=["ssl", "crypto"],
        headers=["openssl/ssl.h"],
        programs=["openssl"],
        env={"OPENSSL_ROOT_DIR": "{prefix}"},
    )

    def build(self, build: Build) -> None:
        # The folder of loadable modules is compiled in, and would be the build's. So the providers are built in,
        # and nothing is loaded.
        built_in = ("no-module", "no-dso")
        build.autotools(
            "--openssldir=/etc/ssl",
            *built_in,
            "no-tests",
            script="Configure",
            targets=["build_sw"],
            install=["install_sw"],
        )


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Openssl()]
