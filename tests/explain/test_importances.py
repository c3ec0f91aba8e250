"""`oob_importances` against a version that predicts every permuted table anew."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.backends.cpu.explain import permute
from gpuforest.backends.cuda.runtime.gpu import Gpu
from gpuforest.backends.sampling import random_choices
from gpuforest.core.constants import SHUFFLE_ROUNDS

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 70)).astype(np.float32)
X[:, 2] = rng.integers(0, 9, 300)
VALUES = X[:, 0] * X[:, 65] + 2 * X[:, 1] + X[:, 2] % 2 + rng.normal(0, 0.2, 300)
X[rng.random(300) < 0.1, 1] = np.nan
LABELS = np.digitize(VALUES, [-1, 0.5, 2]) * -3
WEIGHTS = rng.lognormal(0, 1, 300) * (rng.random(300) < 0.9)
GROUPS = {"pair": [0, 65], "overlap": [1, 0], "one": 2}
JOBS = {
    "values": (RandomForestRegressor(3, max_features=0.3), VALUES, None, None),
    "classes": (RandomForestClassifier(3, min_samples_leaf=3), LABELS, WEIGHTS, GROUPS),
    "sets": (RandomForestRegressor(2, categorical_features=[2]), VALUES, WEIGHTS, GROUPS),
    "outputs": (RandomForestRegressor(2), np.column_stack([VALUES, LABELS]), None, GROUPS),
    "labels": (RandomForestClassifier(2), np.column_stack([VALUES > 0, LABELS]), None, GROUPS),
}


def permutation(n, key):
    n_bits, rounds = (n - 1).bit_length(), random_choices.hashes(key, 0, SHUFFLE_ROUNDS).tolist()

    def shuffled(place):
        for bits in rounds:
            place = (place * (bits | 1) + (bits >> 32)) % 2**n_bits
            place ^= place >> n_bits // 2 + 1
        return place if place < n else shuffled(place)

    found = list(map(shuffled, range(n)))
    assert sorted(found) == list(range(n))
    return found


def errors(tree, rows, y):
    y = y.reshape(len(y), -1)
    if not is_classifier(tree):
        return ((tree.predict(rows).reshape(y.shape) - y) ** 2).mean(axis=1)
    shares, classes = tree.predict_proba(rows), tree.classes_
    each = zip(*((shares, classes) if y.shape[1] > 1 else ([shares], [classes])), y.T, strict=True)
    return np.mean([((p - (own[:, None] == known)) ** 2).sum(1) for p, known, own in each], axis=0)


def naive(model, y, weights, groups, acceptance=1.0):
    weights, keys = (
        np.ones(len(X)) if weights is None else weights,
        random_choices.tree_seeds(~7, 0, 3),
    )
    for tree, drawn, key in zip(model, model.estimators_samples_, keys, strict=False):
        is_accepted = (
            random_choices.hashes(key, SHUFFLE_ROUNDS, SHUFFLE_ROUNDS + len(X)) / 2**64 < acceptance
        )
        rows = np.setdiff1d(np.flatnonzero(weights * is_accepted), drawn)
        donors, loss_increases = rows[permutation(len(rows), key)], []
        for columns in groups.values() if groups else range(X.shape[1]):
            permuted = X[rows]
            permuted[:, columns] = X[donors][:, columns]
            rise = errors(tree, permuted, y[rows]) - errors(tree, X[rows], y[rows])
            loss_increases.append(np.average(rise, weights=weights[rows]))
        yield loss_increases


def run(job, device, put=lambda array: array):
    model, y, weights, groups = JOBS[job]
    model.set_params(random_state=0, device="cpu").fit(X, y).set_params(device=device)
    options = {"groups": groups, "random_state": 7}
    options["sample_weight"] = None if weights is None else put(weights)
    return model.oob_importances(put(X), put(y), **options)


def on_gpu(array):
    return Gpu(0).export(Gpu(0).upload(array), array.shape)


@pytest.mark.parametrize("job", JOBS)
def test_it_equals_the_naive_version(job):
    found, expected = run(job, "cpu"), np.transpose(list(naive(*JOBS[job])))
    assert_allclose(found.importances, expected, atol=1e-13)
    assert_allclose(found.importances_mean, expected.mean(axis=1), atol=1e-13)
    assert_allclose(found.importances_std, expected.std(axis=1), atol=1e-13)
    assert found.names == list(JOBS[job][3] or range(70))


def test_under_mild_weights_every_row_is_as_likely_to_be_scored(device):
    weights = 1.0 + (X[:, 0] > 0)
    model = RandomForestRegressor(2, random_state=0, device=device).fit(X, VALUES, weights)
    found = model.oob_importances(X, VALUES, groups=GROUPS, random_state=7)
    chances = (1 - weights / weights.sum()) ** len(X)
    expected = np.transpose(list(naive(model, VALUES, None, GROUPS, chances.min() / chances)))
    assert_allclose(found.importances, expected, atol=1e-12)


@pytest.mark.parametrize("job", JOBS)
def test_a_gpu_gives_the_bits_of_the_cpu(cuda, job):
    expected = run(job, "cpu").importances
    assert_array_equal(run(job, cuda).importances, expected)
    assert_array_equal(run(job, cuda, on_gpu).importances, expected)


def test_noise_with_many_values_gets_nothing_even_in_a_sorted_table():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"noise": rng.random(4000), "flag": np.arange(4000) // 2000})
    y = frame.flag + rng.normal(0, 1, 4000)
    model = RandomForestRegressor(40, random_state=0).fit(frame, y)
    found = model.oob_importances(frame[["flag", "noise"]], y, random_state=0)
    assert found.names == ["noise", "flag"]
    assert model.feature_importances_[0] > 0.7
    assert_allclose(found.importances_mean, [0, 0.5], atol=0.07)


@pytest.mark.parametrize("scale", [2.0**-400, 2.0**300])
def test_the_units_of_y_and_of_weights_do_not_matter(scale):
    model, options = RandomForestRegressor(2, random_state=0), {"random_state": 0}
    plain = model.fit(X, VALUES).oob_importances(X, VALUES, sample_weight=WEIGHTS, **options)
    model.fit(X, VALUES * scale)
    found = model.oob_importances(X, VALUES * scale, sample_weight=WEIGHTS * scale, **options)
    assert_allclose(found.importances_std, plain.importances_std * scale**2)


@pytest.mark.parametrize("y", [VALUES, LABELS])
def test_other_data_is_refused(y, device):
    kind = RandomForestRegressor if y is VALUES else RandomForestClassifier
    model = kind(3, random_state=0, device="cpu").fit(X, y).set_params(device=device)
    put = np.asarray if device == "cpu" else on_gpu
    for rows, targets, cause in [
        (X[:200], y[:200], "X has 200, not 300"),
        (X[::-1], y[::-1], "y is not the one"),
        (X, np.append(y[:-1], 1), "y (is not the one|has other labels)"),
        (X[::-1], y, "do not reach the leaves"),
    ]:
        with pytest.raises(ValueError, match=f"needs the rows of the fit.*{cause}"):
            model.oob_importances(put(rows), put(targets))
    with pytest.raises(ValueError, match="Negative values"):
        model.oob_importances(put(X), put(y), sample_weight=put(-WEIGHTS))


def test_a_forest_without_one_bootstrap_is_refused():
    with pytest.raises(ValueError, match="bootstrap=False"):
        ExtraTreesRegressor(2).fit(X, VALUES).oob_importances(X, VALUES)
    model = RandomForestRegressor(1, warm_start=True).fit(X[:99], VALUES[:99])
    with pytest.raises(ValueError, match="warm start"):
        model.set_params(n_estimators=2).fit(X, VALUES).oob_importances(X, VALUES)
    with pytest.raises(ValueError, match="Every tree drew every row"):
        RandomForestRegressor(2).fit([[0]], [1]).oob_importances([[0]], [1])


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([["a"]], "must be a dict"),
        ({"g": []}, "'g' has no columns"),
        ({"g": ["c"]}, "holds 'c'"),
        ({"g": [2]}, "holds 2.*from 0 to 1"),
        ({"g": [True, False]}, "holds True"),
    ],
)
def test_a_bad_group_is_named(groups, message):
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"])
    with pytest.raises(ValueError, match=message):
        RandomForestRegressor(1).fit(frame, VALUES).oob_importances(frame, VALUES, groups=groups)


def test_groups_name_columns_by_their_labels():
    frame = pd.DataFrame(X[:, :2], columns=[1, 0])
    model = RandomForestRegressor(2).fit(frame, VALUES)
    found = model.oob_importances(frame, VALUES, groups={"first": [1]}, random_state=0)
    each = model.oob_importances(frame, VALUES, random_state=0)
    assert_array_equal(found.importances, each.importances[:1])


def test_with_device_input_no_rows_come_back_and_no_model_goes_up(emulator):
    moved = []
    for n_rows in 300, 1200:
        rows, y = np.resize(X[:, 2:7], (n_rows, 5)), np.resize(LABELS[:299], n_rows)
        model = RandomForestClassifier(2, random_state=0, device="cpu").fit(rows, y)
        rows, y, weights = map(on_gpu, (rows, y, np.ones(n_rows)))
        model.set_params(device="cuda").predict(rows)
        before = emulator.bytes_up, emulator.bytes_down
        model.oob_importances(rows, y, sample_weight=weights), model.similar_rows(rows[:9], rows)
        moved.append((emulator.bytes_up - before[0], emulator.bytes_down - before[1]))
    assert moved[0] == moved[1]


def test_a_fill_value_in_a_row_of_no_weight_changes_nothing(device):
    put, found = np.asarray if device == "cpu" else on_gpu, []
    for y in VALUES, np.where(WEIGHTS > 0, VALUES, 1e30):
        model = RandomForestRegressor(2, random_state=0, device="cpu").fit(X, y, WEIGHTS)
        model.set_params(device=device)
        found.append(model.oob_importances(X, put(y), sample_weight=WEIGHTS, random_state=0))
    assert found[0].importances.any()
    assert_array_equal(found[0].importances, found[1].importances)


def test_a_last_tree_that_saw_another_table_is_noticed():
    model = RandomForestRegressor(50, warm_start=True).fit(X, VALUES)
    with pytest.raises(ValueError, match="do not reach the leaves"):
        model.set_params(n_estimators=51).fit(X[::-1], VALUES).oob_importances(X, VALUES)


@pytest.mark.parametrize("row", [0, 1, 19_999])
def test_one_other_target_among_many_is_noticed(row, device):
    x = np.arange(20_000.0)[:, None]
    model = RandomForestRegressor(1, max_depth=1, device="cpu").fit(x, x[:, 0])
    y = np.where(x[:, 0] == row, -1, x[:, 0])
    with pytest.raises(ValueError, match="y is not the one"):
        model.set_params(device=device).oob_importances(x, y if device == "cpu" else on_gpu(y))


def one_hot(n_rows):
    """Three columns with a category for every 20 rows, and targets that depend on all."""
    rng, n_each = np.random.default_rng(0), n_rows // 20
    columns = rng.integers(0, n_each, (n_rows, 3)) + n_each * np.arange(3)
    table = sparse.csr_array((np.ones(3 * n_rows), columns.ravel(), 3 * np.arange(n_rows + 1)))
    return table, rng.normal(size=3 * n_each)[columns].sum(axis=1) + rng.normal(size=n_rows)


@pytest.mark.parametrize("groups", [None, {"first": range(100), "two": [100, 299]}])
@pytest.mark.parametrize("stored", [[1.0], [-1.0, 2.0, np.nan]])
def test_shortcuts_down_deep_trees_give_the_sums_of_a_dense_table(stored, groups):
    table, y = one_hot(2000)
    table.data = np.resize(stored * 2 + stored[:1], table.nnz)
    model = RandomForestRegressor(2, random_state=0).fit(table, y)
    found, expected = (
        model.oob_importances(rows, y, groups=groups, random_state=0).importances
        for rows in (table, table.toarray())
    )
    assert model[0].get_depth() > 100 and expected.any()
    assert_array_equal(found, expected)


def test_the_steps_of_a_one_hot_row_do_not_grow_with_the_depth(monkeypatch):
    made, make, rounds, depths = [], permute.new_shortcuts, [], []
    monkeypatch.setattr(permute, "new_shortcuts", lambda *a: made.append(make(*a)) or made[-1])
    for n_rows in 5000, 20_000:
        model = RandomForestRegressor(1, random_state=0).fit(*one_hot(n_rows))
        model.oob_importances(*one_hot(n_rows), random_state=0)
        rounds.append(made[-1].n_rounds[0] / n_rows)
        depths.append(model[0].get_depth())
    assert depths[1] > 3 * depths[0] and rounds[1] < 1.4 * rounds[0]
