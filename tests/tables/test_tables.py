"""Tables of every library become the same matrix, with nothing rounded."""

import datetime as dt
import pickle
import subprocess
import sys
import tracemalloc
import zoneinfo
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cuda import driver
from gpuforest.core import constants
from gpuforest.tables import learn

NAN = np.nan
PARIS = zoneinfo.ZoneInfo("Europe/Paris")
NOON = dt.datetime(2024, 3, 1, 12)
HOURS = [NOON + dt.timedelta(hours=3), None, NOON, NOON + dt.timedelta(hours=1)]

# Name: (Arrow array, the matrix column that it must give).
CASES = {
    "float": (pa.array([0.1, None, np.inf, -2.0]), [0.1, NAN, np.inf, -2]),
    "float32": (pa.array([0.5, None, 1, 2], pa.float32()), [0.5, NAN, 1, 2]),
    "int": (pa.array([3, 2, 1, -7]), [3, 2, 1, -7]),
    "int with gaps": (pa.array([3, None, 1, 0], pa.uint8()), [3, NAN, 1, 0]),
    "bool": (pa.array([True, False, True, True]), [1, 0, 1, 1]),
    "bool with gaps": (pa.array([True, None, False, True]), [1, NAN, 0, 1]),
    "text": (pa.array(["é", None, "Z", "a"]), [2, NAN, 0, 1]),
    "bytes": (pa.array([b"b", None, b"a", b"b"]), [1, NAN, 0, 1]),
    "dictionary": (
        pa.DictionaryArray.from_arrays(pa.array([0, None, 2, 0]), ["z", "unused", "b"]),
        [1, NAN, 0, 1],
    ),
    "date": (
        pa.array([dt.date(2024, 1, 3), None, dt.date(2024, 1, 1), dt.date(2025, 1, 1)]),
        [2, NAN, 0, 366],
    ),
    "datetime": (pa.array(HOURS, pa.timestamp("ms")), [3, NAN, 0, 1]),
    "zoned": (pa.array(HOURS, pa.timestamp("ns", "Europe/Paris")), [3, NAN, 0, 1]),
    "duration": (pa.array([90, None, 30, 60], pa.duration("ms")), [2, NAN, 0, 1]),
    "time": (pa.array([dt.time(9, 1), None, dt.time(9), dt.time(10)]), [1, NAN, 0, 60]),
    "decimal": (
        pa.array([Decimal("0.10"), None, Decimal("1234.57"), Decimal("-3.00")]),
        [0.1, NAN, 1234.57, -3],
    ),
    "decimal id": (
        pa.array([Decimal(10**25 + 1), None, Decimal(10**25), Decimal(10**25 + 5)]),
        [1, NAN, 0, 5],
    ),
    "null": (pa.nulls(4), [NAN] * 4),
    "null text": (pa.nulls(4, pa.string()), [NAN] * 4),
    "null float": (pa.nulls(4, pa.float64()), [NAN] * 4),
}
TABLE = pa.table({name: array for name, (array, _) in CASES.items()})
EXPECTED = np.array([column for _, column in CASES.values()]).T

LIBRARIES = {
    "arrow": lambda table: table,
    "batch": lambda table: table.combine_chunks().to_batches()[0],
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas objects": lambda table: pd.DataFrame(table.to_pydict(), dtype=object),
}


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return LIBRARIES[request.param]


@pytest.mark.parametrize("copies", [1, 2500])
def test_every_type_of_every_library_gives_the_same_matrix(convert, copies):
    table = TABLE.take(np.tile(np.arange(4), copies))
    schema, matrix = learn(convert(table))
    assert_array_equal(matrix, np.tile(EXPECTED, (copies, 1)))
    assert matrix.flags.c_contiguous
    assert schema.names == tuple(CASES)
    assert_array_equal(learn(TABLE)[0].encode(convert(table)), matrix)


def test_one_row_encodes_as_it_does_in_a_batch(convert):
    schema, _ = learn(pl.from_arrow(TABLE))
    for row in range(4):
        assert_array_equal(schema.encode(convert(TABLE.slice(row, 1))), EXPECTED[[row]])


