"""Boots kernels on tricky lines, and on those that `kadvise fix` writes, and checks kadvise's predictions.

usage: python benchmarks/boot_lines.py KERNEL...

A kernel is anything that klab opens without building, such as a Debian package. kadvise gets only the config,
the boot line and the CPU's vendor. The vulnerabilities listing, the log and a few files in /proc and /sys say
what the kernel really did. Exits 1 where the two disagree.
"""

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kadvise import Advisor
from kadvise.evidence.model import Cpu, System
from klab.core.cache import Cache
from klab.guest.subject import Subject
from klab.guest.workload import command_job
from klab.kernel.built import Kernel
from klab.kernel.config import KernelConfig
from klab.kernel.opening import open_kernel
from klab.machines.emulator import Emulator
from klab.machines.qemu import NO_APIC_TIMER

INTEL, ZEN_2, ZEN_3 = "Skylake-Server", "EPYC-Rome", "EPYC-Milan"
VENDORS = {INTEL: "GenuineIntel", ZEN_2: "AuthenticAMD", ZEN_3: "AuthenticAMD"}

# What a guest shows while it pays each rule's cost. The emulator has no IBRS, IBPB, SSBD or TSX to show.
WITNESSES = {
    "retpoline": r"spectre_v2:Mitigation: Retpolines",
    "rsb-filling": r"spectre_v2:.*RSB filling",
    "spectre-v1-swapgs": r"spectre_v1:Mitigation",
    "init-on-alloc": r"mem auto-init:.* heap alloc:on",
    "init-on-free": r"mem auto-init:.* heap free:on",
    "preempt-full": r"Dynamic Preempt: full(?![\s\S]*Dynamic Preempt: (none|voluntary|lazy))",
    "thp": r"transparent_hugepage/enabled:\[always\]",
    "memcg": r"cgroup.controllers:.*memory",
    "psi": r"pressure/cpu:some",
    "iommu-strict": r"invalidation policy: strict",
    "schedstats": r"sched_schedstats:1",
    "delay-accounting": r"task_delayacct:1",
    "audit-syscall-context": r"audit: initializing netlink subsys \(enabled\)",
    "selinux": r"security/lsm:.*selinux",
    "apparmor": r"security/lsm:.*apparmor",
    "tomoyo": r"security/lsm:.*tomoyo",
    "bpf-lsm-hooks": r"security/lsm:.*bpf",
}
WITNESSES_OF_CPU = {
    INTEL: {
        "kpti": r"meltdown:Mitigation: PTI",
        "mds": r"mds:.*Clear CPU buffers",
        "mmio-stale-data": r"mmio_stale_data:.*Clear CPU buffers",
        "retbleed-stuff": r"retbleed:Mitigation: Stuffing",
        "its": r"indirect_target_selection:Mitigation: (Aligned|Retpolines)",
    },
    # Without SMT, as in these guests, Zen 2 needs no defence against SRSO.
    ZEN_2: {"retbleed-unret": r"retbleed:Mitigation: untrained return thunk"},
    ZEN_3: {"srso": r"spec_rstack_overflow:.*Safe RET"},
}
REJECTION = re.compile(r"Unsupported mitigations|Malformed early option|unsupported mode|=stuff depends on")
READ_STATE = """mkdir /tmp/cgroup
mount -t cgroup2 none /tmp/cgroup
mount -t securityfs none /sys/kernel/security
grep -sH . /sys/kernel/mm/transparent_hugepage/enabled /sys/kernel/security/lsm \\
    /tmp/cgroup/cgroup.controllers /proc/pressure/cpu \\
    /proc/sys/kernel/sched_schedstats /proc/sys/kernel/task_delayacct >state"""

