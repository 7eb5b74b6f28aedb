"""List the targets in NVIDIA's fat binaries from their headers alone, with nothing decompressed.

NVIDIA does not document the layout. The tests hold it against nvcc and cuobjdump.
"""

from __future__ import annotations

from ..model.arch import Arch, CudaArch
from .region import Malformed, Region

MAGIC = (0xBA55ED50).to_bytes(4, "little")
_CONTAINER = "<4s2xHQ"  # magic, header size, payload size
_ENTRY = "<H2xIQ12xI8xQ"  # kind, header size, payload size, SM, flags
_PTX, _MACHINE_CODE = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}


def fatbin_archs(row: Region) -> set[Arch]:
    """Read a row of containers, as the linker joins them: one for each source file."""
    entries = set()
    offset = 0
    while (offset := row.skip_padding(offset)) < row.size:
        magic, header, size = row.unpack(_CONTAINER, offset)
        if magic != MAGIC or header < 16:
            raise Malformed("its CUDA code does not start with a fat binary's header")
        entries |= _entries(row.part(offset + header, size))
        offset += header + size
    return {
        CudaArch(*divmod(sm, 10), suffix, real=kind == _MACHINE_CODE, ptx=kind == _PTX) for kind, sm, suffix in entries
    }


def _entries(container: Region) -> set[tuple[int, int, str]]:
    found = set()
    offset = 0
    while offset < container.size:
        kind, header, size, sm, flags = container.unpack(_ENTRY, offset)
        offset += header + size
        if header < 48 or offset > container.size:
            raise Malformed("an entry of a fat binary has an impossible size")
        # Other kinds, such as the IR for link-time optimisation, are not code that a GPU can run.
        if kind in (_PTX, _MACHINE_CODE):
            if not 10 <= sm < 1000:
                raise Malformed(f"an entry of a fat binary is for sm_{sm}")
            found.add((kind, sm, next((suffix for bit, suffix in _SUFFIXES.items() if flags & bit), "")))
    return found
