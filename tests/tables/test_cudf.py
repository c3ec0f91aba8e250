"""cuDF objects, by a stand-in that refuses what cuDF refuses and counts what leaves the GPU."""

import sys
import types

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpuforest import DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.backends.cuda import driver
from gpuforest.dask import prediction
from gpuforest.tables import learn, merge_surveys, survey
from gpuforest.tables.source import open_table


class OnGpu:
    """Keeps its values in pandas, which stands for GPU memory here."""

    emulator = None

    def __init__(self, data, **options):
        if driver.is_device_array(data):
            data = data._values.copy()
        self._data = self._pandas_class(data, **options)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("A cuDF object does not become a NumPy array implicitly.")

    def __iter__(self):
        raise TypeError("A cuDF object is not iterable.")

    def __len__(self):
        return len(self._data)

    def _downloaded(self):
        self.emulator.bytes_down += int(np.sum(self._data.memory_usage(index=False)))
        return self._data.copy()

    def to_pandas(self):
        return self._downloaded()

    shape = property(lambda self: self._data.shape)

    @property
    def index(self):
        return Index(self._data.index)

    @index.setter
    def index(self, index):
        self._data.index = index._data


class Index(OnGpu):
    _pandas_class = pd.Index


class Series(OnGpu):
    _pandas_class = pd.Series

    @property
    def dtype(self):
        """cuDF has nulls in any type, so an integer column with nulls is int64."""
        return getattr(self._data.dtype, "numpy_dtype", self._data.dtype)

    @property
    def __cuda_array_interface__(self):
        raise NotImplementedError("Not for strings, and with a mask that CuPy rejects for nulls.")

    def count(self):
        return self._data.count()

    def min(self):
        return self._data.min()

    def max(self):
        return self._data.max()

    def to_arrow(self):
        return pa.Array.from_pandas(self._downloaded())

    def to_frame(self):
        return DataFrame(self._data.to_frame())


class DataFrame(OnGpu):
    _pandas_class = pd.DataFrame
    columns = property(lambda self: self._data.columns)

    def __getitem__(self, key):
        return (DataFrame if isinstance(key, list) else Series)(self._data[key].copy())

    def __setitem__(self, label, values):
        self._data[label] = values

    def astype(self, dtype):
        return DataFrame(self._data.astype(np.dtype(dtype).name.capitalize()))

    def to_cupy(self, dtype=None, copy=False, na_value=None):
        for _, column in self._data.items():
            if column.hasnans and (na_value is None or column.dtype.kind != "f"):
                raise ValueError("A column has nulls that its type cannot fill.")
        values = self._data.to_numpy(dtype, na_value=na_value)
        return self.emulator.to_device(np.asfortranarray(values))


def from_pandas(data):
    return (DataFrame if data.ndim == 2 else Series)(data)


@pytest.fixture(autouse=True)
def cudf(emulator, monkeypatch):
    module = types.ModuleType("cudf")
    vars(module).update(DataFrame=DataFrame, Series=Series, Index=Index, from_pandas=from_pandas)
    monkeypatch.setitem(sys.modules, "cudf", module)
    monkeypatch.setattr(OnGpu, "emulator", emulator)


K = np.arange(200) * 7 % 11
NUMBERS = pd.DataFrame(
    {
        "float": np.where(K == 3, np.nan, K / 4).astype(np.float32),
        "gaps": pd.Series(K, dtype="Int64").where(K != 5),
        "flag": pd.Series(K > 4, dtype="boolean").where(K != 7),
        "none": pd.Series([None] * len(K), dtype="Int32"),
    }
).set_axis(np.arange(200) * 3)
LABELS = np.array(["a", "b", "c"], object)[K % 3]


