import os
import re

import pytest

from kadvise.evidence.audit import parse_audit_rules
from kadvise.evidence.bootline import parse_cmdline
from kadvise.evidence.cpu import parse_vulnerabilities
from kadvise.evidence.live import read_live_system
from kadvise.evidence.model import System
from kadvise.evidence.redact import redacted
from kadvise.evidence.sysctl import parse_sysctls
from kadvise.evidence.system import read_vulnerabilities
from klab.core.boot_line import parse_argument, split_at_init
from klab.core.resources import RULES
from klab.errors import InputError

SPECTRE = "Mitigation: Retpolines, RSB filling"
AUDIT = """\
-a always,exit -S mount
-D
-b 8192
#-a always,exit -S kill
-a always,exit -F arch=b64 -S openat,open -S creat -F auid>=1000 -k access
-a exit,never -F dir=/var/cache
-a always,exit -F path=/etc/hosts -F perm=wa
-w /etc/passwd -p wa -k identity
-w /etc/sudoers.d/ -p wa
-a always,exclude -F msgtype=CWD
"""


def parse_boot_line(line):
    return list(map(parse_argument, split_at_init(line)[0]))


def test_boot_line_is_split_as_the_kernel_splits_it():
    line = 'nopti kvm-intel.ept=0 dyndbg="file a.c +p" isolcpus=1-3 -- audit=0'
    expected = [("nopti", None), ("kvm_intel.ept", "0"), ("dyndbg", "file a.c +p"), ("isolcpus", "1-3")]
    assert parse_boot_line(line) == expected


@pytest.mark.parametrize(
    "text",
    [
        "ro pti=off quiet\n",
        "My boot line\nme@host:~$ cat /proc/cmdline\n```\nro pti=off quiet\n```\n",
        "ro\npti=off\nquiet\n",
        "[ 0.0] Kernel command line: pti=on\n[ 0.0] Kernel command line: ro pti=off quiet\n[ 0.1] audit=1",
        "[ 0.0] Kernel command line: ro \\\n[ 0.0] Kernel command line: pti=off quiet",
        'GRUB_TIMEOUT=5\nGRUB_CMDLINE_LINUX_DEFAULT=quiet\n#GRUB_CMDLINE_LINUX="x"\n'
        'GRUB_CMDLINE_LINUX="ro"\n'
        'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX pti=off"',
    ],
)
def test_boot_line_forms(text):
    assert parse_cmdline(text).cmdline == "ro pti=off quiet"


@pytest.mark.parametrize(
    "text",
    [
        f"/sys/devices/system/cpu/vulnerabilities/spectre_v2:{SPECTRE}",
        f"$ grep . *\nspectre_v2:{SPECTRE}",
        f"==> ./spectre_v2 <==\n{SPECTRE}\n",
        "Vulnerability Spectre v2: Mitigation; Retpolines, RSB filling",
        "Schwachstelle Spectre v2: Mitigation; Retpolines, RSB filling",
        "Vulnerabilities:\n  Spectre v2:  Mitigation; Retpo\n"
        + " " * 15
        + "lines, RSB fillin\n"
        + " " * 15
        + "g",
        f"\x1b[35mspectre_v2\x1b[m:{SPECTRE}".replace(" ", "\u00a0"),
        '{"lscpu": [{"field": "Vulnerability Spectre v2:", "data": "Mitigation; Retpolines, RSB filling"}]}',
    ],
)
def test_vulnerability_forms(tmp_path, text):
    (tmp_path / "listing").write_text(text, encoding="utf-8")
    assert read_vulnerabilities(tmp_path / "listing").vulnerabilities == {"spectre_v2": SPECTRE}


@pytest.mark.parametrize(
    "text",
    [
        "kernel.numa_balancing = 0",
        "; note\n# kernel.numa_balancing = 2\nkernel.numa_balancing=1\n  -kernel/numa_balancing\t=\t0 # off",
        "sysctl: permission denied on key 'vm.x'\n/proc/sys/kernel/numa_balancing:0",
        'sudo sysctl -w kernel.numa_balancing="0"',
    ],
)
def test_sysctl_forms(text):
    assert parse_sysctls(text).sysctls == {"kernel.numa_balancing": "0"}


