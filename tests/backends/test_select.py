"""Which device a job runs on, what the user is told about it, and how many threads it takes."""

import itertools
import os
import re
import threading
import warnings
from functools import partial

import joblib
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from gpuforest import RandomForestRegressor, SplitFinder, find_best_split
from gpuforest.backends import fallback, select
from gpuforest.backends.cuda import driver, probe
from gpuforest.backends.cuda.runtime import memory
from gpuforest.estimators.averaging import request_of
from gpuforest.fit.job import prepare
from gpuforest.fit.trainer import Trainer

X = np.random.default_rng(0).standard_normal((4000, 4), np.float32)
y = X[:, 0] * X[:, 1]
Forest = partial(RandomForestRegressor, 2, max_depth=5, random_state=0)
TOO_OLD = driver.Unusable(True, "The card is too old. Use a newer one.")


@pytest.fixture(autouse=True)
def no_earlier_warning():
    fallback.warn_once.cache_clear()
    yield
    fallback.warn_once.cache_clear()


@pytest.fixture
def warned():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


@pytest.fixture
def no_driver(monkeypatch):
    monkeypatch.setattr(probe, "_driver_version", lambda: 0)
    monkeypatch.setattr(probe, "_usable", set())
    monkeypatch.setattr(driver, "launch", lambda *_: pytest.fail("A kernel was launched."))
    monkeypatch.setattr(driver, "allocate", lambda *_: pytest.fail("Memory was allocated."))


each_entry = pytest.mark.parametrize(
    "start",
    [
        lambda device: Forest(device=device).fit(X, y),
        lambda device: SplitFinder(X, device=device),
        lambda device: find_best_split(X, y, device=device),
    ],
    ids=["fit", "SplitFinder", "find_best_split"],
)


@each_entry
def test_cuda_without_a_gpu_names_the_remedy_before_any_work(no_driver, start):
    with pytest.raises(RuntimeError, match=r"'cuda' cannot be used.*install the driver.*\"cpu\""):
        start("cuda")


@each_entry
def test_a_gpu_that_is_not_there_is_refused_by_number(emulator, start):
    with pytest.raises(RuntimeError, match="no GPU 2"):
        start("cuda:2")
    assert not emulator.launches


@each_entry
@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "CUDA", 0, None])
def test_a_bad_device_is_refused_with_the_choices(start, device):
    with pytest.raises(ValueError, match=f'"cuda:N", not {device!r}'):
        start(device)


def test_auto_without_a_gpu_is_silent(no_driver, gpu_always_gains, warned):
    model = Forest().fit(X, y)
    model.predict(X)
    assert (model.device_, warned) == ("cpu", [])


def test_auto_warns_once_of_a_gpu_that_cannot_be_used(monkeypatch, gpu_always_gains, warned):
    monkeypatch.setattr(driver, "unusable_reason", lambda index=0: TOO_OLD)
    for _ in range(2):
        model = Forest().fit(X, y)
        model.predict(X)
        assert model.device_ == SplitFinder(X).device_ == "cpu"
    (warning,) = warned
    assert warning.category is RuntimeWarning
    assert TOO_OLD.message in str(warning.message)


def test_the_cpu_and_small_jobs_never_ask_for_a_gpu(monkeypatch, request):
    monkeypatch.setattr(driver, "card", lambda index: pytest.fail("CUDA was started."))
    monkeypatch.setattr(driver, "unusable_reason", lambda index=0: pytest.fail("CUDA was started."))
    assert Forest().fit(X, y).predict(X).shape == y.shape
    request.getfixturevalue("gpu_always_gains")
    assert Forest(device="cpu").fit(X, y).predict(X).shape == y.shape


def test_auto_takes_the_gpu_for_a_large_job(emulator, gpu_always_gains):
    model = Forest().fit(X, y)
    assert model.device_ == "cuda:0"
    emulator.reset()
    model.predict(X)
    assert emulator.launches


def test_auto_follows_a_device_array_however_small(emulator):
    on_device = emulator.to_device(X[:100], 1)
    model = Forest().fit(on_device, y[:100])
    assert model.device_ == "cuda:1"
    assert driver.device_index(model.predict(on_device)) == 1


def test_a_model_fitted_on_a_gpu_predicts_without_one(emulator, monkeypatch):
    model = Forest(device="cuda").fit(X, y)
    expected = model.predict(X)
    emulator.reset()
    with monkeypatch.context() as patch:
        patch.setattr(driver, "unusable_reason", lambda index=0: driver.Unusable(False, "None."))
        assert np.array_equal(model.predict(X), expected)
    assert not emulator.launches


def test_a_job_that_cannot_fit_says_how_much_is_enough(emulator):
    emulator.memory_bytes = 2**20
    with pytest.raises(MemoryError, match=r'on GPU 0, and 1 MiB is free\. Use device="cpu"') as why:
        Forest(device="cuda").fit(X, y)
    assert not emulator.launches
    needed = int(re.search(r"needs about (\d+) MiB", str(why.value))[1])
    emulator.memory_bytes = int((needed + 0.5) * 2**20)  # The message rounds.
    assert Forest(device="cuda").fit(X, y).device_ == "cuda:0"


