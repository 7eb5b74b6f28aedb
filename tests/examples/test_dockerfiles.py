"""The Dockerfiles, the workflow, and the ways in which a container differs from a shell."""

import os
import re
import shlex
import shutil
import string
import subprocess
from pathlib import Path

import click
import pytest
import yaml

from buildkit.cli.main import buildkit

ROOT = Path(__file__).parents[2]


def commands_of(text):
    """Return each buildkit command of a Dockerfile or a script, with the defaults of its ARGs filled in."""
    defaults = {name: value.strip('"') for name, value in re.findall(r"^ARG (\w+)=(.*)$", text, re.MULTILINE)}
    found = re.findall(r"(?<=\s)buildkit ([a-z]+ [^\n&>]*)", re.sub(r"#.*|\\\n", "", text))
    return [shlex.split(string.Template(line).substitute(defaults)) for line in found]


def test_every_command_of_the_examples_is_one_that_buildkit_takes(examples):
    texts = [path.read_text() for path in examples.glob("docker/*.Dockerfile")]
    steps = yaml.safe_load((examples / "github/build.yml").read_text())["jobs"]["build"]["steps"]
    commands = [command for text in texts + [f" {step.get('run')}" for step in steps] for command in commands_of(text)]
    assert {name for name, *_ in commands} == {"install", "run", "export", "wheel", "env"}
    for name, *args in commands:
        buildkit.get_command(click.Context(buildkit), name).make_context(name, args)


def test_the_cuda_dockerfile_plans_nccl_for_its_default_arch(project, examples):
    install = commands_of((examples / "docker/cuda.Dockerfile").read_text())[0]
    places = ("--prefix", project.prefix, "--cache-dir", project.cache)
    plan = project.run(*install, *places, "--dry-run", "--json", env={"BUILDKIT_ORIGINS": ""}).json()
    assert {package["name"]: package["archs"] for package in plan["packages"]}["nccl"] == ["9.0"]


MAKEFILE = """
libtiny.so: tiny.c
\t$(CC) -shared -fPIC $< -o $@
install:
\tinstall -D -t $(PREFIX)/lib libtiny.so
"""


def test_an_install_needs_no_home_no_terminal_and_no_locale_and_keeps_a_toolkits_layout(project):
    project.declare("tiny", {"tiny.c": "int tiny(void) { return 1; }", "Makefile": MAKEFILE}, build="make")
    toolkit = project.root / "cuda-12.8"
    (toolkit / "targets/x86_64-linux/lib").mkdir(parents=True)
    (toolkit / "lib64").symlink_to("targets/x86_64-linux/lib")
    (project.root / "cuda").symlink_to("cuda-12.8")
    project.env = {name: value for name, value in project.env.items() if name.startswith(("PATH", "BUILDKIT_"))}

    # As under `docker run --user 4242`, the user has no entry in /etc/passwd either.
    project.write({"site/sitecustomize.py": "import pwd; pwd.getpwuid = lambda uid: {}[uid]"})
    project.env["PYTHONPATH"] = str(project.root / "site")

    result = project.run("install", "tiny", "--prefix", project.root / "cuda").ok()

    assert "\x1b" not in result.stdout + result.stderr
    assert (toolkit / "lib64").is_symlink() and (toolkit / "lib64/libtiny.so").is_file()


@pytest.fixture
def base_folder(tmp_path, need):
    """A Debian that trusts what this machine trusts. BUILDKIT_TEST_BASE names one that is made already."""
    if made := os.environ.get("BUILDKIT_TEST_BASE"):
        return made
    base = tmp_path / "base"
    sources = subprocess.check_output([need("apt-get"), "update", "--print-uris"], text=True)
    mirror = re.search(r"'(\S+/debian)/dists/", sources)[1]
    options = ("--variant=minbase", "--include=ca-certificates")
    subprocess.run([need("debootstrap"), *options, "bookworm", base, mirror], check=True)
    local = "usr/local/share/ca-certificates"
    shutil.copytree(f"/{local}", base / local, dirs_exist_ok=True)
    subprocess.run(["chroot", base, "update-ca-certificates"], check=True)
    return base


@pytest.mark.real
@pytest.mark.skipif(os.geteuid() != 0, reason="buildah and debootstrap need root")
def test_the_cuda_image_is_slim_and_runs_and_a_second_build_compiles_nothing(online, need, base_folder, tmp_path):
    storage = ("--root", tmp_path / "images", "--runroot", tmp_path / "run", "--storage-driver", "vfs")
    mounts = online.cache / "buildah"  # buildah keeps its cache mounts in TMPDIR
    mounts.mkdir(parents=True, exist_ok=True)

    def buildah(*args):
        env = {**os.environ, "TMPDIR": str(mounts), "BUILDAH_ISOLATION": "chroot"}
        done = subprocess.run([need("buildah"), *storage, *args], env=env, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        return done.stdout.strip()

    def build(prefix):
        values = ("BASE=localhost/base", "ARCH=8.0", "KERNELS=SendRecv", f"PREFIX={prefix}")
        flags = [f"--build-arg={value}" for value in values]
        log = buildah("bud", "--pull-never", *flags, "-t", "slim", "-f", ROOT / "examples/docker/cuda.Dockerfile", ROOT)
        container = buildah("from", "--pull-never", "localhost/slim")
        assert buildah("run", container, "nccl-version") == "NCCL 2.29.7"
        compilers = "find / -xdev ( -name nvcc -o -name cicc -o -name ptxas -o -name cc1* ) -type f"
        assert buildah("run", container, *compilers.split()) == ""
        return log

    base = buildah("from", "scratch")
    buildah("add", base, base_folder, "/")
    variables = ("PATH=/usr/local/bin:/usr/sbin:/usr/bin", "PIP_CERT=/etc/ssl/certs/ca-certificates.crt")
    variables += (f"BUILDKIT_ORIGINS={online.env['BUILDKIT_ORIGINS']}",)
    buildah("config", *(f"--env={variable}" for variable in variables), base)
    buildah("commit", "--rm", base, "localhost/base")

    build("/opt/gpu")
    assert re.search(r"nccl +2\.29\.7 +from the cache", build("/usr/local"))