def test_sysfs_lines_are_knobs():
    system = parse_sysctls("/sys/kernel/mm/transparent_hugepage/enabled:always [madvise] never")
    assert system == System(knobs={"thp_enabled": "madvise"})


def test_audit_rules_that_a_syscall_meets():
    audit = parse_audit_rules(AUDIT).audit
    assert (len(audit.rules), audit.rules_passed) == (5, 3)


@pytest.mark.parametrize(
    ("more", "passed"), [("-e 0", 0), ("-a task,never", 0), ("-a never,task -F uid=7", 3), ("-e 2", 3)]
)
def test_audit_can_be_switched_off(more, passed):
    assert parse_audit_rules(AUDIT + more).audit.rules_passed == passed


def test_no_rules_is_an_answer():
    assert parse_audit_rules("No rules\n").audit.rules == []


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_cmdline, "", "not a boot line"),
        (parse_cmdline, "CONFIG_SMP=y", "not a boot line"),
        (parse_cmdline, "[ 12.5] eth0: link up speed=10", "no `Kernel command line:`"),
        (parse_cmdline, "BOOT_IMAGE=/a nopti\nBOOT_IMAGE=/b", "more than one"),
        (parse_vulnerabilities, f"Not affected\n{SPECTRE}", "without their"),
        (parse_vulnerabilities, "mds:Vulnerable\nmds:Not affected", "two states"),
        (parse_sysctls, "CONFIG_SMP=y", "no sysctl"),
        (parse_audit_rules, "-a sometimes -S read", "line 1"),
        (parse_audit_rules, "You must be root to run this program.", "no audit rules"),
    ],
)
def test_refusals_name_the_cause(parse, text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_live_system_reads_what_there_is_and_names_the_rest(tmp_path):
    files = {
        f"boot/config-{os.uname().release}": "CONFIG_SMP=y\n",
        "proc/cpuinfo": "vendor_id\t: GenuineIntel\nmodel\t\t: 85\nflags\t\t: pcid pti\n\nmodel\t: 1\n",
        "proc/sys/vm/swappiness": "60\n",
        "sys/kernel/debug/sched/preempt": "none (voluntary) full\n",
        "sys/kernel/iommu_groups/0/type": "DMA-FQ\n",
        "sys/kernel/iommu_groups/1/type": "DMA-FQ\n",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    system = read_live_system(tmp_path)
    assert (system.config, system.sysctls) == ("CONFIG_SMP=y\n", {"vm.swappiness": "60"})
    assert (system.cpu.model, system.cpu.flags) == (85, {"pcid", "pti"})
    assert system.knobs == {"preempt": "voluntary", "iommu_domain": "DMA-FQ"}
    assert "Could not read the boot line." in system.notes


def test_redaction_keeps_every_boot_parameter_that_a_rule_asks_about():
    calls = re.findall(r"\bboot\w*\(([^)]*)\)", RULES.read_text(encoding="utf-8"))
    line = " ".join(re.findall(r'"([^"]+)"', " ".join(calls)))
    assert "mitigations=off" in line
    assert parse_boot_line(redacted(System(cmdline=line)).cmdline) == parse_boot_line(line)


def test_redaction_keeps_tuning_and_drops_the_rest():
    line = "root=UUID=SECRET netroot=iscsi:me:SECRET@h SECRET mitigations=off systemd.setenv=A=SECRET nopti"
    system = System(
        cmdline=line,
        config=f'CONFIG_CMDLINE="{line}"\nCONFIG_MODULE_SIG_KEY="pkcs11:pin=SECRET"\nCONFIG_LSM="yama"\n',
        sysctls={"kernel.hostname": "SECRET", "net.ipv4.tcp_fastopen_key": "1-2", "vm.swappiness": "1"},
    )
    assert redacted(system) == System(
        cmdline="mitigations=off nopti",
        config='CONFIG_CMDLINE="mitigations=off nopti"\nCONFIG_MODULE_SIG_KEY=""\nCONFIG_LSM="yama"\n',
        sysctls={"vm.swappiness": "1"},
    )


def test_a_watch_of_the_running_system_is_on_a_directory_if_that_is_one(tmp_path):
    (tmp_path / "file").touch()
    rules = f"-w {tmp_path} -p wa\n-w {tmp_path / 'file'} -p wa\n"
    assert parse_audit_rules(rules, of_this_system=True).audit.rules_passed == 1
