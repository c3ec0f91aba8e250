"""How long a job should take on the CPU and on a GPU. `select.py` decides by these estimates.

NO GPU NUMBER HERE HAS BEEN MEASURED. They come from counts of the kernels' instructions and memory
traffic, and from the cards' data sheets. The CPU's are rounded down from timings of one core. On a
card, `python -m benchmarks --preset gpu` prints each estimate beside the time that was taken.
"""

import enum
import math
from typing import NamedTuple

from gpuforest.backends.binning.quantize import SAMPLE_ROWS
from gpuforest.backends.boosting.job import BoostingRules
from gpuforest.backends.cpu.predict import bytewise
from gpuforest.backends.cuda.probe import Card
from gpuforest.backends.protocol import Rules, Targets, is_wide
from gpuforest.core.arrays import Matrix
from gpuforest.core.constants import N_BINS, SMALL_NODE
from gpuforest.model.tree import Forest


class Rate(NamedTuple):
    """The nanoseconds that one unit of some work takes."""

    cpu: float  # On one core.
    t4: float  # On a whole card of that kind.
    h100: float
    host: float = 0.0  # On one core, for the part that stays there when a GPU does the job.


# The unit of growing is one feature of one row, at one level of one tree.
# fmt: off
RATES = {
    #                            CPU     T4        H100
    "grow large nodes":     Rate(0.5,    0.1,      0.01),
    "grow small nodes":     Rate(2.5,    0.25,     0.025),
    "grow at random":       Rate(0.7,    0.16,     0.022),
    "grow several outputs": Rate(3.0,    0.1,      0.01),
    "each output":          Rate(0.3,    0.4,      0.04),
    "grow on medians":      Rate(15.0,   1.5,      0.3),
    "finish on the host":   Rate(150.0,  0.0,      0.0, host=150.0),  # For each row of each tree.
    "boost a row":          Rate(6.0,    3.0,      0.25),  # For each tree: gradients, moves, leaf.
    "boost a cell":         Rate(0.3,    0.035,    0.003),  # Each time that it is summed.
    "boost a bin":          Rate(0.5,    0.5,      0.06),  # For each node and feature.
    "choose bin edges":     Rate(10.0,   0.0,      0.0, host=10.0),  # For each sampled cell.
    "bin a cell":           Rate(3.0,    0.1,      0.01),
    "search a cell":        Rate(0.35,   0.04,     0.004),
    "sort a cell":          Rate(7.0,    4.0,      0.4),
    "descend a level":      Rate(1.2,    0.2,      0.015),  # For each row and tree.
    "descend by bytes":     Rate(0.2,    0.2,      0.015),  # The same, in a booster's small trees.
    "SHAP":                 Rate(2.5,    4.0,      0.3),  # For each row, leaf and output.
}
# fmt: on
SECONDS_TO_START = 1.5  # Importing CuPy, starting a context and loading the kernels.
SECONDS_PER_BYTE = 2e-10  # To or from the device, from memory that is not pinned.
SECONDS_PER_WAIT = 3e-4  # With the launches that come before it.

T4, H100 = Card(40, has_fast_float64=False), Card(132, has_fast_float64=True)
_THREADS_PER_MULTIPROCESSOR = 1024  # With fewer, it is partly idle.
_FEATURES_PER_MOVE = 8  # Moving a row to its child costs as much as searching so many features.
_BYTES_PER_LEAF = 40
_LEAVES_PER_WAIT = 1000  # Of a SHAP walk.
_WAITS_PER_BATCH, _ROWS_PER_BATCH = 60, 2**25
_SMALLER_CHILD = 0.4  # The usual fraction of a node's rows that a booster sums for its children.
# The launches of so many steps of a booster's tree take as long as a wait, as do those of a refit.
_STEPS_PER_WAIT, _LEAVES_PER_STEP = 4, 64


