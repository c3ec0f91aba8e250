"""Users' device arrays: as any argument, on the second GPU, and on a card that they fill."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuforest
from gpuforest import RandomForestRegressor, SplitFinder
from gpuforest.backends import fallback
from gpuforest.backends.cuda import driver
from gpuforest.backends.placing import placed_on

X = np.random.default_rng(0).integers(0, 9, (300, 4)).astype(np.float64)
Y = X[:, 0] * X[:, 1] + X[:, 2]


def forest(device, **parameters):
    return RandomForestRegressor(2, max_depth=3, random_state=0, device=device, **parameters)


def on_gpu(value):
    return placed_on(0, np.array(value))


def splits():
    part = SplitFinder(X, device="cpu").partition(Y)
    part.split(part.best_splits())
    return part, part.best_splits()


def search(**arguments):
    return repr(SplitFinder(X, device="cpu").best_split(Y, criterion="newton", **arguments))


def fitted(**parameters):
    return forest("cpu", **parameters).fit(X, Y)


# Each takes a function that makes an argument from a list or a number.
CALLS = {
    "a mask of splits": lambda put: splits()[1][put([False, True])].node,
    "positions of splits": lambda put: splits()[1][put([1, 0])].node,
    "the position of a split": lambda put: repr(splits()[1][put(1)]),
    "a list of nodes": lambda put: splits()[0].best_splits([put(2)]).node,
    "a list of features": lambda put: search(features=[put(2), put(3)]),
    "limits": lambda put: search(min_samples_leaf=put(99), min_weight_leaf=put(120.0), l2=put(0.5)),
    "quantiles": lambda put: fitted(keep_targets=True).predict_quantiles(X, put([0.1, 0.9])),
    "one quantile": lambda put: fitted(keep_targets=True).predict_quantiles(X, put(0.5)),
    "k": lambda put: fitted().similar_rows(X[:2], X, k=put(3))[0],
    "groups": lambda put: (
        fitted().oob_importances(X, Y, groups={"a": put([0, 1])}, random_state=0).importances
    ),
    "monotonic_cst": lambda put: fitted(monotonic_cst=put([-1, 0, 0, 0])).predict(X),
    "categorical_features": lambda put: fitted(categorical_features=put([0])).predict(X),
    "ccp_alpha": lambda put: fitted(ccp_alpha=put(9.0)).predict(X),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_small_argument_may_be_on_a_gpu(cuda, call):
    assert_array_equal(call(on_gpu), call(lambda value: value))


def test_a_model_with_a_parameter_on_a_gpu_is_saved(cuda, tmp_path):
    fitted(categorical_features=on_gpu([0])).save(tmp_path / "model")
    assert gpuforest.load(tmp_path / "model").categorical_features == [0]


@pytest.mark.parametrize("device", ["cuda:1", "auto"])
def test_work_on_the_second_gpu_never_touches_the_first(emulator, device):
    table, y = (emulator.to_device(each, 1) for each in (X.astype(np.int32), Y))
    model = forest(device, keep_targets=True).fit(table, y)
    for rows in table[:5], X[:5]:
        model.predict(rows), model.shap_values(rows), model.predict_quantiles(rows, 0.5)
    part = copy.deepcopy(SplitFinder(table, device=device).partition(y))
    part.split(part.best_splits())
    part.to_tree().predict(table)
    assert emulator.contexts == {1}


FORMS = {
    "F-ordered": np.asfortranarray,
    "sliced": lambda table: np.hstack([table, table])[:, :4],
    "backwards": lambda table: table[::-1, ::-1].copy()[::-1, ::-1],
    "integers": lambda table: table.astype(np.int32),
    "F-ordered bytes": lambda table: np.asfortranarray(table, np.uint8),
}


@pytest.mark.parametrize("device", ["auto", "cpu"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_cpu_takes_a_table_that_fills_the_card(emulator, monkeypatch, device, form):
    monkeypatch.setattr(driver, "_SPAN_BYTES", 1000)
    table, y = emulator.to_device(form(X)), emulator.to_device(Y.repeat(2))[::2]
    capacity, emulator.memory_bytes = emulator.memory_bytes, emulator.live_bytes
    model, finder = forest(device).fit(table, y), SplitFinder(table, device=device)
    assert (model.device_, finder.device_, fallback.failures) == ("cpu", "cpu", [])
    assert_array_equal(model.set_params(device="cpu").predict(table), fitted().predict(X))
    assert finder.best_split(y) == SplitFinder(form(X)).best_split(Y)
    emulator.memory_bytes = capacity
    assert forest("auto").fit(table, y).device_ == "cuda:0"