def test_lists_and_object_arrays_encode_like_frames():
    rows = [list(row.values()) for row in TABLE.to_pylist()]
    assert_array_equal(learn(rows)[1], EXPECTED)
    assert_array_equal(learn(TABLE)[0].encode(np.array(rows, object)), EXPECTED)


@pytest.mark.parametrize("read", [pd.read_parquet, pl.read_parquet, pa.parquet.read_table])
@pytest.mark.parametrize("writer", ["arrow", "pandas", "polars"])
def test_parquet_files_encode_alike(tmp_path, writer, read):
    path = tmp_path / "table.parquet"
    table = LIBRARIES[writer](TABLE)
    if writer == "arrow":
        pa.parquet.write_table(table, path, row_group_size=1)
    else:
        (table.to_parquet if writer == "pandas" else table.write_parquet)(path)
    assert_array_equal(learn(read(path))[1], EXPECTED)
    assert_array_equal(learn(TABLE)[0].encode(read(path)), EXPECTED)


@pytest.mark.parametrize(
    "read",
    [
        lambda path: pd.read_csv(path, parse_dates=["date", "datetime", "zoned"]),
        lambda path: pl.read_csv(path, try_parse_dates=True),
        lambda path: pa.csv.read_csv(
            path, convert_options=pa.csv.ConvertOptions(strings_can_be_null=True)
        ),
    ],
)
def test_csv_files_encode_like_the_table_that_was_saved(tmp_path, read):
    frame = TABLE.drop_columns(["bytes", "duration", "time", "decimal id"]).to_pandas()
    frame["grade"] = pd.Categorical([30, 10, None, 20])
    frame.to_csv(
        tmp_path / "table.csv", encoding="utf-8-sig"
    )  # With its index, as an extra column.
    schema, matrix = learn(frame)
    assert_array_equal(schema.encode(read(tmp_path / "table.csv")), matrix)


def test_ordered_categories_keep_their_declared_order():
    order, values = ["low", "mid", "high"], ["high", None, "low"]
    frame = pd.DataFrame({"x": pd.Categorical(values, order, ordered=True)})
    for table in (
        frame,
        pa.table(frame),
        pl.DataFrame({"x": pl.Series(values, dtype=pl.Enum(order))}),
    ):
        schema, matrix = learn(table)
        assert schema.columns[0].categories == tuple(order)
        assert_array_equal(matrix[:, 0], [2, NAN, 0])


def test_unseen_categories_are_missing_among_any_number_of_categories():
    categories = [f"{i:06}" for i in range(70_000)]
    frame = pd.DataFrame({"x": pd.Categorical(categories[::-1])})
    schema, matrix = learn(frame)
    assert_array_equal(matrix[:, 0], np.arange(70_000)[::-1])
    assert_array_equal(schema.encode(frame.head(1)), [[69_999]])
    assert_array_equal(schema.encode([["000007"], ["new"]]), [[7], [NAN]])


def test_pandas_own_types_are_read():
    frame = pd.DataFrame(
        {
            "cut": pd.cut([15, 1, 7], [0, 5, 10, 20]),
            "period": pd.PeriodIndex(["2024-02", "2024-01", None], freq="M"),
            "sparse": pd.arrays.SparseArray([0, 2, 0]),
            "id": pd.array([2**62 + 1, None, 2**62], "Int64"),
        }
    )
    assert_array_equal(learn(frame)[1], [[2, 31, 0, 1], [0, 0, 2, NAN], [1, NAN, 0, 0]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arrays_are_never_copied(tmp_path, dtype):
    base = np.arange(24, dtype=dtype).reshape(6, 4)
    np.save(tmp_path / "x.npy", base)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for array in (base, base.T, base[::-2, ::2], mapped, base.view(np.matrix)):
        schema, matrix = learn(array)
        for result in (matrix, schema.encode(array)):
            assert type(result) is np.ndarray
            assert np.shares_memory(result, array)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "u8", "f2", ">f4", ">i4", "g", "O"])
def test_arrays_of_small_numbers_become_float32(dtype):
    schema, matrix = learn(np.eye(3).astype(dtype))
    for result in (matrix, schema.encode(np.eye(3).astype(dtype))):
        assert result.dtype == np.float32
        assert_array_equal(result, np.eye(3))


