import subprocess
from collections import Counter

import pytest

from klab.core.cache import Cache
from klab.kernel.built import Kernel
from klab.kernel.config import parse_config
from kpgo.validate.checks import no_new_bypass
from kpgo.validate.thunks import Bypass, find_bypasses

LISTED = """
.macro listed sites, branch:vararg
1:  \\branch
    .pushsection \\sites, "a"
    .long 1b - .
    .popsection
.endm
"""
VMLINUX = (
    LISTED
    + """
guarded:
    listed .retpoline_sites, cs call __x86_indirect_thunk_r11
    call *pv_ops+8(%rip)
    listed .return_sites, jmp __x86_return_thunk
"bare_return.llvm.123": ret
bare_call: call *8(%rdi)
.globl _stext
_stext:
bare_jump: notrack jmp *%rax
.size bare_jump, . - bare_jump
through_pointer: call *hook(%rip)
after_lkgs: .byte 0xf2, 0x0f, 0x00, 0xf7; mov %rbp, %rdi; call *%rax
unlisted_return: jne __x86_return_thunk
unlisted_call: call __x86_indirect_thunk_r11
__x86_return_thunk: int3
__x86_indirect_thunk_r11: int3
.section .init.text, "ax"
at_boot: call *%rax
.data
pv_ops: .quad 0, 0
hook: .quad 0
"""
)
MODULE = (
    LISTED
    + """
guarded:
    call *pv_ops+8(%rip)
    listed .retpoline_sites, call __x86_indirect_thunk_r11
unlisted_return: jmp __x86_return_thunk
bare_return: ret
.section .init.text, "ax"
at_load: call *%rax
"""
)


@pytest.fixture(scope="module")
def bypasses(tmp_path_factory, llvm):
    folder = tmp_path_factory.mktemp("kernel")
    modules = folder / "lib/modules/6.12/kernel"
    modules.mkdir(parents=True)
    assemble = [llvm.compiler, "-x", "assembler", "-c", "-", "-o"]
    subprocess.run([*assemble, folder / "bzImage"], input=VMLINUX, text=True, check=True)
    subprocess.run([llvm.linker, "-e0", "-o", folder / "vmlinux", folder / "bzImage"], check=True)
    subprocess.run([*assemble, modules / "extra.ko"], input=MODULE, text=True, check=True)
    subprocess.run(["xz", modules / "extra.ko"], check=True)
    return find_bypasses(Kernel(folder), Cache(folder / "cache"))


def test_every_bare_or_unlisted_branch_is_found_and_no_other(bypasses):
    assert set(bypasses) == {
        Bypass("return", "bare_return in vmlinux"),
        Bypass("return", "unlisted_return in vmlinux"),
        Bypass("return", "bare_return in extra.ko.xz"),
        Bypass("return", "an unlisted site in extra.ko.xz"),
        Bypass("indirect branch", "bare_call in vmlinux"),
        Bypass("indirect branch", "after_lkgs in vmlinux"),
        Bypass("indirect branch", "at_load in extra.ko.xz"),
        Bypass("indirect branch", "bare_jump in vmlinux"),
        Bypass("indirect branch", "through_pointer in vmlinux"),
        Bypass("indirect branch", "unlisted_call in vmlinux"),
    }


def test_only_new_bypasses_of_a_configured_thunk_fail(bypasses):
    retpolines = parse_config("CONFIG_MITIGATION_RETPOLINE=y", "config")
    assert no_new_bypass(retpolines, bypasses, bypasses).outcome == "passed"
    assert len(no_new_bypass(retpolines, Counter(), bypasses).problems) == 6
    assert (
        no_new_bypass(parse_config("CONFIG_SMP=y", "config"), Counter(), bypasses).outcome == "not-applicable"
    )
