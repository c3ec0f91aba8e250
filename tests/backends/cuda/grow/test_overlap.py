"""The GPU does not wait for the host to finish leaves or to keep targets."""

import threading

import numpy as np
import pytest

from gpuforest import ExtraTreesRegressor, RandomForestRegressor
from gpuforest.backends import leaf_targets
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.explain import kept_targets
from gpuforest.backends.cuda.grow import trees
from gpuforest.estimators.base import fitted_of
from gpuforest.fit.leaves import completing
from tests.backends.cpu.splitters.test_generic import everything

X = np.random.default_rng(0).random((300, 3))
Y = np.round(X.sum(axis=1), 1)


def forest_of_medians(device, n_trees=4):
    return RandomForestRegressor(
        n_trees, criterion="absolute_error", max_depth=3, random_state=0, device=device, n_jobs=2
    )


def test_the_next_batches_grow_while_the_host_finishes_a_tree(emulator, monkeypatch):
    expected = everything(forest_of_medians("cpu").fit(X, Y), X)
    monkeypatch.setattr(trees, "_LEAST_OVERLAPPED_ROWS", 1)
    last_batch_began, overlaps = threading.Event(), []
    launch, with_medians = driver.launch, completing.with_medians

    def watched_launch(*arguments):
        launch(*arguments)
        if emulator.launches["open_roots"] == 4:
            last_batch_began.set()

    def slow_medians(*arguments):
        overlaps.append(last_batch_began.wait(timeout=20))
        return with_medians(*arguments)

    monkeypatch.setattr(driver, "launch", watched_launch)
    monkeypatch.setattr(completing, "with_medians", slow_medians)
    model = forest_of_medians("cuda").fit(X, Y)
    assert overlaps == [True] * 4
    assert "list_leaves" not in emulator.launches  # No tree went back to the GPU for its leaves.
    assert everything(model, X) == expected


def test_a_failure_in_finishing_ends_the_fit_and_its_threads(emulator, monkeypatch):
    def fail(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(trees, "_LEAST_OVERLAPPED_ROWS", 1)
    monkeypatch.setattr(completing, "with_medians", fail)
    with pytest.raises(KeyboardInterrupt):
        forest_of_medians("cuda").fit(X, Y)
    assert "gpuforest-finish" not in [thread.name for thread in threading.enumerate()]


def kept_by(model):
    kept = fitted_of(model).targets
    arrays = [kept.values, *(array for tree in kept.trees for array in tree)]
    return [(array.dtype, array.tobytes()) for array in arrays]


@pytest.mark.parametrize(
    ("kind", "options", "weights"),
    [
        (RandomForestRegressor, {}, None),
        (RandomForestRegressor, {"max_samples": 40, "ccp_alpha": 0.002}, X[:, 0] * (Y > 1)),
        (ExtraTreesRegressor, {"max_depth": 4}, None),
        (ExtraTreesRegressor, {"max_depth": 4}, X[:, 0] * (Y > 1)),
    ],
    ids=["drawn", "drawn by weight and pruned", "every row", "weighted rows"],
)
def test_a_gpu_keeps_the_targets_that_the_cpu_does(cuda, monkeypatch, kind, options, weights):
    monkeypatch.setattr(kept_targets, "_MOST_KEYS", 2 * len(X))

    def fit(device):
        model = kind(3, keep_targets=True, warm_start=True, random_state=0, device=device)
        model.set_params(**options).fit(X, Y, weights)
        return model.set_params(n_estimators=6).fit(X, Y + 0.05, weights)

    assert kept_by(fit(cuda)) == kept_by(fit("cpu"))


def test_the_host_lists_no_targets_of_drawn_rows(emulator, monkeypatch):
    monkeypatch.delattr(leaf_targets, "list_targets")
    RandomForestRegressor(5, keep_targets=True, max_depth=3, device="cuda").fit(X, Y)
    assert emulator.launches["list_targets"] == 1
