"""The boosters give one model on a GPU and on the CPU, also when the GPU fails in mid-fit."""

import gc
import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array

from gpuforest import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from gpuforest.backends import fallback, select
from gpuforest.backends.boosting.constants import NARROW_ROWS
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.boost.report import Report
from gpuforest.backends.cuda.errors import CudaError, GpuMemoryError
from gpuforest.backends.placing import placed_on
from gpuforest.estimators.base import fitted_of
from gpuforest.tables import to_host
from tests.backends.cuda.boost.jobs import CATEGORICAL, SIGNS, assert_same, table_of

X, Y = table_of(400, 6, 0)
WEIGHTS = np.random.default_rng(0).lognormal(0, 1, len(Y)) * (np.arange(len(Y)) % 9 > 0)
SAMPLED = {"subsample": 0.7, "max_features": 0.6}
STOPPING = {"early_stopping": True, "learning_rate": 1.0, "max_iter": 20, "n_iter_no_change": 2}


def booster(device, y=Y, **parameters):
    kind = HistGradientBoostingRegressor if y.dtype == float else HistGradientBoostingClassifier
    model = kind(max_iter=3, max_leaf_nodes=4, min_samples_leaf=5, early_stopping=False)
    return model.set_params(random_state=0, device=device, **parameters)


def contents(model, rows=X):
    """All that a fitted booster holds, and what it predicts on its own device."""
    names = "n_iter_", "train_score_", "validation_score_", "feature_importances_"
    found = {name: np.asarray(getattr(model, name)) for name in names}
    for index, tree in enumerate(fitted_of(model).forest.trees):
        found |= {f"{name} of tree {index}": own for name, own in tree.arrays._asdict().items()}
    return found | {"predictions": to_host(getattr(model, "predict_proba", model.predict)(rows))}


def on_both(cuda, y=Y, weights=None, rows=X, **parameters):
    """Fit on a GPU and on the CPU, check that the models are the same, and return the first."""
    ours, theirs = (booster(own, y, **parameters).fit(rows, y, weights) for own in (cuda, "cpu"))
    assert (ours.device_, theirs.device_) == ("cuda:0", "cpu")
    assert all(tree.n_leaves > 1 for tree in fitted_of(ours).forest.trees)
    assert_same(contents(ours), contents(theirs))
    return ours


FITS = {
    "squared error": (Y, {"l2_regularization": 2.0, "max_bins": 20}),
    "absolute error": (Y, {"loss": "absolute_error", **SAMPLED}),
    "quantile": (Y, {"loss": "quantile", "quantile": 0.2, "monotonic_cst": SIGNS}),
    "poisson": (np.floor(np.exp(Y / 2)), {"loss": "poisson", "interaction_cst": "pairwise"}),
    "gamma": (np.exp(Y / 2), {"loss": "gamma", "interaction_cst": [[0, 1], [1, 3]]}),
    "tweedie": (np.floor(np.exp(Y / 2)), {"loss": "tweedie", "categorical_features": CATEGORICAL}),
    "two classes": (Y > 1, {"class_weight": "balanced", "monotonic_cst": SIGNS}),
    "three classes": (np.digitize(Y, [0, 2]), {"categorical_features": CATEGORICAL, **SAMPLED}),
}


@pytest.mark.parametrize("weights", [WEIGHTS, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FITS)
def test_a_gpu_fits_the_model_of_the_cpu(cuda, name, weights):
    y, parameters = FITS[name]
    on_both(cuda, y, weights, max_iter=2, **parameters)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"scoring": "r2"}, {"categorical_features": CATEGORICAL, "max_bins": 16}],
    ids=["by the loss", "by a scorer", "with pooled categories"],
)
def test_a_fit_stops_at_the_round_of_the_cpu(cuda, parameters):
    assert 0 < on_both(cuda, **STOPPING, subsample=0.8, **parameters).n_iter_ < 18


@pytest.mark.slow
@pytest.mark.parametrize(("outlier", "is_narrow"), [(0.0, 1), (1e12, 0)], ids=["narrow", "wide"])
def test_a_large_table_is_summed_as_on_the_cpu(cuda, monkeypatch, outlier, is_narrow):
    forms, download = [], Report.download

    def record(report):
        found = download(report)
        forms.extend(found["states"]["scales"]["is_narrow"])
        return found

    monkeypatch.setattr(Report, "download", record)
    rows, y = table_of(NARROW_ROWS, 6, 0)
    y[:2] += outlier, -outlier
    on_both(cuda, y, rows=rows, max_iter=1, max_leaf_nodes=3)
    assert set(forms) == {is_narrow}


