"""Several outputs, counts, medians and sets, each with all that a fitted model offers."""

import io
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

import gpuforest
from tests.io.test_saving import DATA, by_file, sealed, table

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")

SETS = {"categorical_features": ["città"]}
KINDS = {
    "outputs": ("Regressor", lambda y, labels: np.column_stack([y, -3 * y, y > 5]), {}),
    "labels": ("Classifier", lambda y, labels: np.column_stack([labels, labels == "mid"]), {}),
    "counts": ("Regressor", lambda y, labels: np.floor(y.clip(0)), {"criterion": "poisson"}),
    "medians": ("Regressor", lambda y, labels: y, {"criterion": "absolute_error"}),
    "sets": ("Regressor", lambda y, labels: y, SETS),
    "sets_of_classes": ("Classifier", lambda y, labels: labels == "mid", SETS),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def job(kind, family="RandomForest", **parameters):
    """An estimator, and the arguments of its fit: a frame with missing values, and weights."""
    frame, y, labels, weights = table()
    task, make_y, own = KINDS[kind]
    if family == "RandomForest":
        own = own | {"n_estimators": 3, "oob_score": True}
    parameters = {"random_state": 0, "max_features": None, "max_depth": 5} | own | parameters
    return getattr(gpuforest, family + task)(**parameters), frame, make_y(y, labels), weights


def fit(kind, family="RandomForest", **parameters):
    model, *data = job(kind, family, **parameters)
    return model.fit(*data)


def flat(values):
    """With the class shares of several outputs side by side."""
    return np.concatenate(values, axis=-1) if isinstance(values, list) else values


def predicted(model, X):
    return flat(model.predict_proba(X) if is_classifier(model) else model.predict(X))


def results(model):
    frame, nodes = table(20)[0], model[1].tree_
    found = {"values": predicted(model, frame), "labels": model.predict(frame)}
    found |= {"nodes": nodes.value, "impurity": nodes.impurity.round(12)}
    found |= {"importances": model.feature_importances_.round(12), "score": model.oob_score_}
    found["sets"] = model.is_categorical_
    return {name: np.asarray(array).tolist() for name, array in found.items()}


@each_kind
def test_out_of_bag_predictions_are_those_of_the_trees_that_did_not_draw_a_row(kind):
    model, frame = fit(kind), table()[0]
    is_out = [~np.isin(np.arange(len(frame)), rows) for rows in model.estimators_samples_]
    found = model.oob_decision_function_ if is_classifier(model) else model.oob_prediction_
    by_tree = flat(model.predict_trees(frame))
    for row, trees in enumerate(np.transpose(is_out)):
        assert_allclose(flat(found)[row], by_tree[trees, row].mean(0) if trees.any() else np.nan)


@each_kind
def test_importances_and_contributions_follow_from_the_nodes(kind):
    model, frame = fit(kind, "DecisionTree"), table()[0]
    nodes = model.tree_
    error, internal_nodes = nodes.impurity * nodes.weighted_n_node_samples, nodes.feature >= 0
    decrease = error - error[nodes.children_left] - error[nodes.children_right]
    expected = np.bincount(nodes.feature[internal_nodes], decrease[internal_nodes], 4)
    assert_allclose(model.feature_importances_, expected / expected.sum(), atol=1e-9)
    bias, parts = map(flat, model.predict_contributions(frame))
    assert_allclose(bias + parts.sum(axis=1), predicted(model, frame), atol=1e-12)
    assert bool(nodes.levels) == kind.startswith("sets") == (model.is_categorical_ is not None)
    assert np.flatnonzero(nodes.split_kind == 1).tolist() == list(nodes.levels)


@each_kind
def test_a_pruned_tree_has_the_figures_of_the_nodes_that_it_keeps(kind):
    model, frame, y, weights = job(kind, "DecisionTree")
    whole, path = (
        model.fit(frame, y, weights).tree_,
        model.cost_complexity_pruning_path(frame, y, weights),
    )
    reaches, step = model.decision_path(frame).toarray().T, len(path.ccp_alphas) // 2
    for limit in {"ccp_alpha": path.ccp_alphas[step : step + 2].mean()}, {"max_leaf_nodes": 6}:
        pruned = fit(kind, "DecisionTree", **limit)
        nodes, own = pruned.tree_, pruned.decision_path(frame).toarray().T
        same = [(reaches == rows).all(axis=1).tolist().index(True) for rows in own]
        assert 1 < nodes.node_count < whole.node_count
        assert_allclose(nodes.value, whole.value[same], atol=1e-12)
        assert_allclose(nodes.impurity, whole.impurity[same], atol=1e-12)
        error = (nodes.impurity * nodes.weighted_n_node_samples)[nodes.feature < 0].sum()
        assert nodes.n_leaves == limit.get("max_leaf_nodes", nodes.n_leaves)
        if "ccp_alpha" in limit:
            assert error / weights.sum() == pytest.approx(path.impurities[step])


@each_kind
def test_a_copy_is_the_whole_model_and_a_warm_start_goes_on_from_it(kind, tmp_path):
    model, *data = job(kind)
    model.fit(*data)
    for other in by_file(model, tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert (results(other), other.get_params()) == (results(model), model.get_params())
    other.set_params(warm_start=True, n_estimators=5).fit(*data)
    assert results(other) == results(fit(kind, n_estimators=5))


@each_kind
def test_a_stored_file_is_the_whole_model_and_is_written_alike(kind, tmp_path):
    """The files are those of `fit(kind)`. They are never to be written anew."""
    source = DATA / f"format2_{kind}.gpuforest"
    model, expected = gpuforest.load(source), (DATA / "format2_kinds.json").read_text()
    assert results(model) == json.loads(expected)[kind]
    model.save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == source.read_bytes()


@each_kind
def test_damage_under_a_right_checksum_is_refused_or_harmless(kind, tmp_path):
    data, rng = (DATA / f"format2_{kind}.gpuforest").read_bytes()[:-4], np.random.default_rng(0)
    n_refused, path, X = 0, tmp_path / "model", fit(kind).encode(table(9)[0])
    for place in rng.integers(len(data), size=150):
        content = bytearray(data)
        content[place] ^= 1 << int(rng.integers(8))
        path.write_bytes(sealed(content))
        try:
            model = gpuforest.load(path)
        except ValueError:
            n_refused += 1
            continue
        assert np.isfinite(flat(model.predict_trees(X))).all()
        assert np.isfinite(model[0].tree_.value).all()
    assert 0 < n_refused < 150  # Both outcomes were met.


@each_kind
def test_onnx_gives_the_models_own_bits(kind):
    from tests.io.test_onnx import run

    model, frame = fit(kind), table()[0]
    found = run(model, frame)
    assert_array_equal(flat(found[1::2] or found), predicted(model, frame))
    assert np.column_stack(found[::2]).squeeze().tolist() == model.predict(frame).tolist()


@each_kind
def test_scikit_learn_shap_and_treelite_get_the_same_model_or_none(kind):
    shap, treelite = pytest.importorskip("shap"), pytest.importorskip("treelite")
    model = fit(kind)
    if kind.startswith("sets"):
        with pytest.raises(ValueError, match=r"categorical splits.*to_onnx"):
            model.to_sklearn()
        return
    copy, X = model.to_sklearn(), model.encode(table()[0])
    assert_allclose(predicted(copy, X), predicted(model, X), atol=1e-12)
    if is_classifier(model):
        return
    expected, explainer = model.predict(X), shap.TreeExplainer(copy)
    assert_allclose(explainer.shap_values(X).sum(1) + explainer.expected_value, expected, atol=1e-9)
    imported = treelite.sklearn.import_model(copy)
    assert_allclose(treelite.gtil.predict(imported, X).squeeze(), expected, atol=1e-12)


@each_kind
@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_tree_is_drawn(kind):
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("agg")
    from gpuforest import plot

    figure = plot.tree(fit(kind, "DecisionTree", max_depth=3)).figure
    figure.savefig(io.BytesIO(), format="raw")
    texts = " ".join(text.get_text() for text in figure.findobj(matplotlib.text.Text))
    matplotlib.pyplot.close(figure)
    assert "size" in texts and "nan" not in texts