class Work(NamedTuple):
    """What a job on host data has to do."""

    units: dict[str, float]  # The amount of each kind of work, by its name in RATES.
    n_parallel: float  # The threads that it has work for on a GPU.
    n_bytes: float  # Moved between the host and a GPU.
    n_waits: float  # How often the host waits for the GPU.

    def cpu_seconds(self, n_threads: int) -> float:
        """Return the estimated time on the CPU.

        Threads are taken to share the work perfectly, which favours the CPU.
        """
        return 1e-9 * sum(n * RATES[name].cpu for name, n in self.units.items()) / n_threads

    def gpu_seconds(self, n_threads: int, card: Card) -> float:
        """Return the estimated time on a GPU, once CUDA has started.

        The card is taken for an H100 if its float64 is fast, and otherwise for a T4, scaled to the
        number of its multiprocessors that the job keeps busy.
        """
        like, kernels, host = H100 if card.has_fast_float64 else T4, 0.0, 0.0
        for name, n in self.units.items():
            kernels += n * (RATES[name].h100 if like is H100 else RATES[name].t4)
            host += n * RATES[name].host
        n_busy = min(card.n_multiprocessors, max(1, self.n_parallel / _THREADS_PER_MULTIPROCESSOR))
        working = 1e-9 * (kernels * like.n_multiprocessors / n_busy + host / n_threads)
        return working + self.n_bytes * SECONDS_PER_BYTE + self.n_waits * SECONDS_PER_WAIT


def of_fit(
    matrix: Matrix, targets: Targets, rules: Rules, n_trees: int, keeps_targets: bool
) -> Work:
    """Return an estimate of the work of binning a table and growing balanced trees on it.

    It counts the units of each kind of work, and a GPU's threads, transfers and waits.
    """
    n_rows = n_distinct = float(matrix.shape[0])
    if targets.bootstrap is not None:
        n_distinct = max(1.0, -n_rows * math.expm1(-targets.bootstrap.n_draws / n_rows))
    leaf_rows = max(rules.min_samples_leaf, rules.min_samples_split / 2)
    depth = min(rules.max_depth, max(1.0, math.log2(n_distinct / leaf_rows)))
    n_entries = n_trees * n_distinct
    per_level = n_entries * (rules.max_features + _FEATURES_PER_MOVE)
    levels = _levels_by_rate(targets, rules, n_distinct, depth)
    units = _binning(matrix) | {name: n * per_level for name, n in levels.items()}
    if keeps_targets or targets.has_several_outputs or rules.criterion.needs_medians:
        units["finish on the host"] = n_entries
    n_bytes = _bytes_of(matrix) + targets.y.nbytes + n_trees * 2**depth * _BYTES_PER_LEAF
    n_waits = _WAITS_PER_BATCH * math.ceil(n_entries / _ROWS_PER_BATCH)
    return Work(units, n_entries, n_bytes, n_waits)


def _levels_by_rate(
    targets: Targets, rules: Rules, n_rows: float, depth: float
) -> dict[str, float]:
    """Return how many of a tree's `depth` levels are grown by each kind of work.

    The keys are names in RATES, the table of what each kind of work costs.
    """
    if rules.criterion.needs_medians:
        return {"grow on medians": depth}
    if targets.has_several_outputs:
        n_outputs = sum(targets.sizes) or targets.y.size // len(targets.y)
        return {"grow several outputs": depth, "each output": depth * n_outputs}
    if rules.is_random:
        return {"grow at random": depth}
    n_large = min(depth, math.log2(1 + n_rows / SMALL_NODE))
    return {"grow large nodes": n_large, "grow small nodes": depth - n_large}


