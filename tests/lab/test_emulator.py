"""Debian's own kernel package, in the emulator. Tests share their boots through the cache."""

import subprocess
from pathlib import Path

import pytest

from klab.guest.subject import Subject
from klab.guest.workload import Job, Load, Workload
from klab.kernel.opening import open_kernel
from klab.machines.emulator import Emulator

POLL = ("--workload", "lebench", "--test", "poll", "--seeds", "2")


def counts(result, test="poll"):
    windows = result["samples"][0]["measurements"][test]["windows"]
    return {metric: sorted(row)[len(row) // 2] for metric, row in windows.items()}


@pytest.mark.kernel
def test_mitigations_have_a_cost_and_a_slower_kernel_exits_with_1(klab_json, debian_kernel):
    found = klab_json("compare", debian_kernel, "--boot-a", "pti=off spectre_v2=off", *POLL, status=1)
    without, paying = map(counts, found["results"])
    assert found["verdict"] == "slower"
    assert (paying["kernel_entries"], paying["page_table_switches"]) == (1, 2)
    assert "page_table_switches" not in without or without["page_table_switches"] == 0
    # Each of ten sockets is polled through two pointers, and a retpoline is always mispredicted.
    assert paying["indirect_branches"] == without["indirect_branches"] == 20
    assert paying["mispredictions"] >= 20 > 5 * without["mispredictions"]


@pytest.mark.kernel
def test_an_instruction_that_straddles_a_page_counts_once(debian_kernel, lab_cache):
    # Each loop is entered by a jump and goes round 999 times. Two more instructions close its window.
    exact = {"jump": (4002, 2000), "move": (4002, 1000)}
    expected = {f"{kind}-{gap}": exact[kind] for kind in exact for gap in (1, 2, 3, 4, 5, 9, 10, 100)}
    load = Load("page-boundary")
    workload = Workload(1, "loops", {"validation": load}, sources=["page-boundary.c"], tests=list(expected))
    subject = Subject("Debian", open_kernel(debian_kernel, lab_cache))
    plan = Emulator(lab_cache, user_code=True).plan(subject, Job(workload, load, Path(__file__).parent))
    medians = {test: found.medians() for test, found in plan.run(lab_cache, 1).sample().measurements.items()}
    counted = {test: (row["kernel_instructions"], row["taken_branches"]) for test, row in medians.items()}
    assert counted == expected


@pytest.mark.kernel
def test_bisect_finds_each_boot_argument_that_costs(klab_json, debian_kernel):
    found = klab_json("bisect", debian_kernel, "--boot-a", "pti=off spectre_v2=off", *POLL)["bisection"]
    causes = sorted(change for cause in found["causes"] for change in cause["changes"])
    assert causes == ["boot without pti=off", "boot without spectre_v2=off"]
    assert found["rest"] == pytest.approx(0, abs=1e-6)


@pytest.mark.kernel
def test_explain_names_the_function_and_the_boot_argument(klab, klab_json, debian_kernel):
    arguments = "explain", debian_kernel, "--boot-b", "hardened_usercopy=off", *POLL
    found = klab_json(*arguments)
    assert found["functions"][0]["name"] == "__check_object_size"
    assert found["functions"][0]["after"] < found["functions"][0]["before"]
    assert found["cues"]["boot_line"] == [{"name": "hardened_usercopy", "before": None, "after": "off"}]
    whole = sum(function["before"] for function in found["functions"])
    assert whole == pytest.approx(found["difference"]["before"], rel=0.1)
    assert "<title>do_sys_poll: " in klab(*arguments, "--format", "html").stdout


@pytest.mark.kernel
def test_modules_disk_network_and_two_cpus(klab_json, debian_kernel, tmp_path):
    (tmp_path / "own.toml").write_text("""
        schema = 1
        name = "own"
        port = 80
        start = '''
        { grep ' /data ' /proc/mounts; nproc; cat /proc/sys/vm/swappiness /proc/modules; } >facts
        httpd -p 80
        '''
        on_disk = "echo persistent >>facts"
        [loads.validation]
        run = "busybox wget -qO- http://127.0.0.1:$PORT/facts"
        expect = ['^/dev/vda /data ext4', '^2$', '^17$', '^virtio_net ', '^persistent$']
    """)
    devices = "--disk", "--net", "--vcpus", "2", "--data-cache", "--sysctl", "vm.swappiness=17"
    [result] = klab_json("run", debian_kernel, "--workload", "own.toml", "--seeds=1", *devices)["results"]
    assert "2 vCPUs" in result["machine"]
    assert result["loads"]["own"].endswith("kept on the disk")
    assert counts(result, "own")["dcache_misses"] > counts(result, "own")["tlb_misses"] > 0


@pytest.mark.kernel
def test_git_bisect_skips_a_kernel_that_does_not_boot_and_stops_on_bad_input(klab, debian_kernel):
    assert klab("compare", debian_kernel, "--boot-b", "rdinit=/absent", *POLL, "--bisect").exit_code == 125
    assert klab("compare", debian_kernel, "--workload", "absent", "--bisect").exit_code == 128


def test_an_image_and_another_distributions_package_open_as_the_same_kernel(
    debian_kernel, lab_cache, tmp_path
):
    kernel = open_kernel(debian_kernel, lab_cache)
    modules = tmp_path / "usr/lib/modules" / kernel.release
    modules.mkdir(parents=True)
    (modules / "vmlinuz").write_bytes(kernel.image.read_bytes())
    (modules / "config").write_text("CONFIG_SMP=y\n")
    subprocess.run(["tar", "-cf", "linux.pkg.tar", "usr"], cwd=tmp_path, check=True)
    for path in tmp_path / "linux.pkg.tar", modules / "vmlinuz":
        opened = open_kernel(path, lab_cache)
        assert (opened.release, opened.config().values) == (kernel.release, {"SMP": "y"})


@pytest.mark.parametrize(
    ("name", "message"), [("broken.deb", "cannot be unpacked"), ("notes", "is not a kernel")]
)
def test_what_is_no_kernel_is_refused(klab, tmp_path, name, message):
    (tmp_path / name).write_text("hello")
    result = klab("run", name, "--command", ":")
    assert result.exit_code == 2
    assert message in result.stderr
