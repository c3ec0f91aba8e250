"""A fit notes the columns of which float32 would lose over 1% of the distinct values."""

import numpy as np
import pandas as pd
import pytest

import gpuforest
from gpuforest import DecisionTreeRegressor, RandomForestRegressor
from gpuforest.backends.binning.quantize import SAMPLE_ROWS


def flags(model):
    return [column.float32_merges for column in model._fitted.schema.columns]


def is_lossy(column):
    distinct = np.unique(column[~np.isnan(column)])
    with np.errstate(over="ignore"):
        return len(distinct) - len(np.unique(distinct.astype(np.float32))) > 0.01 * len(distinct)


def with_twins(n_rows, share):
    """Distinct values, of which this share has a twin in float32."""
    column = np.arange(1.0, n_rows + 1)
    twins = np.linspace(0, n_rows - 2, round(share * n_rows)).astype(int)
    column[twins + 1] = column[twins] * (1 + 1e-12)
    return column


def columns(n_rows):
    rng = np.random.default_rng(0)
    rare = rng.random(n_rows) < 0.03
    return np.column_stack(
        [
            rng.uniform(59.9, 60, n_rows).round(7),
            np.r_[np.nan, 1_700_000_000 + np.arange(n_rows - 1)],
            *(with_twins(n_rows, share) for share in (0.004, 0.009, 0.011, 0.03)),
            rng.normal(size=n_rows),
            rng.uniform(0, 100, n_rows).round(2),
            rng.choice([0.1 + 0.2, 0.3, 0.7, np.nan, -0.0, 0.0], n_rows),
            np.where(rare, 1 + 1e-9 * rng.random(n_rows), rng.normal(size=n_rows)),
            np.where(rare, rng.uniform(59.99, 60, n_rows), 0),
            rng.choice(with_twins(n_rows // 10, 0.03), n_rows),
            rng.choice(with_twins(n_rows // 10, 0.003), n_rows),
            rng.choice([1e39, 1e300, 1], n_rows),
            np.full(n_rows, np.nan),
        ]
    )


def flags_of(matrix, device="cpu"):
    return flags(
        DecisionTreeRegressor(max_depth=1, device=device).fit(matrix, np.zeros(len(matrix)))
    )


@pytest.mark.parametrize("n_rows", [1000, SAMPLE_ROWS])
def test_the_flags_are_those_of_a_full_count(n_rows):
    matrix = columns(n_rows)
    expected = [is_lossy(column) for column in matrix.T]
    assert expected[:6] == [True, True, False, False, True, True]
    assert flags_of(matrix) == expected


@pytest.mark.parametrize("n_rows", [30_000, 100_000, 400_000])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_sample_flags_no_sound_column(n_rows, is_shuffled):
    matrix = (
        np.random.default_rng(1).permutation(columns(n_rows)) if is_shuffled else columns(n_rows)
    )
    found, expected = np.array(flags_of(matrix)), np.array(list(map(is_lossy, matrix.T)))
    assert not (found & ~expected).any()
    assert found[[0, 1, 8, 9, 10, 13]].all()
    assert found[5] or not is_shuffled or n_rows > 100_000  # 3% of twins, from a fifth of the rows.


def test_a_device_array_gets_the_same_flags(emulator):
    matrix = columns(1000)
    assert flags_of(emulator.to_device(matrix), "cuda") == flags_of(matrix)


@pytest.mark.parametrize(
    ("values", "merges"),
    [
        ([0, 2**24], False),
        ([20240103, 20240104], True),
        ([20240100, 20240200], False),
        ([*range(50), 2**30, 2**30 + 1], True),
        ([*range(5000), 2**30, 2**30 + 1], False),
        (np.array([10**9, 10**9 + 1], "M8[s]"), False),
        (np.array([0, 10**9, 10**9 + 1], "M8[s]"), True),
        ([None, *range(1_700_000_000, 1_700_000_100)], True),
        (["59.9000001", "59.9000002"], True),
    ],
    ids=range(9),
)
def test_columns_of_every_kind_are_flagged_also_in_a_file(values, merges, tmp_path):
    frame = pd.DataFrame({"city": "Oslo", "x": values, "price": 0.1})
    DecisionTreeRegressor().fit(frame, range(len(frame))).save(tmp_path / "model")
    assert flags(gpuforest.load(tmp_path / "model")) == [False, merges, False]


def test_a_warm_start_adds_the_flags_of_its_rows():
    fine, float32_collisions = np.arange(50) / 10, 1e9 + np.arange(50)
    model = RandomForestRegressor(1, warm_start=True).fit(
        np.c_[float32_collisions, fine, fine], fine
    )
    assert flags(model) == [True, False, False]
    model.set_params(n_estimators=2).fit(np.c_[fine, float32_collisions, fine], fine)
    assert flags(model) == [True, True, False]
