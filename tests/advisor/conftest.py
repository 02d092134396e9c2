import json
from itertools import count
from pathlib import Path

import pytest
from click.testing import CliRunner

from kadvise import Advisor
from kadvise.cli import main
from kadvise.evidence.model import Activity, Recording, System
from kadvise.evidence.stored import write_recording
from klab.kernel.config import format_config

_ARCH_SYMBOLS = {"x86_64": "X86_64", "arm64": "ARM64", "loongarch": "LOONGARCH"}


@pytest.fixture(scope="session")
def corpus_configs():
    folder = Path(__file__).parents[3] / "shared/corpus/configs"
    if not folder.is_dir():
        pytest.skip("the corpus is not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def advisor():
    return Advisor()


@pytest.fixture
def file(tmp_path):
    """Writes text to a new file."""
    numbers = count()

    def write(text, name=None):
        path = tmp_path / (name or f"file{next(numbers)}")
        path.write_text(text)
        return path

    return write


@pytest.fixture
def config(file):
    """Writes a whole config in which only these settings, such as "MEMCG HZ=250", are there."""

    def write(settings="", version="6.12.3", arch="x86_64", name=None, **values):
        listed = {symbol: value or "y" for symbol, _, value in (s.partition("=") for s in settings.split())}
        base = {"INIT_ENV_ARG_LIMIT": "32", "TRACING_SUPPORT": "y", _ARCH_SYMBOLS[arch]: "y"}
        header = f"# Linux/{arch} {version} Kernel Configuration\n"
        return file(header + format_config(base | listed | values), name)

    return write


@pytest.fixture
def recording(file):
    """Writes a recording of a workload with these fields."""

    def write(system=None, **fields):
        path = file("")
        write_recording(Recording(Activity(format="recording", **fields), system or System()), path)
        return path

    return write


@pytest.fixture
def rule_file(file):
    """Writes rules, each given by the TOML lines in which it differs from a plain one."""

    def write(preamble="", **rules):
        text = f'schema = 1\n{preamble}\n[sources.own]\ntitle = "Own"\n'
        for name, lines in rules.items():
            plain = {
                "id": f'"{name}"',
                "title": '"Title"',
                "category": '"own"',
                "summary": '"Summary."',
                "severity": '"medium"',
                "tradeoff": '"none"',
                "sources": '["own"]',
                "built": f'"{name.upper()}"',
                "remedy": f'[{{ config = {{ {name.upper()} = "n" }} }}]',
            }
            own = dict(line.split(" = ", 1) for line in lines)
            text += "[[rule]]\n" + "".join(f"{key} = {value}\n" for key, value in (plain | own).items())
        return file(text)

    return write


@pytest.fixture
def kadvise():
    """Runs the command, and checks its exit status."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def findings(kadvise):
    """The JSON findings of `kadvise check`, by rule and in their order."""

    def check(*arguments):
        document = json.loads(kadvise("check", *arguments, "--format", "json").stdout)
        return {finding["rule"]: finding for finding in document["findings"]}

    return check
