"""Taking a barrier out of the kernels makes the comparison with the CPU fail."""

import numpy as np
import pytest

from gpuforest import SplitFinder
from gpuforest.backends.cuda import sources
from gpuforest.backends.cuda.layout import SLAB
from tests.test_backends import differences, make_job

BARRIER = "__syncthreads();"

# No schedule can show that these are gone. They keep a function safe wherever it is called.
SPARE = {
    ("collective.cuh", 4),  # A block_scan always lies between two calls of block_ballot,
    ("histogram.cuh", 0),  # and between two calls of build.
    ("small.cu", 1),  # One word of each pair is read before it, and the other written after it.
    ("small.cu", 4),  # The keys that can decide a tie are overwritten with the same values.
}
BARRIERS = [
    (file, occurrence)
    for file, text in sources.files().items()
    for occurrence in range(text.count(BARRIER))
    if (file, occurrence) not in SPARE
]


def is_a_split_wrong(max_bins):
    rng = np.random.default_rng(0)
    X = rng.random((SLAB + 1, 2))
    y = (X[:, 0] > 0.5) + rng.random(len(X))
    X[X < 0.1] = np.nan  # The best cut sends missing values left.
    found = (SplitFinder(X, max_bins=max_bins, device=at).best_split(y) for at in ("cpu", "cuda"))
    return len(set(map(repr, found))) > 1


def is_anything_wrong(emulator):
    from tests.emulator import KernelError

    jobs = [make_job(1, 600, "squared_error", 0, max_depth=6), make_job(2, 600, "gini", 5)]
    try:
        for schedule in range(3):
            emulator.shuffle(schedule)
            if any(map(differences, jobs)) or any(map(is_a_split_wrong, (255, None))):
                return True
    except KernelError:
        return True
    return False


@pytest.mark.slow
def test_nothing_is_wrong_with_every_barrier_in_place(emulator):
    assert not is_anything_wrong(emulator)


@pytest.mark.slow
@pytest.mark.parametrize(("file", "occurrence"), BARRIERS)
def test_each_needed_barrier_is_missed(emulator, file, occurrence):
    with emulator.mutate(file, BARRIER, new="", occurrence=occurrence):
        assert is_anything_wrong(emulator)
