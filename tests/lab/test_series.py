import subprocess

import pytest

from klab.analysis.series import Commits, Differences, commits_between
from klab.core.cache import Cache
from klab.errors import InputError
from klab.guest.subject import Subject
from klab.kernel.builder import Builder
from klab.kernel.config import parse_config

NOTHING = Subject("", None)


@pytest.mark.kernel
def test_an_option_and_its_consequences_are_one_step():
    builder = Builder(Cache.default(), base="tinyconfig")
    before = builder.configured(parse_config("CONFIG_64BIT=y", "test"))
    after = builder.changed(
        before, {"CRC16": "y", "AUDIT": "y", "TCP_CONG_ADVANCED": "y", "TCP_CONG_BIC": "n"}
    )
    series = Differences(builder, (NOTHING, Subject("", None, ("pti=on",))), (before, after))
    assert series.changes() == [
        "boot with pti=on",
        "CONFIG_AUDIT: n -> y",
        "CONFIG_TCP_CONG_ADVANCED: n -> y",
        "CONFIG_CRC16: n -> y",
    ]
    assert "with it CONFIG_AUDITSYSCALL: n -> y" in series.describe(1, 2)
    # BIC is on by default, and neither side has it.
    assert not [line for line in series.describe(2, 3) if "_BIC" in line]
    assert series.describe(3, 4) == ["CONFIG_CRC16: n -> y"]


@pytest.fixture
def repository(tmp_path):
    script = """
        commit() { git commit --quiet --allow-empty -m "$1"; git tag "$1"; }
        git init --quiet -b main; git config user.name test; git config user.email test@localhost
        commit fork; commit good; git checkout --quiet -b topic fork; commit one; commit two
        git checkout --quiet main; git merge --quiet -m merge topic; commit bad
    """
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    return tmp_path


def test_commits_follow_first_parents_and_then_enter_a_merge(repository):
    def subjects(series):
        return [line.split()[1] for line in series.describe(0, len(series.changes()))]

    series = Commits(None, repository, None, NOTHING, commits_between(repository, "good", "bad"))
    assert subjects(series) == ["merge", "bad"]
    assert subjects(series.inside(1)) == ["one", "two"]
    assert series.inside(2) is None


@pytest.mark.parametrize(
    ("good", "bad", "message"), [("bad", "good", "descend"), ("--all", "bad", "must be commits")]
)
def test_wrong_commits_are_refused(repository, good, bad, message):
    with pytest.raises(InputError, match=message):
        commits_between(repository, good, bad)