def test_under_auto_a_job_that_cannot_fit_runs_on_the_cpu(emulator, gpu_always_gains):
    on_gpu = Forest().fit(X, y)
    emulator.memory_bytes = 2**20
    on_cpu = Forest().fit(X, y)
    assert (on_gpu.device_, on_cpu.device_) == ("cuda:0", "cpu")
    assert np.array_equal(on_gpu.predict(X), on_cpu.predict(X))


@pytest.mark.parametrize(
    "start",
    [
        lambda: Forest(max_samples=10.0).fit(X, y),
        lambda: SplitFinder(np.tile(X, 100), max_bins=None),
    ],
    ids=["draws", "wide bins"],
)
def test_auto_counts_extra_draws_and_wide_bins_before_it_starts(emulator, gpu_always_gains, start):
    is_finder = isinstance(start(), SplitFinder)
    table = np.tile(X, 100) if is_finder else X
    emulator.memory_bytes = memory.table_bytes(table) + memory.tree_bytes(*table.shape)
    emulator.reset()
    assert start().device_ == "cpu"
    assert not emulator.launches


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
def test_under_auto_the_cpu_finishes_a_job_whose_gpu_fills_up(
    emulator, gpu_always_gains, monkeypatch
):
    def run(n_granted):
        numbers, allocate = itertools.count(), type(emulator).allocate

        def grudging(index, n_bytes):
            if next(numbers) >= n_granted:
                raise MemoryError
            return allocate(emulator, index, n_bytes)

        monkeypatch.setattr(driver, "allocate", grudging)
        model = Forest(max_samples=100, oob_score=True, max_depth=2).fit(X[:500], y[:500])
        return next(numbers), model.oob_prediction_.tobytes()

    n_allocations, expected = run(np.inf)
    for n_granted in range(0, n_allocations, 3):
        assert run(n_granted)[1] == expected
    run(0)
    assert SplitFinder(X).device_ == "cpu"


def test_under_auto_a_cuda_error_gives_one_warning_and_the_same_forest(
    emulator, gpu_always_gains, monkeypatch, warned
):
    def launch(*_):
        attempts.append(1)
        raise type("CompileException", (Exception,), {"__module__": "cupy.cuda.compiler"})("No")

    expected, attempts = Forest().fit(X, y).predict(X), []
    monkeypatch.setattr(fallback, "failures", [])
    monkeypatch.setattr(driver, "launch", launch)
    for _ in range(2):
        model = Forest().fit(X, y)
        assert model.device_ == "cpu"
        assert np.array_equal(model.predict(X), expected)
    assert (len(attempts), len(warned)) == (1, 1)
    assert "CompileException: No" in str(warned[0].message)
    with pytest.raises(Exception, match="No"):
        Forest(device="cuda").fit(X, y)


def test_under_auto_a_failed_sort_leaves_the_fit_to_the_cpu(
    emulator, gpu_always_gains, monkeypatch
):
    def sort(array):
        raise RuntimeError("radix_sort: failed on 2nd step: cudaErrorInvalidValue")

    expected = Forest().fit(X, y).predict(X)
    monkeypatch.setattr(fallback, "failures", [])
    monkeypatch.setattr(driver, "sort", sort)
    with pytest.warns(RuntimeWarning, match="radix_sort"):
        model = Forest().fit(X, y)
    assert model.device_ == "cpu" and np.array_equal(model.predict(X), expected)


@pytest.mark.parametrize("kernel", ["list_leaves", "add_trees"])
def test_under_auto_the_cpu_keeps_targets_and_predicts_after_a_cuda_error(
    emulator, gpu_always_gains, monkeypatch, kernel
):
    def results():
        model = Forest(keep_targets=True).fit(X, y)
        return [model.predict(X), model.predict_trees(X), model.predict_quantiles(X, 0.5)]

    def launch(index, source, name, *rest):
        if name == kernel:
            raise type("CUDADriverError", (RuntimeError,), {"__module__": "cupy_backends"})("Lost")
        emulator.launch(index, source, name, *rest)

    expected = results()
    monkeypatch.setattr(fallback, "failures", [])
    monkeypatch.setattr(driver, "launch", launch)
    with pytest.warns(RuntimeWarning, match="Lost"):
        assert all(map(np.array_equal, results(), expected))


@pytest.mark.parametrize("job", ["predict", "search"])
def test_under_auto_a_gpu_that_cannot_say_what_is_free_is_passed_over(
    emulator, gpu_always_gains, monkeypatch, job
):
    def free_bytes(index):
        raise type("CUDARuntimeError", (RuntimeError,), {"__module__": "cupy_backends"})("Lost")

    model = Forest(device="cpu").fit(X, y)
    expected = model.predict(X)
    monkeypatch.setattr(fallback, "failures", [])
    monkeypatch.setattr(driver, "free_bytes", free_bytes)
    with pytest.warns(RuntimeWarning, match="Lost"):
        if job == "predict":
            assert np.array_equal(model.set_params(device="auto").predict(X), expected)
        else:
            assert SplitFinder(X).device_ == "cpu"


