"""A report never takes a part for the whole: some tests for all, or the kernel for the workload."""

import errno
import json
import os
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from klab.analysis.bisection import Bisection, most_slowed
from klab.analysis.compare import Comparison, Difference, Verdict
from klab.analysis.explain import Setting, cues
from klab.analysis.reports.bisection import bisection_page
from klab.analysis.results import read_results
from klab.core.outputs import OutputFile
from klab.guest.sample import EMULATED, Sample
from klab.guest.subject import Subject
from klab.kernel.built import Kernel
from klab.pages.text import write_text

SAME, LESS, MORE = [800, 800, 800], [720, 720, 720], [1600, 1600, 1600]
FORMATS = ["text", "markdown", "html", "json"]


@pytest.mark.parametrize("output_format", FORMATS[:3])
def test_missing_tests_are_named_and_there_is_no_all_clear(klab, saved, output_format):
    a, b = saved("a", {"poll": SAME, "fork": SAME, "send": SAME}), saved("b", {"poll": SAME, "recv": SAME})
    result = klab("compare", a, b, "--format", output_format)
    assert result.exit_code == 2
    assert "inconclusive, with only 1 of 4 tests compared" in result.stdout
    assert "A lacks recv" in result.stdout
    assert "B lacks fork, send" in result.stdout


def test_a_slower_test_is_still_slower_beside_missing_ones(klab, klab_json, saved):
    a, b = saved("a", {"poll": SAME, "fork": SAME}), saved("b", {"poll": MORE})
    found = klab_json("compare", a, b, status=1)
    assert (found["verdict"], found["missing"]) == ("slower", {"fork": [1]})
    assert klab("compare", a, saved("c", {"poll": LESS}), "--bisect").exit_code == 128


def test_the_tests_to_compare_can_be_named(klab_json, saved):
    a, b = saved("a", {"poll": SAME, "fork": SAME}), saved("b", {"poll": SAME})
    named = "--workload=lebench", "--test=poll"
    assert klab_json("compare", a, b, *named)["verdict"] == "equivalent"
    assert klab_json("compare", a, b, *named, "--test=send", status=2)["missing"] == {"send": [0, 1]}


def test_one_faster_test_does_not_speak_for_one_that_may_be_slower(klab, saved):
    a, b = saved("a", {"poll": SAME, "fork": SAME}), saved("b", {"poll": LESS, "fork": [700, 1000, 1500]})
    page = klab("compare", a, b).stdout
    assert page.startswith("B against A: inconclusive")
    assert "May be slower  fork" in page


def test_history_names_a_gap_and_finds_the_step_across_it(klab, klab_json, saved):
    tests = [{"poll": SAME, "fork": SAME}, {"poll": SAME}, {"poll": SAME, "fork": MORE}]
    files = [saved(name, own, user_instructions=7200) for name, own in zip("abc", tests, strict=True)]
    [step] = klab_json("history", *files)["history"]["steps"]
    assert (step["since"], step["kernel"], step["all_instructions_change"]) == (0, 2, pytest.approx(0.1))
    rows = [line.split() for line in klab("history", *files).stdout.splitlines()]
    assert rows[0][:7] == ["Change", "in", "modelled", "cycles", "of", "the", "kernel"]
    assert ["Missing", "b", "lacks", "fork"] in rows
    assert ["fork", "0%", "missing", "*+100%", "10%"] in rows
    assert ["fork", "a", "c", "+100.0%", "+10.0%"] in rows


def compared(low, high, verdict):
    change = (low + high) / 2
    return Comparison({"modelled_cycles": Difference(1, 1 + change, change, low, high, verdict)}, 0.08, 0.01)


def test_bisect_searches_a_slower_test_and_names_the_others(saved, tmp_path):
    tests = {
        "steady": compared(0.008, 0.009, Verdict.EQUIVALENT),
        "worst": compared(0.005, 0.3, Verdict.SLOWER),
        "second": compared(0.002, 0.1, Verdict.SLOWER),
        "noisy": compared(-0.2, 0.4, Verdict.INCONCLUSIVE),
    }
    assert most_slowed(tests) == "worst"
    found = Bisection("worst", tests["worst"].headline, 1, 2, [], 0.15, tests)
    page = write_text(bisection_page(found, read_results(tmp_path / saved("a", {"x": SAME})).results, 0.1))
    assert "of the kernel (+0.50% to +30.0%). The kernel's share of instructions is 8%" in page
    assert "second: +5.1%" in page
    assert "noisy" in page
    assert "steady" not in page


