"""A first notebook on a new machine: the time of each of its cells, with an empty cache."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import report

ROOT = Path(__file__).parents[1]
NOTEBOOK = Path(__file__).with_name("notebook.py")


class Seconds(NamedTuple):
    wall: float
    processor: float  # Of all threads. Other programs on the machine change it less.


def time_cells(checkout, cache):
    """Run the notebook with the package in `checkout`, and return the `Seconds` of each cell."""
    # A program that is given by -c imports from its working directory before any other place.
    command = sys.executable, "-c", NOTEBOOK.read_text(encoding="utf-8")
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    lines = subprocess.check_output(command, cwd=checkout, env=environment).splitlines()
    cells = {title: Seconds(*seconds) for title, *seconds in map(json.loads, lines)}
    return cells | {"All": Seconds(*map(sum, zip(*cells.values(), strict=True)))}


def run(other=None):
    """Print the times with an empty cache and a full one, and those of another checkout if any."""
    if other and not Path(other, "gpuforest", "__init__.py").exists():
        raise SystemExit(f"{other} is not a checkout: it holds no package gpuforest.")
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as other_cache:
        columns = {"First run": time_cells(ROOT, cache), "Later": time_cells(ROOT, cache)}
        if other:
            columns["The other's first run"] = time_cells(other, other_cache)
    report.header("Cell: wall time (processor time)", *columns, *(["Ratio"] if other else []))
    for title in columns["First run"]:
        times = [column[title] for column in columns.values()]
        texts = [f"{wall:.2f} s ({processor:.2f})" for wall, processor in times]
        if other:
            ours, theirs = times[0], times[-1]
            texts.append(f"{ours.wall / theirs.wall:.2f} ({ours.processor / theirs.processor:.2f})")
        report.row(title, *texts)
