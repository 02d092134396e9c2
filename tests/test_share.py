"""The man pages and completions that scripts/write-share makes."""

import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

import kadvise.cli
import klab.cli.main
import kpgo.cli.main

SHARE = Path(__file__).parents[1] / "share"


def commands(name, command):
    yield name, command
    for child_name, child in getattr(command, "commands", {}).items():
        yield from commands(f"{name}-{child_name}", child)


def test_every_command_has_a_page_with_every_option():
    tools = {"kadvise": kadvise.cli.main, "klab": klab.cli.main.main, "kpgo": kpgo.cli.main.main}
    expected = dict(pair for tool in tools.items() for pair in commands(*tool))
    assert {page.stem for page in SHARE.glob("man/man1/*.1")} == set(expected)
    for name, command in expected.items():
        page = (SHARE / f"man/man1/{name}.1").read_text().replace("\\-", "-")
        options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
        assert [option.opts for option in options if option.opts[0] not in page] == [], name


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("kpgo pa", "package"),
        ("kpgo package . --format p", "pacman"),
        ("kpgo build --workload re", "redis"),
        ("klab cache pr", "prune"),
        ("kadvise explain userf", "userfaultfd"),
    ],
)
def test_bash_completes(typed, offered):
    tool, words = typed.split()[0], len(typed.split())
    script = f"""source {SHARE}/bash-completion/completions/{tool}
        COMP_WORDS=({typed}) COMP_CWORD={words - 1}
        _{tool}_completion {tool}
        echo "${{COMPREPLY[@]}}" """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True).split() == [offered]
