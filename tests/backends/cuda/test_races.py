"""Every atomic and barrier of the kernels is needed: without it, the emulator sees a race."""

import re

import numpy as np
import pytest

from gpuforest import (
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestRegressor,
    SplitFinder,
)
from gpuforest.backends.cuda.backend import CudaBackend
from gpuforest.backends.cuda.runtime import sources
from gpuforest.backends.cuda.runtime.boost_layout import HISTOGRAM_ROWS
from gpuforest.backends.cuda.runtime.layout import CHUNK, TILE
from gpuforest.backends.protocol import Rules, Targets
from gpuforest.backends.sampling import random_choices
from gpuforest.core.criteria import GINI, SQUARED_ERROR
from gpuforest.core.losses import LossKind
from tests.backends.cuda.boost.jobs import CATEGORICAL, SIGNS, Case, booster_on, job_of
from tests.backends.test_backends import run
from tests.emulator import KernelError
from tests.explain.test_importances import on_gpu


def plain(update):
    return f"([](auto* at, auto value) {{ const auto old = *at; *at = {update}; return old; }})("


WITHOUT = {
    "atomicAdd(": plain("old + value"),
    "atomicMin(": plain("value < old ? value : old"),
    "atomicMax(": plain("value > old ? value : old"),
    "atomicOr(": plain("old | value"),
    "__syncthreads();": ";",
    "__syncwarp();": ";",
}
EVERY = [
    (file, call, occurrence)
    for file, text in sources.files().items()
    for call in WITHOUT
    for occurrence in range(text.count(call))
]
# One of each kind runs with the quick tests.
QUICK = [("grow/measure.cu", "atomicMin(", 0), ("data/bins.cu", "__syncthreads();", 0)]


def table():
    """Many blocks on one node, rare values, crowded bins, missing values and constant features."""
    rng = np.random.default_rng(0)
    X = rng.random((2 * CHUNK + 100, 3), np.float32)
    y = (X[:, 0] > 0.5) + rng.random(len(X))
    X[:, 1], X[:, 2] = rng.geometric(0.1, len(X)), 0
    X[X[:, 0] < 0.1, 0] = np.nan
    return X, y


def use_usual_kernels():
    X, y = table()
    for max_bins in (255, None):
        finder = SplitFinder(X, max_bins=max_bins, device="cuda")
        finder.best_split(y), finder.best_split(y, criterion="std")
        finder.best_splits(y > 1, np.arange(len(y)) % 2, rows=np.arange(5000), criterion="gini")
    SplitFinder(X, device="cuda").partition(y).best_splits(features=[[False, True, True]])
    backend, draws = CudaBackend(0, 1), random_choices.bootstrap(2500, 2500, None)
    run(backend, X, Targets(y, 0), Rules(SQUARED_ERROR, 1, 1, 2, 1, 0.0), 255)
    X, y = X[:2500], y[:2500]
    run(backend, X, Targets(y, 0, draws), Rules(SQUARED_ERROR, 2, 7, 2, 1, 0.0), 2)
    labels = Targets(np.floor(6 * y), 12, draws, balance=True)
    run(backend, X, labels, Rules(GINI, 1, 7, 2, 1, 0.0), 2)


def share_out_classes():
    """Classes that cross slabs, and then the usual jobs, which have more than a window of them."""
    X, y = table()
    labels = np.floor(6 * y)
    SplitFinder(X, device="cuda").best_split(labels, criterion="gini", sample_weight=y)
    use_usual_kernels()


def order_categories():
    """Categorical splits of large and small nodes, and then the usual jobs."""
    X, y = (each[:2500] for each in table())
    for max_features in 3, 1:
        forest = RandomForestRegressor(2, max_features=max_features, max_depth=7, device="cuda")
        forest.set_params(categorical_features=[1], random_state=0).fit(X, y + X[:, 1] % 2)
    use_usual_kernels()


def find_categories():
    """The finder's categorical splits of a large node and a small one, with wide bins and bytes."""
    X, y = table()
    for max_bins in 255, None:
        finder = SplitFinder(X, categorical_features=[1], max_bins=max_bins, device="cuda")
        finder.best_split(y), finder.best_split(y, rows=np.arange(500))


def split_at_random():
    X, y = (each[: 2 * TILE + 100] for each in table())
    for kind, targets in (ExtraTreesRegressor, y), (ExtraTreesClassifier, np.floor(40 * y)):
        for max_features in 3, 1:
            forest = kind(1, max_features=max_features, max_depth=7, device="cuda").fit(X, targets)
        forest.set_params(categorical_features=[1]).fit(X, targets)


