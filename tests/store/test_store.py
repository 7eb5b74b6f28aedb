"""What goes into the store comes out relocatable and checked, and pruning takes only what nobody needs."""

import os
import shutil
import time

import pytest
from msgspec.structs import replace

from buildkit.cli.cache import FOLDERS
from buildkit.errors import BuildError, FetchError
from buildkit.model.records import PREFIX_PLACEHOLDER, Entry, Package
from buildkit.report import Reporter
from buildkit.store import intact
from buildkit.store.prune import items, prune
from buildkit.store.store import DamagedArtifact, Store
from buildkit.store.view import link_into

DAY = 86400


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache", Reporter())


@pytest.fixture
def stage(tmp_path):
    (folder := tmp_path / "stage").mkdir()
    return folder


def add(store, stage, files=None, *, key="a1", days_unused=0):
    for path, data in (files or {"lib/liba.so": b"code"}).items():
        (stage / path).parent.mkdir(parents=True, exist_ok=True)
        (stage / path).write_bytes(data)
    artifact = store.add(Package(name="a", version="1", key=key, inputs={}), stage, relocate=[stage])
    os.utime(artifact.root.parent, (0, time.time() - days_unused * DAY))
    return artifact


def cached(store):
    return items({folder: folder.under(store.cache_dir) for folder in FOLDERS})


def test_a_large_file_that_is_written_to_after_this_run_stored_it_is_damaged(store, stage):
    artifact = add(store, stage, {"lib/liba.so": bytes(2 << 20)})
    store.check(artifact)
    time.sleep(0.02)  # write times are as coarse as the kernel's tick

    with (artifact.root / "lib/liba.so").open("r+b") as file:
        file.write(b"x")

    with pytest.raises(DamagedArtifact):
        store.check(artifact)


@pytest.mark.parametrize("event", ["write", "boot"])
def test_a_check_reads_no_file_again_until_one_is_touched_or_the_machine_restarts(store, stage, monkeypatch, event):
    (boot := stage.parent / "boot_id").write_text("first")
    monkeypatch.setattr(intact, "BOOT_ID", boot)
    monkeypatch.setattr(intact, "_SETTLED_NS", 0)
    file = add(store, stage).root / "lib/liba.so"
    time.sleep(0.02)
    store.check(store.get("a", "a1"))
    read, check_file = [], intact.check_file
    monkeypatch.setattr(intact, "check_file", lambda *args: read.append(args) or check_file(*args))
    store.check(store.get("a", "a1"))
    assert not read

    if event == "boot":
        boot.write_text("second")
        store.check(store.get("a", "a1"))
    else:
        before = file.stat()
        file.write_bytes(b"evil")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(DamagedArtifact):
            store.check(store.get("a", "a1"))
    assert len(read) == 1


def test_the_builds_folder_leaves_text_and_links_but_not_binaries_or_similar_names(store, stage):
    (stage / "bin").mkdir()
    (stage / "bin/link").symlink_to(stage / "lib/a.pc")
    (stage / "bin/system").symlink_to("/etc/ssl")
    text, binary = f"prefix={stage}\nother={stage}-2 {stage}.old\n".encode(), b"\0" + bytes(stage)
    artifact = add(store, stage, {"lib/a.pc": text, "lib/liba.so": binary})

    assert (artifact.root / "lib/a.pc").read_text() == f"prefix={PREFIX_PLACEHOLDER}\nother={stage}-2 {stage}.old\n"
    assert (artifact.root / "lib/liba.so").read_bytes() == binary
    assert [entry.target for entry in artifact.manifest.entries[:2]] == ["../lib/a.pc", "/etc/ssl"]
    assert not stage.exists()


def test_a_setuid_bit_is_dropped(store, stage):
    (stage / "tool").touch()
    (stage / "tool").chmod(0o6777)
    assert (add(store, stage).root / "tool").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize("name", ["pipe", ".buildkit/other.json", os.fsdecode(b"\xff")])
def test_a_build_cannot_store_what_no_prefix_may_hold(store, stage, name):
    if name == "pipe":
        os.mkfifo(stage / name)
    with pytest.raises(BuildError, match="cannot store what a built"):
        add(store, stage, None if name == "pipe" else {name: b""})
    assert store.packages("a") == []


