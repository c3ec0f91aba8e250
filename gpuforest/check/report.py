"""The self-check: describe this machine, compare results that must be equal, and report."""

import importlib.metadata
import platform
import time
import traceback
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import gpuforest
from gpuforest.backends import select
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.grow import compiling
from gpuforest.check.references import REFERENCES
from gpuforest.check.stages import STAGES, Inputs, Place, Stage

_PACKAGES = ("numpy", "numba", "llvmlite", "scipy", "scikit-learn")
_ROW = "{:<58}{:<11}{:>12}{:>12}"


class Outcome(NamedTuple):
    """The result of one check, which has passed if nothing is different."""

    different: list[str]  # The names of the outputs that differ.
    seconds: tuple[float, ...] = ()  # The time that a stage took in each place.


def check(index: int | None = None) -> bool:
    """Run the self-check, print its report, and return whether everything passed.

    It checks GPU `index`, by default 0. A GPU that is present, or is named, must work. Without one,
    the CPU on one thread is compared with the CPU on several.
    """
    _say(*_describe_machine(), "")
    gpu = f"cuda:{index or 0}"
    reason = driver.unusable_reason(index or 0)
    if reason:
        _say(f"{gpu} cannot be used. {reason.message}", "")
        if index is not None or reason.present:
            return False

    _say("The first run compiles the code, which takes a minute or two. Times leave that out.", "")
    _say(_ROW.format("The CPU against known answers", "", "", ""))
    passed = [_report(name, _untimed, reference) for name, reference in REFERENCES.items()]

    n_threads, inputs = select.count_threads(None), Inputs()
    if reason:
        places = Place("cpu", 1), Place("cpu", max(2, n_threads))
        titles = "1 thread", f"{places[1].n_jobs} threads"
    else:
        places, titles = (Place("cpu", n_threads), Place(gpu, n_threads)), ("cpu", gpu)
        compiling.compile_everything(index or 0, n_threads)
    _say("", _ROW.format("Stages on {:,} rows, {} features".format(*inputs.X.shape), "", *titles))
    passed += [_report(name, _compare, stage, inputs, places) for name, stage in STAGES.items()]

    if not all(passed):
        n_failed = passed.count(False)
        _say("", f"{n_failed} of {len(passed)} checks failed. Please report this output as a bug.")
    elif reason:
        _say("", f"The CPU passed all {len(passed)} checks. No GPU was checked: see above for why.")
    else:
        _say("", f"All {len(passed)} checks passed: {gpu} and the CPU agree bit for bit.")
    return all(passed)


def _say(*lines: str) -> None:
    """Print the lines at once, without trailing spaces."""
    print("\n".join(line.rstrip() for line in lines), flush=True)


def _describe_machine() -> list[str]:
    """Return lines that give the versions of the software, the system, its cores and its GPUs."""
    return [
        f"gpuforest {gpuforest.__version__}, Python {platform.python_version()}",
        ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES),
        f"System: {platform.platform()}",
        f"CPU cores: {select.count_threads(None)}",
        *driver.describe(),
    ]


def _report(name: str, run: Callable[..., Outcome], *arguments: object) -> bool:
    """Call run(*arguments), print its row of the report, and return whether it passed."""
    try:
        different, seconds = run(*arguments)
    except Exception:  # Whatever a compiler or a card raises, the other stages still tell more.
        _say(_ROW.format(f"  {name}", "FAILED", "", ""), traceback.format_exc())
        return False
    times = [f"{1000 * each:,.1f} ms" for each in seconds] or ["", ""]
    _say(_ROW.format(f"  {name}", "DIFFERENT" if different else "equal", *times))
    if different:
        more = f" and {len(different) - 5} more" if len(different) > 5 else ""
        _say(f"    in {', '.join(different[:5])}{more}")
    return not different


def _untimed(reference: Callable[[], list[str]]) -> Outcome:
    """Run a check that returns the names of wrong results, and return them with no times."""
    return Outcome(reference())


def _compare(stage: Stage, inputs: Inputs, places: tuple[Place, Place]) -> Outcome:
    """Run a stage of the self-check twice in each of two places, and compare the four results.

    A stage is a seeded job that returns named outputs, and a place is a device and a number of
    threads. Return the names of the outputs whose bits vary, and the time of each second run.
    """
    results, seconds = [], []
    for place in places:
        results.append(stage(inputs, place))
        start = time.perf_counter()
        results.append(stage(inputs, place))
        seconds.append(time.perf_counter() - start)
    different = [name for name in results[0] if len({_bits(each[name]) for each in results}) > 1]
    return Outcome(different, tuple(seconds))


def _bits(output: object) -> tuple[object, ...]:
    """Return a value that is equal for two outputs only if they agree bit for bit."""
    array = np.asarray(output)
    return array.dtype, array.shape, array.tobytes()
