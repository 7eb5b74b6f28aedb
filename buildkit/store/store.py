"""Artifacts by their id, in `store/NAME/ID/{manifest.json,provenance.json,files}` under the cache.

An artifact appears and leaves by one rename. Its digests are checked before it is used, so the store needs no fsync:
a file torn by a power cut is detected like any other damage.
"""

import errno
import os
import shutil
import stat
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import BuildError, BuildkitError, FetchError, Refused, command_hint
from ..model.records import ArtifactManifest, Entry, Package
from ..report import Reporter
from ..util.cache_folder import CacheFolder, starts_with
from ..util.locks import NotWritable, lock
from .artifact import Artifact, DamagedArtifact, check_record, is_name
from .checksummed import Unreadable, encode_record, read_record
from .files import CHUNK_BYTES, identity_of, move_or_remove, remove_tree
from .intact import check_artifact
from .provenance import UNSIGNED, Provenance, combined, read_provenance, write_provenance
from .runs import Run, pinned

__all__ = ["Artifact", "DamagedArtifact", "Store"]

_ELSEWHERE = "name a cache that you can write to with --cache-dir or BUILDKIT_CACHE_DIR"
STORE = CacheFolder(
    "store",
    r"[^/.][^/]*/[0-9a-f]+(-[0-9a-f]+)?",
    starts_with(rb'{"checksum":"[0-9a-f]{64}","schema":', "manifest.json"),
    "*/*",
)


class Policy:
    """The default trust policy: every artifact is trusted, and there is no signing key."""

    def trusts(self, provenance: Provenance) -> bool:
        return True

    def key_spellings(self) -> Collection[bytes]:
        """Return the private signing key, in each form that a file may hold it in."""
        return ()


