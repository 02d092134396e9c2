"""No command loses a user's file, or leaves half of its own."""

import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from klab.core.outputs import Contents, claim_file, claim_folder, paths_among
from klab.errors import InputError

CONTENTS = Contents("some command", ["kernel", "report"])


def filled_with(text: str):
    def fill(folder: Path) -> None:
        (folder / "kernel").mkdir()
        (folder / "kernel/image").write_text(text)
        (folder / "report").write_text(text)

    return fill


def test_a_file_that_exists_is_refused_and_so_is_a_link_to_nowhere(tmp_path):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "link").symlink_to("nowhere")
    for name in "mine", "link":
        with pytest.raises(InputError, match="exists already"):
            claim_file(tmp_path / name)
    with pytest.raises(InputError, match="not this command's output"):
        claim_file(tmp_path / "mine", may_replace=lambda path: False)
    with pytest.raises(InputError, match="cannot write"):
        claim_file(tmp_path / "mine/below")


def test_own_output_is_replaced_unless_it_is_an_input_by_any_name(tmp_path):
    (own := tmp_path / "own").write_text("old")
    (tmp_path / "alias").symlink_to(own)
    with pytest.raises(InputError, match="alias, which is an input"):
        claim_file(own, paths_among([3, None, (tmp_path / "alias",)]), lambda path: True)
    first, second = (claim_file(own, may_replace=lambda path: True) for _ in range(2))
    assert (first.write(b"first"), second.write(b"second")) == (own, tmp_path / "own-2")
    assert own.read_text() == "first"


def test_a_write_that_fails_leaves_nothing_to_block_the_retry(tmp_path):
    output, limits = claim_file(tmp_path / "result.json"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot write .*result\.json: File too large"):
            output.write(b"x" * 100)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_runs_that_race_for_a_file_lose_nothing(tmp_path):
    claims = [claim_file(tmp_path / "new/result.json") for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        places = list(pool.map(lambda n: claims[n].write(b"%d" % n), range(8)))
    assert [place.read_text() for place in places] == list("01234567")
    assert sorted((tmp_path / "new").iterdir()) == sorted(places)


@pytest.mark.parametrize("contents", [None, CONTENTS])
def test_runs_that_race_for_a_folder_lose_nothing(tmp_path, contents):
    claims = [claim_folder(tmp_path / "linux-6.12", contents=contents) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        places = list(pool.map(lambda n: claims[n].write(filled_with(str(n))), range(8)))
    for name in "report", "kernel/image":
        assert [(place / name).read_text() for place in places] == list("01234567")
    assert {tmp_path / "linux-6.12", tmp_path / "linux-6.12-2"} <= set(places)


def test_a_new_folder_may_be_empty_but_hold_nothing(tmp_path):
    assert claim_folder(tmp_path).write(filled_with("a")) == tmp_path
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kernel", "report"]
    with pytest.raises(InputError, match="not empty"):
        claim_folder(tmp_path)


def test_a_shared_folder_replaces_only_its_own_unchanged_files(tmp_path):
    (tmp_path / "notes").write_text("mine")
    for text in "ab":
        assert claim_folder(tmp_path, [tmp_path / "notes"], CONTENTS).write(filled_with(text)) == tmp_path
    assert [(tmp_path / name).read_text() for name in ("notes", "kernel/image")] == ["mine", "b"]
    with pytest.raises(InputError, match="which is an input"):
        claim_folder(tmp_path, [tmp_path / "kernel/image"], CONTENTS)
    with pytest.raises(InputError, match="not written by `another command`"):
        claim_folder(tmp_path, [], Contents("another command", ["report"]))
    (tmp_path / "report").write_text("edited")
    with pytest.raises(InputError, match="report has changed since `some command` wrote it"):
        claim_folder(tmp_path, [], CONTENTS)
    (tmp_path / "kernel/signed").write_text("mine")
    with pytest.raises(InputError, match="kernel/signed was not written by"):
        claim_folder(tmp_path, [], CONTENTS)


def test_a_folder_that_cannot_be_finished_stays_as_it_was(tmp_path):
    def fail(folder: Path) -> None:
        (folder / "report").write_text("half")
        raise OSError(28, "No space left on device")

    claim_folder(tmp_path / "old", contents=CONTENTS).write(filled_with("a"))
    for name in "old", "new":
        with pytest.raises(InputError, match="No space left"):
            claim_folder(tmp_path / name, contents=CONTENTS).write(fail)
    assert (tmp_path / "old/report").read_text() == "a"
    assert not (tmp_path / "new").exists()
