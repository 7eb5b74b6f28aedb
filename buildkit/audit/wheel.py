"""Unpack wheels for the proof, and put back the files whose run path it changed."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import shutil
import zipfile
from collections.abc import Collection
from pathlib import Path

from ..model.errors import ProofError
from .device import ZIP_ERRORS, wheel_members
from .region import Malformed


def unpack_wheel(wheel: Path, site: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in wheel_members(archive):
                Path(archive.extract(member, site)).chmod(0o755)
    except (Malformed, *ZIP_ERRORS) as error:
        raise ProofError(f"{wheel.name} is not a valid wheel", details=[str(error)]) from None


def replace_members(wheel: Path, site: Path, changed: Collection[str]) -> None:
    """Rewrite a wheel with the changed files that belong to it, and with their new digests in its RECORD."""
    rewritten = wheel.with_suffix(".new")
    with zipfile.ZipFile(wheel) as old:
        rows = {name: _record_row(site, name) for name in old.namelist() if name in changed}
        if not rows:
            return
        with zipfile.ZipFile(rewritten, "w") as new:
            for member in old.infolist():
                name = member.filename
                with (site / name).open("rb") if name in rows else old.open(member) as source:
                    if name.endswith(".dist-info/RECORD") and name.count("/") == 1:
                        record = io.StringIO()
                        lines = csv.reader(source.read().decode().splitlines())
                        csv.writer(record, lineterminator="\n").writerows(rows.get(row[0], row) for row in lines if row)
                        new.writestr(member, record.getvalue())
                    else:
                        with new.open(member, "w", force_zip64=member.file_size > 1 << 30) as target:
                            shutil.copyfileobj(source, target)
    rewritten.replace(wheel)


def _record_row(site: Path, name: str) -> list[str]:
    digest = hashlib.sha256()
    with (site / name).open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
        return [name, f"sha256={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}", str(file.tell())]
