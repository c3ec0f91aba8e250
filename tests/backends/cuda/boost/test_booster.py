"""A GPU boosts with the CPU's bits, in few launches and waits, and in bounded memory."""

import itertools

import numpy as np
import pytest
from scipy.sparse import csr_array

from gpuforest.backends.boosting.constants import NARROW_ROWS
from gpuforest.backends.boosting.job import Validation
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.backend import CudaBackend
from gpuforest.backends.cuda.boost import rounds, sizes
from gpuforest.backends.cuda.errors import GpuMemoryError
from gpuforest.backends.cuda.runtime import memory
from gpuforest.backends.cuda.runtime.boost_layout import HISTOGRAM_ROWS
from gpuforest.backends.placing import placed_on
from gpuforest.core.constants import MAX_ROWS
from gpuforest.core.losses import LossKind
from gpuforest.core.sparse import from_scipy
from tests.backends.cuda.boost.jobs import (
    CATEGORICAL,
    SIGNS,
    Case,
    assert_same,
    booster_on,
    compare,
    job_of,
    results,
)

BINARY, CLASSES = LossKind.BINARY_LOG_LOSS, LossKind.MULTICLASS_LOG_LOSS
GROUPS = np.array([[1, 0, 1, 0, 0, 0], [1, 1, 0, 1, 0, 0], [0, 1, 0, 0, 0, 1]], bool)
UNLIMITED = {"max_leaves": MAX_ROWS, "min_samples_leaf": 1}
SAMPLED = {"subsample": 0.6, "max_features": 0.5}
STUMPS = {"max_depth": 1}

QUICK = {
    "squared error": Case(),
    "two classes, a subset of weighted rows": Case(
        BINARY, {"l2": 3.0}, is_weighted=True, is_subset=True
    ),
    "three classes, sampled": Case(CLASSES, SAMPLED | {"max_leaves": 5}),
    "categories": Case(LossKind.TWEEDIE, {"categorical_indices": CATEGORICAL}),
    "constraints": Case(LossKind.POISSON, {"signs": SIGNS, "interactions": GROUPS}),
    "a monotonic quantile": Case(LossKind.QUANTILE, {"signs": SIGNS, "max_leaves": 6}, n_rounds=1),
}
SLOW = {
    **{
        f"{kind.name}, {name}": Case(kind, rules, is_weighted=is_weighted, n_rounds=3)
        for kind in LossKind
        for name, rules, is_weighted in [
            ("plain", {}, False),
            ("weighted and sampled", SAMPLED | {"l2": 0.5}, True),
            ("constrained", {"signs": SIGNS, "categorical_indices": CATEGORICAL}, True),
        ]
    },
    **{
        f"narrow, {kind.name}": Case(
            kind, rules, NARROW_ROWS + 77, is_weighted=is_weighted, n_rounds=1
        )
        for kind, rules, is_weighted in [
            (LossKind.SQUARED_ERROR, {"max_leaves": 4}, False),
            (BINARY, SAMPLED | {"max_leaves": 5, "categorical_indices": CATEGORICAL}, True),
            (CLASSES, STUMPS, False),
            (LossKind.ABSOLUTE_ERROR, STUMPS, False),
        ]
    },
    **{f"{n} features": Case(BINARY, n_features=n) for n in (1, 9, 17, 32, 33, 47)},
    "draws from many features": Case(rules={"max_features": 0.1, "max_leaves": 3}, n_features=300),
    "many groups": Case(rules={"interactions": np.eye(40, dtype=bool)[::-1]}, n_features=40),
    "pairs of features": Case(rules={"max_path_features": 2, "max_features": 0.7}),
    "no interactions": Case(rules={"max_path_features": 1}),
    "several chunks": Case(BINARY, n_rows=3 * HISTOGRAM_ROWS + 5),
    "a limit on depth": Case(rules=UNLIMITED | {"max_depth": 4}),
    "limits on depth and leaves": Case(rules={"max_depth": 4}),
    "a leaf for each row": Case(rules=UNLIMITED, n_rows=2500, n_rounds=1),
    "medians of single rows": Case(LossKind.ABSOLUTE_ERROR, UNLIMITED, 1100, n_rounds=1),
    "many leaves, best first": Case(rules=UNLIMITED | {"max_leaves": 400}, n_rounds=1),
    "categories in a large tree": Case(
        rules=UNLIMITED | {"categorical_indices": CATEGORICAL}, n_rows=2100, n_rounds=1
    ),
    "tied gains": Case(LossKind.ABSOLUTE_ERROR, UNLIMITED | {"max_leaves": 60}, max_bins=4),
    "two leaves": Case(rules={"max_leaves": 2}),
    "too few rows to split": Case(rules={"min_samples_leaf": 400}),
    "one row": Case(n_rows=1),
    "no row is seen": Case(LossKind.QUANTILE, {"subsample": 1e-9}),
    "one class": Case(CLASSES, n_classes=1),
    "many classes": Case(CLASSES, STUMPS, n_classes=40, is_subset=True),
    "bounded steps": Case(LossKind.POISSON, {"learning_rate": 5.0}, n_rounds=3),
    "a large least hessian": Case(BINARY, {"min_hessian": 20.0}),
}
CASES = [
    pytest.param(case, id=name, marks=pytest.mark.slow if name in SLOW else ())
    for name, case in (QUICK | SLOW).items()
]


