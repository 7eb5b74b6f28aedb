import shutil
import socket

import pytest

from buildkit import FetchError
from buildkit.fetch.limits import Limits
from buildkit.model.pins import Source


@pytest.fixture
def repository(tmp_path, git):
    """Return a function that commits files and submodules (path: (url, commit)) to a repository, made on first use."""

    def commit(name, files, submodules=None):
        folder = tmp_path / "remotes" / name
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init")
        for path, text in files.items():
            (folder / path).write_text(text)
        for path, (url, _) in (submodules or {}).items():
            git(folder, "config", "-f", ".gitmodules", f"submodule.{path}.path", path)
            git(folder, "config", "-f", ".gitmodules", "--", f"submodule.{path}.url", url)
        git(folder, "add", ".")
        for path, (_, inner) in (submodules or {}).items():
            git(folder, "update-index", "--add", "--cacheinfo", f"160000,{inner},{path}")
        git(folder, "commit", "-m", "change")
        return folder.as_uri(), git(folder, "rev-parse", "HEAD")

    return commit


@pytest.fixture
def nested(repository):
    leaf = repository("leaf", {"leaf.h": "leaf"})
    _, middle = repository("middle", {"middle.h": "middle"}, {"deep/my leaf": leaf})
    url, commit = repository("top", {"top.c": "top"}, {"third/middle": ("../middle", middle)})
    return Source(git=url, commit=commit)


def failure(run, source):
    with pytest.raises(FetchError) as caught:
        run.fetch("tiny", [source])
    return str(caught.value)


def test_a_commit_comes_without_history_and_the_build_can_ask_git_for_it(fetcher, repository, git, tmp_path):
    repository("tiny", {"a": "first"})
    url, commit = repository("tiny", {"a": "second"})
    repository("tiny", {"a": "third"})
    fetcher().fetch("tiny", [Source(git=url, commit=commit.upper())]).unpack(tmp_path / "src")
    assert (tmp_path / "src/a").read_text() == "second"
    assert git(tmp_path / "src", "log", "--format=%H") == commit


def test_submodules_come_too_and_a_second_build_needs_no_remote(fetcher, nested, git, tmp_path):
    fetcher().fetch("tiny", [nested])
    shutil.rmtree(tmp_path / "remotes")
    fetcher(offline=True).fetch("tiny", [nested]).unpack(tmp_path / "src")
    assert (tmp_path / "src/third/middle/deep/my leaf/leaf.h").read_text() == "leaf"
    assert git(tmp_path / "src", "status", "--porcelain") == ""


def test_an_exported_folder_holds_the_submodules(fetcher, nested, tmp_path):
    fetcher().export("tiny", [nested], tmp_path / "out")
    shutil.rmtree(tmp_path / "remotes")
    assert fetcher(cache_dir=tmp_path / "empty", offline=True).missing([nested])
    run = fetcher(cache_dir=tmp_path / "empty", offline=True, sources=tmp_path / "out")
    assert run.missing([nested]) == []
    run.fetch("tiny", [nested]).unpack(tmp_path / "src")
    assert (tmp_path / "src/third/middle/deep/my leaf/leaf.h").read_text() == "leaf"


def test_submodules_can_be_left_out_without_spoiling_the_cache(fetcher, nested, tmp_path):
    fetcher().fetch("tiny", [Source(git=nested.git, commit=nested.commit, submodules=False)]).unpack(tmp_path / "a")
    fetcher().fetch("tiny", [nested]).unpack(tmp_path / "b")
    assert [(tmp_path / tree / "third/middle/middle.h").exists() for tree in "ab"] == [False, True]


def test_a_changed_byte_in_a_cached_commit_is_noticed_and_repaired(fetcher, nested, said, tmp_path):
    pack = fetcher().fetch("tiny", [nested]).pack
    content = bytearray(pack.read_bytes())
    content[len(content) // 2] ^= 1
    pack.write_bytes(content)
    fetcher().fetch("tiny", [nested]).unpack(tmp_path / "src")
    assert "damaged" in said.warnings[0] and (tmp_path / "src/top.c").read_text() == "top"


def test_the_users_git_settings_and_repository_do_not_change_the_files(fetcher, repository, tmp_path, monkeypatch):
    url, commit = repository("tiny", {"a": "line\n"})
    (tmp_path / "home/.gitconfig").write_text("[core]\nautocrlf = true\n")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "remotes/tiny/.git"))
    fetcher().fetch("tiny", [Source(git=url, commit=commit)]).unpack(tmp_path / "src")
    assert (tmp_path / "src/a").read_bytes() == b"line\n"


