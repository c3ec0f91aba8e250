"""What the pictures say, and that their text fits."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestRegressor,
    SplitFinder,
)
from tests.support.boosters import booster

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
plot = pytest.importorskip("gpuforest.plot")

BAD_MATH = r"$\frac_^{$"  # Drawing fails if matplotlib reads this as a formula.


@pytest.fixture(autouse=True)
def close_figures():
    yield
    matplotlib.pyplot.close("all")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "noise": rng.normal(size=600),
            BAD_MATH: rng.choice([BAD_MATH, "Lyon", "Nice"], 600),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 60, 600), "D"),
            "gap": np.where(rng.random(600) < 0.3, np.nan, rng.random(600)),
            "start" + "x" * 200 + "end": rng.random(600),
        }
    )
    y = 8 * (X[BAD_MATH] == BAD_MATH) + 4 * (X["sold"] > "2020-01-31") + 2 * X["gap"].isna()
    return X, y + X.iloc[:, 4]


def texts(figure):
    figure.savefig(io.BytesIO(), format="raw")
    return [text.get_text() for text in figure.findobj(matplotlib.text.Text) if text.get_visible()]


def lines(axes):
    return {line.get_label(): line for line in axes.lines}


def test_thresholds_puts_the_best_feature_first_and_a_star_on_the_best_split(data):
    finder = SplitFinder(data[0])
    figure, split = plot.thresholds(finder.score_thresholds(data[1])), finder.best_split(data[1])
    assert {"Lyon", "Nice", BAD_MATH, "2020-01-10"} <= set(texts(figure))
    titles = [axes.get_title() for axes in figure.axes]
    assert titles[:2] == [f"{BAD_MATH} = {BAD_MATH}", "sold <= 2020-01-31"]
    assert ["best split" in lines(axes) for axes in figure.axes] == [True] + [False] * 4
    star = lines(figure.axes[0])["best split"].get_xydata().tolist()
    assert star == [[split.threshold, split.score]]


def test_thresholds_draws_every_allowed_score_of_a_feature_with_missing_values(data):
    scores = SplitFinder(data[0]).score_thresholds(data[1], features=["gap"], min_samples_leaf=50)
    drawn = lines(plot.thresholds(scores).axes[0])
    allowed = np.isfinite(scores.score) & np.isfinite(scores.threshold)
    for side, label in enumerate(["missing go right", "missing go left"]):
        own = allowed & (scores.missing_left == side)
        expected = np.column_stack([scores.threshold[own], scores.score[own]])
        assert drawn[label].get_xydata().tolist() == expected.tolist()
    assert drawn["missing against the rest"].get_ydata()[0] == scores.score[-1]


@pytest.mark.parametrize(
    ("y", "title"), [([0, 0, 1], "x[0] is not missing"), ([0, 1, 0], "x[0] <= 0.5\nor missing")]
)
def test_the_title_of_a_validation_subset_says_where_missing_values_go(y, title):
    figure = plot.thresholds(SplitFinder([0, 1, np.nan]).score_thresholds(y))
    assert title in texts(figure)
    assert lines(figure.axes[0])["best split"].get_ydata() == pytest.approx([0], abs=1e-12)


def test_pictures_of_a_wide_table_say_what_they_leave_out():
    X = np.random.default_rng(0).random((200, 300))
    figure = plot.thresholds(SplitFinder(X).score_thresholds(X[:, 77]), top=2)
    assert len(figure.axes) == 2
    assert figure.get_suptitle() == "The best 2 of 300 features"
    model = DecisionTreeRegressor(random_state=0).fit(X, X[:, 77] + X[:, 5] / 2)
    (axes,) = plot.importances(model, top=2).axes
    shares = model.feature_importances_[[77, 5]]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["x[77]", "x[5]"]
    assert [bar.get_width() for bar in axes.patches] == shares.tolist()
    assert axes.get_xlabel() == f"298 more, with {1 - shares.sum():.1%} in all"


def test_importances_keeps_names_as_text_and_both_ends_of_a_long_one(data):
    shown = texts(plot.importances(RandomForestRegressor(3, random_state=0).fit(*data)))
    assert BAD_MATH in shown
    assert any(text.startswith("start") and text.endswith("xend") for text in shown)
    assert max(map(len, shown)) < 50


def test_a_tree_shows_categories_dates_and_labels_as_given(data):
    X, y = data
    shown = texts(plot.tree(DecisionTreeRegressor().fit(X, y)))
    assert shown[0] == f"{BAD_MATH} = {BAD_MATH}\nmean {y.mean():.4g} · 600 rows"
    assert {"sold <= 2020-01-31", "gap is not missing"} <= {text.split("\n")[0] for text in shown}
    assert sum(text.endswith("(splits further)") for text in shown) == 8
    labels = np.where(X["sold"] > "2020-01-31", BAD_MATH, "early")
    shown = texts(plot.tree(DecisionTreeClassifier().fit(X, labels)))
    assert f"{BAD_MATH}: 100% · {(labels == BAD_MATH).sum()} rows" in shown


@pytest.mark.parametrize(
    ("levels", "listed"),
    [(["v1.0", "v2.0", "v3.0"], {"{v2.0}", "{v1.0, v3.0}"}), ([1.0, 2.0, 3.0], {"{2}", "{1, 3}"})],
)
def test_a_set_shows_text_whole_and_numbers_without_a_fraction(levels, listed):
    model = DecisionTreeRegressor(categorical_features=[0]).fit({"x": levels}, [0, 1, 0])
    condition = texts(plot.tree(model))[0].split("\n")[0]
    assert condition.removeprefix("x in ") in listed


@pytest.mark.parametrize(
    ("y", "answers"), [([0, 1, 0], ["yes or missing", "no"]), ([0, 1, 1], ["yes", "no or missing"])]
)
def test_a_tree_marks_the_internal_node_of_missing_values(y, answers):
    (axes,) = plot.tree(DecisionTreeRegressor().fit([[0], [1], [np.nan]], y)).axes
    assert [text.get_text() for text in axes.texts[3:]] == answers


def test_the_text_of_a_deep_tree_stays_inside_and_does_not_overlap(data):
    figure = plot.tree(RandomForestRegressor(2, random_state=0).fit(*data), index=1, max_depth=5)
    extents = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(extents) > 100
    assert all(figure.bbox.contains(*corner) for box in extents for corner in box.corners())
    assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))


def test_a_tree_of_one_leaf_can_be_drawn():
    model = DecisionTreeRegressor().fit([[0], [1]], [3, 3])
    assert "mean 3 · 2 rows" in texts(plot.tree(model))
    assert "0.0%" in texts(plot.importances(model))


def test_what_cannot_be_drawn_is_refused_and_leaves_no_figure(data):
    x = np.arange(1024.0)
    model = DecisionTreeRegressor().fit(x[:, None], x)
    with pytest.raises(ValueError, match=r"more than 511 nodes\. For this tree, use 8 or less"):
        plot.tree(model, max_depth=20)
    with pytest.raises(ValueError, match="index must be an integer from 0 to 0, not 1"):
        plot.tree(model, index=1)
    with pytest.raises(ValueError, match="top must be"):
        plot.importances(model, top=0)
    with pytest.raises(NotFittedError):
        plot.importances(RandomForestRegressor())
    with pytest.raises(TypeError, match="not a sklearn"):
        plot.tree(model.to_sklearn())
    with pytest.raises(TypeError, match="score_thresholds"):
        plot.thresholds(model)
    with pytest.raises(ValueError, match="no split to draw"):
        plot.thresholds(SplitFinder([1, 1]).score_thresholds([1, 2]))
    with pytest.raises(ValueError, match="Scale y up"):
        plot.thresholds(SplitFinder([1, 2, 3]).score_thresholds([1e-200, 1e-200, 5e-200]))
    assert not matplotlib.pyplot.get_fignums()


def test_permutation_importances_are_drawn_with_their_spread(data):
    X, y = data
    found = RandomForestRegressor(5, random_state=0).fit(X, y).oob_importances(X, y, random_state=0)
    figure, order = plot.importances(found, top=3), np.argsort(-found.importances_mean)[:3]
    (axes,) = figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()] == [BAD_MATH, "sold", "gap"]
    assert [bar.get_width() for bar in axes.patches] == found.importances_mean[order].tolist()
    lengths = [line[1, 0] - line[0, 0] for line in axes.collections[0].get_segments()]
    assert lengths == pytest.approx(2 * found.importances_std[order])
    assert any(text.startswith("2 more") for text in texts(figure))


def test_a_learning_curve_has_the_scores_and_the_last_round():
    model, _, _ = booster("two classes", max_iter=60, learning_rate=0.5)
    figure = plot.learning_curve(model)
    training, validation, end = figure.axes[0].lines
    np.testing.assert_array_equal(training.get_ydata(), model.train_score_)
    np.testing.assert_array_equal(validation.get_ydata(), model.validation_score_)
    assert end.get_xdata()[0] == model.n_iter_ == model.validation_score_.argmax()
    assert f"the model's {model.n_iter_} rounds" in texts(figure)


def test_a_model_without_scores_has_no_learning_curve(data):
    with pytest.raises(ValueError, match="early_stopping=True"):
        plot.learning_curve(booster("squared error")[0])
    with pytest.raises(TypeError, match="DecisionTreeRegressor has none"):
        plot.learning_curve(DecisionTreeRegressor(max_depth=1).fit(*data))


def test_a_boosters_bars_are_its_gains_and_its_boxes_what_a_tree_adds():
    model, X, _ = booster("four classes")
    figure = plot.importances(model)
    widths = [bar.get_width() for bar in figure.axes[0].patches]
    assert widths == sorted(model.feature_importances_, reverse=True)
    assert "Share of the total gain" in texts(figure)
    first, second = list(model.staged_decision_function(X))[:2]
    boxes = texts(plot.tree(model, index=4 + 2, max_depth=20))
    assert any(text.startswith(f"adds {(second - first)[0, 2]:.4g} ") for text in boxes)
    with pytest.raises(ValueError, match="no tree to draw"):
        plot.tree(booster("no round")[0])
