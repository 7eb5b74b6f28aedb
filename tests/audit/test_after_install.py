"""What works in the build tree and would break in a prefix: symbols, links and paths."""

import sys
import sysconfig

import pytest

from buildkit import Recipe
from buildkit.model.target import Python

CALLS_LOST = "int lost(void); int tiny(void) { return lost(); }"
DEFINES_LOST = "int lost(void) { return 7; }"


@pytest.mark.parametrize("role", ["", "cuda-part", "host-compiler"])
@pytest.mark.parametrize("path", ["lib/libtiny.so", "lib/tiny/plugin"])
def test_an_undefined_symbol_fails_in_a_library_that_no_recipe_names(bench, path, role):
    bench.link(path, CALLS_LOST + "int puts(const char *); void say(void) { puts(0); }")
    recipe = Recipe()
    recipe.role = role

    assert f"{path} would not load: nothing defines lost" in bench.failure(recipe=recipe, compiler=None)


def test_an_undefined_symbol_fails_in_a_library_that_needs_no_other(bench):
    bench.link("lib/libtiny.so", CALLS_LOST, "-nostdlib")

    assert "nothing defines lost" in bench.failure()


def test_a_program_fails_if_the_installed_library_lacks_what_it_was_linked_against(bench):
    bench.link("bin/tool", "int lost(void); int main() { return lost(); }", bench.link("lib/libtiny.so", DEFINES_LOST))
    bench.link("lib/libtiny.so")
    bench.link("lib/libunrelated.so", DEFINES_LOST)

    assert "bin/tool would not load: nothing defines lost" in bench.failure()


def test_a_plugin_may_take_symbols_from_its_program_but_a_public_library_is_unproven(bench):
    bench.link("bin/tool", DEFINES_LOST + "int main() { return 0; }", "-rdynamic")
    bench.link("lib/tiny/plugin.so", CALLS_LOST)
    assert bench.prove().unproven == []

    bench.link("lib/libtiny.so", CALLS_LOST)

    assert "lib/libtiny.so loads alone" in bench.prove().unproven[0]


def test_a_recipe_may_name_the_symbols_that_another_program_supplies(bench):
    bench.link("lib/libtiny.so", CALLS_LOST)

    assert "must define lost" in bench.prove(provides={"libraries": ["tiny"], "needs": ["lo*"]}).unproven[0]


def test_an_absent_driver_excuses_only_its_own_symbols(bench):
    driver = bench.link(bench.root / "libcuda.so.1", "int cuInit(int flags) { return 0; }")
    calls_driver = "int cuInit(int); int start(void) { return cuInit(0); }"
    bench.link("lib/libtiny.so", calls_driver, driver)
    assert bench.prove().unproven == []

    bench.link("lib/libtiny.so", calls_driver + CALLS_LOST, driver)

    assert "nothing defines lost" in bench.failure()


@pytest.mark.parametrize(("symbol", "passes"), [("PyErr_Occurred", True), ("PyErr_Lost", False), ("lost", False)])
def test_an_extension_may_leave_only_what_its_python_defines(bench, symbol, passes):
    recipe = bench.wheel({"tiny/_C.so": bench.link(bench.root / "_C.so", CALLS_LOST.replace("lost", symbol))})
    spec = {"python": Python(sys.executable, sysconfig.get_python_version(), "abi")}

    if passes:
        assert bench.prove(recipe=recipe, spec=spec).unproven == []
    else:
        assert f"tiny/_C.so would not load: nothing defines {symbol}" in bench.failure(recipe=recipe, spec=spec)


def test_a_static_library_without_a_shared_twin_is_unproven(bench, tool):
    bench.link("lib/libtiny.so")
    for name in ("libtiny.a", "libother.a"):
        tool("ar", "qcs", bench.stage / "lib" / name)

    assert bench.prove().unproven == ["that every symbol of lib/libother.a resolves: it is static"]


@pytest.mark.parametrize(
    "target",
    ["{tree}/build/real", "../../build/real", "../../stage/share/real", "{tree}/deps/share/tool", "gone", "link"],
)
def test_a_link_that_will_dangle_fails(bench, target):
    for path in (bench.tree / "build/real", bench.tree / "deps/share/tool", "share/real"):
        bench.write(path, "")
    (bench.stage / "share/link").symlink_to(target.format(tree=bench.tree))

    assert "share/link would dangle" in bench.failure()


def test_links_within_the_prefix_pass_and_one_out_of_it_is_unproven(bench):
    bench.write(bench.deps / "share/theirs", "")
    ours = bench.write("share/ours", "")
    targets = [ours, "theirs", bench.tree / "deps/share/theirs", "../share", "3/ours", bench.root / "prefix/share/ours"]
    for name, target in enumerate(targets):
        (bench.stage / f"share/{name}").symlink_to(target)
    assert bench.prove(prefix=bench.root / "prefix").unproven == []

    (bench.stage / "share/shell").symlink_to("/bin/sh")

    assert "share/shell (/bin/sh)" in bench.prove(prefix=bench.root / "prefix").unproven[0]


def test_a_thin_archive_fails(bench, tool):
    tool("ar", "qcT", bench.stage / "libtiny.a", bench.link(bench.tree / "build/tiny.o"))

    assert "thin archive" in bench.failure()


def test_paths_that_relocation_leaves_are_named_and_the_stages_first(bench):
    bench.link("lib/libtiny.so", f'const char *data = "{bench.stage}/share/data.txt";')
    bench.write("bin/config", f"echo {bench.stage}/lib {bench.tree}/src/include {bench.tree}/deps/lib")
    bench.write("share/tiny.pc", f"prefix={bench.stage}\nother={bench.tree}-not-ours")

    assert bench.prove().unproven == [
        f"that lib/libtiny.so works without the build tree: it names {bench.stage}/share/data.txt",
        f"that bin/config works without the build tree: it names {bench.tree}/src/include",
    ]


def test_nothing_is_relocated_in_a_wheel(bench):
    recipe = bench.wheel({"tiny/paths.py": bench.write(bench.root / "paths.py", f"LIB = '{bench.tree}/deps/lib'")})

    assert "tiny/paths.py works without the build tree" in bench.prove(recipe=recipe).unproven[0]


def test_debug_information_run_paths_and_file_macros_leave_nothing_unproven(bench):
    source = bench.write(bench.tree / "src/where.c", "const char *where = __FILE__;")
    bench.link("lib/libtiny.so", "", "-g", source, f"-Wl,-rpath,{bench.tree}/build")

    proof = bench.prove()

    assert proof.unproven == []
    assert "__FILE__" in proof.notes[0]
