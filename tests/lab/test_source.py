import subprocess

import pytest

from klab.core.cache import Cache
from klab.errors import InputError
from klab.kernel.source import NOT_SOURCE_MARK, open_source


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def tree(tmp_path):
    tree = tmp_path / "linux-6.12"
    (tree / "init").mkdir(parents=True)
    for name in "Kconfig", "MAINTAINERS", "init/main.c":
        (tree / name).touch()
    (tree / "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 3\nmrproper:\n\trm -f .config\n")
    return tree


def test_a_clean_tree_is_used_where_it_is(tree, cache):
    source = open_source(tree, cache)
    assert (source.tree, source.release) == (tree, "6.12.3")


def test_an_edit_changes_the_identity_and_our_own_output_does_not(tree, cache):
    identity = open_source(tree, cache).identity
    (tree / "out").mkdir()
    (tree / "out" / NOT_SOURCE_MARK).touch()
    (tree / "out/report.json").touch()
    assert open_source(tree, cache).identity == identity
    (tree / "init/main.c").write_text("int x;")
    assert open_source(tree, cache).identity != identity


def test_a_configured_tree_is_cleaned_in_a_copy(tree, cache):
    (tree / ".config").write_text("CONFIG_MINE=y\n")
    source = open_source(tree, cache)
    assert not (source.tree / ".config").exists()
    assert (tree / ".config").read_text() == "CONFIG_MINE=y\n"


def test_a_path_that_a_makefile_would_run_is_not_given_to_one(tree, cache):
    awkward = tree.rename(tree.with_name("my $(shell touch x) tree"))
    assert open_source(awkward, cache).tree.is_relative_to(cache.root)


@pytest.mark.parametrize("flat", [False, True])
def test_a_tarball_is_unpacked(tree, cache, tmp_path, flat):
    contents = ["-C", tree, "."] if flat else ["-C", tmp_path, tree.name]
    subprocess.run(["tar", "-czf", tmp_path / "linux.tgz", *contents], check=True)
    assert open_source(tmp_path / "linux.tgz", cache).version == (6, 12, 3)


def test_what_is_no_source_is_refused(tree, cache):
    with pytest.raises(InputError, match="not a tarball"):
        open_source(tree / "Makefile", cache)
    with pytest.raises(InputError, match="not a Linux source tree"):
        open_source(tree / "init", cache)
