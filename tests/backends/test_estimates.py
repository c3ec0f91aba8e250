"""How "auto" weighs a job. The jobs are only chosen for, never run, so they can be of any size."""

import joblib
import numpy as np
import pytest

from gpuforest import RandomForestRegressor, SplitFinder, find_best_split
from gpuforest.backends import estimates, select
from gpuforest.backends.boosting.job import BoostingRules
from gpuforest.backends.estimates import H100, T4, Call
from gpuforest.backends.protocol import Bootstrap, Rules, Targets
from gpuforest.core.criteria import CRITERIA, SQUARED_ERROR
from gpuforest.core.losses import Loss, LossKind
from gpuforest.estimators.base import fitted_of

FULL_TREES = Rules(SQUARED_ERROR, 32, 2**31 - 1, 2, 1, 0.0)
X = np.random.default_rng(0).normal(size=(3000, 4))


def table(n_rows, n_features=32):
    return np.broadcast_to(np.float32(0), (n_rows, n_features))


def fit_on(n_rows, n_trees, n_jobs, n_outputs=1, keeps_targets=False, **rules):
    """The name of the back end that "auto" takes."""
    draws = Bootstrap(n_rows, n_rows, np.empty(0, np.int64))
    y = table(n_rows, n_outputs) if n_outputs > 1 else table(n_rows, 1)[:, 0]
    job = table(n_rows), Targets(y, 0, draws)
    size = {"n_trees": n_trees, "max_bins": 255, "keeps_targets": keeps_targets}
    return select.for_fit("auto", n_jobs, *job, FULL_TREES._replace(**rules), **size).name


@pytest.fixture
def started(emulator):
    emulator.contexts.add(0)
    return emulator


def test_the_same_fit_takes_a_gpu_beside_few_threads_and_not_beside_many(emulator):
    assert fit_on(10**6, 100, n_jobs=128) == "cpu"
    assert not emulator.contexts
    assert fit_on(10**6, 100, n_jobs=2) == "cuda:0"


def test_a_modest_fit_takes_a_gpu_only_once_cuda_has_started(emulator):
    assert fit_on(100_000, 20, n_jobs=2) == "cpu"
    assert not emulator.contexts
    emulator.contexts.add(0)
    assert fit_on(100_000, 20, n_jobs=2) == "cuda:0"


def test_repeated_fits_reach_the_gpu_and_stay_there(emulator):
    names = [fit_on(100_000, 20, n_jobs=2) for _ in range(20)]
    n_on_cpu = names.count("cpu")
    assert 2 <= n_on_cpu <= 10 and names[n_on_cpu:] == ["cuda:0"] * (20 - n_on_cpu)


def test_fits_that_gain_nothing_never_add_up_to_a_start(emulator):
    assert {fit_on(1000, 10, n_jobs=4) for _ in range(3000)} == {"cpu"}
    assert not emulator.contexts


def test_a_small_card_is_passed_over_for_many_threads_without_a_context_on_it(emulator):
    emulator.kind_of_card = T4
    assert fit_on(10**6, 1000, n_jobs=16) == "cpu"
    assert not emulator.contexts
    assert fit_on(10**6, 1000, n_jobs=1) == "cuda:0"


def test_gains_that_only_a_faster_card_would_give_do_not_pay_for_a_start(emulator):
    emulator.kind_of_card = T4
    assert {fit_on(100_000, 100, n_jobs=8) for _ in range(50)} == {"cpu"}
    assert select._history.cards == {0: T4}
    assert fit_on(100_000, 40, n_jobs=1) == "cpu"


def test_the_kind_of_a_fit_counts(started):
    assert fit_on(10**6, 100, n_jobs=16) == "cuda:0"
    assert fit_on(10**6, 100, n_jobs=16, n_outputs=50) == "cpu"
    assert fit_on(10**6, 100, n_jobs=16, categorical_indices=(0,)) == "cuda:0"
    assert fit_on(10**6, 100, n_jobs=2, categorical_indices=(0,), is_random=True) == "cuda:0"
    assert fit_on(10**6, 100, n_jobs=2, criterion=CRITERIA["absolute_error"]) == "cuda:0"
    shallow = {"n_jobs": 2, "max_depth": 6, "max_features": 5}
    assert fit_on(10**6, 100, **shallow) == "cuda:0"
    assert fit_on(10**6, 100, keeps_targets=True, **shallow) == "cpu"


