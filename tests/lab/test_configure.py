import pytest

from klab.core.digests import value_digest
from klab.errors import InputError
from klab.kernel.arch import arch_of
from klab.kernel.config import KernelConfig, parse_config, read_config
from klab.kernel.configure import SERVER_CONFIG, Cause, configure, minimal
from klab.kernel.kbuild import Kbuild
from klab.kernel.kconfig_index import kconfig_index
from klab.kernel.named_files import named_files, without_absent_keys


def configure_fragment(kbuild, text, **options):
    return configure(kbuild, parse_config(f"CONFIG_64BIT=y\n{text}", "mine"), "tinyconfig", **options)


def test_the_built_in_config_survives_whole(kbuild):
    configured = configure(kbuild, read_config(SERVER_CONFIG), "tinyconfig")
    assert {change.cause for change in configured.changes} <= {Cause.RENAMED, Cause.REPLACED}
    built = read_config(configured.path)
    wanted = "MITIGATION_RETPOLINE RANDOMIZE_BASE FORTIFY_SOURCE MODULES KALLSYMS FUNCTION_TRACER KPROBES"
    assert [symbol for symbol in wanted.split() if not built.enabled(symbol)] == []


def test_each_difference_has_its_cause(kbuild):
    asked = (
        "CONFIG_CC_IS_GCC=y\nCONFIG_NO_SUCH_THING=y\n# CONFIG_EPOLL is not set\n# CONFIG_RTC_LIB is not set\n"
    )
    causes = {change.symbol: change.cause for change in configure_fragment(kbuild, asked).changes}
    assert causes["CC_IS_GCC"] == Cause.COMPILER
    assert causes["NO_SUCH_THING"] == Cause.UNKNOWN
    assert causes["RTC_LIB"] == Cause.DERIVED
    assert causes["EPOLL"] == causes["INET"] == Cause.GUEST


def test_what_the_guest_needs_brings_in_no_weak_default(kbuild):
    config = read_config(configure_fragment(kbuild, "CONFIG_CPU_MITIGATIONS=y\nCONFIG_SLS=y\n").path)
    assert config.enabled("TTY")
    assert not config.enabled("LEGACY_TIOCSTI")


def test_a_lost_option_stops_the_build_until_it_is_accepted(kbuild):
    needs_cgroups = "CONFIG_MEMCG=y\n"
    with pytest.raises(InputError, match=r"CONFIG_MEMCG: y -> n \(needs CGROUPS=y\)"):
        configure_fragment(kbuild, needs_cgroups)
    accepted = configure_fragment(kbuild, needs_cgroups, may_lose=frozenset({"MEMCG"}))
    assert [change.symbol for change in accepted.changes if change.cause == Cause.LOST] == ["MEMCG"]


def test_a_mitigation_survives_its_renaming(kbuild):
    configured = configure_fragment(kbuild, "CONFIG_CPU_MITIGATIONS=y\nCONFIG_SLS=y\n")
    assert read_config(configured.path).enabled("MITIGATION_SLS")


def test_a_defence_that_the_source_lacks_is_not_dropped_in_silence(kbuild):
    with pytest.raises(InputError, match="CONFIG_SECURITY_OF_A_PATCH_SET: y -> n"):
        configure_fragment(kbuild, "CONFIG_SECURITY_OF_A_PATCH_SET=y\n")


def test_a_defconfig_gives_its_architecture_away(kbuild):
    with pytest.raises(InputError, match="for arm64"):
        configure(kbuild, read_config(kbuild.source.tree / "arch/arm64/configs/defconfig"))


def test_a_named_key_must_exist_and_counts_by_its_contents(tmp_path):
    config = parse_config('CONFIG_SYSTEM_TRUSTED_KEYS="vendor.pem"', "mine")
    with pytest.raises(InputError, match="CONFIG_SYSTEM_TRUSTED_KEYS names vendor"):
        named_files(config, tmp_path)
    (tmp_path / "vendor.pem").write_text("old")
    before = value_digest(named_files(config, tmp_path))
    (tmp_path / "vendor.pem").write_text("new")
    assert value_digest(named_files(config, tmp_path)) != before


