"""Profiles as users keep them: show, merge, import, and what is refused."""

import gzip
import hashlib
import json
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from kpgo.methods.placement import hot_share
from kpgo.profile.formats import llvm_counts
from kpgo.profile.stored import read_profile, write_profile

FROZEN = Path(__file__).with_name("profile-version-1.json")
SAMPLES = "serve:3000:100\n 1: 1000\n 2: 2000 often:90\nrare:1000:1\n 1: 1000\n"
USER_SPACE_MAIN = """
unsigned serve(unsigned, unsigned, unsigned, const char *);
void keep(char *unused) {}
int main(void) { static char data[256]; for (int i = 0; i < 10000; i++) serve(i, 16, 7, data); }
"""


@pytest.fixture
def shown(kpgo):
    return lambda path: json.loads(kpgo("show", path, "--format", "json").stdout)


def shares(overview):
    return {function["name"]: pytest.approx(function["share"], abs=0.01) for function in overview["hot"]}


def test_the_first_format_opens_whole(make_toy):
    profile = read_profile(FROZEN)
    stored = json.loads(FROZEN.read_text())
    assert json.loads(profile.encoded()) == stored | {
        "kpgo_profile": 2,
        "trainings": [stored["trainings"][0] | {"hardware": None, "built_in": False, "load_sha256": ""}],
        "layout": None,
        "kept_probes": [],
    }
    assert hot_share(make_toy("gcc").optimize(profile), profile.functions) > 0.9


def test_the_profile_folder_of_release_0_2_opens(kpgo, shown, llvm, tmp_path):
    folder = tmp_path / "kpgo-out/profile"
    folder.mkdir(parents=True)
    merge = [
        llvm.tool("profdata"),
        "merge",
        "--sample",
        "--extbinary",
        "-o",
        folder / "kernel.afdo",
        "-",
    ]
    subprocess.run(merge, input=SAMPLES, text=True, check=True)
    data = (folder / "kernel.afdo").read_bytes()
    record = {"schema": 1, "method": "autofdo", "sha256": hashlib.sha256(data).hexdigest(), "functions": 2}
    record |= {"kernel_version": "6.12.9", "config_sha256": "ab", "compiler": llvm.version}
    (folder / "profile.json").write_text(json.dumps(record | {"workload": "redis", "load": "SET"}))
    assert read_profile(folder).samples == data
    assert shares(shown("kpgo-out")) == {"serve": 0.75, "rare": 0.25}
    (folder / "kernel.afdo").write_bytes(data[:-1])
    assert "is damaged: its SHA-256" in kpgo("show", folder).stderr


def test_show_gives_origin_coverage_and_hot_functions(kpgo):
    text = kpgo("show", FROZEN).stdout
    assert "6.12.1" in text
    assert "reached 3 functions of 4 (75.0%)" in text
    assert text.index("serve") < text.index("often") < text.index("seldom")


@pytest.mark.parametrize("method", ["clang", "gcc"])
def test_merged_weights_do_not_depend_on_how_long_training_ran(kpgo, make_toy, method):
    toy = make_toy(method)
    short, long = toy.train(requests=1000, name="short")[0], toy.train(requests=100_000, name="long")[0]
    write_profile(replace(short, functions=[f for f in short.functions if f.name != "seldom"]), Path("a"))
    write_profile(replace(long, functions=[f for f in long.functions if f.name == "seldom"]), Path("b"))
    assert kpgo("merge", "a:3", "b", "-o", "both").exit_code == 0
    merged = read_profile(Path("both"))
    assert [(t.workload, t.share) for t in merged.trainings] == [("short", 0.75), ("long", 0.25)]
    assert sum(f.weight for f in merged.functions if f.name == "seldom") / merged.weight == pytest.approx(
        0.25, abs=0.001
    )
    assert hot_share(toy.optimize(merged), merged.functions) > 0.9


def test_sample_profiles_are_imported_and_merged(kpgo, shown):
    Path("a.txt").write_text(SAMPLES)
    Path("b.txt").write_text("other:900000:1\n 1: 900000\n")
    for name in "ab":
        assert kpgo("import", f"{name}.txt", "-o", name).exit_code == 0
    Path("a.afdo").write_bytes(read_profile(Path("a")).samples)
    assert kpgo("import", "a.afdo", "-o", "a", "--force").exit_code == 0
    assert kpgo("merge", "a:4", "b:1", "-o", "both").exit_code == 0
    assert shares(shown("both")) == {"serve": 0.6, "rare": 0.2, "other": 0.2}


