"""The recipes for CPU code and for UCX, which build from source with the machine's own headers."""

import shutil

import pytest


def test_a_missing_system_tool_is_refused_with_the_packages_that_have_it(project, tmp_path, need):
    (tmp_path / "bin").mkdir()
    for program in ("gcc", "g++", "make"):
        (tmp_path / "bin" / program).symlink_to(need(program))

    result = project.run("install", "openssl", env={"PATH": str(tmp_path / "bin")})

    assert result.exit_code == 2
    assert "perl-core" in result.stderr


def test_cpython_is_built_for_each_prefix_and_its_openssl_once(project, tmp_path):
    def keys(prefix):
        command = ["install", "cpython", "--prefix", tmp_path / prefix, "--dry-run", "--json"]
        result = project.run(*command, env={"BUILDKIT_ORIGINS": "upstream"})
        if "dnf" in result.stderr:
            pytest.skip("the headers that CPython needs are not installed")
        return {package["name"]: package["key"] for package in result.json()["packages"]}

    one, other = keys("one"), keys("other")

    assert one["openssl"] == other["openssl"]
    assert one["cpython"] != other["cpython"]


def test_free_threading_is_refused_for_a_cpython_that_lacks_it(project):
    result = project.run("install", "cpython==3.12.12", "-o", "cpython.free-threaded=true")

    assert result.exit_code == 2 and "3.13 or newer" in result.stderr


@pytest.mark.real
@pytest.mark.parametrize(
    ("package", "command", "expected"),
    [
        ("patchelf==0.18.0", "patchelf --version", "patchelf 0.18.0"),
        ("libpng==1.6.39", "pkg-config --modversion libpng", "1.6.39"),
        ("libdrm==2.4.124", "pkg-config --modversion libdrm_amdgpu", "2.4.124"),
        ("openssl==3.5.7", "openssl list -provider legacy -providers", "version: 3.5.7"),
    ],
)
def test_a_real_release_builds_and_answers(online, package, command, expected):
    online.run("install", package).ok()

    assert expected in online.run("run", "--", *command.split()).ok().stdout


@pytest.mark.real
def test_real_ucx_is_built_with_its_cuda_transport(online):
    online.run("install", "ucx==1.13.1", "--cuda", "12.8", "--arch", "9.0").ok()

    settings = online.run("run", "--", "ucx_info", "-b").ok().stdout

    assert any("uct_MODULES" in line and ":cuda" in line for line in settings.splitlines())


@pytest.mark.real
def test_real_cpython_uses_our_openssl_and_running_it_changes_no_file(online):
    pip_of_an_older_install = online.prefix / "lib/python3.13/site-packages/pip-1.0.dist-info/METADATA"
    pip_of_an_older_install.parent.mkdir(parents=True)
    pip_of_an_older_install.write_text("Metadata-Version: 2.1\nName: pip\nVersion: 1.0\n")
    online.run("install", "cpython==3.13.5").ok()
    script = "import ssl, sysconfig, pip; print(ssl.OPENSSL_VERSION); print(sysconfig.get_config_var('CC'))"

    openssl, compiler = online.run("run", "--", "python3", "-c", script).ok().stdout.splitlines()

    assert openssl.startswith("OpenSSL 3.5.7")
    assert shutil.which(compiler.split()[0]) and str(online.cache) not in compiler
    assert pip_of_an_older_install.exists()
    online.run("verify").ok()