@pytest.mark.parametrize("form", ["device", "strided on the device", "sparse"])
def test_the_form_of_the_input_changes_nothing(cuda, form):
    rows = np.nan_to_num(X, posinf=9, neginf=-9) * (X > 0)
    tables = {
        "device": lambda: placed_on(0, rows),
        "strided on the device": lambda: placed_on(0, np.repeat(rows, 2, axis=1))[:, ::2],
        "sparse": lambda: csr_array(rows),
    }
    table, y = tables[form](), Y if form == "sparse" else placed_on(0, Y)
    ours = booster(cuda, early_stopping=True).fit(table, y, WEIGHTS)
    theirs = booster("cpu", early_stopping=True).fit(rows, Y, WEIGHTS)
    assert (ours.device_, theirs.n_iter_) == ("cuda:0", 3)
    assert_same(contents(ours, table), contents(theirs, rows))


@pytest.mark.parametrize("y", [Y, np.digitize(Y, [0, 2])], ids=["values", "classes"])
def test_a_warm_start_may_move_between_devices(cuda, y):
    model = booster(cuda, y, max_iter=1, warm_start=True, **SAMPLED).fit(X, y)
    model = pickle.loads(pickle.dumps(model)).set_params(max_iter=2, device="cpu").fit(X, y)
    model.set_params(max_iter=3, device=cuda).fit(X, y)
    assert model.device_ == "cuda:0"
    assert_same(contents(model), contents(booster("cpu", y, **SAMPLED).fit(X, y)))


@pytest.fixture
def fail_in_third_round(emulator, monkeypatch):
    """A function that makes the GPU raise an error, after two rounds have reached the host."""

    def arrange(error_type):
        def launch(index, source, name, *rest):
            if name == "plan_step" and emulator.launches["plant_roots"] == 3:
                raise error_type("Planted.")
            emulator.launch(index, source, name, *rest)

        emulator.reset()
        monkeypatch.setattr(driver, "launch", launch)

    monkeypatch.setattr("gpuforest.backends.cuda.boost.booster._MOST_ROUNDS", 2)
    monkeypatch.setattr(fallback, "failures", [])
    return arrange


@pytest.mark.filterwarnings("ignore:.*Planted")
@pytest.mark.parametrize("error_type", [GpuMemoryError, CudaError])
def test_auto_goes_on_with_the_cpu_if_the_gpu_fails(
    emulator, gpu_always_gains, fail_in_third_round, error_type
):
    fail_in_third_round(error_type)
    ours, theirs = (booster(own, **STOPPING, **SAMPLED).fit(X, Y) for own in ("auto", "cpu"))
    assert (emulator.launches["plant_roots"], ours.device_) == (3, "cpu")
    assert bool(fallback.failures) == (error_type is CudaError)
    assert emulator.live_bytes == 0
    assert_same(contents(ours), contents(theirs))


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, GpuMemoryError, CudaError])
def test_a_fit_that_is_cut_short_changes_nothing(emulator, fail_in_third_round, error_type):
    model = booster("cuda", max_iter=1, warm_start=True).fit(X, Y)
    before = contents(model)
    model.release_gpu()
    fail_in_third_round(error_type)
    with pytest.raises(error_type):
        model.set_params(max_iter=9).fit(X, Y)
    gc.collect()
    assert emulator.live_bytes == 0
    assert_same(contents(model), before)


@pytest.mark.slow
def test_a_fit_needs_no_more_memory_than_it_asks_for(emulator, monkeypatch):
    """Each row has categories of its own, and there are more validation rows than others."""
    n_rows, for_table = 50_000, select._for_table

    def grant_only_that(device, n_jobs, matrix, n_bytes, *rest, **named):
        emulator.memory_bytes = n_bytes
        return for_table(device, n_jobs, matrix, n_bytes, *rest, **named)

    monkeypatch.setattr(select, "_for_table", grant_only_that)
    emulator.sees_races = False
    rows, y = np.arange(6.0 * n_rows).repeat(6).reshape(-1, 6), np.arange(6.0 * n_rows) % 7
    model = booster("cuda", max_iter=1, early_stopping=True, categorical_features=[0, 1])
    model.fit(rows[:n_rows], y[:n_rows], X_val=rows, y_val=y)
    assert emulator.peak_bytes > emulator.memory_bytes / 2