def test_a_view_has_links_and_rewritten_text_and_never_writes_into_what_it_links_to(store, stage, tmp_path):
    toolkit, view = tmp_path / "toolkit", tmp_path / "view"
    toolkit.mkdir(), view.mkdir()
    (toolkit / "libcudart.so").write_text("theirs")
    (view / "lib").symlink_to(toolkit)
    link_into(add(store, stage, {"lib/liba.so": b"code", "lib/a.pc": bytes(stage)}), view)

    assert (view / "lib/liba.so").is_symlink()
    assert (view / "lib/a.pc").read_text() == str(view)
    assert (view / "lib/libcudart.so").read_text() == "theirs"
    assert os.listdir(toolkit) == ["libcudart.so"]


def test_a_run_that_is_late_to_discard_does_not_take_the_rebuilt_artifact(store, stage):
    damaged = add(store, stage)
    (damaged.root / "lib/liba.so").write_bytes(b"CODE")
    with pytest.raises(DamagedArtifact, match=r"lib/liba\.so"):
        store.check(damaged)
    store.discard(damaged)
    assert not store.variants("a", "a1")
    add(store, stage)
    store.discard(damaged)
    store.check(store.get("a", "a1"))


@pytest.mark.parametrize("flaw", ["none", "changed", "missing", "extra", "dots", "absolute", "below a link", "name"])
def test_files_from_elsewhere_are_adopted_only_as_their_manifest_has_them(store, stage, tmp_path, flaw):
    built = add(Store(tmp_path / "elsewhere", Reporter()), stage)
    manifest, files = built.manifest, shutil.copytree(built.root, tmp_path / "files")
    more = {
        "missing": [Entry("lib/other")],
        "dots": [Entry("../outside")],
        "absolute": [Entry("/outside")],
        "below a link": [Entry("up", "link", target=".."), Entry("up/outside")],
    }
    manifest = replace(manifest, entries=[*manifest.entries, *more.get(flaw, [])])
    if flaw in ("changed", "extra"):
        (files / "lib" / ("liba.so" if flaw == "changed" else "extra")).write_bytes(b"CODE")
    if flaw == "name":
        manifest = replace(manifest, package=replace(manifest.package, name="../a"))

    if flaw == "none":
        store.check(store.adopt(manifest, files))
    else:
        with pytest.raises(FetchError, match="is damaged"):
            store.adopt(manifest, files)
    assert bool(store.variants("a", "a1")) == (flaw == "none")


def test_pruning_goes_by_last_use(store, stage):
    for key, days in {"a1": 40, "a2": 40, "a3": 20, "a4": 10}.items():
        add(store, stage, {"data": os.urandom(100_000)}, key=key, days_unused=days)
    store.get("a", "a1")

    assert [item.path.name for item in prune(store, cached(store), max_age_s=30 * DAY, max_bytes=None).removed] == [
        "a2"
    ]
    assert [item.path.name for item in prune(store, cached(store), max_age_s=None, max_bytes=300_000).removed] == ["a3"]
    assert {package.key for package in store.packages("a")} == {"a1", "a4"}


def test_pruning_beside_a_run_leaves_what_the_run_may_need(store, stage):
    add(store, stage, key="a1"), add(store, stage, key="a2")
    (download := store.cache_dir / "downloads" / ("0" * 64)).parent.mkdir()
    download.touch()
    other = Store(store.cache_dir, Reporter())
    with store.in_use(), store.scratch() as scratch:
        used = store.get("a", "a1")
        result = prune(other, cached(store), max_age_s=0, max_bytes=None)
        store.check(used)
        assert scratch.exists()
    assert [item.path.name for item in result.removed] == ["a2"]
    assert {item.path for item in result.kept} == {used.root.parent, download}

    prune(other, cached(store), max_age_s=0, max_bytes=None)
    assert cached(store) == []


def test_pruning_spares_the_users_files_if_the_cache_is_set_to_their_folder(store):
    paths = [store.cache_dir / path for path in ("build/app/src/main.c", "git/project/README", "downloads/tax.pdf")]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
    prune(store, cached(store), max_age_s=0, max_bytes=0)
    assert all(path.exists() for path in paths)