def test_unaligned_masked_text_and_record_arrays_are_read():
    unaligned = np.zeros(33, np.uint8)[1:].view(np.float64).reshape(2, 2)
    assert learn(unaligned)[1].flags.aligned
    for data in ([[1, 2], [3, 4]], [[1.0, 2], [3, 4]]):
        assert_array_equal(learn(np.ma.array(data, mask=np.eye(2)))[1], [[NAN, 2], [3, NAN]])
    for dtype in "UST":
        assert_array_equal(learn(np.array([["b"], ["a"]], dtype))[1], [[1], [0]])
    months = np.array([["2024-02"], ["NaT"], ["2024-01"]], "M8[M]")
    assert_array_equal(learn(months)[1], [[31], [NAN], [0]])
    records = np.array([(1.5, "b"), (2, "a")], [("x", "f8"), ("y", "U1")])
    assert_array_equal(learn(records)[1], [[1.5, 1], [2, 0]])


def test_one_late_value_that_needs_float64_is_not_rounded():
    frame = pd.DataFrame(np.zeros((20_000, 10), np.int64))
    schema, matrix = learn(frame)
    assert matrix.dtype == np.float32
    frame.iloc[-1, -1] = 2**24 + 1
    for matrix in (learn(frame)[1], schema.encode(frame), learn(frame.to_numpy())[1]):
        assert_array_equal(matrix, frame.to_numpy())


def test_building_takes_little_more_memory_than_the_matrix():
    column = pd.array([None, *range(199_999)], "Int64")
    frame = pd.DataFrame(dict.fromkeys(range(64), column))
    tracemalloc.start()
    matrix = learn(frame)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < matrix.nbytes + 12 * 8 * len(frame)


@pytest.mark.parametrize(
    "values",
    [
        [2**62 + 1, 2**62, 2**62 + 2],
        [-(2**63), -(2**63) + 1],
        [2**64 - 1, 2**64 - 2],
        [0, 1, 2, 2**63 - 1],
        [-(2**63), 2**63 - 2, 2**63 - 1],
        [2**60, 2**60 + 2**54 - 1, 2**60 + 2**54, 2**60 + 1],
        [10**30, 10**30 + 1],
    ],
)
@pytest.mark.parametrize("copies", [1, 10])
def test_large_integers_stay_distinct_and_in_order(values, copies):
    array = np.array(values * copies)[:, None]
    schema, matrix = learn(array)
    ranks = np.unique(array, return_inverse=True)[1]
    assert_array_equal(np.unique(matrix, return_inverse=True)[1], ranks)
    assert_array_equal(schema.encode(array), matrix)


def test_a_list_does_not_round_integers_beside_floats():
    assert_array_equal(learn([[2**60 + 1, 0.5], [2**60, 1]])[1], [[1, 0.5], [0, 1]])


def test_floats_meet_an_integer_columns_origin():
    schema, _ = learn(np.array([[2**60 + 1], [2**60 + 300]]))
    assert_array_equal(schema.encode(pd.DataFrame([[2.0**60 + 256]])), [[255]])


def test_nanoseconds_over_years_are_an_error_only_if_they_merge():
    counts = np.random.default_rng(0).integers(10**18, 15 * 10**17, 1000)
    assert len(np.unique(learn(pd.DataFrame({"t": counts.view("M8[ns]")}))[1])) == 1000
    for data in (np.r_[counts, counts + 1].view("M8[ns]"), np.r_[counts, counts + 1]):
        with pytest.raises(ValueError, match="'t' has distinct values that float64 cannot"):
            learn(pd.DataFrame({"t": data}))


@pytest.mark.parametrize("build", [pd.DataFrame, pl.DataFrame, pa.table])
def test_decimals_that_would_merge_are_an_error(build):
    with pytest.raises(ValueError, match="'x' has distinct values"):
        learn(build({"x": [Decimal("1.00000000000000000001"), Decimal("1.00000000000000000002")]}))


