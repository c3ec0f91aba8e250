"""A stage is compiled once, for all its callers and for later processes."""

import importlib.util
import os
import sys

import numba
import numpy as np
import pytest
from numba.core import event

from gpuforest.core import jit

SOURCE = """
from typing import NamedTuple

from gpuforest.core.intrinsics import pointers
from gpuforest.core.jit import by_reference, compiled, inlined, stage

class Rising(NamedTuple):
    low: int
    high: int

class Falling(NamedTuple):
    high: int
    low: int

@by_reference
class Part(NamedTuple):
    values: object
    ends: Rising

@by_reference
class Whole(NamedTuple):
    is_used: bool
    part: Part
    nothing: None

@stage
def span(ends):
    return ends.high - ends.low + {offset}

@inlined
def relay(ends):
    return span(ends)

@compiled
def once(ends):
    return relay(ends)

@compiled
def twice(ends):
    return 2 * span(ends)

@stage
def add_span(part):
    for i in range(part.ends.low, part.ends.high):
        part.values[i] += span(part.ends)

@compiled
def add_if_used(whole):
    whole = pointers(whole)
    if whole.is_used:
        add_span(whole.part)
"""
shares_stages = pytest.mark.skipif(
    not jit.is_tested(numba.__version__), reason="with this Numba, each caller has its own copy"
)


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Gives the module as a new process would have it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "", raising=False)

    def load(offset=0):
        path = tmp_path / f"staged{offset}.py"
        path.write_text(SOURCE.format(offset=offset))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        spec.loader.exec_module(module)
        return module

    return load


def compiled_by(loop, argument, expected):
    with event.install_recorder("numba:compile") as recorder:
        assert loop(argument) == expected
    started = (each for _, each in recorder.buffer if each.is_start)
    return sorted(each.data["dispatcher"].py_func.__name__ for each in started)


@shares_stages
def test_a_second_caller_does_not_compile_the_stage_again(fresh):
    first = fresh()
    assert compiled_by(first.once, first.Rising(1, 4), 3) == ["once", "relay", "span"]
    later = fresh()
    assert compiled_by(later.twice, later.Rising(1, 4), 6) == ["twice"]


@shares_stages
def test_a_cached_caller_loads_its_stage_or_compiles_it_if_that_is_lost(fresh, tmp_path):
    for expected in ["once", "relay", "span"], [], ["span"]:
        if expected == ["span"]:
            next(tmp_path.rglob("span-*.nbc")).unlink()
        module = fresh()
        assert compiled_by(module.once, module.Rising(1, 4), 3) == expected
        assert len(module.span.signatures) == 1


def test_stages_that_differ_in_source_or_only_in_a_class_are_kept_apart(fresh):
    for _ in range(2):
        one, other = fresh(), fresh(offset=10)
        assert (one.once(one.Rising(1, 4)), one.once(one.Falling(1, 4))) == (3, -3)
        assert other.once(other.Rising(1, 4)) == 13


@pytest.mark.parametrize(("is_used", "expected"), [(True, [0, 2, 2, 0]), (False, [0, 0, 0, 0])])
def test_a_tuple_passed_by_reference_has_its_fields(fresh, is_used, expected):
    module, values = fresh(), np.zeros(4)
    module.add_if_used(module.Whole(is_used, module.Part(values, module.Rising(1, 3)), None))
    assert values.tolist() == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_child_compiles_a_caller_of_its_parents_stage(fresh):
    module = fresh()
    assert module.once(module.Rising(1, 4)) == 3
    if (child := os.fork()) == 0:
        try:
            os._exit(module.twice(module.Rising(1, 4)))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6
