"""Sums, logarithms and quadrature points have the same bits under any NumPy, on any processor."""

import ast
import hashlib
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.polynomial import legendre

import gpuforest
from gpuforest.core.logarithm import log, log1p
from gpuforest.core.summation import pairwise_sum
from gpuforest.model.explain import covers

ROOT = Path(gpuforest.__file__).parent
# Functions of NumPy and math that no standard rounds, and those that call BLAS or LAPACK.
UNSTEADY = {
    *("log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "power", "pow", "cbrt", "hypot"),
    *("sin", "cos", "tan", "tanh", "linalg", "polynomial", "dot", "matmul", "einsum", "inner"),
}
HARMLESS = {
    ("model/explain/covers.py", "cos"),  # A first guess, which is rounded.
    ("model/tree.py", "log2"),  # An estimate of work.
    ("backends/cpu/boost/booster.py", "log2"),  # The same.
    ("backends/estimates.py", "log2"),  # This and the next choose the device, and no result.
    ("backends/estimates.py", "expm1"),
    ("finder/float64_scoring.py", "log2"),  # Of powers of two, and rounded to an integer.
}


def digest(*arrays):
    return hashlib.sha256(b"".join(np.asarray(own).tobytes() for own in arrays)).hexdigest()[:16]


def plain_pairwise_sum(values):
    """NumPy's pairwise order, one addition at a time."""
    if len(values) > 128:
        middle = len(values) // 2 - len(values) // 2 % 8
        return plain_pairwise_sum(values[:middle]) + plain_pairwise_sum(values[middle:])
    n_whole = len(values) // 8 * 8
    a, b, c, d, e, f, g, h = values[:n_whole].reshape(-1, 8).cumsum(axis=0)[-1]
    return np.append(((a + b) + (c + d)) + ((e + f) + (g + h)), values[n_whole:]).cumsum()[-1]


@pytest.mark.parametrize("n", [100, 8192, 8193, 50_001])
def test_a_sum_has_one_order_at_any_length(n):
    for values in np.random.default_rng(n).random((8, n)) - 0.5:
        assert pairwise_sum(values) == plain_pairwise_sum(values)


def test_logarithms_are_within_rounding_of_the_true_ones():
    rng = np.random.default_rng(0)
    values = np.ldexp(1 + rng.random(3000), rng.integers(-1074, 1023, 3000))
    values = np.concatenate([values, 2 * rng.random(3000)])
    np.testing.assert_array_max_ulp(log(values), [*map(math.log, values)], 3)
    values = np.concatenate([values, -values[values < 1]])
    np.testing.assert_array_max_ulp(log1p(values), [*map(math.log1p, values)], 3)


def test_logarithms_keep_numpys_shapes_and_special_values():
    special = np.array([[0.0, -0.0, 1.0], [-1.0, np.inf, np.nan]])
    np.testing.assert_equal(log(special.T).T, [[-np.inf, -np.inf, 0], [np.nan, np.inf, np.nan]])
    np.testing.assert_equal(log1p(special - 1), log(special))
    assert log1p(1e-300).shape == () and log1p(1e-300) == 1e-300


def test_quadrature_points_are_gauss_legendres_and_keep_their_bits():
    found = [covers._points(n) for n in range(4, 84, 4)]
    for points, weights in found:
        roots, expected = legendre.leggauss(len(points))
        np.testing.assert_allclose(points, (1 + roots) / 2, rtol=0, atol=1e-15)
        np.testing.assert_allclose(weights, expected / 2, rtol=0, atol=1e-14)
    assert digest(*found) == "d7032e44bda2fa10"


def digest_of_long_sums_and_logarithms():
    """Results that go through logarithms, or through sums of over 8,192 floats."""
    rng = np.random.default_rng(0)
    X, noise, weights = rng.random((20_000, 2)), rng.random(20_000), rng.random(20_000)
    y, results = X[:, 0] + noise, []
    labels = np.floor(2 * y)
    finder, uneven = gpuforest.SplitFinder(X, device="cpu"), np.append(1e18, weights[1:])
    for criterion, targets in ("poisson", y), ("entropy", labels):
        options = {"criterion": criterion, "sample_weight": uneven}
        best = finder.best_split(targets, **options)
        results += [finder.score_thresholds(targets, **options).score, best.score, best.gain]
    tree = gpuforest.DecisionTreeClassifier(criterion="entropy", random_state=0, device="cpu")
    tree.fit(X, np.floor(8 * y), weights)
    results += [tree.feature_importances_, tree.tree_.impurity]
    results += [tree.cost_complexity_pruning_path(X, np.floor(8 * y), weights).impurities]
    tree.set_params(min_weight_fraction_leaf=0.002).fit(X, labels, weights)
    return digest(*results, tree.predict_log_proba(X))


def test_results_of_long_sums_and_logarithms_keep_their_bits():
    assert digest_of_long_sums_and_logarithms() == "753b3799d108f126"


@pytest.mark.slow
def test_numpys_vector_instructions_change_no_bit():
    in_use = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    environment = os.environ | {"NPY_DISABLE_CPU_FEATURES": " ".join(in_use)}
    code = f"import {__name__} as tests; print(tests.digest_of_long_sums_and_logarithms())"
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=ROOT.parent)
    assert output.decode().strip() == digest_of_long_sums_and_logarithms()


def test_no_result_comes_from_a_function_whose_rounding_varies():
    used = {
        (path.relative_to(ROOT).as_posix(), node.attr)
        for path in ROOT.rglob("*.py")
        if path.parent.name != "check"  # It makes its own inputs, for both devices alike.
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("np", "math")
    }
    assert {(file, name) for file, name in used if name in UNSTEADY} == HARMLESS