def test_a_profdata_file_is_imported_and_fits_another_folder(kpgo, make_toy):
    first = make_toy("clang")
    profile, _ = first.train()
    # The kernel's folder is told from a file that every kernel has.
    functions = [replace(profile.functions[0], source="kernel/fork.c"), *profile.functions]
    Path("text").write_text(llvm_counts.as_text(functions).replace("kernel/", "/their/linux/kernel/"))
    merging = [first.kbuild.toolchain.tool("profdata"), "merge", "-o", "theirs.profdata", "text"]
    subprocess.run(merging, check=True)
    assert kpgo("import", "theirs.profdata", "-o", "ours").exit_code == 0
    assert read_profile(Path("ours")).functions == [replace(f, compiled_in="") for f in functions]


@pytest.fixture
def gcov_tree(make_toy, tmp_path):
    """From GCC's own runtime, laid out as debugfs does it."""
    objects, source = tmp_path / "objects", make_toy("gcc").source
    (objects / "kernel").mkdir(parents=True)
    (objects / "main.c").write_text(USER_SPACE_MAIN)
    subprocess.run(["gcc", "-O2", "--coverage", "-c", "-o", "kernel/work.o", source], cwd=objects, check=True)
    subprocess.run("gcc main.c kernel/work.o -lgcov && ./a.out", shell=True, cwd=objects, check=True)
    copy = tmp_path / "gcov" / objects.relative_to("/") / "kernel"
    copy.mkdir(parents=True)
    (objects / "kernel/work.gcda").rename(copy / "work.gcda")
    (copy / "work.gcno").symlink_to(objects / "kernel/work.gcno")
    return objects, copy


@pytest.mark.parametrize("moved", [False, True])
def test_a_gcov_tree_is_imported_and_used(kpgo, make_toy, gcov_tree, moved):
    if moved:
        gcov_tree[0].rename("moved")
        assert "--objects" in kpgo("import", "gcov", "-o", "ours").stderr
    assert kpgo("import", "gcov", "-o", "ours", *["--objects", "moved"] * moved).exit_code == 0
    profile, other = read_profile(Path("ours")), make_toy("gcc", "second")
    optimized = other.optimize(profile)
    assert len(other.method.matching(profile, None, optimized)) == 3
    assert hot_share(optimized, profile.functions) > 0.9


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "tar sees them as empty"),
        (lambda data: data[:-14], "cut short"),
        (lambda data: data[:8] + b"else" + data[12:], "from another build"),
    ],
)
def test_a_damaged_gcov_tree_is_refused(kpgo, gcov_tree, damage, message):
    data = gcov_tree[1] / "work.gcda"
    data.write_bytes(damage(data.read_bytes()))
    result = kpgo("import", "gcov", "-o", "ours")
    assert (result.exit_code, message in result.stderr, Path("ours").exists()) == (2, True, False)


def flipped(data):
    return data[:200] + bytes([data[200] ^ 1]) + data[201:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: gzip.compress(text)[:-20], "cannot read"),
        (lambda text: flipped(gzip.compress(text)), "cannot read"),
        (lambda text: text[:-40], "is damaged"),
        (lambda text: b"perf.data, perhaps", "is not a kpgo profile"),
        (lambda text: text.replace(b'"kpgo_profile": 1', b'"kpgo_profile": 3'), "format version 3"),
        (lambda text: text.replace(b'"kernel/work"', b'"../../work"'), "is damaged"),
        (lambda text: text.replace(b'"gcc"', b'"autofdo"'), "has no counts for --method autofdo"),
        (lambda text: text.replace(b"12.2.0", b"9.3.0"), "is from another compiler: gcc"),
    ],
)
def test_a_profile_that_cannot_serve_is_refused_before_any_work(kpgo, damage, message):
    Path("profile").write_bytes(damage(FROZEN.read_bytes()))
    result = kpgo("build", "--profile", "profile")
    assert result.exit_code == 2
    assert message in result.stderr
    assert not Path("cache").exists()


def test_a_profile_of_another_method_is_refused(kpgo, make_toy):
    write_profile(make_toy("clang").train()[0], Path("clang"))
    for command in ["build", "--profile", FROZEN, "--method", "clang"], ["merge", "clang", FROZEN, "-o", "x"]:
        result = kpgo(*command)
        assert result.exit_code == 2
        assert "is for --method gcc" in result.stderr


def test_no_file_is_replaced_unasked(kpgo):
    Path("kept").write_text("mine")
    assert kpgo("merge", FROZEN, "-o", "kept").exit_code == 2
    assert Path("kept").read_text() == "mine"


@pytest.mark.parametrize("weight", ["0", "-1", "nan", "0,5", ""])
def test_a_bad_weight_is_refused(kpgo, weight):
    result = kpgo("build", "--workload", f"redis:{weight}")
    assert result.exit_code == 2
    assert "redis:0.5" in result.stderr