class Store:
    def __init__(self, cache_dir: Path, reporter: Reporter, policy: Policy | None = None) -> None:
        self.cache_dir = cache_dir.absolute()
        self.root = STORE.under(self.cache_dir)
        self.scratch_root = self.root / ".scratch"
        self.runs_lock = self.root / ".locks" / "runs"
        """Every run shares this lock."""
        self._reporter = reporter
        self._policy = policy or Policy()
        self._run: Run | None = None
        self._served: dict[tuple[str, str], Provenance] = {}
        self._readers = threading.Semaphore(8)  # each step of a plan has a thread, and open files are limited

    def variants(self, name: str, key: str) -> list[Package]:
        """Return the packages of a key that serve this run, those with the most conditions first."""
        found = (self._find(name, folder.name) for folder in self._folder(name, key).parent.glob(f"{key}*"))
        serving = (artifact.manifest.package for artifact in found if artifact and self._serves(artifact))
        return sorted(serving, key=lambda package: (-len(package.conditions), package.id))

    def get(self, name: str, key: str) -> Artifact | None:
        """Return an artifact by its manifest alone, and keep it from being pruned while the store is in use."""
        folder = self._folder(name, key)
        if self._run:
            self._run.pin(name, key)
        if not folder.exists():
            return None
        try:
            artifact = self._read(name, key)
        except (FileNotFoundError, NotADirectoryError, Unreadable) as error:
            why = error if isinstance(error, Unreadable) else "it is missing"
            self._reporter.warn(f"the cached manifest {folder / 'manifest.json'} is damaged: {why}")
            with lock(self.lock_file(name, key, "discard"), what=f"the cached {name}", reporter=self._reporter):
                if not self._find(name, key):
                    self._remove(folder)
            return None
        if not self._serves(artifact):
            return None
        self._served[name, key] = artifact.provenance or UNSIGNED
        with suppress(OSError):
            os.utime(folder)
        return artifact

    def packages(self, name: str) -> list[Package]:
        """Return what is stored under a name, newest first."""
        found = []
        for folder in (self.root / name).glob("*") if is_name(name) else ():
            with suppress(OSError, Unreadable, Refused):
                found.append(self._read(name, folder.name))
        return [artifact.manifest.package for artifact in sorted(found, key=lambda artifact: -artifact.identity[1])]

    @contextmanager
    def building(self, name: str, key: str) -> Iterator[None]:
        """Lock a key for building. Look it up again inside: another run may have built it meanwhile."""
        with ExitStack() as held:
            try:
                path = self.lock_file(name, key, "build")
                anchor = self._run.lock_file if self._run else None
                held.enter_context(lock(path, what=f"the build of {name}", reporter=self._reporter, anchor=anchor))
                # A lock file that a killed run left can be locked in a read-only cache too.
                for folder in (self.root, self.root / name, self.scratch_root):
                    if folder.exists() and not os.access(folder, os.W_OK):
                        raise NotWritable(f"cannot write to {folder}")
            except NotWritable as error:
                if not self.variants(name, key):
                    message = f"the cache {self.cache_dir} is read-only, and has no {name} that fits this request"
                    raise Refused(message, details=[error.message], hints=[_ELSEWHERE]) from error
            yield

    def add(
        self, package: Package, stage: Path, *, relocate: Sequence[Path], built_against: Iterable[Package] = ()
    ) -> Artifact:
        """Move a build's result into the store. Paths in `relocate` are rewritten to the prefix on install."""
        from .scan import scan

        with self.scratch() as folder:
            shutil.move(stage, folder / "files")
            try:
                manifest = ArtifactManifest(package=package, entries=scan(folder / "files", relocate))
                check_record(package, manifest.entries)
                self._refuse_signing_key(manifest, folder / "files")
                provenance = combined(filter(None, (self._provenance((p.name, p.id)) for p in built_against)))
                return self._publish(manifest, folder, provenance)
            except Unreadable as error:
                raise BuildError(f"cannot store what {package.name} built: {error}") from error
            except UnicodeEncodeError as error:
                why = f"the name {error.object!r} is not UTF-8"
                raise BuildError(f"cannot store what {package.name} built: {why}") from error

    def adopt(self, manifest: ArtifactManifest, files: Path, provenance: Provenance = UNSIGNED) -> Artifact:
        """Move files that were built elsewhere into the store, if they are exactly what the manifest says."""
        from .scan import scan

        with self.scratch() as folder:
            try:
                check_record(manifest.package, manifest.entries)
                shutil.move(files, folder / "files")
                found = scan(folder / "files")
                if differing := set(map(_content, found)).symmetric_difference(map(_content, manifest.entries)):
                    raise Unreadable(f"{min(differing)[0]!r} is not what its manifest says")
            except Unreadable as error:
                raise FetchError(f"the artifact of {manifest.package.name} is damaged: {error}") from error
            for entry in set(manifest.entries).difference(found):
                if entry.kind == "file":
                    os.chmod(folder / "files" / entry.path, entry.mode)
            return self._publish(manifest, folder, provenance)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary folder on the store's file system."""
        folder = self.scratch_root / os.urandom(8).hex()
        try:
            folder.mkdir(parents=True)
            yield folder
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM):
                raise
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            hint = command_hint("make room with: {}", "cache prune") if is_full else _ELSEWHERE
            raise BuildkitError(f"cannot write to the cache {self.cache_dir}: {error}", hints=[hint]) from error
        finally:
            with suppress(OSError):  # pruning takes what is left
                remove_tree(folder)

    @contextmanager
    def without(self, artifacts: Sequence[Artifact]) -> Iterator[None]:
        """Hide some artifacts, so that they are built again. Each comes back unless a new one is there."""
        with self.scratch() as aside:
            places = {artifact.root.parent: aside / str(number) for number, artifact in enumerate(artifacts)}
            try:
                for place, hidden in places.items():
                    place.rename(hidden)
                yield
            finally:
                for place, hidden in places.items():
                    if not place.exists():
                        hidden.rename(place)

    check = staticmethod(check_artifact)

    def discard(self, artifact: Artifact) -> None:
        """Remove an artifact, unless another run has put a new one in its place already."""
        name, key = artifact.manifest.package.name, artifact.manifest.package.id
        try:
            with lock(self.lock_file(name, key, "discard"), what=f"the cached {name}", reporter=self._reporter):
                folder = self._folder(name, key)
                with suppress(FileNotFoundError):
                    if identity_of(folder / "manifest.json") == artifact.identity:
                        self._remove(folder)
        except NotWritable as error:
            message = f"the cached {name} is damaged, and cannot be replaced"
            raise BuildkitError(message, details=[error.message], hints=[_ELSEWHERE]) from error

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep pruning away from what this run needs. In a group's cache, the group may write what the run makes."""
        if self._run:
            yield
            return
        with self.shared_with_group(), ExitStack() as held:
            with suppress(NotWritable):
                held.enter_context(lock(self.runs_lock, what="the cache", reporter=self._reporter, shared=True))
            self._run = Run(self.runs_lock.parent, held, self._reporter)
            try:
                yield
            finally:
                self._run = None

    @contextmanager
    def pins(self) -> Iterator[set[str]]:
        """Yield `NAME/KEY` of each artifact that a run uses. No run adds one before the block ends."""
        with lock(self.runs_lock.with_name("pins"), what="the cache", reporter=self._reporter):
            yield pinned(self.runs_lock.parent)

    @contextmanager
    def shared_with_group(self) -> Iterator[None]:
        """If the cache's folder has `g+ws`, open the umask to the group, and to readers that the folder admits."""
        with ExitStack() as restore:
            with suppress(OSError):
                if (mode := self.cache_dir.stat().st_mode) & (shared := stat.S_ISGID | stat.S_IWGRP) == shared:
                    restore.callback(os.umask, umask := os.umask(0o077))
                    os.umask(umask & ~0o070 & ~(mode & 0o005))
            yield

    def lock_file(self, name: str, key: str, purpose: str) -> Path:
        return self.root / ".locks" / f"{name}-{self._folder(name, key).name}.{purpose}"

    def _remove(self, path: Path) -> None:
        with self.scratch() as folder:
            move_or_remove(path, folder / "old")

    def _find(self, name: str, key: str) -> Artifact | None:
        try:
            return self._read(name, key)
        except (FileNotFoundError, NotADirectoryError, Unreadable):
            return None

    def _serves(self, artifact: Artifact) -> bool:
        """Tell whether this run trusts it and can read it. In a shared cache, a private file may be another user's."""
        private = next((entry.path for entry in artifact.manifest.entries if entry.private), None)
        if private and os.path.exists(path := artifact.root / private) and not os.access(path, os.R_OK):
            return False
        return self._policy.trusts(artifact.provenance or UNSIGNED)

    def _provenance(self, dependency: tuple[str, str]) -> Provenance | None:
        """A dependency that this run did not get from the store came from the prefix, but may be stored too."""
        if dependency in self._served:
            return self._served[dependency]
        artifact = self._find(*dependency)
        return (artifact.provenance or UNSIGNED) if artifact else None

    def _refuse_signing_key(self, manifest: ArtifactManifest, files: Path) -> None:
        if spellings := self._policy.key_spellings():
            from .search import files_holding

            if paths := files_holding(files, manifest.entries, spellings):
                raise BuildError(
                    f"cannot store what {manifest.package.name} built: the signing key is in {', '.join(paths)}",
                    hints=["keep the key's file outside of every source folder"],
                )

    def _folder(self, name: str, key: str) -> Path:
        if not is_name(name) or not is_name(key):
            raise Refused(f"{name!r} with the key {key!r} cannot name an artifact")
        return self.root / name / key

    def _read(self, name: str, key: str) -> Artifact:
        path = self._folder(name, key) / "manifest.json"
        try:
            identity = identity_of(path)
            with self._readers:
                manifest, provenance = read_record(path, ArtifactManifest), read_provenance(path.parent)
        except PermissionError as error:
            raise BuildkitError(f"cannot read {path}: {error.strerror}", hints=[_ELSEWHERE]) from error
        check_record(manifest.package, manifest.entries)
        if (manifest.package.name, manifest.package.id) != (name, key):
            raise Unreadable("it describes another artifact")
        return Artifact(manifest, path.with_name("files"), identity, provenance)

    def _publish(self, manifest: ArtifactManifest, folder: Path, provenance: Provenance) -> Artifact:
        name, key = manifest.package.name, manifest.package.id
        (folder / "manifest.json").write_bytes(encode_record(manifest))
        write_provenance(folder, provenance)
        identity = identity_of(folder / "manifest.json")
        large = (entry.path for entry in manifest.entries if entry.size > CHUNK_BYTES)
        hashed = {path: identity_of(folder / "files" / path) for path in large}
        place = self._folder(name, key)
        place.parent.mkdir(exist_ok=True)
        while (earlier := self.get(name, key)) is None:
            if (stored := self._find(name, key)) and not self._serves(stored):
                self.discard(stored)
            try:
                os.rename(folder, place)
                self._served[name, key] = provenance
                return Artifact(manifest, place / "files", identity, provenance, hashed)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
        return earlier


def _content(entry: Entry) -> tuple[str, str, str, int, str]:
    return entry.path, entry.kind, entry.sha256, entry.size, entry.target
