import csv
import gzip
import lzma
import re

import pytest

from klab.kernel.config import ARCH_OF_NAME, read_config

RULES = "kpti retpoline slab-freelist-random hardened-usercopy memcg userfaultfd forced-context-tracking"
DEFENCE = re.compile(
    "MITIGATION|^K?PTI|PAGE_TABLE|RETPOLINE|RETBLEED|SPECTRE|HARDENED|RANDOM|STACKPROTECTOR|FORTIFY|INIT_ON|UBSAN|CFI"
    "|INIT_STACK|SECURITY|AUDIT|IOMMU|KFENCE|STACK_END|DEBUG_(LIST|SG|NOTIFIERS|CREDENTIALS|VIRTUAL|WX)",
    re.IGNORECASE,
)


@pytest.fixture(scope="module")
def expected(corpus_configs):
    with (corpus_configs / "EXPECTED.tsv").open() as table:
        rows = {corpus_configs / row["file"]: row for row in csv.DictReader(table, delimiter="\t")}
    assert rows.keys() == set(corpus_configs.glob("*.config"))
    return rows


def test_every_config_agrees_with_the_table(advisor, expected):
    for path, row in expected.items():
        report, config = advisor.check(path), read_config(path)
        assert ".".join((report.version or "").split(".")[:2]) == row["version"], path
        assert report.arch == ARCH_OF_NAME.get(row["arch"]), path
        assert config.string("CMDLINE") == row["config_cmdline"], path
        assert config.values.get("AUDITSYSCALL", "absent") == row["auditsyscall"], path

        absent = {"ok", "not-applicable"} if row["version"] else {"unknown"}
        states = {"y": {"costly"}, "n": {"ok"}, "absent": absent}
        states |= {"always": {"costly"}, "madvise": {"ok"}, "off": {"ok", "not-applicable"}}
        if config.values.get("HARDENED_USERCOPY_DEFAULT_ON") == "n":
            # The table has the symbol's value, but these kernels boot with the checks off.
            assert (
                f"CONFIG_HARDENED_USERCOPY={row['hardened-usercopy']}"
                in report.finding("hardened-usercopy").evidence
            )
            row = row | {"hardened-usercopy": "n"}
        for rule in [*RULES.split(), "init-on-alloc", "thp"]:
            assert report.finding(rule).state in states[row[rule]], (path, rule)


def test_compressed_configs_read_the_same(expected, tmp_path):
    packed = tmp_path / "config"
    for path in expected:
        plain = read_config(path)
        for data in (gzip.compress(path.read_bytes(), 1), lzma.compress(path.read_bytes(), preset=0)):
            packed.write_bytes(data)
            assert vars(read_config(packed)) == vars(plain) | {"name": str(packed)}


def test_no_default_fix_gives_anything_up(advisor, expected):
    for path in expected:
        fix = advisor.fix(path)
        assert not fix.exposure, path
        changed = [*fix.settings("config"), *fix.settings("boot"), *fix.settings("sysctl")]
        assert not list(filter(DEFENCE.search, changed)), path


def test_debug_builds_stand_out(advisor, corpus_configs):
    def high(name):
        return {finding.rule.id for finding in advisor.check(corpus_configs / name).failures("high")}

    assert high("fedora-distgit-debug-x86_64.config") - high("fedora-distgit-x86_64.config") >= {
        "kasan",
        "lockdep",
    }
    assert "kasan" not in high("android-15-gki-6.6-arm64.config")
