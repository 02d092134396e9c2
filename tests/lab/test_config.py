import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klab.errors import InputError
from klab.kernel.config import format_config, line_numbers, parse_config

WHOLE = """\
#
# Automatically generated file; DO NOT EDIT.
# Linux/x86 6.12.3-rc1-custom Kernel Configuration
#
CONFIG_INIT_ENV_ARG_LIMIT=32
CONFIG_X86_64=y
# CONFIG_KASAN is not set
CONFIG_KVM=m
CONFIG_CMDLINE="a=\\"b c\\" #d"
CONFIG_TRACING_SUPPORT=y
"""


def test_whole_config():
    config = parse_config(WHOLE, "c")
    assert (config.version, config.arch, config.complete) == ("6.12.3", "x86_64", True)
    assert config.values["KASAN"] == "n"
    assert config.enabled("KVM")
    assert config.string("CMDLINE") == 'a="b c" #d'
    assert line_numbers(WHOLE)["KASAN"] == 7


def test_a_config_cut_short_is_not_complete():
    assert not parse_config(WHOLE[: WHOLE.index("CONFIG_KVM")], "c").complete


def test_pasted_config_reads_the_same():
    indented = "".join(f"    {line}  \n" for line in WHOLE.splitlines())
    pasted = f"$ zcat /proc/config.gz\n```\n{indented}```\n"
    assert parse_config(pasted, "c") == parse_config(WHOLE, "c")


def test_typed_by_hand():
    text = "CONFIG_A=y\nCONFIG_A=n\n#CONFIG_B is not set\nCONFIG_C = Y # why\n#CONFIG_D=y\n"
    assert parse_config(text, "c").values == {"A": "n", "B": "n", "C": "y"}


@pytest.mark.parametrize(
    ("text", "arch"),
    [
        ("# x86_64\nCONFIG_A=y", "x86_64"),
        ("# ppc64le\nCONFIG_A=y", "powerpc"),
        ("CONFIG_ARM64=y", "arm64"),
        ("# Linux/x86 6.1.0 Kernel Configuration\n# CONFIG_64BIT is not set", "i386"),
        ("# Linux/x86 6.1.0 Kernel Configuration\nCONFIG_A=y", None),
        ("# Linux/mips 6.1.0 Kernel Configuration\nCONFIG_A=y", None),
        ("# Networking\nCONFIG_A=y", None),
    ],
)
def test_architecture(text, arch):
    assert parse_config(text, "c").arch == arch


def test_old_header():
    assert parse_config("# Linux kernel version: 2.6.21.7\nCONFIG_A=y", "c").version == "2.6.21.7"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no CONFIG_ lines"),
        ("[core]\nbare = false\n", "no CONFIG_ lines"),
        ("\0ELF\nCONFIG_A=y", "binary"),
        (
            "# Automatically generated file; DO NOT EDIT.\n# U-Boot 2024.01 Configuration\nCONFIG_A=y",
            "U-Boot",
        ),
        ("CONFIG_KASAN=yes", "CONFIG_KASAN has the value 'yes'"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_config(text, "c")


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(
    st.dictionaries(
        st.text("ABZ09_x", min_size=1),
        st.sampled_from(["y", "m", "n", "-1", "0x1F", '""', '"a \\" # b"']),
        min_size=1,
    )
)
def test_round_trip(values):
    assert parse_config(format_config(values), "c").values == values


def test_a_config_that_lacks_its_last_menu_is_cut_short():
    with_menus = WHOLE.replace("CONFIG_X86_64", "# end of General setup\nCONFIG_X86_64")
    cut, whole = (parse_config(with_menus + end, "c") for end in ("", "# end of Kernel hacking\n"))
    assert (cut.complete, cut.cut_short, whole.complete, whole.cut_short) == (False, True, True, False)


@pytest.mark.parametrize("line", ["+CONFIG_KCOV=y", "-# CONFIG_KCOV is not set", "> CONFIG_KCOV=y"])
def test_a_diff_is_not_read_for_its_context_lines(line):
    with pytest.raises(InputError, match="it is a diff"):
        parse_config(f"@@ -1,2 +1,2 @@\n CONFIG_ARCH_HAS_KCOV=y\n{line}\n", "c")
