"""Files and pickles: round trips, size, damage, and atomic replacement."""

import errno
import json
import os
import pickle
import pickletools
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.exceptions import NotFittedError

import gpuforest
from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.io import trees
from gpuforest.io.packing import Reader, pack
from gpuforest.model.tree import TREE_DTYPES

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")

DATA = Path(__file__).parents[1] / "data"


def table(n=240):
    """Made by arithmetic, so that it stays the table of the files in data/."""
    i = np.arange(n)
    frame = pd.DataFrame(
        {
            "size": np.where(i % 11 == 0, np.nan, (i * 37 % 101) / 7 - 5),
            "città": np.array(["Roma", "東京", None, "Oslo"], object)[i * 7 % 13 % 4],
            "day": np.datetime64("2024-02-20") + (i * 17 % 60).astype("m8[D]"),
            "id": 2**60 + i * 29 % 83,
        }
    )
    y = (i * 37 % 101) / 9 + i * 7 % 13 % 4 * 3 - (i * 17 % 60) / 10 + i % 5 / 3
    return frame, y, np.array(["low", "mid", "high"])[np.digitize(y, [4, 10])], 1 + i % 4 / 3


def fitted(name, **parameters):
    frame, y, labels, weights = table()
    if "Forest" in name:
        parameters = {"n_estimators": 20, "oob_score": True} | parameters
    if "Regressor" in name:
        parameters["keep_targets"] = True
    model = getattr(gpuforest, name)(**{"random_state": 0, "min_samples_leaf": 3} | parameters)
    return model.fit(frame, y if "Regressor" in name else labels, weights)


def outputs(model):
    frame = table(30)[0]
    if hasattr(model, "classes_"):
        return {"predict": model.predict(frame), "proba": model.predict_proba(frame)}
    return {"predict": model.predict(frame), "range": model.predict_quantiles(frame, [0.1, 0.9])}


def by_file(model, path):
    model.save(path)
    return gpuforest.load(path)


def by_pickle(model, path):
    return pickle.loads(pickle.dumps(model))


def by_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def sealed(data):
    return bytes(data) + struct.pack("<I", zlib.crc32(data))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gpuforest"


@pytest.mark.parametrize("copy", [by_file, by_pickle, by_joblib])
@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
@pytest.mark.parametrize("kind", ["RandomForest", "DecisionTree"])
def test_a_copy_is_the_whole_model(kind, task, copy, path):
    model = fitted(kind + task)
    other = copy(model, path)
    assert type(other) is type(model)
    assert other.get_params() == model.get_params()
    assert vars(other).keys() == vars(model).keys()
    np.testing.assert_equal(outputs(other), outputs(model))
    for name in [*(name for name in vars(model) if name.endswith("_")), "feature_importances_"]:
        np.testing.assert_equal(getattr(other, name), getattr(model, name))
    for old, new in zip(model._fitted.forest.trees, other._fitted.forest.trees, strict=True):
        for a, b, dtype in zip(old.arrays, new.arrays, TREE_DTYPES.values(), strict=True):
            assert (b.dtype, b.tobytes()) == (dtype, a.tobytes())
            assert b.flags.c_contiguous and b.flags.aligned
    if kind == "RandomForest":
        np.testing.assert_equal(other.estimators_samples_, model.estimators_samples_)
        np.testing.assert_equal(outputs(copy(model[2], path.with_name("one"))), outputs(model[2]))
        frame, y, labels, weights = table()
        other.set_params(warm_start=True, n_estimators=24)
        other.fit(frame, y if task == "Regressor" else labels, weights)
        np.testing.assert_equal(outputs(other), outputs(fitted(kind + task, n_estimators=24)))


def test_a_loaded_model_predicts_on_each_device(device, path):
    model = fitted("RandomForestClassifier")
    np.testing.assert_equal(outputs(by_file(model, path).set_params(device=device)), outputs(model))


