import re
import subprocess
import sys

import pytest


def test_a_new_plugin_passes_its_own_test_and_installs_with_pip_and_so_does_its_recipe(project, pip_install):
    assert "pip install" in project.run("new", "My_Lib").ok().stdout
    folder = project.root / "my-lib"

    installed = pip_install(folder)
    assert installed.returncode == 0, installed.stdout
    tested = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=folder, env=project.env, capture_output=True, text=True
    )
    assert "1 passed" in tested.stdout, tested.stdout

    folder.rename(project.root / "gone")
    assert project.run("install", "my-lib", "--json").actions == {"my-lib": "build"}
    assert {"lib/libmy_lib.so", "include/my_lib.h"} <= set(project.prefix_contents())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("../up", "cannot name a recipe"),
        ("3d", "cannot name a recipe"),
        ("a$(b)", "cannot name a recipe"),
        ("", "cannot name a recipe"),
        ("nccl", "[package.nccl]"),
        ("taken", "exists already"),
    ],
)
def test_new_refuses_a_name_that_cannot_work_and_writes_nothing(project, name, words):
    project.write({"taken/mine": "mine"})
    before = sorted(project.root.parent.rglob("*"))
    result = project.run("new", name)
    assert (result.exit_code, sorted(project.root.parent.rglob("*"))) == (2, before)
    assert words in result.stderr


def test_a_third_partys_recipe_is_built_on_nccl_for_the_arch_asked_for(
    project, need, copy_example, pip_install, stand_in_for_nccl
):
    need("nvcc")
    installed = pip_install(copy_example("plugin"))
    assert installed.returncode == 0, installed.stdout

    result = project.run("install", "globalnorm", "--arch", "9.0", "-o", "globalnorm.fast-math=true", "--json")

    assert result.actions == {"nccl": "build", "globalnorm": "build"}
    assert project.run("inspect", project.prefix / "lib/libglobalnorm.so", "--json").json()["archs"] == ["9.0"]


def test_the_guides_origin_works_as_printed(project, examples):
    guide = (examples.parent / "docs/plugins.md").read_text()
    (code,) = [block for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL) if "buildkit_origins" in block]
    project.add_plugin("vault", {"__init__.py": code})
    project.declare("tiny", {"tiny.txt": "from the vault"}, build="copy", url="vault:tiny-1.0.tar.gz")
    project.env["BUILDKIT_ORIGINS"] = "vault"

    assert "set VAULT_URL" in project.run("install", "tiny").stderr
    project.run("install", "tiny", env={"VAULT_URL": project.root.as_uri()}).ok()
    assert project.prefix_contents() == {"tiny.txt": b"from the vault"}