@pytest.mark.parametrize("output_format", FORMATS)
def test_a_headline_has_the_kernels_share_and_the_change_overall(klab, saved, output_format):
    a, b = (saved(name, {"shop": runs}, 9200, False) for name, runs in [("a", SAME), ("b", LESS)])
    page = klab("compare", a, b, "--format", output_format).stdout.replace("\\", "")
    headline = next(line for line in page.splitlines() if "B against A" in line)
    assert "-10.0% modelled cycles of the kernel" in headline
    assert "share of instructions is 8%, and overall they change by -0.80%" in headline


def test_a_headline_of_several_tests_has_their_ranges(klab_json, saved):
    a, b = saved("a", {"poll": SAME, "fork": MORE}, 7200), saved("b", {"poll": LESS, "fork": SAME}, 7200)
    assert klab_json("compare", a, b)["headline"] == (
        "B against A: faster, in modelled cycles of the kernel. "
        "The kernel's share of instructions is 10% to 18%, and overall they change by -9.1% to -1.0%"
    )


def test_a_count_that_only_one_side_has_is_shown(klab, saved):
    a, b = saved("a", {"shop": SAME}, 0, False), Path(saved("b", {"shop": SAME}, 0, False))
    b.write_text(b.read_text().replace('"windows": {', '"windows": {"page_table_switches": [2], '))
    assert "Only in B  page-table switches: 2" in klab("compare", a, b).stdout


def test_a_full_disk_leaves_no_file_and_the_result_is_still_shown(klab, saved, monkeypatch, tmp_path):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    arguments = "run", saved("a", {"poll": SAME}), "--save", "out.json"
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        result = klab(*arguments)
    assert result.exit_code == 2
    assert "No space left" in result.stderr
    assert "poll" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]
    assert klab(*arguments).exit_code == 0


def test_two_runs_with_one_path_keep_both_results(klab, saved, monkeypatch, tmp_path):
    real_write, other = OutputFile.write, saved("other", {"fork": SAME})

    def after_another_run(output, content):
        monkeypatch.setattr(OutputFile, "write", real_write)
        klab("run", other, "--save", "out.json")
        return real_write(output, content)

    monkeypatch.setattr(OutputFile, "write", after_another_run)
    assert klab("run", saved("mine", {"poll": SAME}), "--save", "out.json").exit_code == 0
    names = {path.name: json.loads(path.read_text())["results"][0]["name"] for path in tmp_path.glob("out*")}
    assert names == {"out.json": "other", "out-2.json": "mine"}


def test_build_refuses_a_folder_in_use_before_it_builds(klab, tmp_path):
    (tmp_path / "mine").touch()
    result = klab("build", "--output", ".")
    assert result.exit_code == 2
    assert "exists already" in result.stderr


def test_build_copies_the_kernel_to_its_output(klab, tmp_path, monkeypatch):
    (tmp_path / "built").mkdir()
    (tmp_path / "built/bzImage").write_text("image")
    builder = Mock(**{"build.return_value": Kernel(tmp_path / "built")})
    monkeypatch.setattr("klab.cli.options.builder_from", lambda *_: builder)
    assert klab("build", "--output", "new").stdout == "new\n"
    assert (tmp_path / "new/bzImage").read_text() == "image"


def test_a_verdict_by_an_emulated_clock_says_so_in_the_headline(klab, saved):
    files = [Path(saved(n, {"poll": runs}, conditions=[EMULATED])) for n, runs in [("a", SAME), ("b", LESS)]]
    for path in files:
        path.write_text(path.read_text().replace("kernel_instructions", "nanoseconds"))
    assert klab("compare", *files).stdout.startswith("B against A: faster by an emulated clock")


def test_explain_sees_other_audit_rules_of_the_same_length():
    subjects = [Subject("", None, audit_rules=f"-a always,exit -S {call}") for call in ("read", "mount")]
    run = SimpleNamespace(sample=lambda: Sample(1, {}))
    assert cues(subjects, [run, run]).settings == [Setting("audit rules", "1 lines", "1 lines")]


@pytest.mark.parametrize("figure", [1e300, 1e-300])
def test_a_saved_figure_that_nothing_can_be_is_refused(klab, saved, figure):
    result = klab("history", saved("a", {"poll": SAME}), saved("b", {"poll": [figure] * 3}))
    assert result.exit_code == 2
    assert "no count or time can be" in result.stderr


def test_runs_that_are_worlds_apart_are_inconclusive(klab_json, saved):
    a, b = saved("a", {"poll": [1, 1e18]}), saved("b", {"poll": [1e18, 1]})
    found = klab_json("compare", a, b)
    assert found["verdict"] == "inconclusive"
    assert found["comparisons"]["poll"]["metrics"]["modelled_cycles"]["high"] > 1
