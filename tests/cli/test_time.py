"""A plan says what a run will cost, and a run says why it builds and where its time went."""

import json
import re
import time
from itertools import pairwise

import pytest

from buildkit.cli.trace import Trace
from buildkit.engine import estimates, planning
from buildkit.model.plan import Request


def test_a_plan_estimates_from_the_last_build_and_a_run_gives_its_reason(project, library):
    library("base")
    assert "on disk" not in project.run("install", "base", "--dry-run").ok().stdout
    (first,) = project.run("install", "base", "--json").json()["packages"]
    assert first["reason"] == "no cache or remote has a build of it" and first["seconds"] > 0

    library("base", value=2)
    plan = project.run("install", "base", "--dry-run").ok().stdout
    assert "compile  base 1.0" in plan
    assert 0 <= int(re.search(r"KiB on disk, about (\d+) s", plan)[1]) - first["seconds"] < 1.1
    assert (
        "base 1.0 must be built: it differs from the installed one in source" in project.run("install", "base").stderr
    )
    assert "reason" not in project.run("install", "base", "--json").json()["packages"][0]


def test_an_estimate_counts_on_the_compile_cache_for_a_patch_and_for_archs_that_were_built(session_for, tmp_path):
    def nccl(archs, **flags):
        session = session_for(cuda="12.8", arch=archs, jobs=1, **flags)
        return session, planning.plan(session, Request(specs=["nccl"])).installed[-1]

    def seconds(archs, **flags):
        found = estimates.estimate(*nccl(archs, **flags))
        return pytest.approx((found.seconds, found.cold_seconds))

    estimates.record(*nccl("8.0"), seconds=1010, disk_bytes=1, calls=[(10, True)] * 75 + [(10, False)] * 25)
    assert seconds("8.0") == (1010, 1010)  # the compile cache is empty
    (tmp_path / "cache/sccache/a/b").mkdir(parents=True)
    (tmp_path / "cache/sccache/a/b/object").touch()
    assert seconds("8.0") == (10 + 100 * 0.05 + 10 + 0.12 * 1000, 1010)  # every file is preprocessed
    (tmp_path / "cache/objects").mkdir()
    (tmp_path / "cache/objects" / ("0" * 64)).touch()
    assert seconds("8.0") == (10 + 100 * 0.05 + 10 + 0.12 * 250, 1010)
    (tmp_path / "cache/ccache/a/b").mkdir(parents=True)
    (tmp_path / "cache/ccache/a/b/object").touch()
    assert seconds("8.0", launcher="none") == (1010, 1010)
    assert seconds("8.0", launcher="ccache") == (1010, 1010)  # it was not the cache of that build
    assert seconds("8.0;9.0") == (1010, 1810)

    estimates.record(*nccl("8.0;9.0"), seconds=1200, disk_bytes=1, calls=[(12, True)] * 100)
    assert seconds("9.0") == (210, 1010)


def test_a_plan_adds_up_the_downloads_that_the_pins_know(project):
    project.env["BUILDKIT_ORIGINS"] = "pypi,conda-forge"  # a dry run asks them nothing
    plan = project.run("install", "cudnn", "--cuda", "12.8", "--arch", "9.0", "--dry-run").ok().stdout
    assert "unpack   cudnn" in plan and re.search(r"In all: [\d.]+ [MG]iB to download", plan)


def test_a_trace_has_each_phase_and_says_why_a_call_missed_the_cache(project):
    files = {"a.c": '#include "a.h"\n', "b.c": "int b;\n"}
    files["Makefile"] = "all: a.o b.o\n%.o: %.c\n\tsleep 0.1; $(CC) -c $< -o $@\ninstall:\n\tcp a.o b.o $(PREFIX)\n"
    for number in range(2):
        project.declare("two", {**files, "a.h": f"int a{number};\n"}, build="make")
        project.run("install", "two", "--trace", "trace.json").ok()
    events = json.loads((project.root / "trace.json").read_text())["traceEvents"]
    facts = {event["name"]: event["args"] for event in events if event["ph"] == "X"}
    assert {"planning", "building two 1.0", "proving two 1.0", "installing into the prefix"} <= facts.keys()
    assert (facts["a.c"]["cache"], facts["a.c"]["why"], facts["b.c"]["cache"]) == ("miss", "a.h has changed", "hit")
    assert project.run("install", "two", "--trace", "absent/trace.json").exit_code == 2


def test_no_span_of_a_trace_overlaps_the_next_in_its_thread(tmp_path):
    trace, now = Trace(tmp_path / "trace.json"), time.monotonic()
    for started, ended in pairwise(now + 0.00010037 * number for number in range(50)):
        trace.add("package", "phase", started, ended, {})
    trace.write()
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert {span["tid"] for span in spans} == {1}
    assert all(one["ts"] + one["dur"] == following["ts"] for one, following in pairwise(spans))
