"""A booster's explanations add up to its raw scores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import HistGradientBoostingRegressor
from tests.support.boosters import booster, each_booster, raw_scores, rows


@each_booster
@pytest.mark.parametrize("method", ["shap_values", "predict_contributions"])
def test_effects_add_up_to_the_raw_scores(kind, method):
    model, X, _ = booster(kind)
    (bias, values), scores = getattr(model, method)(X[:9]), raw_scores(model, X[:9])
    by_class = (4,) if kind == "four classes" else ()
    assert (bias.shape, values.shape) == ((9, *by_class), (9, 4, *by_class))
    assert_allclose(bias + values.sum(axis=1), scores, atol=1e-13)


def test_covers_are_weights_and_not_hessians():
    X, weights = rows(300), np.random.default_rng(1).lognormal(size=300)
    model = HistGradientBoostingRegressor(loss="poisson", max_iter=8, device="cpu")
    model.fit(X, np.exp(2 * X[:, 0]), sample_weight=weights)
    mean_score = np.average(np.log(model.predict(X)), weights=weights)
    assert model.shap_values(X[:1])[0] == pytest.approx(mean_score, rel=1e-10)


@pytest.mark.parametrize("kind", ["poisson", "two classes", "four classes"])
def test_an_explanation_names_classes_only_if_each_has_a_score(kind):
    pytest.importorskip("shap")
    model, X, _ = booster(kind)
    explanation, (bias, values) = model.shap_explanation(X[:5]), model.shap_values(X[:5])
    assert_array_equal(explanation.values, values)
    assert_array_equal(explanation.base_values, bias)
    assert explanation.feature_names == list(X)
    assert explanation.output_names == (list("abcd") if kind == "four classes" else None)
