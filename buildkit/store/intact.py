"""Check that an artifact's files are as they were stored, and spare the next run that work while none is touched.

A toolkit has gigabytes, which every build and every `buildkit shell` would hash. Each write changes a file's ctime.
Only a crash can change its content without that, so the record of a check ends with the machine's boot.
"""

import hashlib
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..util.atomic import replacing
from ..util.threads import in_parallel
from .artifact import Artifact, DamagedArtifact
from .files import CHUNK_BYTES, check_file

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# Some file systems round their stamps by this much, so a write that follows sooner may leave them as they are.
_SETTLED_NS = 2 * 10**9


def check_artifact(artifact: Artifact) -> None:
    """Raise DamagedArtifact unless every file and link is as it was stored."""
    record, state = artifact.root.with_name("checked"), _state(artifact)
    with suppress(OSError):
        if state and record.read_bytes() == state:
            return
    with in_parallel() as start:
        for entry in artifact.manifest.entries:
            if entry.kind == "link":
                link = artifact.root / entry.path
                if not link.is_symlink() or os.readlink(link) != entry.target:
                    raise DamagedArtifact(artifact, entry.path)
            elif entry.size > CHUNK_BYTES:
                start(partial(check_file, artifact, entry))
            elif entry.kind == "file":
                check_file(artifact, entry)
    if state:
        with suppress(OSError), replacing(record) as temporary:
            temporary.write_bytes(state)


def _state(artifact: Artifact) -> bytes | None:
    """Digest the boot, the manifest and the status of each file. None if a file is missing or has just changed."""
    settled = time.time_ns() - _SETTLED_NS
    try:
        digest = hashlib.sha256(BOOT_ID.read_bytes())
        for path in ("../manifest.json", *(entry.path for entry in artifact.manifest.entries)):
            status = os.lstat(f"{artifact.root}/{path}")
            if status.st_ctime_ns > settled:
                return None
            digest.update(b"%d %d %d %d\0" % (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError:
        return None
    return digest.hexdigest().encode()
