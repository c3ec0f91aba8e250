"""Thresholds that survive float32, against a search by NumPy's own rounding."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest import DecisionTreeRegressor
from gpuforest.model.thresholds import survive_float32, widened

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")


def awkward_values(rng, n):
    """Float32 values of every size, the ties between them, and the float64 beside both."""
    singles = rng.integers(0x7F800000, size=n, dtype=np.uint32)
    ends = [0, 1, 2, 3, 4, 0x7FFFFF, 0x800000, 0x3F7FFFFF, 0x3F800000, 0x7F7FFFFE, 0x7F7FFFFF]
    singles = np.concatenate([singles, singles >> rng.integers(8, 31, n), ends]).astype(np.uint32)
    low, high = ((singles + step).view(np.float32).astype(float) for step in (0, 1))
    values = np.concatenate([low, high, low / 2 + np.minimum(high, 2.0**128) / 2, [1e-300, 1e300]])
    values = np.concatenate([values, np.nextafter(values, 0), np.nextafter(values, np.inf)])
    return np.unique(np.concatenate([values, -values]) + 0.0)


def expected_threshold(low, high):
    middle = low / 2 + high / 2
    middle = middle if low <= middle < high else low
    if np.float32(low) == np.float32(high):
        return middle
    single = min(np.float32(middle), np.nextafter(np.float32(high), np.float32(-np.inf)))
    ends = np.clip(
        [float(single), float(np.nextafter(single, np.float32(np.inf)))], -(2.0**128), 2.0**128
    )
    tie = ends.mean()
    return tie if np.float32(tie) == single else np.nextafter(tie, -np.inf)


def test_a_widened_value_is_the_last_with_its_float32():
    values = awkward_values(np.random.default_rng(0), 2000)
    last, singles = widened(values), values.astype(np.float32)
    assert_array_equal(last.astype(np.float32), singles)
    assert ((np.nextafter(last, np.inf).astype(np.float32) > singles) | (last == np.inf)).all()
    assert_array_equal(survive_float32(values), values == last)


@pytest.mark.parametrize("kept", [1, 0.5, 0.2, 0.03])
def test_a_threshold_survives_float32_wherever_one_can(device, kept):
    rng = np.random.default_rng(1)
    for _ in range(round(kept**-0.7)):
        x = awkward_values(rng, 12)
        x = x[rng.random(len(x)) < kept]
        model = DecisionTreeRegressor(max_bins=16, device=device).fit(x[:, None], range(len(x)))
        found = np.sort(model.tree_.threshold[model.tree_.feature == 0])
        assert ((x[:-1] <= found) & (found < x[1:])).all()
        assert_array_equal(found, list(map(expected_threshold, x[:-1], x[1:])))
        assert survive_float32(found[x[:-1].astype(np.float32) < x[1:].astype(np.float32)]).all()


ENDS = [-np.inf, -1e300, -1e39, -1.0, -1e-60, 0.0, 1e-60, 1.0, 1e39, 1e300, np.inf]


def test_pairs_far_apart_and_beyond_float32(device):
    for i, low in enumerate(ENDS):
        for high in ENDS[i + 1 :]:
            tree = DecisionTreeRegressor(device=device).fit(np.array([[low], [high]]), [0, 1])
            assert tree.tree_.threshold[0] == expected_threshold(low, high), (low, high)
