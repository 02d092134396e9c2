import json

import pytest

CSV = """OS Benchmark experiment
Test Name:,4.14,4.15,
    getpid          kbest:,0.000000050,0.000000300,
    getpid        average:,0.000000060,0.000000310,
  big read          kbest:,0.000500000,0.000510000,
"""
SAVED_AS = {
    "clean": CSV.encode(),
    "windows": b"\xef\xbb\xbf" + CSV.replace("\n", "\r\n\r\n").encode(),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "german": CSV.replace(",", ";").replace("0.", "0,").encode(),
    "quoted": CSV.replace("0.000000050", '"5,0E-08"').upper().encode(),
}


@pytest.mark.parametrize("saved", SAVED_AS)
def test_lebench_files_give_one_history_however_they_were_saved(klab_json, tmp_path, saved):
    (tmp_path / "out.csv").write_bytes(SAVED_AS[saved])
    history = klab_json("history", "out.csv")["history"]
    assert history["kernels"] == ["4.14", "4.15"]
    assert history["costs"] == {"getpid": pytest.approx([50, 300]), "big read": pytest.approx([5e5, 5.1e5])}
    assert history["steps"] == [
        {
            "test": "getpid",
            "kernel": 1,
            "change": pytest.approx(5),
            "since": 0,
            "all_instructions_change": None,
        }
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("0.0", "0,0"), "not a time"),
        (CSV.replace("0.000510000", "0.00051,7"), "more values than there are kernels"),
        (CSV.replace("0.000500000", "fast"), "'fast', which is not a time"),
        (CSV.replace("0.000500000", "1e200"), "'1e200', which is not a time"),
        (CSV.replace("0.000500000", "1e-200"), "'1e-200', which is not a time"),
        (CSV + CSV, "twice"),
        (CSV.replace("kbest", "mean"), "without 'kbest' rows"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(klab, tmp_path, text, message):
    (tmp_path / "out.csv").write_text(text)
    result = klab("history", "out.csv")
    assert result.exit_code == 2
    assert message in result.stderr


def test_the_heatmap_keeps_names_as_text(klab, tmp_path):
    (tmp_path / "out.csv").write_text(CSV.replace("4.15", "--><script>$x^$"))
    page = klab("history", "out.csv", "--format", "html").stdout
    assert "<svg" in page
    assert "<script" not in page


def test_results_of_the_first_format_open_whole(klab_json, stored_results):
    found = klab_json("compare", stored_results)
    assert found["verdict"] == "faster"
    assert found["results"] == json.loads(stored_results.read_text())["results"]


def test_counts_and_times_are_never_mixed(klab, tmp_path, stored_results):
    (tmp_path / "out.csv").write_text(CSV)
    result = klab("history", stored_results, "out.csv")
    assert result.exit_code == 2
    assert "cannot be compared" in result.stderr


@pytest.mark.parametrize(
    ("text", "message"), [('{"klab_results": 2}', "upgrade klab"), ('{"klab_results": 1, "resu', "damaged")]
)
def test_results_that_cannot_be_read(klab, tmp_path, text, message):
    (tmp_path / "saved.json").write_text(text)
    result = klab("compare", "saved.json")
    assert result.exit_code == 2
    assert message in result.stderr
