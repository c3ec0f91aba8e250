"""A person who waits for the compiler is told so."""

import sys
from types import SimpleNamespace

import numba
import pytest

from gpuforest.core.jit import notice


@pytest.fixture
def count_notices(capsys):
    """Compiles a function of the given module, and gives the number of notices."""
    notice._say_once.cache_clear()

    def count(module="gpuforest.loops"):
        def twice(x):
            return 2 * x

        twice.__module__ = module
        assert numba.njit(twice)(21) == 42
        return capsys.readouterr().err.count(notice.NOTICE)

    return count


def test_a_log_is_told_nothing(count_notices):
    assert count_notices() == 0


def test_a_terminal_is_told_once_and_only_of_our_loops(count_notices, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert [count_notices("other"), count_notices(), count_notices()] == [0, 1, 0]


def test_a_notebook_is_told_once_for_each_cell(count_notices, monkeypatch):
    shell = SimpleNamespace(kernel=object(), execution_count=1)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    assert [count_notices(), count_notices()] == [1, 0]
    shell.execution_count += 1
    assert count_notices() == 1


def test_a_program_without_a_stream_for_errors_compiles_all_the_same(count_notices, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert count_notices() == 0
