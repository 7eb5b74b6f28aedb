"""One build's way to its resources: the socket, and the variables and scripts that lead its programs there.

CMake, curl and Python all heed the proxy variables, but a build in `docker build` has not even a loopback. So a small
preloaded library turns their connections to the proxy into connections to a Unix socket.
"""

import functools
import hashlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from ..errors import BuildkitError
from ..host.probes import Probes, output
from ..model.build_tree import BuildTree
from ..model.resource import Handed, NotLocked, Wanted
from ..util.threads import in_thread

if TYPE_CHECKING:
    from .proxy import Proxy
    from .repositories import Repositories

_GIT = """#!/bin/sh
case " $* " in *" clone "* | *" fetch "* | *" pull "* | *" ls-remote "* | *" checkout "* | *" switch "* | *" reset "* \\
    | *" submodule "*) exec {script} "$@" ;;
esac
exec {git} "$@"
"""


class Channel:
    """`supply` fetches what is wanted, or raises."""

    def __init__(self, tree: BuildTree, address: Path, supply: Callable[[Wanted], Handed]) -> None:
        self._tree, self._address, self._supply = tree, address, supply
        self._folder = tree.root / "resources"
        self._folder.mkdir()
        self._bundle = self._folder / "certificates/bundle.pem"
        self._lock = threading.Lock()
        self.handed: dict[Wanted, Handed] = {}
        self.refused: dict[Wanted, BuildkitError] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(os.fspath(address))
        self._listener.listen(128)
        in_thread(self._accept)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def set_up(self, compiler: Path, env: dict[str, str], probes: Probes) -> dict[str, str]:
        """Write the scripts, and return the variables to add to the build's own."""
        if git := shutil.which("git", path=env["PATH"]):
            script = [sys.executable, "-I", "-S", Path(__file__).with_name("git_script.py"), git]
            text = _GIT.format(git=shlex.quote(git), script=shlex.join(map(str, [*script, self._folder / "gitconfig"])))
            (self._tree.build_only / "git").write_bytes(os.fsencode(text))
            (self._tree.build_only / "git").chmod(0o755)
        variables = {"BUILDKIT_RESOURCES": str(self._address), "CARGO_NET_OFFLINE": "true"}
        if not (library := self._preload(compiler, env, probes)):
            return variables
        self._bundle.parent.mkdir()
        self._bundle.touch()
        (wgetrc := self._folder / "wgetrc").write_text("check_certificate = off\n")  # it reads the bundle too early
        return variables | {
            **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), "http://127.0.0.1:9"),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), ""),
            **dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"), str(self._bundle)),
            "SSL_CERT_DIR": str(self._bundle.parent),
            "WGETRC": str(wgetrc),
            "LD_PRELOAD": f"{env.get('LD_PRELOAD', '')} {library}".strip(),
            "ASAN_OPTIONS": env.get("ASAN_OPTIONS", "verify_asan_link_order=0"),
        }

    def _preload(self, compiler: Path, env: dict[str, str], probes: Probes) -> Path | None:
        source, library = Path(__file__).with_name("preload.c"), self._folder / "preload.so"

        def compiled() -> str:
            flags = ("-shared", "-fPIC", "-pipe", "-s", "-nostdlib", "-fno-stack-protector", "-U_FORTIFY_SOURCE")
            output(compiler, *flags, str(source), "-o", str(library), env=env)
            return library.read_bytes().hex() if library.exists() else ""

        content = probes.remember(("preload", os.uname().machine), [source], compiled)
        return library if content and library.write_bytes(bytes.fromhex(content)) else None

    def _accept(self) -> None:
        with suppress(OSError):  # it was closed
            while connection := self._listener.accept()[0]:
                in_thread(functools.partial(self._proxy.serve, connection))

    @functools.cached_property
    def _proxy(self) -> "Proxy":
        """Most builds ask for nothing, and should not pay for loading an HTTP server."""
        from .proxy import Proxy

        return Proxy(self._hand_in, self._bundle)

    @functools.cached_property
    def _repositories(self) -> "Repositories":
        from .repositories import Repositories

        return Repositories(self._folder)

    def _hand_in(self, url: str, ref: str | None) -> Path | str:
        if ref is None:
            return self._get(Wanted(url)).path
        wanted = Wanted(unquote(url), unquote(ref))
        if wanted.url.startswith(f"file://{self._tree.root}/"):
            return ""
        handed = self._get(wanted) if wanted.ref else None
        with self._lock:
            self._repositories.stand_in(wanted.url)
            return self._repositories.add(wanted.url, wanted.ref, handed.path, handed.digest) if handed else ""

    def _get(self, wanted: Wanted) -> Handed:
        if wanted not in self.handed and wanted not in self.refused:
            try:
                handed = self._supply(wanted)
                if handed.must_be_pinned and not self._source_pins(handed.path):
                    raise NotLocked
                self.handed[wanted] = handed
            except BuildkitError as error:
                self.refused[wanted] = error
        if wanted in self.refused:
            raise self.refused[wanted]
        return self.handed[wanted]

    def _source_pins(self, file: Path) -> bool:
        """Tell whether a file's digest stands in the source, or in what was downloaded before."""
        hashes = [hashlib.new(name, usedforsecurity=False) for name in ("md5", "sha1", "sha256", "sha384", "sha512")]
        with file.open("rb") as content:
            while block := content.read(1 << 20):
                for digest in hashes:
                    digest.update(block)
        patterns: Sequence[str] = [f"--regexp={digest.hexdigest()}" for digest in hashes]
        return subprocess.run(["grep", "-rqsiIF", *patterns, self._tree.source, self._tree.work]).returncode == 0
