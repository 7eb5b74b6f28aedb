"""No secret, under whatever name, reaches a log, a receipt or an artifact, nor does a digest that betrays it."""

import hashlib

import pytest
from test_keys import inputs_of, key

from buildkit.resolve.variables import is_secret

SECRET = "Winter2026"


def passing(name, value=SECRET):
    return {"BUILDKIT_PASS_ENV": name, name: value}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DEPLOY", SECRET),
        ("GITHUB_PAT", f"it's {SECRET}"),
        ("INDEX", f"https://me:{SECRET}@example.com/simple"),
        ("CFLAGS", f"-O2 -DAPI_KEY={SECRET}"),
    ],
)
def test_a_secret_is_masked_and_its_digest_is_salted(project, name, value):
    makefile = f'all:\n\techo "$${name}"; echo {SECRET[:3]}"{SECRET[3:]}" | grep -F "$${name}"; true\n'
    project.declare("app", {"Makefile": f"{makefile}install:\n\ttouch $(PREFIX)/app\n"}, build="make")

    result = project.run("install", "app", "-v", env=passing(name, value)).ok()

    assert "***" in result.stderr and SECRET not in result.stderr
    assert SECRET not in next(project.cache.glob("logs/*")).read_text()
    assert hashlib.sha256(value.encode()).hexdigest()[:32] not in inputs_of(project, "app")[f"env.{name}"]


def test_a_secret_shapes_the_key_and_machines_share_it_only_by_a_salt(project, library, tmp_path):
    library("tiny")
    here, there = ({"XDG_STATE_HOME": str(tmp_path / name)} for name in ("here", "there"))
    first = key(project, "tiny", **passing("DEPLOY"), **here)
    assert key(project, "tiny", **passing("DEPLOY"), **here) == first
    assert key(project, "tiny", **passing("DEPLOY", "Summer2027"), **here) != first
    assert key(project, "tiny", **passing("DEPLOY"), **there) != first
    assert (tmp_path / "here/buildkit/key-salt").stat().st_mode & 0o077 == 0
    for shared in (passing("DEPLOY") | {"BUILDKIT_KEY_SALT": "the team's"}, passing("CFLAGS", "-O3")):
        assert key(project, "tiny", **shared, **here) == key(project, "tiny", **shared, **there)


@pytest.mark.parametrize(
    "recording",
    [
        "env > info",
        "env | gzip > info",
        "env > e; python3 -m zipfile -c info e",
        'ln -s "$$DEPLOY" info',
    ],
)
def test_a_result_that_holds_a_secret_is_not_stored(project, recording):
    project.declare("app", {"Makefile": f"all:\n\t{recording}\ninstall:\n\tcp -P info $(PREFIX)\n"}, build="make")

    result = project.run("install", "app", env=passing("DEPLOY"))

    assert result.exit_code == 1 and "info holds the value of DEPLOY" in result.stderr
    assert not (project.cache / "store/app").exists()
    assert (project.cache / "build/app").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [("CFLAGS", "anything"), ("EXTRA", "-O2 -g"), ("SITE", "/opt/site/1.0"), ("FAST", "1"), ("LIST", "8.0;9.0")],
)
def test_a_plain_build_setting_is_no_secret(name, value):
    assert not is_secret(name, value, passed=True)