@pytest.mark.parametrize("case", CASES)
def test_a_gpu_gives_the_bits_of_the_cpu(cuda, case):
    compare(*job_of(case), case.n_rounds, case.max_bins)


@pytest.mark.slow
def test_outliers_in_a_large_table_are_summed_as_on_the_cpu(cuda):
    X, job = job_of(Case(rules={"max_leaves": 3}, n_rows=NARROW_ROWS, is_weighted=True))
    job.labels.y[:3] = 1e9, -1e9, 1e9
    compare(X, job, 1)


def test_a_fit_that_diverges_raises_the_error_of_the_cpu(cuda):
    X, job = job_of(Case(rules=STUMPS | {"learning_rate": 1e300}, n_rows=100))
    with pytest.raises(ValueError, match="diverged"):
        booster_on(CudaBackend(0, 1), X, job).grow(range(4))


@pytest.mark.parametrize("form", ["device", "sparse"])
def test_the_form_of_the_tables_changes_nothing(cuda, form):
    X, job = job_of(Case(rules={"categorical_indices": CATEGORICAL, "max_leaves": 5}, n_rows=300))
    expected = results(booster_on(CpuBackend(1), X, job), range(1))

    def convert(matrix):
        return placed_on(0, matrix) if form == "device" else from_scipy(csr_array(matrix))

    job = job._replace(validation=Validation(convert(job.validation.matrix), job.validation.labels))
    assert_same(results(booster_on(CudaBackend(0, 1), convert(X), job), range(1)), expected)


@pytest.mark.parametrize(
    "limit",
    [
        (sizes, "_MOST_HISTOGRAM_BYTES", 0),
        pytest.param((sizes, "_MOST_HISTOGRAM_BYTES", 2**19), marks=pytest.mark.slow),
        pytest.param((sizes, "_MOST_BATCH_ROWS", 2 * 300), marks=pytest.mark.slow),
        pytest.param((sizes, "_SPECULATION", 0), marks=pytest.mark.slow),
        pytest.param((rounds, "_MOST_STEPS", 1), marks=pytest.mark.slow),
    ],
    ids=["no kept slots", "few slots", "two trees at once", "no speculation", "a wait each step"],
)
def test_less_memory_and_fewer_steps_change_nothing(cuda, monkeypatch, limit):
    monkeypatch.setattr(*limit)
    compare(*job_of(Case(CLASSES, {"max_leaves": 9}, n_rows=300)), 1)


@pytest.mark.parametrize(
    ("rules", "most_launches"),
    [
        (UNLIMITED | {"max_depth": 4}, 24),
        pytest.param({"max_leaves": 31}, 56, marks=pytest.mark.slow),
    ],
)
def test_a_round_takes_one_wait_and_moves_only_its_tree(emulator, rules, most_launches):
    X, job = job_of(Case(BINARY, rules, n_rows=1500))
    booster = booster_on(CudaBackend(0, 1), X, job._replace(validation=None))
    booster.grow(range(1))
    emulator.reset()
    (grown,) = booster.grow(range(1, 2))
    assert grown.trees[0].n_leaves > 10
    assert (emulator.waits, emulator.bytes_up) == (1, 0)
    assert emulator.bytes_down < 20_000
    assert emulator.launches.total() <= most_launches


@pytest.mark.parametrize(
    "case",
    [
        Case(CLASSES, UNLIMITED, n_rows=40_000, n_classes=30, is_weighted=True, is_subset=True),
        Case(LossKind.QUANTILE, UNLIMITED | {"categorical_indices": CATEGORICAL}, 40_000),
        Case(rules=UNLIMITED | SAMPLED, n_rows=100, n_features=500),
    ],
    ids=["classes", "quantiles", "features"],
)
def test_the_memory_that_is_asked_for_is_enough(emulator, case):
    X, job = job_of(case)
    shape, n_scores = sizes.TreeShape(job.rules, *X.shape), job.labels.scores.shape[1]
    emulator.memory_bytes = memory.table_bytes(X) + sizes.least_bytes(shape, n_scores)
    booster_on(CudaBackend(0, 1), X, job)
    assert emulator.peak_bytes > emulator.memory_bytes / 2


def test_each_refused_allocation_is_a_memory_error_and_leaks_nothing(emulator, monkeypatch):
    X, job = job_of(Case(LossKind.QUANTILE, STUMPS, n_rows=50, is_weighted=True, is_subset=True))
    backend = CudaBackend(0, 1)
    table, allocate = backend.quantize(X, 255), driver.allocate
    before = emulator.live_bytes
    for n_granted in itertools.count():
        calls = itertools.count()

        def refusing(index, n_bytes, calls=calls, n_granted=n_granted):
            if next(calls) >= n_granted:
                raise GpuMemoryError("Refused.")
            return allocate(index, n_bytes)

        monkeypatch.setattr(driver, "allocate", refusing)
        try:
            backend.boost(table, job).grow(range(1))
            break
        except GpuMemoryError:
            pass
        assert emulator.live_bytes == before
    assert n_granted > 20
    assert emulator.live_bytes == before
