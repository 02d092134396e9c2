"""Reads the CSV files of the original LEBench: a column for each kernel, and seconds in each cell."""

import csv
import math
import re
from pathlib import Path

from klab.analysis.results import Result, Results
from klab.core.textfile import read_text
from klab.errors import InputError, as_input_error
from klab.guest.metrics import TIME
from klab.guest.sample import LARGEST_FIGURE, SMALLEST_FIGURE, Measurement, Sample

_HEADER = re.compile(r'^[ "]*test\sname:?[ "]*([,;\t|])', re.MULTILINE | re.IGNORECASE)
_BEST = re.compile(r"(.*?)\s*kbest:?", re.IGNORECASE)


def looks_like_lebench(start: str) -> bool:
    return _HEADER.search(start) is not None


def read_lebench_csv(path: Path) -> Results:
    text = read_text(path)
    if not (header := _HEADER.search(text)):
        raise InputError(f"{path} is not a LEBench file: no row starts with 'Test Name:'")
    with as_input_error(f"{path}: ", csv.Error):
        head, *rows = csv.reader(
            text[header.start() :].split("\n"), delimiter=header[1], skipinitialspace=True
        )
    kernels = {column: name.strip() for column, name in enumerate(head) if column and name.strip()}
    measured: dict[int, dict[str, Measurement]] = {column: {} for column in kernels}
    for row in rows:
        if not row or not (label := _BEST.fullmatch(" ".join(row[0].split()))):
            continue
        test = label[1].lower().replace("siwtch", "switch")
        for column, cell in enumerate(row[1:], start=1):
            if not cell.strip():
                continue
            if column not in kernels:
                raise InputError(
                    f"{path}: {test} has more values than there are kernels",
                    "decimal commas need quotes, or semicolons between the columns",
                )
            if test in measured[column]:
                raise InputError(f"{path} has {test} twice", "give each run as a file or a column of its own")
            nanoseconds = 1e9 * _seconds(cell, f"{path}: {test}")
            measured[column][test] = Measurement("operation", 1, {TIME: [nanoseconds]}, microbenchmark=True)
    if not kernels or not all(measured.values()):
        raise InputError(f"{path} has a kernel without 'kbest' rows, or no kernel")
    machine = "not recorded (LEBench's K-best, read from its CSV file)"
    return Results([Result(name, machine, [Sample(0, measured[column])]) for column, name in kernels.items()])


def _seconds(cell: str, place: str) -> float:
    try:
        seconds = float(cell.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not SMALLEST_FIGURE <= 1e9 * seconds <= LARGEST_FIGURE:
        raise InputError(f"{place} has {cell.strip()[:40]!r}, which is not a time in seconds")
    return seconds