@pytest.mark.parametrize("fitted", ["D", "s", "ms", "us", "ns"])
def test_dates_encode_alike_in_any_unit(fitted):
    rng = np.random.default_rng(0)
    start = np.datetime64("2020-01-01", fitted)
    schema, matrix = learn(start + rng.integers(1, 10_000, (50, 1)))
    assert matrix.dtype == np.float32
    seconds = rng.integers(-(2**32), 2**32, (50, 1)).view("M8[s]")
    expected = schema.encode(seconds)
    for unit in ("ms", "us", "ns"):
        finer = seconds.astype(f"M8[{unit}]")
        assert_array_equal(schema.encode(finer), expected)
        assert_array_equal(schema.encode(finer[:2]), expected[:2])
    far = schema.encode(np.array([["0001-01-01"], ["9999-12-31"]] * 9, "M8[D]"))
    assert far[0] < expected.min() < expected.max() < far[1]


def test_zoned_times_are_compared_as_instants():
    repeated = dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS)
    schema, matrix = learn([[repeated], [None], [repeated.replace(fold=1)]])
    assert_array_equal(matrix, [[0], [NAN], [1]])
    assert_array_equal(schema.encode([[pd.Timestamp("2024-10-27 10:30", tz="Asia/Tokyo")]]), [[1]])


@pytest.mark.parametrize("build", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("extra", [[9], ["text"], [[1, 2]]])
def test_columns_are_matched_by_name(build, extra):
    schema, _ = learn(build({"a": [1.5, 2], "b": [3, 4]}))
    assert_array_equal(schema.encode(build({"b": [5], "c": extra, "a": [0.1]})), [[0.1, 5]])
    with pytest.raises(ValueError, match="yet now missing:\n- b\n"):
        schema.encode(build({"a": [1], "c": extra}))


def test_arrays_are_taken_by_position_and_as_encoded():
    schema, matrix = learn(TABLE)
    assert schema.encode(matrix) is matrix
    with pytest.raises(ValueError, match="X has 2 features, but Tree is expecting 19 features"):
        schema.encode(matrix[:, :2], owner="Tree")


def test_categories_of_numbers_are_not_mistaken_for_codes():
    frame = pd.DataFrame({"grade": pd.Categorical([10, 20]), "x": [0.5, 1]})
    schema, matrix = learn(frame)
    assert_array_equal(schema.encode([[10, 0.5], [20, 1]]), matrix)
    assert_array_equal(schema.encode(schema.marked(matrix)), matrix)
    with pytest.raises(ValueError, match=r"'grade' held categories .* plain array"):
        schema.encode(frame.to_numpy())


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ([1, 2], ["one"]),
        (["01", "02"], [1]),
        (["a", "b"], pd.Categorical([1])),
        (["a", "b"], pd.Categorical([NOON])),
        (pd.Categorical([1, 2]), ["one"]),
        (pd.Categorical([NOON]), [NOON.replace(tzinfo=PARIS)]),
        (pd.cut([1, 2], [0, 1, 2]), [1]),
        ([NOON], [NOON.replace(tzinfo=PARIS)]),
        ([NOON.replace(tzinfo=PARIS)], [NOON]),
        ([NOON], ["03/01/2024"]),
        ([NOON], ["2024-03-01T12:00Z"]),
        ([NOON], [5]),
        ([dt.timedelta(1)], [NOON]),
    ],
)
def test_a_changed_kind_is_an_error_that_names_the_column(fitted, given):
    schema, _ = learn(pd.DataFrame({"x": fitted}))
    with pytest.raises(ValueError, match=r"Column 'x' held .* at fit, but now holds"):
        schema.encode(pd.DataFrame({"x": given}))