@pytest.mark.parametrize("n_rows", [1, 50_000])
def test_single_leaves_and_several_groups_of_trees_survive(n_rows, path):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    model = RandomForestRegressor(5, keep_targets=True).fit(X, X.sum(axis=1))
    other, X = by_file(model, path), X[:500]
    assert np.array_equal(other.predict_trees(X), model.predict_trees(X))
    assert np.array_equal(other.predict_quantiles(X, 0.3), model.predict_quantiles(X, 0.3))


def test_packing_keeps_every_bit():
    rng = np.random.default_rng(0)
    special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, -1.0]).view(np.uint64)
    for width in range(65):
        n, shift = rng.choice([0, 1, 255, 256, 257, 700]), rng.integers(65 - width) % 64
        words = rng.integers(2**width, size=n, dtype=np.uint64) << np.uint64(shift)
        for array in (words, ~words, np.append(words, special)):
            reader = Reader(pack(array))
            assert np.array_equal(reader.take(np.uint64, "words"), array)
            reader.finish()


def test_parameters_that_json_lacks_are_kept_or_replaced(path):
    weights = {np.str_("low"): 2, "mid": np.float32(0.5), "high": 1, 7: 3, ("no", "label"): 1}
    model = fitted(
        "RandomForestClassifier",
        class_weight=weights,
        oob_score=lambda y, predicted: 0.25,
        random_state=np.random.RandomState(1),
        max_depth=np.int64(5),
    )
    other = by_file(model, path)
    assert other.class_weight == {"low": 2, "mid": 0.5, "high": 1, 7: 3}
    assert (other.oob_score, other.oob_score_, other.max_depth) == (True, 0.25, 5)
    frame, _, labels, row_weights = table()
    np.testing.assert_equal(outputs(other.fit(frame, labels, row_weights)), outputs(model))


@pytest.mark.parametrize("max_depth", [None, 8])
@pytest.mark.parametrize("name", ["RandomForestRegressor", "RandomForestClassifier"])
def test_files_and_pickles_are_a_fifth_of_scikit_learns_pickle(name, max_depth, path):
    X = np.random.default_rng(0).normal(size=(4000, 6))
    y = X[:, 0] + X[:, 5] if "Regressor" in name else X[:, 0] + X[:, 5] > 0
    ours, theirs = (
        getattr(package, name)(10, max_depth=max_depth, random_state=0).fit(X[:, :5], y)
        for package in (gpuforest, ensemble)
    )
    ours.save(path)
    assert max(path.stat().st_size, len(pickle.dumps(ours))) <= len(pickle.dumps(theirs)) / 5


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_files_of_format_1_predict_as_they_did(name, path):
    expected = json.loads((DATA / "format1_predictions.json").read_text())[name]
    model = gpuforest.load(DATA / f"format1_{name}.gpuforest")
    for each in (model, by_file(model, path), by_pickle(model, path)):
        assert {key: array.tolist() for key, array in outputs(each).items()} == expected


def test_loading_and_predicting_need_no_cupy(path):
    fitted("RandomForestRegressor").set_params(device="cuda").save(path)
    code = (
        "import sys; sys.modules['cupy'] = None; import gpuforest, numpy;"
        "print(gpuforest.load(sys.argv[1]).predict(numpy.zeros((2, 4))).shape)"
    )
    command = [sys.executable, "-c", code, path]
    assert b"(2,)" in subprocess.check_output(command, cwd=DATA.parents[1])


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_any_damage_is_refused(name, path):
    data, rng = (DATA / f"format1_{name}.gpuforest").read_bytes(), np.random.default_rng(0)
    damaged = [data + b"\0", data.replace(b"\r\n", b"\n")]
    for place in [*range(40), *rng.integers(len(data), size=150), len(data) - 1]:
        flipped = bytes([data[place] ^ 1 << int(rng.integers(8))])
        damaged += [data[:place], data[:place] + flipped + data[place + 1 :]]
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.gpuforest.*(damaged|Upgrade)"):
            gpuforest.load(path)