def of_boosting(matrix: Matrix, rules: BoostingRules, n_trees: int, n_scores: int) -> Work:
    """Return an estimate of the work of binning a table and boosting `n_trees` trees on it.

    The `n_scores` trees of a round share their launches on a GPU.
    """
    n_rows, n_features = matrix.shape
    n_seen = max(1.0, n_rows * rules.subsample)
    by_limits = min(rules.max_leaves, 2 ** min(rules.max_depth, 31))
    n_leaves = max(2.0, min(by_limits, n_seen / (2 * rules.min_samples_leaf)))
    depth = math.log2(n_leaves)
    units = _binning(matrix) | {
        "boost a row": n_trees * n_rows,
        "boost a cell": n_trees * n_seen * n_features * (1 + _SMALLER_CHILD * (depth - 1)),
        "boost a bin": n_trees * n_leaves * n_features * N_BINS,
    }
    n_steps = min(rules.max_depth, 2 * depth) + n_leaves / _LEAVES_PER_STEP
    n_batches = n_trees / min(n_scores, max(1, _ROWS_PER_BATCH // n_rows))
    n_waits = 30 + n_batches * (1 + rules.loss.refits_leaves + n_steps / _STEPS_PER_WAIT)
    n_bytes = _bytes_of(matrix) + 8 * n_rows + n_trees * n_leaves * _BYTES_PER_LEAF
    return Work(units, n_rows * n_scores, n_bytes, n_waits)


def of_searches(matrix: Matrix, max_bins: int | None, n_searches: int) -> Work:
    """Return the work of binning a table, and searching all its rows `n_searches` times.

    The targets of each search are taken to come from the host.
    """
    n_rows, n_features = matrix.shape
    n_cells, n_bytes = n_rows * n_features, _bytes_of(matrix) + n_searches * 8 * n_rows
    if is_wide(max_bins):  # Each feature is sorted by itself, and the host reads its values.
        units = {"sort a cell": (1.0 + n_searches) * n_cells, "choose bin edges": n_cells}
        return Work(units, n_rows, n_bytes + 24 * n_cells, (8 + n_searches) * n_features)
    units = _binning(matrix) | {"search a cell": n_searches * n_cells}
    return Work(units, n_rows, n_bytes, 10 + 3 * n_searches)


def _binning(matrix: Matrix) -> dict[str, float]:
    """Return the units of work, by name in RATES, of giving a matrix one-byte bins."""
    n_rows, n_features = matrix.shape
    n_sampled = min(n_rows, SAMPLE_ROWS)
    return {"choose bin edges": n_sampled * n_features, "bin a cell": n_rows * n_features}


def _bytes_of(matrix: Matrix) -> int:
    return matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize


class Call(enum.Enum):
    """What is asked of a fitted forest, as far as that changes its work."""

    PREDICT = enum.auto()  # Also quantiles and similar rows, which begin as a prediction does.
    STAGES = enum.auto()  # A prediction after each round of a booster.
    LEAVES = enum.auto()
    TREE_VALUES = enum.auto()
    CONTRIBUTIONS = enum.auto()
    IMPORTANCES = enum.auto()
    SHAP = enum.auto()


def of_call(call: Call, matrix: Matrix, forest: Forest) -> Work:
    """Return an estimate of the work of a prediction or explanation of the matrix's rows.

    It counts the units of each kind of work, and a GPU's threads, transfers and waits. The forest
    is taken to be loaded already.
    """
    n_rows, n_trees, n_outputs = matrix.shape[0], len(forest.trees), forest.n_outputs
    n_leaves, width = int(forest.extent.first_leaves[-1]), forest.leaf_width
    attribution_bytes = 8 * forest.n_features * n_outputs
    n_bytes, units = _bytes_of(matrix), {"descend a level": n_rows * forest.extent.n_steps}
    if call is Call.SHAP:  # The table that explains the trees goes up too.
        n_bytes += n_rows * attribution_bytes + n_leaves * _BYTES_PER_LEAF
        n_waits = 4 + n_trees + forest.extent.most_leaves / _LEAVES_PER_WAIT
        return Work({"SHAP": n_rows * n_leaves * width}, n_rows * n_trees, n_bytes, n_waits)
    if call is Call.PREDICT and bytewise.suits(matrix, forest):
        units = {"descend by bytes": units["descend a level"]}
    if call in (Call.CONTRIBUTIONS, Call.IMPORTANCES):  # Each takes about two walks.
        units["descend a level"] *= 2
    n_bytes += {
        Call.LEAVES: n_rows * n_trees * 4,
        Call.TREE_VALUES: n_rows * n_trees * 8 * width,
        Call.CONTRIBUTIONS: n_rows * attribution_bytes + n_leaves * _BYTES_PER_LEAF,
    }.get(call, n_rows * 8 * n_outputs)
    return Work(units, n_rows, n_bytes, 3)


def seconds_to_load(forest: Forest) -> float:
    """Return the estimated time to copy a forest to a GPU, where it then stays."""
    return int(forest.extent.first_leaves[-1]) * _BYTES_PER_LEAF * SECONDS_PER_BYTE
