"""`to_onnx`, run by onnxruntime, gives the model's own bits."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.backends.cpu.predict.test_predict import rows_beside_thresholds
from tests.io.test_export import MODELS, fit, table
from tests.support import oracle

onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
onnx_export = pytest.importorskip("gpuforest.io.to_onnx")


def run(model, X):
    exported, options = model.to_onnx(), runtime.SessionOptions()
    onnx.checker.check_model(exported, full_check=True)
    options.intra_op_num_threads = 3  # Threads would add the trees in another order.
    session = runtime.InferenceSession(exported.SerializeToString(), options)
    return session.run(None, {"X": model.encode(X).astype(np.float64)})


def assert_same(model, X):
    expected = [model.predict(X), *([model.predict_proba(X)] if is_classifier(model) else [])]
    for found, own in zip(run(model, X), expected, strict=True):
        assert (found.shape, found.tolist()) == (own.shape, own.tolist())


@pytest.mark.parametrize("name", MODELS)
def test_frames_with_missing_values_and_unseen_categories(name):
    model, new = fit(name), table(300, 1)[0]
    assert_same(model, new)
    assert_same(model, new[:1])


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_every_float64_beside_a_threshold_and_infinities(kind):
    rng = np.random.default_rng(0)
    X = oracle.awkward_table(rng, 600, 6)
    y = oracle.signal(rng, X)
    X = np.column_stack([X, y * 1e-300, y * 1e300, 1.7e9 + y, (48.85 + y / 1e4).round(7)])
    model = kind(12, min_samples_leaf=3, random_state=0).fit(X, rng.integers(4, size=600))
    rows = rows_beside_thresholds(rng, model._fitted.forest, np.float64, 3000)
    rows[rng.random(rows.shape) < 0.1] = np.nan
    assert_same(model, np.concatenate([X, rows]))


@pytest.mark.parametrize("scale", [1e-200, 1e99])
def test_leaf_values_are_doubles(scale):
    X, y = table(200, 0)
    assert_same(RandomForestRegressor(5).fit(X, y / 10 * scale), X)


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_trees_of_one_leaf_alone_and_among_others(kind):
    X = np.arange(8.0)[:, None]
    assert_same(kind(3).fit(X, [4] * 8), X)
    model = kind(20, random_state=0).fit(X, [4] * 7 + [5])
    assert {tree.get_n_leaves() for tree in model} == {1, 2}
    assert_same(model, X)
    assert_same(model[3], X)


def test_no_root_has_two_children_of_one_number():
    """onnxruntime before 1.30 would take such a root for a leaf, and give wrong values."""
    X, shapes = np.arange(3.0)[:, None], set()
    for seed in range(30):
        model = RandomForestRegressor(4, random_state=seed).fit(X, [0, 10, 11])
        (node,) = [node for node in model.to_onnx().graph.node if node.op_type == "TreeEnsemble"]
        lists = {attribute.name: attribute.ints for attribute in node.attribute}
        for root in lists["tree_roots"]:
            assert lists["nodes_truenodeids"][root] != lists["nodes_falsenodeids"][root]
        assert_same(model, X)
        shapes.add(tuple(model[1].tree_.children_left < 0))
    # The second tree was once a leaf, and once had a leaf and an internal node below its root.
    assert {(True,), (False, True, False, True, True)} <= shapes


def test_only_a_model_with_sets_shuts_out_the_runtimes_that_misread_them():
    """onnxruntime 1.21 and 1.22 load IR versions up to 10."""
    X, y = [[0], [1], [2]], [0, 1, 0]
    assert DecisionTreeRegressor().fit(X, y).to_onnx().ir_version == 10
    assert DecisionTreeRegressor(categorical_features=[0]).fit(X, y).to_onnx().ir_version == 11


@pytest.mark.parametrize("cells", [1, 3 * 500 * 300, 2**30])
def test_many_classes_in_mixed_leaves_however_many_trees_are_added_at_a_time(cells, monkeypatch):
    monkeypatch.setattr(onnx_export, "_STEP_CELLS", cells)
    X = np.random.default_rng(0).normal(size=(1500, 3))
    model = RandomForestClassifier(7, max_depth=3, random_state=0).fit(X, np.arange(1500) % 500)
    assert_same(model, X[:300])


def test_a_very_deep_tree():
    X = np.arange(3000.0)[:, None]
    model = DecisionTreeClassifier().fit(X, np.arange(3000) % 2)
    assert model.get_depth() > 200
    assert_same(model, X)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([-3, 2**62]), None),
        (np.array([1, 200], np.uint8), None),
        (np.array([1, 2**64 - 1], np.uint64), None),
        (np.array([False, True]), None),
        (np.array([-1.0, 2.0]), None),
        (np.array([1, 2], object), None),
        (np.array(["", "東京"]), None),
        (np.array([b"a", b"\xff"]), ["a", "\\xff"]),
        (np.array([1, 2**70], object), ["1", str(2**70)]),
        (np.array(["2024-01-01", "2024-02-29"], "M8[D]"), ["2024-01-01", "2024-02-29"]),
        (np.array([dt.time(1), dt.time(2)]), ["01:00:00", "02:00:00"]),
    ],
    ids=range(11),
)
def test_labels_are_numbers_booleans_or_else_text(labels, expected):
    X = np.array([[0.0], [1.0]])
    found, _ = run(DecisionTreeClassifier().fit(X, labels), X)
    assert repr(found.tolist()) == repr(expected or labels.tolist())


def test_inputs_outputs_and_feature_names_are_as_documented():
    X = pd.DataFrame({'a,"b"': [0.0, 1.0]})
    for kind, names in [
        (DecisionTreeRegressor, ["X", "values"]),
        (DecisionTreeClassifier, ["X", "labels", "shares"]),
    ]:
        exported = kind().fit(X, [0, 1]).to_onnx()
        assert [item.name for item in (*exported.graph.input, *exported.graph.output)] == names
        (entry,) = exported.metadata_props
        assert (entry.key, json.loads(entry.value)) == ("feature_names", ['a,"b"'])
        session = runtime.InferenceSession(exported.SerializeToString())
        assert_array_equal(session.run(None, {"X": np.empty((0, 1))})[0], [])


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_a_model_past_the_limit_of_protobuf_is_refused_and_one_near_it_is_not(kind, monkeypatch):
    rng = np.random.default_rng(0)
    model = kind(10, random_state=0).fit(rng.normal(size=(3000, 3)), rng.integers(9, size=3000))
    size = model.to_onnx().ByteSize()
    monkeypatch.setattr(onnx_export, "MAX_BYTES", size * 115 // 100)
    assert model.to_onnx().ByteSize() == size
    monkeypatch.setattr(onnx_export, "MAX_BYTES", size - 1)
    with pytest.raises(ValueError, match=r"bytes in ONNX.*Fit fewer trees"):
        model.to_onnx()


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        RandomForestClassifier().to_onnx()