def test_under_auto_a_finder_keeps_off_a_card_that_is_fuller_than_it_says(
    emulator, gpu_always_gains, monkeypatch
):
    many = np.tile(X[:, :1], (20, 1)), np.tile(y, 20)
    emulator.memory_bytes = 20 * len(many[1])  # Room for the bins, and not for a search.
    monkeypatch.setattr(driver, "free_bytes", lambda index: 2**34)
    assert find_best_split(*many) == find_best_split(*many, device="cpu")


def test_a_gpu_is_taken_once_it_can_be_used(emulator, gpu_always_gains, monkeypatch, warned):
    with monkeypatch.context() as patch:
        patch.setattr(driver, "unusable_reason", lambda index=0: TOO_OLD)
        model = Forest().fit(X, y)
        model.predict(X)
    monkeypatch.setattr(select, "_PATIENCE", 0)
    assert not emulator.launches
    model.predict(X)
    assert emulator.launches
    assert (model.device_, Forest().fit(X, y).device_) == ("cpu", "cuda:0")


def test_auto_predicts_on_the_cpu_if_the_gpu_is_full(emulator, gpu_always_gains):
    model = Forest().fit(X, y)
    expected, emulator.memory_bytes = model.predict(X), 100
    assert np.array_equal(model.predict(X), expected)


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(select, "_cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 8), (-1, 8), (-2, 7), (-99, 1), (12, 12)])
def test_n_jobs_counts_as_in_joblib_but_none_is_every_core(eight_cores, n_jobs, expected):
    assert select.count_threads(n_jobs) == expected


def test_cores_that_the_process_may_not_use_do_not_count(eight_cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 3, 5})
    assert select.count_threads(None) == 3


class CountingForest(RandomForestRegressor):
    """Notes the threads that its back end is given, and where it ran."""

    def fit(self, X, y):
        self.n_threads_ = Trainer(prepare(request_of(self, X, y, None))).backend.n_threads
        self.worker_ = os.getpid(), threading.get_ident()
        return super().fit(X, y)


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_only_n_jobs_none_keeps_to_a_schedulers_variable(eight_cores, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    models = [CountingForest(2, n_jobs=n_jobs).fit(X, y) for n_jobs in (None, -1, 3)]
    assert [model.n_threads_ for model in models] == [1, 8, 3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("3", 3), (" 4,2", 4), ("7", 6), ("0", 6), ("-1", 6), ("", 6), ("all", 6)],
)
def test_the_lower_of_two_valid_limits_holds(eight_cores, monkeypatch, text, expected):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "6")
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert select.count_threads(None) == expected


def search_threads(n_jobs):
    """The threads of the fits in a search, and those of its last fit on all the rows."""
    caller = os.getpid(), threading.get_ident()
    scoring = {
        "threads": lambda model, X, y: model.n_threads_,
        "in_worker": lambda model, X, y: float(model.worker_ != caller),
    }
    search = GridSearchCV(
        CountingForest(2),
        {"max_depth": [2, 3]},
        scoring=scoring,
        refit="threads",
        cv=2,
        n_jobs=n_jobs,
        error_score="raise",
    ).fit(X, y)
    assert set(search.cv_results_["mean_test_in_worker"]) == {float(n_jobs is not None)}
    return set(search.cv_results_["mean_test_threads"]), search.best_estimator_.n_threads_


def test_a_search_without_workers_leaves_every_core_to_each_fit(eight_cores):
    assert search_threads(None) == ({8}, 8)


def test_worker_processes_of_a_search_share_the_cores(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    n_cores = select.count_threads(None)
    assert search_threads(2) == ({max(1, n_cores // 2)}, n_cores)


def test_a_worker_process_takes_the_whole_share_that_joblib_gives_it(eight_cores, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "4")
    with joblib.parallel_config("threading", nesting_level=1):  # As around each task.
        assert select.count_threads(None) == 4


@pytest.mark.parametrize("variable", [None, "8"])
def test_worker_threads_of_a_search_take_one_core_each(eight_cores, monkeypatch, variable):
    if variable:  # It is the whole process's allowance, not each thread's.
        monkeypatch.setenv("NUMBA_NUM_THREADS", variable)
    with joblib.parallel_config("threading"):
        assert search_threads(2) == ({1}, 8)


def test_a_positive_n_jobs_holds_inside_a_search(eight_cores):
    search = GridSearchCV(CountingForest(2), {"n_jobs": [3]}, cv=2, n_jobs=2, refit=False)
    with joblib.parallel_config("threading"):
        search.set_params(scoring=lambda model, X, y: model.n_threads_).fit(X, y)
    assert search.best_score_ == 3
