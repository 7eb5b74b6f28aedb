"""OpenSSL that works in any prefix, and trusts the certificates that the machine trusts."""

from __future__ import annotations

import os

from buildkit import Build, Option, Provides, Recipe, hookimpl

# Red Hat's family has /etc/ssl too, but neither cert.pem nor a hashed folder in it.
_CERTIFICATES = "/etc/pki/tls" if os.path.exists("/etc/pki/tls/cert.pem") else "/etc/ssl"


class Openssl(Recipe):
    """TLS and cryptography."""

    name = "openssl"
    options = {"openssldir": Option(default=_CERTIFICATES, help="the folder of the trusted certificates")}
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
            f"--openssldir={build.options['openssldir']}",
            *built_in,
            "no-tests",
            script="Configure",
            targets=["build_sw"],
            install=["install_sw"],
        )


@hookimpl
def buildkit_recipes() -> list[Recipe]:
    return [Openssl()]
