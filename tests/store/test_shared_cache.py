"""Many runs, and many users, on one cache."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from buildkit.testing import Project, Result

LIBRARY = {
    "tiny.c": "int tiny(void) { return 1; }",
    "Makefile": "all:\n\t$(CC) -c -fPIC tiny.c\n\t$(CC) -shared -o libtiny.so tiny.o\n"
    "\ninstall:\n\tinstall -D libtiny.so $(PREFIX)/lib/libtiny.so",
}


def declare_gated(project, name="app", **keys):
    """Declare a build that notes its start, then waits for the file `gate`. Return the file of starts."""
    starts, gate = project.top / "starts", project.top / "gate"
    makefile = (
        f"all:\n\techo started >> {starts}\n\tfor i in $$(seq 1200); do test -e {gate} && exit; sleep 0.1; done\n"
        f"install:\n\tinstall -D Makefile $(PREFIX)/share/{name}\n"
    )
    project.declare(name, {"Makefile": makefile}, build="make", **keys)
    starts.touch()
    return starts


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


@pytest.mark.parametrize("fault", [None, "no flock"])
def test_of_16_runs_one_builds_and_when_it_and_three_more_are_killed_the_rest_succeed(quick, fault):
    starts = declare_gated(quick)
    prefixes = [quick.prefix] * 8 + [quick.top / f"prefix-{number}" for number in range(8)]
    runs = {quick.start("install", "app", "--json", "--prefix", prefix, fault=fault): prefix for prefix in prefixes}

    def awaited():
        named = [re.search(r"waiting for process (\d+) .* the build of app", run.read("err")) for run in runs]
        return [int(match[1]) for match in named if match]

    wait_for(lambda: len(awaited()) == 15 and starts.read_text())
    (builder,) = (run for run in runs if run.pid in awaited())
    assert starts.read_text().count("started") == 1
    others = [run for run in runs if run is not builder]
    for run in (others[0], others[5], others[-1], builder):
        os.kill(run.pid, signal.SIGKILL)
        assert run.wait().exit_code == -signal.SIGKILL
        del runs[run]
    wait_for(lambda: starts.read_text().count("started") == 2)
    (quick.top / "gate").touch()

    actions = [run.wait().actions["app"] for run in runs]
    assert actions.count("build") == 1
    assert starts.read_text().count("started") == 2
    for prefix in set(runs.values()):
        assert "all as installed" in quick.run("verify", "--prefix", prefix, fault=fault).ok().stdout


@pytest.mark.parametrize("fault", [None, "no flock"])
def test_16_runs_change_one_prefix_at_once_and_no_change_is_lost(quick, fault):
    names = [f"app{number}" for number in range(16)]
    for name in names:
        quick.declare(name, {f"share/all/{name}": name}, build="copy")
    quick.run("install", *names, "--prefix", quick.top / "warm").ok()
    quick.run("install", *names[:8]).ok()

    commands = [*(("uninstall", name) for name in names[:8]), *(("install", name) for name in names[8:])]
    # With flock, four die as they change a journal's state, and leave the recovery to whichever run comes next.
    deaths = {} if fault else {0: 4, 1: 5, 8: 5, 9: 6}
    runs = [
        quick.start(*command, fault="kill", at=deaths[n], under=f"{quick.prefix}/.buildkit/journal")
        if n in deaths
        else quick.start(*command, fault=fault)
        for n, command in enumerate(commands)
    ]
    results = [run.wait() for run in runs]
    assert [result.exit_code for result in results] == [-9 if n in deaths else 0 for n in range(16)], results

    quick.run("verify").ok()
    listed = {package["name"] for package in quick.run("list", "--json").json()["packages"]}
    assert listed - {names[n] for n in deaths} == {names[n] for n in range(8, 16) if n not in deaths}
    assert quick.prefix_contents() == {f"share/all/{name}": name.encode() for name in listed}


def test_pruning_everything_beside_a_build_takes_only_what_it_does_not_need(quick):
    quick.declare("unused", {"share/unused": "1"}, build="copy")
    quick.declare("base", {"share/base": "1"}, build="copy")
    starts = declare_gated(quick, requires=["base"])
    quick.run("install", "unused", "base", "--prefix", quick.top / "other").ok()
    build = quick.start("install", "app", "--json")
    wait_for(starts.read_text)

    pruned = quick.run("cache", "prune", "--all").ok()
    (quick.top / "gate").touch()
    assert "Removed 1 item " in pruned.stdout
    assert "a run in progress" in pruned.stderr
    assert build.wait().actions == {"base": "cache", "app": "build"}

    quick.run("cache", "prune", "--all").ok()
    assert quick.run("cache", "--json").json()["bytes"] == 0
    assert [path for path in quick.cache.rglob("*") if not path.is_dir()] == []
    quick.run("verify").ok()


def run_as(start, project, *args):
    done = subprocess.run([*start, *project.command, *args], cwd=project.root, env=project.env, capture_output=True)
    return Result(done.returncode, done.stdout.decode(), done.stderr.decode())


def test_a_read_only_cache_installs_what_it_has_and_says_what_it_lacks(quick, unshare):
    quick.declare("app", {"share/app": "1"}, build="copy")
    quick.declare("other", {"share/other": "1"}, build="copy")
    quick.run("install", "app", "--prefix", quick.top / "warm").ok()
    script = 'mount --bind -o ro "$BUILDKIT_CACHE_DIR" "$BUILDKIT_CACHE_DIR" && exec "$@"'
    read_only = [*unshare("-rm"), "sh", "-c", script, "sh"]

    assert run_as(read_only, quick, "install", "app", "--json").actions == {"app": "cache"}
    lacking = run_as(read_only, quick, "install", "other")
    assert lacking.exit_code == 2
    assert "read-only" in lacking.stderr and "--cache-dir" in lacking.stderr
    assert "you may not remove them" in run_as(read_only, quick, "cache", "prune", "--all").ok().stderr
    quick.env["BUILDKIT_BUILD_DIR"] = str(quick.cache / "build")
    no_tree = run_as(read_only, quick, "install", "other", "--cache-dir", quick.top / "own")
    assert "name a folder that you can write to: BUILDKIT_BUILD_DIR" in no_tree.stderr


def test_a_folder_that_may_not_be_written_stops_an_upgrade_and_changes_nothing(quick, unshare):
    plain_user = unshare("-U")  # in a namespace without a mapping, root has no more rights than any owner
    quick.declare("app", {"include/app.h": "old", "share/app/notes": "old"}, build="copy")
    quick.run("install", "app").ok()
    before = quick.prefix_contents()
    quick.declare("app", {"include/app.h": "new"}, build="copy", version="2.0")
    quick.run("install", "app", "--prefix", quick.top / "warm").ok()
    (quick.prefix / "share/app").chmod(0o555)

    result = run_as(plain_user, quick, "install", "app")
    assert result.exit_code == 1
    assert "Permission denied" in result.stderr and "share/app" in result.stderr
    assert quick.prefix_contents() == before
    (quick.prefix / ".buildkit").chmod(0o555)
    assert run_as(plain_user, quick, "install", "app").exit_code == 2
    run_as(plain_user, quick, "verify").ok()


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root, to act as two users")
def test_a_group_shares_a_cache_and_a_prefix_whatever_its_members_umask():
    # Python itself may lie in root's home, so the users may read anything. They may write only as their group allows.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    strict = ["sh", "-c", 'umask 077 && exec "$@"', "sh"]
    first, second = (
        ["setpriv", f"--reuid={n}", f"--regid={n}", "--groups=60000", *reading, *strict] for n in (60001, 60002)
    )
    if subprocess.run([*first, "true"]).returncode:
        pytest.skip("this machine does not let root act as other users")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        project = Project(Path(folder))
        project.env["PYTHONDONTWRITEBYTECODE"] = "1"
        for shared in (project.cache, project.prefix):
            shared.mkdir()
            os.chown(shared, 0, 60000)
            shared.chmod(0o2770)
        project.declare("tiny", LIBRARY, build="make")
        run_as(first, project, "install", "tiny").ok()

        run_as(second, project, "uninstall", "tiny").ok()
        assert run_as(second, project, "install", "tiny", "--json").actions == {"tiny": "cache"}
        project.declare("tiny", {**LIBRARY, "NEWS": "2"}, build="make", version="2.0")
        upgraded = run_as(second, project, "install", "tiny").ok()
        assert "warning" not in upgraded.stderr
        closed = [path for path in project.cache.rglob("*") if not path.stat().st_mode & 0o040]
        assert [path for path in closed if "/sccache" not in str(path)] == []  # each user has a compile cache
        assert "Kept" not in run_as(first, project, "cache", "prune", "--all").ok().stderr
        assert [path for path in project.cache.rglob("*") if not path.is_dir()] == []


def test_a_prefix_and_a_cache_from_a_lower_image_layer_can_be_changed(quick, unshare):
    quick.declare("app", {"include/app.h": "old", "share/app/notes": "old"}, build="copy")
    quick.run("install", "app").ok()
    quick.declare("app", {"include/app.h": "new"}, build="copy", version="2.0")
    script = """
        for lower in "$BUILDKIT_PREFIX" "$BUILDKIT_CACHE_DIR"; do
            mkdir "$lower.upper" "$lower.work"
            layers="userxattr,lowerdir=$lower,upperdir=$lower.upper,workdir=$lower.work"
            mount -t overlay -o "$layers" none "$lower" || exit 77
        done
        { "$@" install app; "$@" cache prune --all; "$@" verify; } >&2
        find "$BUILDKIT_CACHE_DIR" -type f; ls "$BUILDKIT_PREFIX"; cat "$BUILDKIT_PREFIX/include/app.h"
    """
    result = run_as([*unshare("-rm"), "sh", "-ec", script, "sh"], quick)
    if result.exit_code == 77:
        pytest.skip("this machine cannot mount an overlay here")
    assert result.ok().stdout == "include\nnew"
