"""gpuforest.dask on real clusters of worker processes. The quick tests share one."""

import _thread
import logging
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import gpuforest
from gpuforest import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest.dask import fit, predict, predict_proba
from gpuforest.dask.shuffling import shards_of
from gpuforest.tables import ColumnWarning
from tests.estimators import test_kinds, test_pooled_categories
from tests.support.boosters import booster
from tests.tables.test_labels import CODES, LABELS

ROOT = Path(__file__).parents[2]


@contextmanager
def start(**options):
    cluster = distributed.LocalCluster(
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        **{"n_workers": 2, "threads_per_worker": 1} | options,
    )
    # Or the cluster gives up a worker that happens to be restarting 15 s after an earlier death.
    patience = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patience, cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "The cluster did not reach the expected state."
        time.sleep(0.02)


def held(dask_worker):
    from gpuforest.dask import replicated

    return len(dask_worker.data) + len(dask_worker.state.tasks) + len(replicated._trainers)


def is_empty(client):
    n_tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return not n_tasks and not any(client.run(held).values())


def assert_same_trees(a, b):
    a, b = a._fitted.forest, b._fitted.forest
    assert (a.n_features, a.n_classes) == (b.n_features, b.n_classes)
    for tree, twin in zip(a.trees, b.trees, strict=True):
        assert [x.tobytes() for x in tree.arrays] == [x.tobytes() for x in twin.arrays]


def regression(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 5), np.float32)
    return X, 4 * X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(0, 0.1, n_rows)