@pytest.mark.parametrize("name", ["regressor", "classifier"])
@pytest.mark.parametrize("saved_again", [False, True])
def test_damage_under_a_right_checksum_is_refused_or_harmless(name, saved_again, path):
    source = DATA / f"format1_{name}.gpuforest"
    if saved_again:
        gpuforest.load(source).save(source := path)
    data, rng = source.read_bytes()[:-4], np.random.default_rng(0)
    n_refused = 0
    for place in rng.integers(len(data), size=500):
        content = bytearray(data)
        content[place] ^= 1 << int(rng.integers(8))
        path.write_bytes(sealed(content))
        try:
            model = gpuforest.load(path)
        except ValueError:
            n_refused += 1
            continue
        X = np.zeros((2, 4))
        assert np.isfinite(model.predict_trees(X)).all()
        assert model.apply(X).shape == (2, len(model))
        if name == "regressor":
            assert np.isfinite(model.predict_quantiles(X, [0, 1])).all()
    assert 0 < n_refused < 500  # Both outcomes were met.


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("test", 8, "unknown feature"),
        ("left_leaves", 0, "do not form a tree"),
        ("left_leaves", 2**31, "do not form a tree"),
        ("threshold", np.nan, "thresholds are out of range"),
        ("label", 3, "unknown classes"),
        ("first", 10**6, "too many"),
        ("value", 1.5, "shares are out of range"),
        ("weight", -1, "weights are out of range"),
        ("n_rows", 0, "no rows"),
    ],
)
def test_an_invalid_tree_is_refused(field, value, message, path, monkeypatch):
    model = fitted("RandomForestClassifier")
    tree = model._fitted.forest.trees[1].arrays
    (getattr(tree, field) if field in tree._fields else tree.internal_nodes[field])[1] = value
    with monkeypatch.context() as unchecked:
        unchecked.setattr(trees, "_require_range", lambda array, _: array)
        model.save(path)
    with pytest.raises(ValueError, match=message):
        gpuforest.load(path)


def test_a_model_that_would_not_load_is_not_saved(path):
    X, y = np.arange(100.0)[:, None], np.arange(100.0)
    model = RandomForestRegressor(2).fit(X, y)
    model.save(path)
    before = path.read_bytes()
    model._fitted.forest.trees[1].leaves.mean[0] = np.nan  # As if y was overwritten in the fit.
    with pytest.raises(ValueError, match=r"not saved.*means are out of range"):
        model.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.parametrize("scale", [1, 0.01, 1e-42, 1e38])
def test_thresholds_of_either_kind_keep_every_bit(scale, path):
    X = np.random.default_rng(0).normal(size=(3000, 3)) * scale
    X[::3, 0], X[::7, 1], X[:, 2] = np.nan, -np.inf, 1 + X[:, 2] / scale * 1e-7
    model = RandomForestRegressor(2, random_state=0).fit(X, np.arange(3000) * 7 % 11)
    for old, new in zip(model, by_file(model, path), strict=True):
        assert old.tree_.threshold.tobytes() == new.tree_.threshold.tobytes()


def test_thresholds_between_small_integers_take_a_byte_or_two(path):
    X = np.random.default_rng(0).integers(1, 16, (3000, 6))
    model = RandomForestRegressor(2, random_state=0).fit(X, np.arange(3000) * 7 % 11)
    model.save(path)
    size = path.stat().st_size
    for tree in model._fitted.forest.trees:
        tree.internal_nodes["threshold"] = 1.0
    model.save(path)
    assert size - path.stat().st_size < 1.1 * sum(tree.get_n_leaves() for tree in model)


