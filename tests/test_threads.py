"""Sharing tasks among threads."""

import multiprocessing
import threading

import pytest

from gpuforest.backends.cpu.threads import run_all


def meet(n_threads):
    """Tasks that can end only if that many run at once."""
    barrier = threading.Barrier(n_threads, timeout=20)
    return run_all(lambda i: (barrier.wait(), i)[1], [(i,) for i in range(n_threads)], n_threads)


def test_tasks_run_at_once_and_return_in_order():
    for n_threads in (2, 5, 3):
        assert meet(n_threads) == list(range(n_threads))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_threads_of_its_own():
    meet(3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(meet, (3,)) == [0, 1, 2]


@pytest.mark.parametrize("in_caller", [False, True])
def test_a_failure_is_raised_once_the_running_tasks_have_ended(in_caller):
    caller, barrier, ended = threading.get_ident(), threading.Barrier(2, timeout=20), []

    def task():
        barrier.wait()
        if (threading.get_ident() == caller) == in_caller:
            raise KeyError
        threading.Event().wait(0.1)
        ended.append(True)

    with pytest.raises(KeyError):
        run_all(task, [()] * 50, 2)
    assert ended == [True]
