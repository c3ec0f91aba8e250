"""A booster goes whole into files, pickles and ONNX, and a damaged file of one is refused."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import gpuforest
from gpuforest.estimators.base import fitted_of
from gpuforest.io import plain
from gpuforest.tables.schema import Encoded
from tests.io.test_saving import DATA, by_file, by_pickle, change_header, sealed, table
from tests.support.boosters import booster, each_booster, raw_scores


def by_buffer(model, path):
    model.save(buffer := io.BytesIO())
    return gpuforest.load(io.BytesIO(buffer.getvalue()))


def by_skops(model, path):
    from tests.io.test_skops import by_skops

    return by_skops(model)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gpuforest"


@each_booster
@pytest.mark.parametrize("copy", [by_file, by_pickle])
def test_a_copy_is_the_whole_booster(kind, copy, path):
    model, X, _ = booster(kind)
    other = copy(model, path)
    assert type(other) is type(model)
    assert_equal(*({k: v for k, v in vars(m).items() if k != "_state"} for m in (other, model)))
    assert_equal(fitted_of(other).history, fitted_of(model).history)
    assert_array_equal(other.predict(X), model.predict(X))
    assert_equal(other.shap_values(X[:3]), model.shap_values(X[:3]))
    assert (other.n_iter_ == 0) == (kind == "no round")


@pytest.mark.parametrize("copy", [by_file, by_buffer, by_pickle, by_skops])
def test_a_warm_start_goes_on_from_a_copy(copy, path):
    model, X, y = booster("four classes", warm_start=True)
    longer = copy(model, path).set_params(max_iter=8).fit(X, y)
    assert_array_equal(raw_scores(longer, X), raw_scores(booster("four classes", max_iter=8)[0], X))


@pytest.mark.parametrize(
    ("given", "loaded"),
    [
        ([{0, 1}, {np.int64(3), 2}], [[0, 1], [2, 3]]),
        (((0,), range(1, 4)), [[0], [1, 2, 3]]),
        ("pairwise", "pairwise"),
    ],
)
def test_parameters_that_json_lacks_are_kept_or_replaced(given, loaded, path):
    def scoring(model, X, y):
        return model.score(X, y)

    model, _, _ = booster("two classes", interaction_cst=given, scoring=scoring)
    other = by_file(model, path)
    assert (other.interaction_cst, other.scoring) == (loaded, "loss")
    assert_array_equal(other.validation_score_, model.validation_score_)


def test_what_tuning_tried_keeps_its_types():
    fitted = fitted_of(booster("squared error")[0])
    columns = {
        "rate": [0.1, np.nan],
        "leaves": [-1, 31],
        "is_kept": [True, False],
        "how": ["a", "é"],
    }
    tried = {name: np.array(column) for name, column in columns.items()}
    fitted = replace(fitted, history=fitted.history._replace(tuning=tried))
    assert repr(plain.from_plain(plain.to_plain(fitted)).history.tuning) == repr(tried)


def test_a_leaf_takes_few_bytes(path):
    model, _, _ = booster("squared error", max_iter=100, categorical_features=None)
    model.save(path)
    assert path.stat().st_size < 17 * sum(fitted_of(model).forest.n_leaves)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["boosting"], [], "boosting is absent"),
        (["boosting", "loss"], "hinge", "loss 'hinge'.*Upgrade"),
        (["boosting", "loss"], "binary_log_loss", "another task's"),
        (["boosting", "loss"], "poisson", "another task's"),
        (["boosting", "tuning"], [{"name": "a", "type": "i", "values": ["1"]}], "is mixed"),
        (["boosting", "tuning"], [{"name": "a", "type": "i", "values": [2**70]}], "too large"),
        (["boosting", "tuning"], [{"name": "a", "type": "f"}], "absent"),
        (["criterion"], "gini", "fields of a forest"),
        (["out_of_bag"], True, "fields of a forest"),
        (["outputs", 0, "values"], ["a", "b", "c"], "4 means, not 3"),
        (["estimator"], {"class": "DecisionTreeClassifier", "parameters": {}}, "not those of"),
    ],
)
def test_a_header_that_does_not_suit_the_booster_is_refused(keys, value, message, path):
    booster("four classes")[0].save(path)
    change_header(path, keys, value)
    with pytest.raises(ValueError, match=message):
        gpuforest.load(path)


def test_a_booster_of_one_tree_and_a_single_tree_are_not_taken_for_each_other(path):
    model, X, y = booster("squared error", max_iter=1)
    tree = gpuforest.DecisionTreeRegressor().fit(X, y)
    for saved, named in (model, tree), (tree, model):
        saved.save(path)
        change_header(path, ["estimator"], {"class": type(named).__name__, "parameters": {}})
        with pytest.raises(ValueError, match="damaged"):
            gpuforest.load(path)


@np.errstate(all="ignore")
def test_damage_under_a_right_checksum_is_refused_or_harmless():
    model, X, _ = booster("four classes", max_iter=2)
    model.save(buffer := io.BytesIO())
    data, rng, n_refused = buffer.getvalue()[:-4], np.random.default_rng(0), 0
    rows = Encoded(model.encode(X[:40]))
    for place in rng.integers(len(data), size=400):
        content = bytearray(data)
        content[place] ^= 1 << int(rng.integers(8))
        try:
            other = gpuforest.load(io.BytesIO(sealed(content)))
        except ValueError:
            n_refused += 1
            continue
        assert other.predict_proba(rows).shape == (40, 4)
    assert 0 < n_refused < 400


def test_a_stored_file_predicts_as_it_did():
    model = gpuforest.load(DATA / "format2_booster.gpuforest")
    expected = json.loads((DATA / "format2_booster.json").read_text())
    assert model.decision_function(table(6)[0]).tolist() == expected["scores"]
    assert model.validation_score_.tolist() == expected["validation_score"]


@each_booster
def test_onnx_gives_exact_scores_and_labels_and_the_link_within_rounding(kind):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model, X, _ = booster(kind)
    proto, rows = model.to_onnx(), {"X": np.asarray(model.encode(X), np.float64)}
    onnx.checker.check_model(proto, full_check=True)
    proto.graph.output.add(name="raw_scores")
    *outputs, scores = runtime.InferenceSession(proto.SerializeToString()).run(None, rows)
    if kind == "poisson":
        assert_allclose(outputs, [model.predict(X)], rtol=1e-15)
        return
    assert_array_equal(scores.ravel(), raw_scores(model, X).ravel())
    assert_array_equal(outputs[0], model.predict(X))
    if hasattr(model, "classes_"):
        assert_allclose(outputs[1:], [model.predict_proba(X)], rtol=1e-14)