def grow_generic():
    X, y = table()
    y, tree = y + X[:, 1] % 2, DecisionTreeRegressor(random_state=0, device="cuda")
    outputs, forest = np.column_stack([y, -y]), ExtraTreesRegressor(1, max_depth=4, device="cuda")
    forest.set_params(categorical_features=[1]).fit(X[:600], outputs[:600])
    tree.set_params(max_depth=4).fit(X[:600], outputs[:600])
    tree.set_params(max_depth=1).fit(X, outputs)
    tree.set_params(criterion="absolute_error").fit(X, y)
    RandomForestRegressor(2, max_features=1, criterion="absolute_error", device="cuda").fit(
        np.zeros((600, 2)), y[:600]
    )


def explain():
    X, y = (each[:2000] for each in table())
    model = RandomForestRegressor(40, max_depth=3, keep_targets=True, device="cpu").fit(X, y)
    model.set_params(device="cuda").similar_rows(X[:1030], X[:40], k=2)
    model.set_params(n_estimators=1, device="cpu").fit(X, y).set_params(device="cuda")
    model.oob_importances(X, on_gpu(y), sample_weight=y)
    model.shap_values(X[:9]), model.predict_quantiles(X[:9], 0.5)
    model.set_params(max_depth=None, device="cpu").fit(X, y)
    model.set_params(device="cuda").shap_values(X[:9])  # So large a tree goes by levels.


def boost():
    """Several blocks on one node, a draw of features, and refitted leaves under constraints."""
    rules = {"max_leaves": 6, "max_features": 0.9, "categorical_indices": CATEGORICAL}
    for case in (
        Case(LossKind.BINARY_LOG_LOSS, rules, HISTOGRAM_ROWS + 100, is_weighted=True),
        Case(LossKind.QUANTILE, {"signs": SIGNS}),
        Case(LossKind.MULTICLASS_LOG_LOSS, {"max_leaves": 2}, n_rows=50),
    ):
        booster_on(CudaBackend(0, 1), *job_of(case)).grow(range(1))


def order_categories_and_boost():
    order_categories()
    boost()


# What reaches the files that the usual jobs do not.
USES = {
    **dict.fromkeys(
        ["splitters/histogram/classes.cuh", "splitters/histogram/class_chunks.cuh"],
        share_out_classes,
    ),
    **dict.fromkeys(
        [
            "splitters/random/large.cu",
            "splitters/random/candidates.cuh",
            "splitters/random/small.cuh",
        ],
        split_at_random,
    ),
    **dict.fromkeys(
        ["splitters/histogram/scan.cuh", "splitters/histogram/small.cuh"], order_categories
    ),
    "finder/categories.cu": find_categories,
    "split/categories.cuh": order_categories_and_boost,
    **{file: boost for file in sources.files() if file.startswith("boost/")},
    **{file: grow_generic for file in sources.files() if "generic/" in file},
    **dict.fromkeys(
        [
            "explain/shap.cu",
            "explain/paths_and_quantiles.cu",
            "explain/permute.cu",
            "explain/similar.cu",
            "explain/training.cu",
        ],
        explain,
    ),
}


def test_the_kernels_have_no_race(emulator):
    use_usual_kernels()
    assert {"add_chunks", "search_sorted", "grow_small", "add_trees"} <= emulator.launches.keys()


@pytest.mark.slow
@pytest.mark.parametrize("use", dict.fromkeys(USES.values()))
def test_the_rarer_kernels_have_no_race(emulator, use):
    use()
    assert emulator.launches.total()


def test_no_other_atomic_is_in_use():
    found = set(re.findall(r"\batomic[A-Z]\w*\(", "".join(sources.files().values())))
    assert found <= WITHOUT.keys()


@pytest.mark.parametrize(
    ("file", "call", "occurrence"),
    [pytest.param(*one, marks=() if one in QUICK else pytest.mark.slow) for one in EVERY],
)
def test_each_atomic_and_barrier_is_missed(emulator, file, call, occurrence):
    mutation = emulator.mutate(file, call, WITHOUT[call], occurrence)
    # A read that comes before its write finds poison, which may be used as an index at once.
    with mutation, pytest.raises(KernelError, match=r"data race|out of bounds"):
        USES.get(file, use_usual_kernels)()