def frame(n_rows, seed=0):
    """Sorted by label. The last class and the category "zinc" occur only in the last rows."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((n_rows, 3)), columns=["a", "b", "c"])
    table["metal"] = rng.choice(["gold", "iron", "lead"], n_rows)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, n_rows), "D")
    score = table.a + table.b * (table.metal == "iron") + rng.normal(0, 0.1, n_rows)
    table["label"] = np.array(["high", "low", "mid"])[np.digitize(score, [0.4, 0.8]) - 2]
    table.loc[table.index[: n_rows // 25], ["metal", "label"]] = "zinc", "rare"
    table.loc[rng.random(n_rows) < 0.05, "c"] = np.nan
    return table.sort_values("label", kind="stable", ignore_index=True)


def split(table):
    return table.drop(columns="label"), table["label"]


def lazy(*arrays, rows=500):
    return [da.from_array(array, chunks=(rows, 2)[: array.ndim]) for array in arrays]


@pytest.fixture(scope="module")
def cluster():
    with start(threads_per_worker=2) as client:
        yield client


@pytest.fixture
def client(cluster):
    """Each test must leave the cluster empty."""
    yield cluster
    eventually(lambda: is_empty(cluster))


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("parquet"), frame(12_000)
    splits = [0, 2000, 2000, 5000, 6000, 7000, 9000, 11_000, 12_000]  # The second file is empty.
    for i in range(len(splits) - 1):
        table[splits[i] : splits[i + 1]].to_parquet(folder / f"{i}.parquet", index=False)
    return folder, table


@contextmanager
def spying(client):
    """Yields a function that lists (threads, device) for each table that a worker quantized."""

    def install():
        from gpuforest.fit.trainer import Trainer

        def init(self, job):
            Trainer.original(self, job)
            Trainer.seen.append((self.backend.n_threads, self.backend.name))

        Trainer.original, Trainer.seen, Trainer.__init__ = Trainer.__init__, [], init

    def read(remove=False):
        from gpuforest.fit.trainer import Trainer

        if remove:
            Trainer.__init__ = Trainer.original
        return Trainer.seen

    client.run(install)
    try:
        yield lambda: list(client.run(read).values())
    finally:
        client.run(read, True)


# A table in memory


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(23, oob_score=True, keep_targets=True, min_samples_leaf=0.002),
        RandomForestRegressor(5, bootstrap=False, max_features=0.5, max_leaf_nodes=40),
        RandomForestClassifier(21, oob_score=True, class_weight="balanced", max_samples=0.5),
        DecisionTreeClassifier(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_fit_in_memory_equals_the_local_fit(client, model):
    X, labels = split(frame(3000))
    y = labels if "Classifier" in type(model).__name__ else X.a * 3 + X.b
    weights = np.random.default_rng(1).random(len(X))
    local = clone(model).set_params(random_state=3).fit(X, y, weights)
    remote = clone(local)
    assert fit(remote, X, y, sample_weight=weights, client=client) is remote
    assert_same_trees(remote, local)
    assert vars(remote).keys() == vars(local).keys()
    for name in vars(local):
        if name.endswith("_"):
            assert_array_equal(getattr(remote, name), getattr(local, name))
    assert_array_equal(remote.predict(X), local.predict(X))
    if getattr(model, "keep_targets", False):
        levels = [0.1, 0.9]
        assert_array_equal(remote.predict_quantiles(X, levels), local.predict_quantiles(X, levels))


def test_side_trees_tune_and_score_as_they_do_locally_also_in_a_warm_start(client):
    X, y = regression(1000)
    weights = np.exp(6 * X[:, 3])
    local = RandomForestRegressor(
        6, min_samples_split="oob", oob_score=True, warm_start=True, random_state=0
    )
    remote = clone(local)
    for change in {}, {"n_estimators": 13, "max_depth": 3, "max_bins": 16}:
        local.set_params(**change).fit(X, y, weights)
        fit(remote.set_params(**change), X, y, sample_weight=weights, client=client)
        assert_same_trees(remote, local)
        np.testing.assert_equal(remote.tuning_, local.tuning_)
        assert_array_equal(remote.oob_prediction_, local.oob_prediction_)
    found, expected = (own.oob_importances(X, y, random_state=0) for own in (remote, local))
    assert_array_equal(found.importances, expected.importances)


def test_a_sparse_table_reaches_the_workers(client):
    X = scipy.sparse.csr_array(np.eye(60)[np.arange(300) % 60])
    y, model = np.sin(np.arange(300)), RandomForestRegressor(30, oob_score=True, random_state=0)
    theirs, ours = clone(model).fit(X.toarray(), y), fit(model, X, y, client=client)
    assert_same_trees(ours, theirs)
    assert_array_equal(ours.oob_prediction_, theirs.oob_prediction_)


def test_a_warm_start_adds_the_trees_of_a_local_fit(client, capsys):
    X, y = regression(1000)
    model = RandomForestRegressor(4, warm_start=True, random_state=0).fit(X, y)
    fit(model.set_params(n_estimators=30, oob_score=True, verbose=1), X, y, client=client)
    assert "26/26" in capsys.readouterr().err
    local = RandomForestRegressor(30, oob_score=True, random_state=0).fit(X, y)
    assert_same_trees(model, local)
    assert model.oob_score_ == local.oob_score_
    with pytest.warns(UserWarning, match="does not fit new trees"):
        fit(model, X, y, client=client)
    assert (len(model), model.device_) == (30, "cpu")


@pytest.mark.parametrize(("n_jobs", "n_threads"), [(None, 2), (1, 1), (64, 2)])
def test_each_worker_gets_and_quantizes_the_table_once(client, monkeypatch, n_jobs, n_threads):
    sent, scatter = [], client.scatter

    def record(values, workers, **options):
        sent.append((type(values[0]).__name__, *workers))
        return scatter(values, workers=workers, **options)

    monkeypatch.setattr(client, "scatter", record)
    model = RandomForestRegressor(60, oob_score=True, n_jobs=n_jobs, random_state=0)
    with spying(client) as seen:
        fit(model, *regression(1000), client=client)
        assert seen() == [[(n_threads, "cpu")]] * 2
    expected = [(kind, address) for kind in ("Fitted", "_Parcel") for address in client.nthreads()]
    assert sorted(sent) == sorted(expected)


def test_an_error_on_a_worker_is_raised_and_changes_nothing(client):
    X, y = regression(500)
    model = RandomForestRegressor(4).fit(X, y)
    before = model._fitted
    with pytest.raises(RuntimeError, match="cuda:999") as kept:  # Its traceback holds the futures.
        fit(model.set_params(device="cuda:999"), X, y, client=client)
    eventually(lambda: is_empty(client))
    assert model._fitted is before and kept.traceback


def is_growing(dask_worker):
    return any(str(task.key).startswith("_grow") for task in dask_worker.state.executing)


@pytest.mark.parametrize("sharded", [False, True])
def test_an_interrupt_stops_the_workers_and_leaves_nothing(client, sharded):
    X, y = regression(20_000)
    X, y = lazy(X, y, rows=5000) if sharded else (X, y)
    model = RandomForestRegressor(10**6)  # Hours of work, if a task ran on.

    def interrupt():
        try:
            eventually(lambda: all(client.run(is_growing).values()))
        finally:
            _thread.interrupt_main()

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt) as kept:
        interrupter = pool.submit(interrupt)
        fit(model, X, y, client=client)
    interrupter.result()
    eventually(lambda: is_empty(client))
    assert not hasattr(model, "n_features_in_") and kept.traceback


def test_bad_arguments_are_refused(client):
    X, y = regression(100)
    with pytest.raises(TypeError, match="gpuforest tree, forest or booster"):
        fit(object(), X, y, client=client)
    with pytest.raises(ValueError, match="shard_rows=10 applies to a Dask"):
        fit(RandomForestRegressor(), X, y, client=client, shard_rows=10)
    with pytest.raises(ValueError, match="no Dask client"):
        fit(RandomForestRegressor(), X, y)


# A Dask table


def test_rows_are_dealt_evenly_and_at_random_wherever_partitions_end():
    whole = shards_of(5, 7, 0, 10_003)
    assert np.ptp(np.bincount(whole)) <= 1
    parts = [shards_of(5, 7, start, stop) for start, stop in [(0, 3), (3, 3), (3, 10_003)]]
    assert_array_equal(np.concatenate(parts), whole)
    assert np.bincount(whole[::7]).min() > 150  # A period in the table does not pick a shard.
    assert (shards_of(6, 7, 0, 10_003) != whole).mean() > 0.8


def test_sorted_files_are_learned_as_well_as_locally(client, parquet, tmp_path):
    folder, table = parquet
    X, y = split(dd.read_parquet(folder))
    assert set(table.label[:11_000]).isdisjoint({"rare"}) and X.npartitions == 8
    model = fit(RandomForestClassifier(60, random_state=0), X, y, client=client, shard_rows=2000)
    local = RandomForestClassifier(60, max_samples=2000, random_state=0).fit(*split(table))
    assert model._fitted.schema == local._fitted.schema
    assert_array_equal(model.classes_, local.classes_)
    X_test, y_test = split(frame(40_000, seed=1))
    assert 1 - model.score(X_test, y_test) < 1.03 * (1 - local.score(X_test, y_test))
    assert (model.predict(X_test[y_test == "rare"]) == "rare").mean() > 0.99
    assert {tree.leaves.weight.sum() for tree in model._fitted.forest.trees} == {2000}
    with pytest.raises(AttributeError, match="Dask collection"):
        model.estimators_samples_  # noqa: B018
    model.save(tmp_path / "model")
    assert_same_trees(gpuforest.load(tmp_path / "model"), model)


def test_workers_pool_rare_categories_as_a_local_fit_does(client):
    X, y = test_pooled_categories.data()
    local, new = test_pooled_categories.forest().fit(X, y), test_pooled_categories.new_rows()
    whole = da.from_array(X, (200, 3)), da.from_array(y, 200)
    for table in (X, y), whole:
        remote = fit(clone(local), *table, client=client)
        assert remote._fitted.forest.pools == local._fitted.forest.pools
        assert_array_equal(remote.predict(new), local.predict(new))
    sharded = fit(clone(local).set_params(max_depth=None), *whole, client=client, shard_rows=350)
    assert len(sharded._fitted.forest.pools) == 2
    for tree, member in zip(sharded._fitted.forest.trees, sharded, strict=True):
        rows, pool = X.copy(), tree.pools[0]
        rows[np.isin(X[:, 0], pool), 0] = pool[0]
        assert_array_equal(member.apply(rows), member.apply(X))
        rows[np.isin(X[:, 0], pool), 0] = np.nan
        assert (member.apply(rows) != member.apply(X)).any()


def test_shards_depend_on_neither_partitions_nor_workers(client, parquet, monkeypatch):
    folder, table = parquet
    model = RandomForestClassifier(7, class_weight="balanced", random_state=2)
    first = fit(clone(model), *split(dd.read_parquet(folder)), client=client, shard_rows=4000)
    X, y = split(dd.from_pandas(table, npartitions=3))
    one = dict([client.nthreads().popitem()])
    monkeypatch.setattr(client, "nthreads", lambda: one)
    assert_same_trees(fit(model, X, y.astype(object).values, client=client, shard_rows=4000), first)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(5, class_weight="balanced", max_samples=0.3, min_samples_leaf=0.01),
        RandomForestClassifier(3, class_weight="balanced_subsample"),
        DecisionTreeClassifier(class_weight={"rare": 3.0}, min_samples_split=0.05),
    ],
    ids=["balanced", "subsample", "tree"],
)
def test_a_table_of_one_shard_gives_the_local_fit(client, parquet, model):
    folder, table = parquet
    X, y = split(dd.read_parquet(folder))
    local = clone(model).set_params(random_state=1)
    remote = fit(clone(local), X, y, sample_weight=(y != "high").astype(float) * 2, client=client)
    assert_same_trees(remote, local.fit(*split(table), (table.label != "high") * 2.0))


def test_the_schema_of_a_dask_table_is_that_of_the_local_fit(client):
    """Rows of weight zero add no category, listed text stays text, and sparse columns are read."""
    rows = np.arange(1200)
    y, weights = rows % 3, 1.0 * (rows % 5 > 0)
    code = np.where(y == 2, "7", np.where(weights == 0, "8", (10 + rows // 400).astype(str)))
    code[-1], y[-1], code[0] = "9", 0, "9"  # It has weight only in the last partition.
    X = pd.DataFrame({"code": code}).join(pd.get_dummies(rows % 200, prefix="x", sparse=True))
    model = DecisionTreeClassifier(class_weight={2: 0}, splitter="random", random_state=0)
    local = clone(model.set_params(categorical_features=["code"], max_depth=4)).fit(X, y, weights)
    lazy_X, *vectors = (
        dd.from_pandas(each, chunksize=400) for each in (X, *map(pd.Series, (y, weights)))
    )
    remote = fit(model, lazy_X, vectors[0], sample_weight=vectors[1], client=client)
    assert remote._fitted.schema.columns[0].categories == ("10", "11", "12", "9")
    assert remote._fitted.schema == local._fitted.schema
    assert_same_trees(remote, local)


def test_balanced_weights_come_from_the_whole_table(client):
    X, y = regression(1000)[0], np.repeat([0, 1, 2], [1, 499, 500])  # Most shards lack class 0.
    model = RandomForestClassifier(4, bootstrap=False, class_weight="balanced", random_state=0)
    fit(model, *lazy(X, y, rows=300), client=client, shard_rows=250)
    roots = np.array([t.tree_.value[0, 0] * t.tree_.weighted_n_node_samples[0] for t in model])
    np.testing.assert_allclose(roots.sum(axis=0), 1000 / 3)
    assert np.count_nonzero(roots[:, 0]) == 1


def test_arrays_may_have_unknown_chunk_sizes_and_every_row_is_used(client):
    X, y = regression(2000)
    keep = (X[:, 0] > 0.2) & (np.arange(2000) >= 500)
    lazy_X, lazy_y, lazy_keep = lazy(X, y, keep)
    model = RandomForestRegressor(4, bootstrap=False, random_state=0)
    fit(model, lazy_X[lazy_keep], lazy_y[lazy_keep], client=client, shard_rows=300)
    leaves = np.concatenate([tree.arrays.value for tree in model._fitted.forest.trees])
    np.testing.assert_allclose(np.sort(leaves), np.sort(y[keep]))
    eventually(lambda: is_empty(client))
    predicted = client.compute(predict(model, lazy_X[lazy_keep]), sync=True)
    assert_array_equal(predicted, model.predict(X[keep]))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (RandomForestRegressor(oob_score=True), "oob_score=True is not supported"),
        (RandomForestRegressor(keep_targets=True), "keep_targets=True is not supported"),
        (RandomForestRegressor(warm_start=True), "warm_start=True is not supported"),
        (RandomForestRegressor(max_samples=0.5), "max_samples=0.5 needs 500 rows"),
        (RandomForestRegressor(min_samples_leaf=0.2), "min_samples_leaf=0.2 needs 400 rows"),
        (RandomForestRegressor(max_depth=0), "'max_depth' parameter"),
        (
            RandomForestRegressor(3),
            "4 shards .* n_estimators=4 or more, or raise shard_rows to 334",
        ),
        (DecisionTreeRegressor(), "raise shard_rows to 1000"),
    ],
)
def test_what_shards_cannot_honour_is_refused_by_name(client, model, message):
    with pytest.raises(ValueError, match=message):
        fit(model, *lazy(*regression(1000)), client=client, shard_rows=250)


def test_bad_partitions_are_refused_with_their_cause(client):
    X, y = regression(1000)
    model, (lazy_X, lazy_y) = RandomForestRegressor(4), lazy(X, y)
    with_nan = np.where(np.arange(1000) == 507, np.nan, y)
    for vector, message in [
        (lazy_y.rechunk(250), "not aligned: X has 2 partitions, but y has 4"),
        (lazy_y.rechunk(((400, 600),)), r"partition \d: X and y are not aligned: X has 500 rows"),
        (lazy(with_nan)[0], "partition 1: Input y contains NaN: .* row 7"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(model, lazy_X, vector, client=client)
    with pytest.raises(TypeError, match="y must be a Dask series or array"):
        fit(model, lazy_X, y, client=client)
    with pytest.raises(ValueError, match="Every sample_weight is zero"):
        fit(model, lazy_X, lazy_y, sample_weight=lazy_y * 0, client=client)
    with pytest.raises(ValueError, match="0 sample"):
        fit(model, lazy_X[lazy_y > 99], lazy_y[lazy_y > 99], client=client)
    with pytest.raises(ValueError, match="shard_rows must be an integer"):
        fit(model, lazy_X, lazy_y, client=client, shard_rows=0.5)


@pytest.mark.parametrize(
    "name", ["zoned as None", "timestamps as category", "intervals as category", "periods as None"]
)
def test_labels_come_back_as_they_were_given(client, name):
    table = pd.DataFrame({"x": CODES, "label": LABELS[name]}).sort_values("x", ignore_index=True)
    X, y = split(dd.from_pandas(table, npartitions=4))
    model = RandomForestClassifier(2, bootstrap=False, class_weight={table.label[0]: 2.0})
    fit(model, X, y, client=client)
    assert model[0].tree_.value[0, 0].tolist() == [0.5, 0.25, 0.25]
    assert client.compute(predict(model, X), sync=True).tolist() == table.label.tolist()
    shares = client.compute(predict_proba(model, X), sync=True)
    assert shares.idxmax(axis=1).tolist() == table.label.tolist()


def test_labels_of_different_kinds_in_different_partitions_are_refused(client):
    parts = [dask.delayed(np.array)(labels) for labels in ([1, 2], ["1", "2"])]
    y = da.concatenate([da.from_delayed(part, (2,), object) for part in parts])
    with pytest.raises(ValueError, match="numbers and strings in different partitions"):
        fit(RandomForestClassifier(2), da.zeros((4, 1), chunks=2), y, client=client)


def test_text_and_float32_merges_are_judged_across_partitions(client):
    k = np.arange(60_000)
    table = pd.DataFrame(
        {
            "twins": k % 300 * (1 + 1e-12 * (k >= 30_000)),  # No partition holds a pair.
            "seconds": 1.7e9 + k,
            "price": (k % 500 / 4).astype(str),
            "day": (np.datetime64("2024-01-01") + k // 1000).astype(str),
            "label": k % 2,
        }
    )
    model = RandomForestClassifier(30, max_depth=1)
    fit(model, *split(dd.from_pandas(table, npartitions=6)), client=client, shard_rows=2000)
    schema = model._fitted.schema
    assert [column.float32_merges for column in schema.columns] == [True, True, False, False]
    assert [column.kind for column in schema.columns[2:]] == ["number", "datetime"]
    assert fit(clone(model), *split(table), client=client)._fitted.schema == schema


# Prediction


def test_a_workers_warning_of_unseen_values_reaches_the_client(client):
    X, y = split(frame(200))
    model = RandomForestClassifier(2).fit(X, y)
    table = dd.from_pandas(X.assign(metal=X.metal.str.upper()), npartitions=1)
    with pytest.warns(ColumnWarning, match="Column 'metal'") as caught:
        client.compute(predict(model, table), sync=True)
        eventually(lambda: len(caught))


def test_predictions_of_a_frame_keep_its_index(client):
    X, y = split(frame(2000))
    X.index = pd.Index(np.arange(2000) * 3 + 5, name="id")
    model = RandomForestClassifier(5, random_state=0).fit(X, y)
    table = dd.from_pandas(X, npartitions=4)
    table, X = table[table.index.to_series() > 2000], X[X.index > 2000]  # Empties a partition.
    labels, shares = predict(model, table), predict_proba(model, table)
    expected = pd.DataFrame(model.predict_proba(X), X.index, model.classes_)
    expected_labels = model.predict(X)
    model.fit(X, X.a > 0.5)  # The lazy results keep the model that they were given.
    assert labels.divisions == table.divisions
    pd.testing.assert_frame_equal(client.compute(shares, sync=True), expected)
    joined = client.compute(table.assign(label=labels), sync=True)
    assert_array_equal(joined.index, X.index)
    assert_array_equal(joined.label, expected_labels)


def test_prediction_is_lazy_and_the_model_is_one_task_of_the_graph(client):
    X, y = regression(2000)
    model = RandomForestClassifier(5, random_state=0).fit(X, y > 1)
    shares = predict_proba(model, lazy(X, rows=100)[0])
    assert shares.shape == (2000, 2)
    assert_array_equal(client.compute(shares, sync=True), model.predict_proba(X))
    for result in (shares, predict(model, dd.from_array(X, chunksize=100))):
        graph = dict(dask.optimize(result)[0].__dask_graph__())
        assert sum("gpuforest-model" in str(key) for key in graph) == 1
    broken = da.from_delayed(dask.delayed(divmod)(1, 0), (10, 5), float)
    pending = predict(model, broken)
    with pytest.raises(ZeroDivisionError):
        pending.compute(scheduler="sync")
    with pytest.raises(NotFittedError):
        predict(RandomForestRegressor(), broken)
    with pytest.raises(TypeError, match="needs a classifier"):
        predict_proba(RandomForestRegressor(), broken)


@pytest.mark.parametrize("kind", ["poisson", "two classes"])
def test_a_booster_predicts_by_partition_and_is_not_fitted_on_a_cluster(client, kind):
    model, X, y = booster(kind)
    table = dd.from_pandas(X, npartitions=3)
    table, rest = table[table.index.to_series() > 120], X[121:]  # Empties a partition.
    assert_array_equal(client.compute(predict(model, table), sync=True), model.predict(rest))
    if kind == "two classes":
        found = client.compute(predict_proba(model, table), sync=True)
        assert_array_equal(found[["a", "b"]], model.predict_proba(rest))
    with pytest.raises(TypeError, match="cannot be fitted on a cluster"):
        fit(model, X, y, client=client)


# Workers that die, or differ


@pytest.mark.parametrize("sharded", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_killing_a_worker_in_mid_fit_changes_nothing(client, sharded):
    X, y = regression(6000)
    model = RandomForestRegressor(60, oob_score=not sharded, random_state=0)
    options = {"client": client, "shard_rows": 1000 if sharded else None}
    data = lazy(X, y, rows=1000) if sharded else (X, y)
    expected = fit(clone(model), *data, **options) if sharded else clone(model).fit(X, y)

    def die_after_a_tree():
        from gpuforest.fit.trainer import Trainer

        def grow(self, numbers, on_tree, *job):
            original(self, numbers, lambda: os.kill(os.getpid(), signal.SIGKILL), *job)

        original, Trainer.grow = Trainer.grow, grow

    # A slow run loses every worker, and so depends on those that the nannies restart.
    victims = list(client.nthreads())[: 2 if sharded else 1]
    client.run(die_after_a_tree, workers=victims)
    fit(model, *data, **options)
    assert client.nthreads().keys().isdisjoint(victims)
    assert_same_trees(model, expected)
    assert sharded or model.oob_score_ == expected.oob_score_
    client.wait_for_workers(2)


class KillOnGrowth(distributed.WorkerPlugin):
    """Kills each worker at its first range of trees, up to `n_kills` in all."""

    def __init__(self, folder, n_kills):
        self.folder, self.n_kills = folder, n_kills

    def transition(self, key, start, finish, **details):
        is_growth = finish == "executing" and str(key).startswith("_grow")
        if is_growth and len(list(self.folder.iterdir())) < self.n_kills:
            (self.folder / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.slow
def test_a_fit_outlives_its_only_worker_but_not_for_ever(tmp_path):
    X, y = regression(2000)
    model = RandomForestRegressor(8, random_state=0)
    with start(n_workers=1) as client:
        client.register_plugin(KillOnGrowth(tmp_path, 1), name="kill")
        assert_same_trees(fit(model, X, y, client=client), clone(model).fit(X, y))
        assert len(list(tmp_path.iterdir())) == 1
        client.register_plugin(KillOnGrowth(tmp_path, 99), name="kill")
        with pytest.raises(RuntimeError, match="lost 4 times"):
            fit(model, X, y, client=client)


@pytest.mark.slow
def test_workers_with_and_without_a_gpu_mix(emulator):
    def install_gpu():
        from gpuforest.backends import select
        from tests.emulator import Emulator

        select.LEAST_SPEEDUP = select.TINY_JOB = 0
        select.emulator = Emulator().installed()
        select.emulator.__enter__()

    X, y = regression(600)
    model = RandomForestRegressor(30, max_depth=4, oob_score=True, random_state=0)
    local = clone(model).set_params(device="cpu").fit(X, y)
    with start() as client:
        client.run(install_gpu, workers=list(client.nthreads())[:1])
        fit(model, X, y, client=client)
        eventually(lambda: is_empty(client))
    assert model.device_ == "cpu+cuda:0"
    assert_same_trees(model, local)
    assert_array_equal(model.oob_prediction_, local.oob_prediction_)


def run(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_the_example_runs():
    output = run("examples/dask_forest.py", "--rows", 20_000, "--trees", 8)
    assert "same predictions as a local fit: True" in output
    assert float(re.search(r"held-out RMSE ([\d.]+)", output)[1]) < 2.5


@pytest.mark.slow
def test_the_benchmark_runs():
    output = run("benchmarks/dask_scaling.py", "scaling", "--rows", 5000, "--trees", 8)
    assert re.search(r"Speed-up: [\d.]+x; same predictions: True", output)


@pytest.mark.slow
def test_a_table_several_times_a_workers_memory_limit_trains():
    output = run("benchmarks/dask_scaling.py", "memory")
    assert float(re.search(r"([\d.]+) times the limit", output)[1]) >= 3
    assert "Workers restarted: 0" in output


def test_extra_trees_grow_as_they_do_in_one_process(client):
    X, y = regression(1500)
    model = ExtraTreesRegressor(4, random_state=0)
    local = clone(model).fit(X, y)
    assert_same_trees(fit(clone(model), X, y, client=client), local)
    sharded = fit(clone(model), *lazy(X, y), client=client, shard_rows=800)
    assert sharded.score(*regression(500, seed=1)) > 0.9
    assert len({tree.tree_.threshold[0] for tree in sharded}) == 4


def test_constraints_by_name_hold_in_a_fit_on_a_cluster(client):
    X, y = regression(1500)
    X, y = pd.DataFrame(X, columns=list("abcde")), pd.Series(y + np.sin(20 * X[:, 2]))
    model = RandomForestRegressor(4, monotonic_cst={"c": 1}, random_state=0)
    assert_same_trees(fit(clone(model), X, y, client=client), clone(model).fit(X, y))
    parts = dd.from_pandas(X, npartitions=3), dd.from_pandas(y, npartitions=3)
    sharded = fit(clone(model), *parts, client=client, shard_rows=800)
    predictions = [sharded.predict(X.assign(c=value)) for value in np.linspace(0, 1, 30)]
    assert np.diff(predictions, axis=0).min() == 0 < np.diff(predictions, axis=0).max()
    with pytest.raises(ValueError, match=r"unexpected feature names: \['z'\]"):
        fit(model.set_params(monotonic_cst={"z": 1}), *parts, client=client)


@pytest.mark.slow
@pytest.mark.parametrize("kind", test_kinds.KINDS)
def test_every_kind_of_forest_grows_as_it_does_in_one_process(client, kind):
    model, X, y, weights = test_kinds.job(kind)
    expected = clone(model).fit(X, y, weights)
    found = fit(model, X, y, sample_weight=weights, client=client)
    assert test_kinds.results(found) == test_kinds.results(expected)
    table, (targets, own) = dd.from_pandas(X, 2), lazy(y, weights, rows=120)
    fit(model.set_params(oob_score=False), table, targets, sample_weight=own, client=client)
    assert_same_trees(model, expected)
    assert_array_equal(client.compute(predict(model, table), sync=True), expected.predict(X))


def test_tuning_on_a_cluster_chooses_as_it_does_in_one_process(client):
    X, y = regression(500)
    local = RandomForestRegressor(3, max_features="oob", min_samples_split="oob", random_state=0)
    remote = fit(clone(local), X, y.round(), client=client)
    assert_same_trees(remote, local.fit(X, y.round()))
    np.testing.assert_equal(remote.tuning_, local.tuning_)
    with pytest.raises(ValueError, match=r'"oob" are not supported.*Dask'):
        fit(local, *lazy(X, y), client=client)