def test_each_kind_of_wrong_file_is_named(path):
    data = (DATA / "format1_regressor.gpuforest").read_bytes()
    head = data[: 24 + struct.unpack_from("<Q", data, 16)[0]]
    for content, message in [
        (pickle.dumps([]), "not a gpuforest model file"),
        (data[:12] + struct.pack("<I", 3) + data[16:], "format 3.*Upgrade"),
        (data[:-100], "truncated"),
        (sealed(head + struct.pack("<3Q", 2**60, 0, 0)), "no room for"),
        (sealed(head + pack([2**31 - 1] * 9) + pack([1.0])), "there are 1 thresholds"),
        (sealed(data[:16] + struct.pack("<Q", 10**5) + b"[" * 10**5), "damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            gpuforest.load(path)


def header_and_arrays(path):
    data = path.read_bytes()
    end = 24 + struct.unpack_from("<Q", data, 16)[0]
    return json.loads(data[24:end]), data[end:-4]


def change_header(path, keys, value):
    header, arrays = header_and_arrays(path)
    fields = header
    for key in keys[:-1]:
        fields = fields[key]
    fields[keys[-1]] = value
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(sealed(path.read_bytes()[:16] + struct.pack("<Q", len(text)) + text + arrays))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("max_features", 3, "max_features is not 1 to 2"),
        ("max_bins", 256, "max_bins is not 2 to 255"),
        ("ccp_alpha", -1.0, "ccp_alpha is not 0 to"),
        ("set_features", [2], "a set is unknown"),
        ("set_features", [1], "do not suit the model"),
        ("criterion", "poisson", "do not suit the model"),
    ],
)
def test_invalid_settings_for_side_trees_are_refused(name, value, message, path):
    rows = np.arange(12).reshape(6, 2), np.arange(6) % 3, [99, 1, 1, 1, 1, 1]
    gpuforest.RandomForestClassifier(2).fit(*rows).save(path)
    change_header(path, ["cohorts", 0, "settings", name], value)
    with pytest.raises(ValueError, match=f"is damaged.*{message}"):
        gpuforest.load(path)


@pytest.mark.parametrize(
    ("keys", "value", "named"),
    [
        (["criterion"], "newton", "criterion 'newton'"),
        (["medians"], True, "medians"),
        (["estimator", "class"], "IsolationForest", "estimator 'IsolationForest'"),
        (["estimator", "parameters", "honest"], True, "honest"),
        (["estimator", "parameters", "max_features"], "cube", "max_features.*'cube'"),
    ],
)
def test_what_a_later_release_may_put_in_the_header_is_refused_by_name(keys, value, named, path):
    fitted("RandomForestRegressor").save(path)
    change_header(path, keys, value)
    with pytest.raises(ValueError, match=rf"model\.gpuforest.*{named}.*cannot run\. Upgrade"):
        gpuforest.load(path)


@pytest.mark.parametrize(
    ("place", "value", "message"), [(0, 9.0, "members are out of order"), (1, np.inf, "levels")]
)
def test_an_invalid_set_is_refused(place, value, message, path, monkeypatch):
    model = gpuforest.DecisionTreeRegressor(categorical_features=[0])
    model.fit([[0], [1], [2], [3], [4]], [0, 1, 0, 1, 0])
    model._fitted.forest.trees[0].members[place] = value
    with monkeypatch.context() as unchecked:
        unchecked.setattr(trees, "_require_range", lambda array, _: array)
        model.save(path)
    with pytest.raises(ValueError, match=message):
        gpuforest.load(path)


@pytest.mark.parametrize("name", ["RandomForestRegressor", "RandomForestClassifier"])
def test_a_pickle_names_nothing_of_gpuforest_but_its_estimator(name):
    operations = pickletools.genops(pickle.dumps(fitted(name), protocol=2))
    named = {text for operation, text, _ in operations if operation.name == "GLOBAL"}
    ours = {text for text in named if text.startswith("gpuforest")}
    assert ours == {f"gpuforest.estimators.forest {name}"}


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(error, path, monkeypatch):
    def fail(descriptor):
        raise error

    path.write_bytes(b"old")
    with pytest.raises(NotFittedError):
        RandomForestClassifier().save(path)
    model = fitted("DecisionTreeRegressor")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        model.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"old", [path])


@pytest.mark.skipif(os.name != "posix", reason="Links and modes are those of POSIX.")
def test_saving_follows_a_link_and_keeps_permissions(path):
    model, link = fitted("DecisionTreeRegressor"), path.with_name("latest")
    path.touch()
    path.chmod(0o660)
    link.symlink_to(path.name)
    model.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o660
    np.testing.assert_equal(outputs(gpuforest.load(path)), outputs(model))
    with pytest.raises(IsADirectoryError):
        model.save(path.parent)
    with pytest.raises(FileNotFoundError, match=r"absent.model"):
        model.save(path.parent / "absent" / "model")
