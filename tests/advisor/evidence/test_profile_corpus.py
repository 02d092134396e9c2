"""Files that users published, where the corpus is beside the checkout."""

import csv
from pathlib import Path

import pytest

from kadvise.evidence.profiles import read_profile
from kadvise.evidence.system import read_audit_rules, read_cmdline, read_vulnerabilities
from klab.core.boot_line import boot_words, parse_argument
from klab.errors import InputError

CORPUS = Path(__file__).parents[4] / "shared/corpus/profiles"
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="no corpus beside the checkout")


def expected(*formats):
    with (CORPUS / "EXPECTED.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["format"] in formats]
    assert rows
    for row in rows:
        facts = dict(fact.split("=", 1) for fact in row["facts"].split("; ") if fact)
        yield CORPUS / row["file"], row | facts


def test_syscall_tables():
    for path, row in expected("strace-c", "perf-trace-s", "syscount-bcc"):
        workload = read_profile(path)
        assert (workload.format, workload.total_calls) == (row["format"], int(row["total_calls"]))
        most = max(syscall.calls for syscall in workload.syscalls.values())
        assert workload.calls([row["top_syscall"]]) == int(row["top_syscall_calls"]) == most


def test_ltrace():
    for path, _ in expected("ltrace-c"):
        with pytest.raises(InputError, match="`ltrace -c`"):
            read_profile(path)


def test_perf_stat():
    for path, row in expected("perf-stat"):
        read = read_profile(path)
        names = ["task_clock_msec", "context_switches", "page_faults", "seconds_elapsed", "seconds_sys"]
        values = [read.cpu_seconds * 1e3, read.context_switches, read.page_faults]
        assert [*values, read.elapsed_seconds, read.system_seconds] == pytest.approx(
            [float(row[n]) for n in names]
        )


def test_perf_report():
    for path, row in expected("perf-report"):
        samples = read_profile(path).samples
        assert samples.kernel_share == pytest.approx(min(1, float(row["kernel_percent"]) / 100))
        if row.get("named_kernel_symbols") == "0":
            assert samples.unnamed_share == samples.kernel_share
        else:
            name, share = next(iter(samples.functions().items()))
            assert f"{name} ({share:.2%})" == row["top_symbol"]
            assert f"{samples.share(['get_futex_key_refs']):.2%}" == row["get_futex_key_refs"]


def test_folded():
    for path, row in expected("folded"):
        samples = read_profile(path).samples
        assert samples.total == int(row["samples"])
        assert sum(samples.stacks.values()) == int(row["samples_with_leaf_marked_k"])
        name, share = next(iter(samples.functions().items()))
        assert f"{name}_[k] ({share * samples.total:.0f})" == row["top_leaf"]


def test_boot_lines():
    for path, row in expected("cmdline", "cmdline-dmesg"):
        parameters = dict(map(parse_argument, boot_words(read_cmdline(path).cmdline)))
        assert ("nopti" in parameters) == row["pti"].startswith("off")
        for name in row.keys() & {"spectre_v2", "audit", "iommu"}:
            assert parameters.get(name, "not given") == row[name]


def test_vulnerabilities():
    for path, row in expected("lscpu", "vulnerabilities"):
        states = read_vulnerabilities(path).vulnerabilities
        assert states["meltdown"] == row["meltdown"]
        assert ("retpoline" in states["spectre_v2"].lower()) == (row["retpoline"] == "in use")


def test_audit_rules():
    for path, row in expected("audit-rules"):
        rules = read_audit_rules(path).audit.rules
        assert len(rules) == int(row["a_rules"]) + int(row["w_watches"])
        assert sum(bool(rule.syscalls) for rule in rules) == int(row["a_rules_with_S"])