@pytest.mark.parametrize("dtype", ["f8", "O", "str", "category", "Int64", "M8[s]", "boolean"])
def test_a_column_of_missing_values_may_have_any_type(dtype):
    frame = pd.DataFrame({name: pd.Series([None], dtype=dtype) for name in CASES})
    assert np.isnan(learn(TABLE)[0].encode(frame)).all()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"x": [[1], [2]]}), "'x' holds values of type list"),
        (pl.DataFrame({"x": [[1], [2]]}), "'x' holds nested"),
        (pa.table({"x": [{"a": 1}]}), "'x' holds nested"),
        (pd.DataFrame({"x": [1j]}), "'x' .* Complex data not supported"),
        (np.array([[1j]]), "Complex data not supported"),
        (pd.DataFrame({"x": [1, "a"]}), "'x' holds a mix of int and str"),
        ([[NOON], [NOON.replace(tzinfo=PARIS)]], "with and without a time zone"),
        ([[1, {}]], "Column 1 .* argument must be .* string.* number"),
        ([[1, 2], [3]], "differ in length"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), r"duplicate column names: \['a'\]"),
        (np.empty((0, 3)), r"0 sample\(s\)"),
        (np.empty((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1"),
        (np.zeros(3), "Reshape your data"),
        (pl.Series([1]), "Reshape your data"),
        (np.zeros((1, 1, 1)), "3 dimensions"),
        (None, "must be a table"),
        (np.broadcast_to(0.0, (constants.MAX_ROWS + 1, 1)), "2,147,483,648 rows"),
        (np.broadcast_to(0, (1, constants.MAX_FEATURES + 1)), "16,777,217 columns"),
        (scipy.sparse.coo_array((10**7, 10**7), dtype=np.complex64), "needs 1,200,000,000,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_tables_are_refused_with_the_cause(X, message):
    with pytest.raises(ValueError, match=message):
        learn(X)


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="Collect or compute it first"):
        learn(pl.LazyFrame({"x": [1]}))


@pytest.mark.parametrize("build", [list, np.array, pd.Series, pd.Index, pl.Series, pa.array])
def test_one_column_may_be_a_vector(build):
    assert_array_equal(learn(build(["b", "a"]), one_column_ok=True)[1], [[1], [0]])
    assert_array_equal(learn(build([2.5, 1.0]), one_column_ok=True)[1], [[2.5], [1]])


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_sparse_matrices_stay_sparse_if_they_are_mostly_zeros(form):
    full, thin = np.array([[0, 2], [3, 0]]), np.eye(20, k=1, dtype=int)
    for cls in (scipy.sparse.coo_array, scipy.sparse.coo_matrix):
        assert_array_equal(learn(cls(full).asformat(form))[1], full)
        assert_array_equal(learn(cls(thin).asformat(form))[1].to_scipy().toarray(), thin)


def test_host_arrays_of_other_libraries_are_read():
    array = np.eye(2)

    class Capsule:
        def __dlpack__(self, **options):
            return array.__dlpack__(**options)

        def __dlpack_device__(self):
            return array.__dlpack_device__()

    class Convertible:
        def __array__(self, dtype=None, copy=None):
            return array

    for foreign in (Capsule(), Convertible()):
        assert np.shares_memory(learn(foreign)[1], array)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "?", "u1", "i8"])
def test_device_arrays_stay_on_the_device(emulator, dtype):
    array = np.eye(40).astype(dtype)
    schema, matrix = learn(emulator.to_device(array))
    encoded = schema.encode(emulator.to_device(array))
    assert emulator.bytes_down < 100
    assert schema == learn(array)[0]
    for result in (matrix, encoded):
        assert_array_equal(driver.to_host(result), array)


def test_large_integers_on_the_device_are_not_rounded(emulator):
    array = np.array([20240103, 20240104])
    _, matrix = learn(emulator.to_device(array), one_column_ok=True)
    assert_array_equal(driver.to_host(matrix)[:, 0], array)
    assert CpuBackend(1).quantize(matrix, 255).float32_collisions == {0}
    assert emulator.bytes_down < 100
    assert_array_equal(learn(emulator.to_device(array[:, None] + 2**60))[1], [[0], [1]])


def test_a_schema_pickles_without_its_caches():
    schema, _ = learn(TABLE)
    copy = pickle.loads(pickle.dumps(schema))
    assert vars(copy).keys() == {"columns", "labels"}
    assert copy == schema


def test_polars_needs_neither_pandas_nor_arrow(tmp_path):
    pa.parquet.write_table(TABLE, tmp_path / "table.parquet")
    script = (
        "import sys; sys.modules.update(pandas=None, pyarrow=None)\n"
        "import polars; from gpuforest.tables import learn\n"
        "print(learn(polars.read_parquet(sys.argv[1]))[1].tolist())"
    )
    command = [sys.executable, "-c", script, tmp_path / "table.parquet"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.strip() == str(EXPECTED.tolist())