# Unrelated parameters share a line, to save boots.
TRICKY_LINES = {
    INTEL: [
        "mitigations=no nopti pti=on init_on_alloc=Nope init_on_free=YES preempt=full preempt=none audit=no",
        "mitigations=OFF mitigations=0 kpti=0 init_on_alloc=disable psi=Off apparmor=off schedstats=1",
        "pti=on nopti spectre_v2=off spectre_v2=bogus mds=off apparmor=0x0 audit=OFF audit=1 iommu.strict=y",
        "mitigations=off pti=on mds=full spectre_v2=retpoline transparent_hugepage=never,x delayacct=0",
        "mitigations=off mitigations=auto cgroup_disable=cpu,memory cgroup_disable=io "
        "lsm=selinux,yama,apparmor",
        "mitigations=auto,no_user_kernel,no_guest_host security=tomoyo iommu.strict=1 iommu=soft,pt",
        "mitigations=,no_user_user,bogus,no_user_kernel spectre-v2=off retbleed=stuff,nosmt psi=0 psi=bogus",
        'mitigations=offline "init_on_alloc=0" transparent-hugepage="madvise" -- nospectre_v2 nospectre_v1',
    ],
    ZEN_2: [
        "mitigations=off retbleed=unret spec_rstack_overflow=safe-ret preempt=full preempt=lazy",
        "retbleed=off,bogus nospectre_v2=1 spec_rstack_overflow=Off schedstats=enable schedstats=disable",
    ],
    ZEN_3: [
        "mitigations=off spec_rstack_overflow=safe-ret schedstats=disable schedstats=enable audit=1 audit=0",
        "mitigations=auto,no_user_kernel,no_guest_host spec_rstack_overflow=Off preempt=full preempt=lazy",
    ],
}
# The CPU, the line that is fixed, and what the fix may give up.
FIXES = [
    (INTEL, "", ["mitigations"]),
    (ZEN_2, "", ["features", "hardening", "mitigations"]),
    (INTEL, "preempt=full iommu.strict=1", ["retbleed-ibrs", "mds", "preempt-full", "iommu-strict"]),
]


class Boot(NamedTuple):
    cpu: str
    line: str
    # The rules that a fix set out to remove. Empty for a tricky line.
    fixed: frozenset[str] = frozenset()


def boots(config: KernelConfig, folder: Path) -> Iterator[Boot]:
    yield from (Boot(cpu, line) for cpu, lines in TRICKY_LINES.items() for line in lines)
    for cpu, line, allow in FIXES:
        (folder / "cmdline").write_text(f"ro {line}")
        fix = Advisor(cmdline=folder / "cmdline").fix(config, allow)
        fixed = frozenset(step.finding.rule.id for step in fix.steps_of("boot") if not step.offer.partial)
        yield Boot(cpu, " ".join([*line.split(), *fix.settings("boot")]), fixed)


def shown_by(kernel: Kernel, boot: Boot, cache: Cache, folder: Path) -> str:
    emulator = Emulator(cache, cpu=boot.cpu)
    subject = Subject(kernel.release, kernel, (NO_APIC_TIMER, *boot.line.split()))
    report = emulator.guest(subject, command_job(":", []), READ_STATE).boot(folder, emulator.arguments())
    return "\n".join(report[name] for name in ("vulnerabilities", "state", "log"))


def verdicts(advisor: Advisor, config: KernelConfig, boot: Boot, shown: str) -> Iterator[tuple[str, str]]:
    """("agrees", "undecided" or "WRONG", and about what)."""
    report = advisor.check(config, System(cmdline=boot.line, cpu=Cpu(vendor=VENDORS[boot.cpu])))
    for rule, witness in (WITNESSES | WITNESSES_OF_CPU[boot.cpu]).items():
        is_paid, state = bool(re.search(witness, shown)), report.finding(rule).state
        if rule in boot.fixed and is_paid:
            yield "WRONG", f"{rule}: the fix did not remove it"
        elif state == "unknown":
            yield "undecided", rule
        else:
            verdict = "agrees" if is_paid == (state == "costly") else "WRONG"
            yield verdict, f"{rule}: predicted {state}, and the kernel has it {'on' if is_paid else 'off'}"
    if boot.fixed and (rejection := REJECTION.search(shown)):
        yield "WRONG", f"the kernel rejects part of the fix: {rejection[0]}"


def main(paths: list[str]) -> int:
    advisor, cache = Advisor(), Cache.default()
    is_wrong = False
    for path in paths:
        kernel = open_kernel(Path(path), cache)
        if not kernel or not (config := kernel.known_config()):
            sys.exit(f"{path} is not a kernel with its config")
        counts: Counter[str] = Counter()
        with tempfile.TemporaryDirectory() as scratch:
            for boot in boots(config, Path(scratch)):
                shown = shown_by(kernel, boot, cache, Path(tempfile.mkdtemp(dir=scratch)))
                print(f"{boot.cpu}: {boot.line}", flush=True)
                for verdict, subject in verdicts(advisor, config, boot, shown):
                    counts[verdict] += 1
                    if verdict == "WRONG":
                        print(f"    WRONG {subject}", flush=True)
        print(f"Linux {kernel.release}: {', '.join(f'{n} {verdict}' for verdict, n in counts.items())}")
        is_wrong |= "WRONG" in counts
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