@pytest.mark.parametrize(
    ("extra", "dtype"), [(K, np.float32), (K + 2**24, np.float64), (K / 10, np.float64)]
)
def test_a_numeric_frame_stays_on_its_gpu(emulator, extra, dtype):
    frame = NUMBERS.assign(extra=extra)
    schema, matrix = learn(DataFrame(frame))
    shuffled = schema.encode(DataFrame(frame.iloc[:, ::-1].assign(unused="text")))
    assert merge_surveys([survey(DataFrame(frame))]) == schema == learn(frame)[0]
    assert emulator.bytes_down == 0
    for result in matrix, shuffled:
        assert result.dtype == dtype
        assert_array_equal(driver.to_host(result), learn(frame)[1])


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(K + 2**60, dtype="Int64").where(K != 2).array,
        LABELS,
        pd.Categorical(K + 5),
        np.datetime64("2024-01-01", "s") + K,
    ],
    ids=["large", "text", "category", "date"],
)
def test_only_the_columns_that_need_encoding_cross_the_host(emulator, column):
    frame = NUMBERS.assign(other=column)
    given = DataFrame(frame.copy())
    schema, matrix = learn(given)
    assert 0 < emulator.bytes_down <= 2 * frame.other.memory_usage(index=False)
    assert schema == learn(frame)[0]
    assert_array_equal(driver.to_host(matrix), learn(frame)[1])
    pd.testing.assert_frame_equal(given._data, frame)
    model = DecisionTreeRegressor(max_depth=3).fit(given, Series(K))
    for table in given, model.encode(given):
        assert_array_equal(model.set_params(device="cpu").predict(table), model.predict(frame))


def test_a_changed_kind_is_refused_by_name():
    with pytest.raises(ValueError, match="Column 'gaps' held numbers"):
        learn(NUMBERS)[0].encode(DataFrame(NUMBERS.assign(gaps="many")))


def test_without_a_usable_gpu_the_frame_is_read_on_the_host(monkeypatch):
    monkeypatch.setattr(driver, "unusable_reason", lambda _: driver.Unusable(True, "CuPy is old."))
    assert_array_equal(learn(DataFrame(NUMBERS))[1], learn(NUMBERS)[1], strict=True)


def test_only_the_current_gpu_is_examined_for_a_frame(emulator):
    emulator.current = 1
    open_table(DataFrame(NUMBERS))
    assert emulator.contexts == {1}


def test_a_series_may_be_one_column():
    matrix = learn(Series(K), one_column_ok=True)[1]
    assert_array_equal(driver.to_host(matrix)[:, 0], K)


@pytest.mark.parametrize(
    ("kind", "y"),
    [(DecisionTreeClassifier, LABELS), (DecisionTreeClassifier, K), (DecisionTreeRegressor, K)],
)
def test_fit_and_score_take_cudf_targets_and_weights(kind, y):
    arguments = DataFrame(NUMBERS), Series(y), Series(K + 1.0)
    model = kind(max_depth=2, random_state=0).fit(*arguments)
    local = kind(max_depth=2, random_state=0).fit(NUMBERS, y, K + 1.0)
    assert 0 < model.score(*arguments) == local.score(NUMBERS, y, K + 1.0) < 1
    assert model.score(arguments[0], DataFrame({"y": y})) == local.score(NUMBERS, y)


@pytest.mark.parametrize(
    ("y", "method"), [(K % 3, "predict"), (LABELS, "predict"), (LABELS, "predict_proba")]
)
@pytest.mark.parametrize("n_rows", [0, 200])
def test_a_dask_partition_gives_a_cudf_object_with_its_index(emulator, y, method, n_rows):
    model, part = DecisionTreeClassifier().fit(NUMBERS, y), NUMBERS[:n_rows]
    result = prediction._predict_frame(DataFrame(part), model, method)
    is_text = y is LABELS and method == "predict"
    assert emulator.bytes_down == (4 * n_rows if is_text else 0)
    expected = prediction._predict_frame(part, model, method)
    assert type(result) is type(from_pandas(expected))
    assert result.to_pandas().equals(expected)
