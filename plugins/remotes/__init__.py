"""The bundled kinds of remote artifact cache: a folder, a web server, S3 and an OCI registry."""

from __future__ import annotations

from buildkit import Remote, hookimpl


@hookimpl
def buildkit_remotes() -> list[type[Remote]]:
    from .folder import Folder
    from .oci import OciRegistry
    from .s3 import Bucket
    from .web import WebServer

    return [Folder, WebServer, Bucket, OciRegistry]
