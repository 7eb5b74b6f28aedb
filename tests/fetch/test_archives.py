import gzip
import io
import os
import random
import resource
import subprocess
import sys
import tarfile
import zipfile

import pytest
import zstandard

from buildkit import FetchError
from buildkit.fetch.limits import Limits
from buildkit.model.pins import Source

FOLDER = {"type": tarfile.DIRTYPE}


def link(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}


def hard_link(target):
    return {"type": tarfile.LNKTYPE, "linkname": target}


def zipped(*entries, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content, *mode in entries:
            info = zipfile.ZipInfo(name)
            info.external_attr = (mode[0] if mode else 0o644) << 16
            archive.writestr(info, content, method)
    return buffer.getvalue()


def listing(tree):
    return sorted(str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_symlink() or path.is_file())


@pytest.fixture
def unpack(fetcher, pin, tmp_path):
    """Lay archives, each bytes or (name, bytes, options), over each other."""

    def run(*layers, **options):
        archives = []
        for index, layer in enumerate(layers):
            name, content, *extra = layer if isinstance(layer, tuple) else (f"layer{index}", layer)
            (tmp_path / name).write_bytes(content)
            archives += pin(content, (tmp_path / name).as_uri(), **(extra[0] if extra else {})).archives
        fetcher(**options).fetch("tiny", [Source(archives=archives)]).unpack(tmp_path / "work/src")
        return tmp_path / "work/src"

    return run


@pytest.mark.parametrize("kind", ["", "gz", "bz2", "xz", "zst", "zip"])
@pytest.mark.parametrize("top", ["", "./", "tiny-1.0/", "./tiny-1.0/"])
def test_every_format_gives_the_same_tree_with_or_without_a_top_folder(unpack, tar, kind, top):
    entries = [(f"{top}README", b"hello"), (f"{top}src/\u00e4 b.c", b"int a;")]
    content = zipped(*entries) if kind == "zip" else tar(*entries, compression=kind.replace("zst", ""))
    if kind == "zst":
        content = zstandard.compress(content[:700]) + zstandard.compress(content[700:])
    tree = unpack(content)
    assert sorted(os.listdir(tree)) == ["README", "src"]
    assert (tree / "src/\u00e4 b.c").read_bytes() == b"int a;"


def test_links_times_and_programs_are_kept_and_owners_and_setuid_bits_are_not(unpack, tar):
    tree = unpack(
        tar(
            ("t/lib", FOLDER | {"mode": 0o500}),
            ("t/lib64", link("lib")),
            ("t/lib64/libt.so.1", b"old"),
            ("t/lib/libt.so.1", b"elf", {"mode": 0o400, "uid": 4242, "mtime": 10**9}),
            ("t/lib/libt.so", link("../lib64/libt.so.1")),
            ("t/lib/twin", hard_link("t/lib/libt.so.1")),
            ("t/lib/twin", hard_link("t/lib/twin")),
            ("t/later", link("made/by/the/build")),
            ("t/configure", b"#!/bin/sh", {"mode": 0o6755}),
        )
    )
    assert (tree / "lib/libt.so").read_bytes() == (tree / "lib/twin").read_bytes() == b"elf"
    assert os.readlink(tree / "later") == "made/by/the/build"
    library = (tree / "lib/libt.so.1").stat()
    assert (library.st_uid, library.st_mtime, library.st_mode & 0o700) == (os.getuid(), 10**9, 0o600)
    assert (tree / "configure").stat().st_mode & 0o7700 == 0o700


def large_files():
    chance = random.Random(1)
    return {f"lib/{number}.so": chance.randbytes(1 << 19) + bytes(number << 20) for number in range(1, 12)}


def test_a_zips_large_files_come_out_whole_and_the_last_of_one_name_wins(unpack):
    files = large_files()
    with pytest.warns(UserWarning, match="Duplicate"):
        archive = zipped(("lib/1.so", bytes(9 << 20)), *((*file, 0o755) for file in files.items()), ("LICENSE", b""))

    tree = unpack(archive)

    assert {name: (tree / name).read_bytes() for name in files} == files
    assert {(tree / name).stat().st_mode & 0o777 for name in files} == {0o755}


@pytest.mark.parametrize("at", [38, 5000, 1 << 19])
def test_a_large_file_that_was_damaged_before_its_zip_was_pinned_is_refused(unpack, at):
    archive = bytearray(zipped(("lib/1.so", large_files()["lib/1.so"])))
    archive[at] ^= 0xFF

    with pytest.raises(FetchError, match="no valid tar, zip"):
        unpack(bytes(archive))


def test_a_zip_keeps_links_and_programs(unpack):
    tree = unpack(zipped(("t/run", b"x", 0o104755), ("t/go", b"run", 0o120777), ("__MACOSX/t/._run", b"")))
    assert os.readlink(tree / "go") == "run" and (tree / "run").stat().st_mode & 0o7700 == 0o700


def test_wheels_and_conda_packages_keep_their_only_folder_and_lose_condas_records(unpack, tar):
    def zst(*entries):
        return zstandard.compress(tar(*entries, compression=""))

    conda = zipped(
        ("metadata.json", b"{}"),
        ("info-a.tar.zst", zst(("info/index.json", b"{}"))),
        ("pkg-a.tar.zst", zst(("info/licenses/A", b""), ("bin/a", b""), ("bin/to-b", link("../lib/b")))),
        method=zipfile.ZIP_STORED,
    )
    old_conda = tar(("info/index.json", b"{}"), ("lib/b", b""), compression="bz2")
    tree = unpack(("a.conda", conda), ("b.tar.bz2", old_conda), ("c.whl", zipped(("nvidia/c", b""))))
    assert listing(tree) == [".licenses/a.conda/A", "bin/a", "bin/to-b", "lib/b", "nvidia/c"]


def test_later_archives_are_laid_over_earlier_ones(unpack, tar):
    tree = unpack(
        tar(("t/lib/a", b"old"), ("t/lib/b", link("a")), ("t/lib64", link("lib"))),
        tar(("u/lib64/b", b"new")),
        ("extra.tar", tar(("v/c", b"")), {"into": "third/party"}),
        ("data.bin", b"raw", {"into": "lib", "unpack": False}),
    )
    assert listing(tree) == ["lib/a", "lib/b", "lib/data.bin", "lib64", "third/party/c"]
    assert ((tree / "lib/a").read_bytes(), (tree / "lib/b").read_bytes()) == (b"old", b"new")


ESCAPES = {
    "dots": lambda tar, out: [tar(("t/../../../outside/file", b"x"))],
    "absolute": lambda tar, out: [tar((f"{out}/file", b"x"))],
    "through a link": lambda tar, out: [tar(("t/a", link(out)), ("t/a/file", b"x"))],
    "through a relative link": lambda tar, out: [tar(("a", link("../../../outside")), ("a/file", b"x"))],
    "through a chain": lambda tar, out: [tar(("a", link(".")), ("b", link("a/../../../outside")), ("b/file", b"x"))],
    "through a replaced link": lambda tar, out: [
        tar(("a", link(".")), ("a/x", b""), ("a", link(out)), ("a/file", b"x"))
    ],
    "through another archive's link": lambda tar, out: [tar(("t/a", link(out))), tar(("u/a/file", b"x"))],
    "a link alone": lambda tar, out: [tar(("t/a", link(f"{out}/file")))],
    "a link past the lost top folder": lambda tar, out: [tar(("t/a", link("../b")))],
    "a link that another archive turns": lambda tar, out: [tar(("t/a", link("b/.."))), tar(("u/b", link(".")))],
    "hard link": lambda tar, out: [tar(("t/a", hard_link(f"{out}/file")))],
    "hard link through a link": lambda tar, out: [tar(("a", link(out)), ("b", hard_link("a/file")))],
    "zip dots": lambda tar, out: [zipped(("../../../outside/file", b"x"))],
    "zip absolute": lambda tar, out: [zipped((f"{out}/file", b"x"))],
    "zip link": lambda tar, out: [zipped(("a", out.encode(), 0o120777), ("a/file", b"x"))],
    "into": lambda tar, out: [("a.tar", tar(("file", b"x")), {"into": "../../outside"})],
}


@pytest.mark.parametrize("case", ESCAPES)
def test_an_entry_that_leaves_the_tree_is_refused(unpack, tar, tmp_path, case):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    with pytest.raises(FetchError, match=r"leaves? the tree"):
        unpack(*ESCAPES[case](tar, str(outside)))
    assert listing(outside) == ["file"] and (outside / "file").read_text() == "mine"
    assert (outside / "file").stat().st_nlink == 1 and os.listdir(tmp_path / "work") == ["src"]


def test_a_file_replaces_a_link_and_is_not_written_through_it(unpack, tar, tmp_path):
    tree = unpack(tar(("t/a", link(str(tmp_path / "victim"))), ("t/a", b"x")))
    assert (tree / "a").read_bytes() == b"x" and not (tmp_path / "victim").exists()


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([("dev", {"type": tarfile.CHRTYPE})], "device"),
        ([("disk", {"type": tarfile.BLKTYPE})], "device"),
        ([("pipe", {"type": tarfile.FIFOTYPE})], "special file"),
        ([("a/" * 200 + "b", b"")], "100 folders"),
        ([("a" * 2000, b"")], "1024 characters"),
        ([("a", b""), ("a/b", b"")], "both a file and a folder"),
        ([("a/b", b""), ("a", b"")], "both a file and a folder"),
        ([(".", b"x")], "both a file and a folder"),
        ([("a", link("a")), ("a/b", b"")], "both a file and a folder"),
        ([("a", hard_link("b"))], "no earlier file"),
    ],
)
def test_an_odd_entry_is_refused_by_name(unpack, tar, entries, words):
    with pytest.raises(FetchError, match=words):
        unpack(tar(*entries))