def test_a_missing_sbat_file_is_named_before_the_build(tmp_path):
    with pytest.raises(InputError, match=r"CONFIG_EFI_SBAT_FILE names kernel\.sbat"):
        named_files(parse_config('CONFIG_EFI_SBAT_FILE="kernel.sbat"', "mine"), tmp_path)


@pytest.mark.parametrize("text", ["CONFIG_ARM64=y", "CONFIG_X86_32=y", "# CONFIG_64BIT is not set"])
def test_other_architectures_are_refused(text):
    with pytest.raises(InputError, match="only x86-64"):
        arch_of(parse_config(text, "mine"))


KEYS = """CONFIG_MODULE_SIG=y
CONFIG_MODULE_SIG_KEY="{0}vendor/key.pem"
CONFIG_SYSTEM_TRUSTED_KEYS="{0}vendor/trusted.pem"
CONFIG_SYSTEM_REVOCATION_KEYS="{0}vendor/revoked.pem"
"""


def test_a_distributions_absent_keys_are_replaced_but_never_its_revocations(tmp_path):
    config = parse_config(KEYS.format(""), "theirs")
    stand_ins = {
        "MODULE_SIG_KEY": '"certs/signing_key.pem"',
        "MODULE_SIG_ALL": "y",
        "SYSTEM_TRUSTED_KEYS": '""',
    }
    assert without_absent_keys(config, tmp_path, set()) == stand_ins
    allowed = without_absent_keys(config, tmp_path, {"SYSTEM_REVOCATION_KEYS"})
    assert allowed == stand_ins | {"SYSTEM_REVOCATION_KEYS": '""'}
    assert without_absent_keys(parse_config(KEYS.format("/home/"), "mistyped"), tmp_path, set()) == {}
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/key.pem").touch()
    assert without_absent_keys(config, tmp_path, set()) == {"SYSTEM_TRUSTED_KEYS": '""'}


def test_the_pin_of_a_signing_key_is_in_no_recipe(kbuild, monkeypatch):
    monkeypatch.setenv("KBUILD_SIGN_PIN", "secret")
    monkeypatch.setenv("KBUILD_BUILD_USER", "packager")
    fresh = Kbuild(kbuild.source, kbuild.toolchain, kbuild.cache)
    stored = f"{fresh.recipe()} {fresh.exported()}"
    assert "packager" in stored
    assert "secret" not in stored


@pytest.mark.parametrize("name", ["kvm_guest", "hardening", "debug", "xen"])
def test_a_fragment_is_not_taken_for_a_whole_config(kbuild, name):
    fragment = read_config(kbuild.source.tree / f"kernel/configs/{name}.config")
    with pytest.raises(InputError, match="is a fragment") as refusal:
        configure(kbuild, fragment)
    assert "merge_config.sh" in refusal.value.hint
    assert "--base" in refusal.value.hint


def test_a_real_defconfig_is_configured_and_a_config_cut_short_is_not(kbuild):
    whole = configure(kbuild, read_config(kbuild.source.tree / "arch/x86/configs/x86_64_defconfig")).path
    saved = KernelConfig(minimal(kbuild, read_config(whole)))
    assert read_config(configure(kbuild, saved).path).values == read_config(whole).values
    cut = parse_config(whole.read_text().partition("# Kernel Testing and Coverage")[0], "cut")
    for base in None, "defconfig":
        with pytest.raises(InputError, match="cut short"):
            configure(kbuild, cut, base)


def test_the_members_of_an_indented_choice_are_known(kbuild):
    assert {"HZ_100", "HZ_1000"} <= kconfig_index(kbuild).settable