def publish(server, git, folder):
    """Serve a repository as plain files, which allows no shallow fetch."""
    git(folder, "update-server-info")
    for path in (folder / ".git").rglob("*"):
        if path.is_file():
            server.offer(f"/{folder.name}/{path.relative_to(folder / '.git')}", path.read_bytes())
    return f"{server.url}/{folder.name}"


def test_a_server_without_shallow_fetches_serves_through_a_mirror(fetcher, repository, server, proxy, git, tmp_path):
    _, inner = repository("inner", {"b": "inner"})
    _, commit = repository("tiny", {"a": "1"}, {"sub": ("../inner", inner)})
    for name in ("tiny", "inner"):
        publish(server, git, tmp_path / "remotes" / name)
    run = fetcher(mirrors={"http://git.invalid/": server.url})
    run.fetch("tiny", [Source(git="http://git.invalid/tiny", commit=commit)]).unpack(tmp_path / "src")
    assert (tmp_path / "src/sub/b").read_text() == "inner" and not proxy.seen


def test_a_repository_on_a_server_cannot_name_a_local_one_as_its_submodule(fetcher, repository, server, git, tmp_path):
    _, commit = repository("tiny", {}, {"sub": repository("private", {"key": "mine"})})
    url = publish(server, git, tmp_path / "remotes/tiny")
    assert "a submodule names the local path" in failure(fetcher(), Source(git=url, commit=commit))


def test_a_submodule_obeys_the_origins_too(fetcher, repository, proxy):
    url, commit = repository("tiny", {}, {"far": ("http://git.invalid/far", "1" * 40)})
    assert "upstream is not among the origins" in failure(fetcher(), Source(git=url, commit=commit))
    assert not proxy.seen


def test_tags_and_branches_resolve_to_commits_and_a_typo_gets_a_suggestion(fetcher, repository, git, tmp_path):
    url, tagged = repository("tiny", {"a": "1"})
    git(tmp_path / "remotes/tiny", "tag", "-a", "-m", "release", "v1.0")
    _, newest = repository("tiny", {"a": "2"})
    assert [fetcher().commit(url, ref) for ref in ("v1.0", "main", "HEAD", tagged)] == [tagged, newest, newest, tagged]
    with pytest.raises(FetchError, match=r"did you mean v1\.0"):
        fetcher().commit(url, "1.0")


def test_a_commit_that_is_short_or_absent_is_named(fetcher, repository):
    url, commit = repository("tiny", {"a": "1"})
    assert "all 40 hex digits" in failure(fetcher(), Source(git=url, commit=commit[:8]))
    assert "no such commit" in failure(fetcher(), Source(git=url, commit="1" * 40))


@pytest.mark.parametrize("text", ["--upload-pack=touch {}", "ext::touch {}", "ssh://-oProxyCommand=touch {}/a"])
def test_urls_and_refs_that_look_like_options_run_nothing(fetcher, repository, tmp_path, text):
    text = text.format(tmp_path / "ran")
    url, commit = repository("tiny", {"a": "1"}, {"sub": (text, "1" * 40)})
    run = fetcher(allowed=["upstream"])
    for source in (
        Source(git=text, commit=commit),
        Source(git=url, commit=text),
        Source(git=url, tag=text),
        Source(git=url, commit=commit),
    ):
        failure(run, source)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("limits", [Limits(submodule_depth=1), Limits(submodules=1)])
def test_submodules_past_the_limits_are_refused(fetcher, nested, limits):
    assert "past the limit" in failure(fetcher(limits=limits), nested)


def test_a_git_host_that_does_not_answer_is_given_up_for_downloads_too(fetcher, pin):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dead = f"http://127.0.0.1:{silent.getsockname()[1]}"
        run = fetcher(limits=Limits(connect_seconds=0.1))
        assert "no answer in time" in failure(run, Source(git=f"{dead}/a.git", commit="1" * 40))
    assert "no answer in time" in failure(run, pin(b"a", f"{dead}/a.tar"))