@pytest.mark.parametrize("start", [b"", b"text", b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"PK\3\4"])
def test_a_file_that_is_no_archive_is_an_error_of_ours(unpack, start):
    with pytest.raises(FetchError, match="cannot unpack"):
        unpack(start + start[::-1] * 300)


def test_an_archive_that_was_pinned_cut_short_is_refused(unpack, tar):
    with pytest.raises(FetchError, match="cannot unpack"):
        unpack(tar(("a", bytes(9000)), compression="")[:5000])


@pytest.mark.parametrize("kind", ["tar", "zip"])
@pytest.mark.parametrize(
    ("limits", "words"),
    [
        (Limits(entries=99), "limit of 99 entries"),
        (Limits(unpacked_bytes=10**5), "GiB"),
        (Limits(ratio=10, ratio_free_bytes=10**5), "10 times its own size"),
    ],
)
def test_many_small_entries_add_up_to_the_limits(unpack, tar, kind, limits, words):
    entries = [(str(number), bytes(10_000)) for number in range(100)]
    with pytest.raises(FetchError, match=words):
        unpack(tar(*entries) if kind == "tar" else zipped(*entries), limits=limits)


def zeros_under(size, **fields):
    """Return a small .tar.gz with one entry of `size` zeros."""
    info = tarfile.TarInfo("zeros")
    info.size = size
    for name, value in fields.items():
        setattr(info, name, value)
    return gzip.compress(info.tobuf()) + gzip.compress(bytes(2**20)) * ((size >> 20) + 1)


CAPPED = """
import sys
from pathlib import Path
from buildkit import FetchError
from buildkit.fetch.limits import Limits
from buildkit.fetch.unpack import unpack
from buildkit.model.pins import Archive

try:
    unpack([(Archive(url="a", sha256=""), Path(sys.argv[1]))], Path(sys.argv[2]), Limits())
    print("unpacked")
except FetchError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("size", "fields", "words"),
    [
        (2**31, {}, "200 times its own size"),
        (2**30, {"type": tarfile.GNUTYPE_LONGNAME}, "header is larger than the limit"),
        (2**30, {"type": tarfile.XHDTYPE}, "header is larger than the limit"),
        (200 * 2**20, {}, "unpacked"),
    ],
)
def test_bombs_are_refused_and_large_files_stream_under_a_cap_on_memory_and_time(tmp_path, size, fields, words):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (128 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    (tmp_path / "a").write_bytes(zeros_under(size, **fields))
    (tmp_path / "src").mkdir()
    argv = [sys.executable, "-c", CAPPED, tmp_path / "a", tmp_path / "src"]
    assert words in subprocess.run(argv, preexec_fn=cap, capture_output=True, text=True, check=True).stdout
    (tmp_path / "src/zeros").unlink(missing_ok=True)
