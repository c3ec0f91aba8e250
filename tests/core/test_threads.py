"""Sharing tasks among threads."""

import multiprocessing
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

from gpuforest import RandomForestRegressor
from gpuforest.core import threads
from gpuforest.core.threads import Pool, run_all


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


LATE = """
import atexit, threading
import numpy as np
import gpuforest

X = np.random.default_rng(0).normal(size=(20_000, 3))

def work():
    from gpuforest import RandomForestRegressor, find_best_split
    model = RandomForestRegressor(3, max_depth=4, n_jobs=2, random_state=0, keep_targets=True)
    model.fit(X, X[:, 0]).predict_quantiles(X, 0.5)
    print(model.score(X, X[:, 0]), find_best_split(X, X[:, 1]).threshold)

def late():
    threading.main_thread().join()
    work()

atexit.register(work)
threading.Thread(target=late).start()
"""


@pytest.mark.parametrize("before", ["", "work()"])
def test_work_goes_on_after_the_main_thread_has_returned(before):
    command = [sys.executable, "-c", LATE + before]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, timeout=600)
    lines = done.stdout.splitlines()
    assert (done.stderr, len(lines), len(set(lines))) == (b"", 2 + bool(before), 1)


def test_the_caller_does_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    X = np.random.default_rng(0).normal(size=(20_000, 3))
    model = RandomForestRegressor(3, n_jobs=2, random_state=0, device="cpu")
    expected = model.fit(X, X[:, 0]).predict(X)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(threads, "_pool", lambda: Pool(2, "new"))
    assert np.array_equal(model.fit(X, X[:, 0]).predict(X), expected)


def test_closing_a_pool_waits_for_running_tasks_and_drops_the_rest():
    pool, began, array = Pool(1, "closing"), threading.Event(), np.zeros(1)
    first = pool.submit(lambda _: (began.set(), threading.Event().wait(0.2)), array)
    second, held = pool.submit(int), weakref.ref(array)
    del array
    began.wait(20)
    pool.close()
    assert first.done() and second.cancelled() and pool.submit(int).cancelled()
    assert held() is None
    assert "closing" not in [thread.name for thread in threading.enumerate()]
