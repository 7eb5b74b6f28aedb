import os

import pytest

from buildkit import FetchError, Refused
from buildkit.fetch.local import SourceFolder
from buildkit.fetch.patch import apply_patch

PLAIN = b"--- a/a.c\n+++ b/a.c\n@@ -1,2 +1,2 @@\n one\n-two\n+three\n"
FROM_GIT = b"Why we patch.\n\ndiff --git a/a.c b/a.c\n" + PLAIN


def tree_digest(folder):
    return SourceFolder(folder).read().digest


@pytest.fixture
def tree(tmp_path):
    tree = tmp_path / "checkout/cache/src"
    tree.mkdir(parents=True)
    (tree / "a.c").write_bytes(b"one\ntwo\n")
    return tree


def patched(tree, text):
    (tree.parent / "fix.patch").write_bytes(text)
    apply_patch(tree.parent / "fix.patch", tree)
    return (tree / "a.c").read_bytes()


@pytest.mark.parametrize("inside", [False, True], ids=["alone", "inside another checkout"])
@pytest.mark.parametrize(
    "text",
    [PLAIN, FROM_GIT, PLAIN[:-1], b"\xef\xbb\xbf" + PLAIN.replace(b"\n", b"\r\n")],
    ids=["diff -u", "git diff", "no last line end", "saved on Windows"],
)
def test_a_patch_applies(tree, git, tmp_path, inside, text):
    if inside:
        git(tmp_path / "checkout", "init")
    assert patched(tree, text) == b"one\nthree\n"


def test_a_patch_to_a_file_with_windows_line_ends_keeps_them(tree):
    (tree / "a.c").write_bytes(b"one\r\ntwo\r\n")
    assert patched(tree, b"--- a/a.c\n+++ b/a.c\n@@ -1,2 +1,2 @@\n one\r\n-two\r\n+three\r\n") == b"one\r\nthree\r\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLAIN + PLAIN.replace(b"a.c", b"b.c"), "b.c: No such file"),
        (PLAIN.replace(b"-two", b"-zwei"), "a.c:1"),
        (b"no patch at all\n", "does not apply"),
        (b"", "does not apply"),
        (b"--- /dev/null\n+++ b/../out\n@@ -0,0 +1 @@\n+x\n", "../out"),
    ],
)
def test_a_patch_that_does_not_fit_is_named_and_changes_nothing(tree, text, words):
    with pytest.raises(FetchError) as caught:
        patched(tree, text)
    assert "fix.patch" in str(caught.value) and words in str(caught.value)
    assert (tree / "a.c").read_bytes() == b"one\ntwo\n" and not (tree.parent / "out").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda tree: (tree / "a.c").write_bytes(b"one\ntwO\n"),
        lambda tree: (tree / "a.c").rename(tree / "b.c"),
        lambda tree: (tree / "a.c").chmod(0o755),
        lambda tree: (tree / "b.c").symlink_to("a.c"),
        lambda tree: (tree / ".hidden").touch(),
    ],
)
def test_the_digest_of_a_folder_follows_its_content(tree, change):
    before = tree_digest(tree)
    change(tree)
    assert tree_digest(tree) != before


def test_a_folder_is_hashed_and_copied_without_its_place_times_and_outputs(tree, tmp_path):
    before = tree_digest(tree)
    os.utime(tree / "a.c", (0, 0))
    for output in (".git/HEAD", "prefix/.buildkit/receipt", "env/pyvenv.cfg", "out/CMakeCache.txt"):
        (tree / output).parent.mkdir(parents=True)
        (tree / output).touch()
    (tmp_path / "copy").mkdir()
    SourceFolder(tree).copy(tmp_path / "copy")
    assert os.listdir(tmp_path / "copy") == ["a.c"]
    assert tree_digest(tree) == tree_digest(tmp_path / "copy") == before


def test_a_folder_that_is_not_there_is_refused_by_name(tmp_path):
    with pytest.raises(Refused, match="typo"):
        tree_digest(tmp_path / "typo")
