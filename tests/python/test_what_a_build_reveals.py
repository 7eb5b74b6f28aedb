"""A backend's further requirements and the user's packages that a build imports are conditions of its wheel."""

import json
import os
import re
import shutil
import zipfile

import pytest

from tests.support.wheels import compile_library, extension_source, make_wheel, write_files

BACKEND = """
import zipfile
METADATA = "Metadata-Version: 2.1\\nName: ops\\nVersion: 1\\n" + "".join(f"Requires-Dist: {{n}}\\n" for n in {runs!r})
def get_requires_for_build_wheel(config_settings=None):
    return {asks!r}
def build_wheel(folder, config_settings=None, metadata_directory=None):
    found = {{}}
    exec({code!r}, globals(), found)
    with zipfile.ZipFile(f"{{folder}}/ops-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("ops.py", f"saw = {{found['saw']!r}}")
        wheel.writestr("ops-1.dist-info/METADATA", METADATA)
        wheel.writestr("ops-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("ops-1.dist-info/RECORD", "ops.py,,\\n")
    return "ops-1-py3-none-any.whl"
"""
USES_GEN = "import gen; saw = gen.V"


class Ops:
    """The project ./ops, whose wheel holds what its build saw, and a folder that is the only index."""

    def __init__(self, project, venv):
        self.project, self.venv, self.index = project, venv, project.root / "index"
        project.run("install", "python-tools", "--prefix", project.root / "tools").ok()
        own = project.root.parent / "own-cache"
        shutil.copytree(project.cache / "store/python-tools", own / "store/python-tools")
        self.downloads = project.cache / "downloads"
        project.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.index), "BUILDKIT_CACHE_DIR": str(own)}
        project.configure(packages=["./ops"], python=str(venv.python), launcher="none")

    def write(self, code, *, declares=(), asks=(), runs=(), more=""):
        pyproject = (
            f'[build-system]\nrequires = {json.dumps(declares)}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        )
        backend = BACKEND.format(code=code, asks=list(asks), runs=list(runs))
        self.project.write({"ops/pyproject.toml": pyproject + more, "ops/backend.py": backend})

    def publish(self, version, **facts):
        make_wheel(self.index, {"gen.py": f"V = {version!r}"}, name="gen", version=version, **facts)

    def give_user(self, name, version, code=""):
        for old in self.venv.site.glob(f"{name}-*.dist-info"):
            shutil.rmtree(old)
        self.venv.add(name, version, {f"{name}.py": f"V = {version!r}\n{code}"})

    def build(self, *flags):
        self.project.run("wheel", "--out", "dist", *flags).ok()
        return zipfile.ZipFile(self.project.root / "dist/ops-1-py3-none-any.whl").read("ops.py").decode()[7:-1]

    @property
    def is_cached(self):
        return self.project.run("install", "--dry-run", "--json").actions["ops"] != "build"


@pytest.fixture
def ops(online, venv):
    return Ops(online, venv)


def test_what_a_backend_asks_for_is_installed_then_locked_and_fetched(ops, tmp_path):
    make_wheel(ops.index, {"inner.py": ""}, name="inner")
    ops.publish("1.0", requires=["inner"])
    ops.write(f"import inner; {USES_GEN}", asks=["gen>=1", "setuptools", "torch", "absent; os_name == 'nt'"])
    ops.project.run("lock").ok()
    assert "asks for gen>=1, which the lock lacks" in ops.project.run("install", "--locked").stderr

    ops.project.run("lock").ok()
    ops.publish("2.0", requires=["inner"])
    elsewhere = ("--cache-dir", tmp_path / "elsewhere")
    ops.project.run("lock", *elsewhere).ok()
    shutil.copytree(ops.downloads, tmp_path / "elsewhere/downloads", copy_function=os.link, dirs_exist_ok=True)
    ops.project.run("fetch", "--locked", "--out", "sources", *elsewhere).ok()
    assert ops.build("--locked", "--offline", "--sources", "sources", "--cache-dir", tmp_path / "empty") == "1.0"

    assert ops.build() == "1.0" and ops.is_cached
    ops.project.run("lock", "--update").ok()
    assert ops.build() == "2.0"


def test_a_lock_takes_in_what_a_build_on_a_remote_has_revealed(ops, tmp_path):
    ops.publish("1.0")
    ops.write(USES_GEN, asks=["gen"])
    ops.project.env["BUILDKIT_REMOTES"] = str(tmp_path / "remote")
    (tmp_path / "remote").mkdir()
    ops.build("--push")

    ops.project.run("lock", "--cache-dir", tmp_path / "elsewhere").ok()

    assert "pypi:gen/gen-1.0-py3-none-any.whl" in (ops.project.root / "buildkit.lock").read_text()
    assert ops.build("--locked", "--no-build", "--cache-dir", tmp_path / "elsewhere") == "1.0"


def test_installing_a_build_requirement_does_not_tie_the_wheel_to_the_machines_rust(ops):
    ops.project.write({"bin/rustc": "#!/bin/sh\necho rustc 1.0.0\n"})
    ops.project.env["PATH"] = f"{ops.project.root / 'bin'}:{os.environ['PATH']}"
    ops.publish("1.0")
    ops.write(USES_GEN, declares=["gen"])
    ops.project.run("install").ok()
    ops.project.write({"bin/rustc": "#!/bin/sh\necho rustc 2.0.0\n"})
    assert ops.project.run("install", "--json").actions["ops"] == "keep"


def test_a_backend_cannot_name_a_url(ops):
    ops.write(USES_GEN, asks=["gen @ file:///gen-1-py3-none-any.whl"])
    assert "name it in `build-requires`" in ops.project.run("install").stderr


@pytest.mark.parametrize("known", ["before the build", "after the build"])
def test_what_a_wheel_needs_to_build_and_to_run_is_the_users_version(ops, known):
    static = '[project]\nname = "ops"\nversion = "1"\ndependencies = ["gen"]\n' if known == "before the build" else ""
    ops.publish("2.0")
    ops.write(USES_GEN, declares=["gen>=1"], runs=["gen"], more=static)
    assert ops.build() == "2.0"
    for version in ("2.0", "0.5"):  # the same one, and one that the build does not allow
        ops.give_user("gen", version)
        assert ops.is_cached

    ops.give_user("gen", "1.5")

    assert ops.build() == "1.5" and ops.is_cached


def test_what_only_the_build_needs_is_not_the_users(ops):
    ops.publish("2.0")
    ops.give_user("gen", "1.5")
    ops.write(USES_GEN, declares=["gen>=1"])
    assert ops.build() == "2.0"
    ops.give_user("gen", "1.6")
    assert ops.is_cached


IMPORTS = """
import importlib.util, subprocess, sys
import big, gen, loose
subprocess.run([sys.executable, "-c", "import in_a_child"], check=True)
saw = f"{sys.customized} {bool(importlib.util.find_spec('optional'))} {bool(importlib.util.find_spec('ops'))}"
"""


def test_only_what_the_project_itself_imports_or_looks_for_is_a_condition(ops, tmp_path):
    extension = extension_source("big_c", answer='!PyImport_ImportModule("indirect")')
    compile_library(ops.venv.site / "big_c.so", extension)
    ops.give_user(
        "big", "1", "import big_c, gen, indirect, importlib.util\nimportlib.util.find_spec('indirect_and_absent')"
    )
    for name in ("gen", "indirect", "in_a_child"):
        ops.give_user(name, "1")
    write_files(tmp_path / "checkout", {"loose/__init__.py": "", "loose/data.h": "1"})
    write_files(ops.venv.site, {"loose.pth": str(tmp_path / "checkout")})
    write_files(tmp_path / "module", {"sitecustomize.py": "import sys; sys.customized = 'chained'"})
    ops.project.env["PYTHONPATH"] = str(tmp_path / "module")
    ops.write(IMPORTS)
    ops.project.run("install").ok()
    assert ops.venv.run("import ops; print(ops.saw)").stdout == "chained False False\n"

    ops.give_user("indirect", "2"), ops.give_user("indirect_and_absent", "1")
    assert ops.project.run("install", "--json").actions == {"ops": "keep"}

    for name in ("gen", "in_a_child", "optional"):
        ops.give_user(name, "2")
    (tmp_path / "checkout/loose/data.h").write_text("2")
    said = ops.project.run("install", "--dry-run").ok().stdout
    assert re.findall(r"condition\.import\.(\w+)", said) == ["gen", "in_a_child", "loose", "optional"]
    assert "import.optional: absent -> optional 2" in said


def test_an_old_setup_script_gets_what_it_just_imports_and_what_it_computes(ops):
    make_wheel(ops.index, {"numpy.py": ""}, name="numpy")
    ops.publish("1.0")
    setup = "import numpy, setuptools, sys\n'bdist_wheel' in sys.argv and __import__('gen')\n"
    setup += "setuptools.setup(name='ops', version='1', py_modules=['ops'], setup_requires=['gen'.lower()])"
    ops.project.write({"ops/setup.py": setup, "ops/ops.py": "saw = 'it'"})
    assert ops.build() == "it"
