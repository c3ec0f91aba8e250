"""`shap_explanation`: SHAP values with names and the user's own values, for shap's plots."""

import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import gpuforest
from tests.support.explained_models import Classifier, Regressor, X, Y, classes, each_kind, fitted

shap = pytest.importorskip("shap")
N_ROWS = 60


@pytest.fixture
def pyplot():
    pytest.importorskip("matplotlib").use("Agg")
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


def frame():
    """Every kind of column. The second row has nothing but missing values."""
    i = np.arange(N_ROWS)
    is_present = i != 1
    table = pd.DataFrame(
        {
            "size": i / 4,
            "city": np.array(["Oslo", "Rome", "Lima"])[i % 3],
            "floor": pd.Categorical(10 * (1 + i % 4)),
            "day": pd.Timestamp("2024-03-01") + pd.to_timedelta(i % 5, "D"),
            "seen": pd.date_range("2024-03-01 08:15", periods=N_ROWS, freq="h", tz="Europe/Oslo"),
            "wait": pd.to_timedelta(i % 7 + 1, "min"),
            "is_new": pd.array(i % 2 == 0, "boolean"),
            "serial": pd.array(2**60 + i, "Int64"),
        }
    )
    return table.where(pd.Series(is_present), axis=0), i / 9 + 3 * (i % 3) + i % 5 + i % 4


FIRST_ROW = [
    *(0.0, "Oslo", 10, "2024-03-01", "2024-03-01 08:15:00 Europe/Oslo", "0:01:00", True),
    str(2**60),
]


@each_kind
def test_an_explanation_holds_the_shap_values_and_the_encoded_rows(kind):
    model, rows = fitted(kind)
    found, (bias, values) = model.shap_explanation(rows), model.shap_values(rows)
    assert isinstance(found, list) == (kind == "2 labels")
    each = zip(found, bias, values, strict=True) if kind == "2 labels" else [(found, bias, values)]
    for explanation, own_bias, own_values in each:
        assert isinstance(explanation, shap.Explanation)
        np.testing.assert_equal(explanation.values, own_values)
        np.testing.assert_equal(explanation.base_values, own_bias)
        np.testing.assert_equal(explanation.data, np.asarray(model.encode(rows)))
        names = list("abcde") if kind == "frame" else [f"x[{j}]" for j in range(5)]
        assert explanation.feature_names == names


@pytest.mark.parametrize(
    "name", [name for name in gpuforest.__all__ if name.endswith(("Regressor", "Classifier"))]
)
def test_every_estimator_explains_itself_once_it_is_fitted(name):
    model = getattr(gpuforest, name)(max_depth=2, device="cpu")
    with pytest.raises(NotFittedError):
        model.shap_explanation(X)
    found = model.fit(X, classes(Y, 3)).shap_explanation(X[:5])  # As many rows as features.
    explained = getattr(model, "predict_proba", model.predict)
    predicted = getattr(model, "decision_function", explained)(X[:5])  # A booster's raw scores.
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), predicted, atol=1e-12)
    np.testing.assert_equal(found[:, "x[2]"].data, X[:5, 2])
    assert not np.shares_memory(found.data, X)


FORMS = {
    "pandas": lambda model, rows: rows,
    "other order": lambda model, rows: rows[rows.columns[::-1]],
    "polars": lambda model, rows: pl.from_pandas(rows),
    "records": lambda model, rows: rows.to_dict("records"),
    "encoded": lambda model, rows: model.encode(rows),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_users_own_values_are_displayed(form):
    table, y = frame()
    model = Regressor().fit(table, y)
    found = model.shap_explanation(form(model, table[:2]))
    assert found.feature_names == list(table)
    assert found.display_data[0].tolist() == FIRST_ROW
    assert found.display_data[0, 6] is True
    assert found.data[0, 2] == 10  # Not its code, which would label a scatter plot's axis.
    assert [*map(str, found.display_data[1])] == ["nan"] * 8


def test_values_that_the_fit_did_not_see_are_displayed_as_they_are():
    table, y = frame()
    rows = table[:1].assign(city="Kyiv", day=pd.Timestamp("2024-03-02 07:00:01"))
    found = Regressor().fit(table, y).shap_explanation(rows)
    assert found.display_data[0, [1, 3]].tolist() == ["Kyiv", "2024-03-02 07:00:01"]
    assert np.isnan(found.data[0, 1])


def test_classes_go_by_their_labels():
    labels = np.array(["low", "mid", "top"])[classes(Y, 3)]
    found = Classifier().fit(X, labels).shap_explanation(X[:3])
    assert found.output_names == ["low", "mid", "top"]
    np.testing.assert_equal(found[:, :, "mid"].values, found.values[:, :, 1])
    both = Classifier().fit(X, np.c_[classes(Y, 3), 5 + classes(Y, 2)]).shap_explanation(X[:3])
    assert [own.output_names for own in both] == [["0", "1", "2"], ["5", "6"]]


def test_sparse_rows_give_what_dense_ones_do():
    rows = sparse.random_array((200, 40), density=0.03, format="csr", random_state=0)
    model = Regressor(max_depth=4).fit(rows.toarray(), rows.sum(axis=1))
    found, expected = model.shap_explanation(rows), model.shap_explanation(rows.toarray())
    for name in "values", "base_values", "data", "display_data":
        np.testing.assert_equal(getattr(found, name), getattr(expected, name))


def test_rows_on_a_gpu_are_explained_there_and_come_to_the_host(emulator):
    model, rows = fitted("frame", n_rows=3)
    expected = model.shap_explanation(rows)
    on_gpu = gpuforest.tables.Encoded(emulator.to_device(np.array(model.encode(rows))))
    found = model.set_params(device="auto").shap_explanation(on_gpu)
    assert emulator.launches["add_walks"]
    for name in "values", "base_values", "data":
        assert type(getattr(found, name)) is np.ndarray
        np.testing.assert_equal(getattr(found, name), getattr(expected, name))
    assert found.display_data[:, 3].tolist() == expected.display_data[:, 3].tolist()


def test_without_shap_the_error_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    monkeypatch.delitem(sys.modules, "gpuforest.explain.explanation", raising=False)
    with pytest.raises(ImportError, match="pip install shap"):
        fitted("regressor")[0].shap_explanation(X)


def labels_of(ticks):
    return {tick.get_text() for tick in ticks}


@pytest.mark.parametrize("is_for_classes", [False, True])
def test_shaps_plots_show_the_users_values(pyplot, is_for_classes):
    table, y = frame()
    model = Classifier().fit(table, y > 8) if is_for_classes else Regressor().fit(table, y)
    found = model.shap_explanation(table)
    found = found[:, :, "True"] if is_for_classes else found
    for plot in shap.plots.waterfall, shap.plots.bar:
        pyplot.figure(), plot(found[0], show=False)
        shown = labels_of(pyplot.gcf().axes[0].get_yticklabels())
        assert {"Oslo = city", "2024-03-01 = day", "10 = floor"} <= shown
    axes = shap.plots.scatter(found[:, "city"], color=found[:, "day"], show=False)
    assert labels_of(axes.get_xticklabels()) >= {"Oslo", "Rome", "Lima"}
    pyplot.figure()
    assert labels_of(shap.plots.beeswarm(found, show=False).get_yticklabels()) == set(table)