def test_a_booster_takes_a_gpu_only_if_its_rounds_outweigh_their_launches(started):
    rules = BoostingRules(
        Loss(LossKind.SQUARED_ERROR), 0.1, 31, 2**31 - 1, 20, 0.0, 0.0, 1.0, 1.0, 0
    )

    def boost_on(n_rows, n_scores):
        counts = {"n_trees": 100 * n_scores, "n_scores": n_scores, "max_bins": 255}
        return select.for_boosting("auto", 4, table(n_rows), rules, **counts).name

    assert [boost_on(n_rows, 1) for n_rows in (50_000, 10**6)] == ["cpu", "cuda:0"]
    assert boost_on(50_000, 20) == "cuda:0"  # The classes share their launches.


def test_workers_that_would_share_a_gpu_weigh_it_against_all_their_cores(started, monkeypatch):
    monkeypatch.setattr(select, "_count_cores", lambda: 128)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    assert fit_on(10**6, 100, n_jobs=1) == fit_on(10**6, 100, n_jobs=None) == "cuda:0"
    with joblib.parallel_config("threading", nesting_level=1):  # As around each task.
        assert fit_on(10**6, 100, n_jobs=None) == "cpu"


def test_one_search_does_not_repay_the_upload_that_many_do(started):
    names = [select.for_searches("auto", 2, table(10**6), 255, n).name for n in (1, 100)]
    assert names == ["cpu", "cuda:0"]


@pytest.fixture
def forest(monkeypatch):
    monkeypatch.setattr(select, "_MIN_FREE_BYTES", 0)
    return fitted_of(RandomForestRegressor(30, device="cpu", random_state=0).fit(X, X[:, 0])).forest


def call_on(forest, call, n_rows, n_jobs):
    return select.for_predict("auto", n_jobs, table(n_rows, 4), forest, call).name


def test_the_kind_of_a_call_its_rows_and_its_threads_count(started, forest):
    assert call_on(forest, Call.PREDICT, 2000, 1) == "cpu"
    assert call_on(forest, Call.SHAP, 4, 1) == "cpu"
    assert call_on(forest, Call.TREE_VALUES, 10**6, 8) == "cpu"
    assert call_on(forest, Call.PREDICT, 10**6, 64) == "cpu"
    assert call_on(forest, Call.PREDICT, 10**6, 8) == "cuda:0"
    assert call_on(forest, Call.SHAP, 10_000, 1) == "cuda:0"


def test_repeated_predictions_reach_the_gpu(emulator, forest):
    names = [call_on(forest, Call.PREDICT, 10**6, 1) for _ in range(20)]
    assert (names[0], names[-1]) == ("cpu", "cuda:0")


def test_auto_keeps_to_the_gpu_that_is_in_use(emulator, gpu_always_gains):
    model = RandomForestRegressor(2, max_depth=2).fit(emulator.to_device(X, 1), X[:, 0])
    emulator.reset()
    model.predict(X)
    assert emulator.launches and SplitFinder(X).device_ == "cuda:1"
    assert emulator.contexts == {1}


def test_each_method_is_weighed_as_what_it_is(emulator, monkeypatch):
    def of_call(call, *rest, own=estimates.of_call):
        calls.append(call)
        return own(call, *rest)

    model, calls = RandomForestRegressor(2, max_depth=2, random_state=0).fit(X, X[:, 0]), []
    monkeypatch.setattr(select, "TINY_JOB", 0)
    monkeypatch.setattr(estimates, "of_call", of_call)
    for method in "predict", "apply", "predict_trees", "predict_contributions", "shap_values":
        getattr(model, method)(X[:5])
    model.oob_importances(X, X[:, 0])
    assert calls == [
        *(Call.PREDICT, Call.LEAVES, Call.TREE_VALUES, Call.CONTRIBUTIONS, Call.SHAP),
        Call.IMPORTANCES,
    ]


def test_a_finder_is_weighed_for_many_searches_and_a_single_call_for_one(emulator, monkeypatch):
    def of_searches(matrix, max_bins, n_searches, own=estimates.of_searches):
        counts.append(n_searches)
        return own(matrix, max_bins, n_searches)

    counts = []
    monkeypatch.setattr(select, "TINY_JOB", 0)
    monkeypatch.setattr(estimates, "of_searches", of_searches)
    SplitFinder(X), find_best_split(X, X[:, 0])
    assert counts[0] > counts[1] == 1


def test_a_job_with_few_threads_of_work_does_not_get_the_whole_card():
    full = estimates.Work({"descend a level": 1e9}, n_parallel=1e6, n_bytes=0, n_waits=0)
    assert full.gpu_seconds(1, H100) == pytest.approx(estimates.RATES["descend a level"].h100)
    narrow = full._replace(n_parallel=1000)
    assert narrow.gpu_seconds(1, H100) == pytest.approx(132 * full.gpu_seconds(1, H100))
