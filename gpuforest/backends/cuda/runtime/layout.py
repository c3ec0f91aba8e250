"""The constants and records that the kernels share with the host, and each source's variants.

`sources.assemble` writes every integer constant of this module as a #define, and every dtype in
`RECORDS` as a C struct, at the top of each CUDA source. A *variant* of a source is a further set of
defines with which it is compiled.

An *ordered key* is an integer made from a float's bits, such that keys sort as their floats do.
"""

import itertools
from typing import NamedTuple, TypeVar

import numpy as np

from gpuforest.core import constants
from gpuforest.core.criteria import Criterion, Statistic, every_criterion, tree_criteria
from gpuforest.core.records import (
    COVER,
    ENTRY,
    INTERNAL_NODE,
    PARTITION_NODE,
    SCALE,
    SCORED_SPLIT,
    TOTALS,
)
from gpuforest.model.explain.covers import SLOT_LINK, TreeCovers
from gpuforest.model.explain.explainer import record_dtype
from gpuforest.model.explain.junctions import JUNCTION, NOT_LISTED, TreeJunctions
from gpuforest.model.explain.kept_targets import TreeTargets
from gpuforest.model.explain.path_steps import TreeSteps

Count = TypeVar("Count", int, np.ndarray)

# None of these sizes has been tuned on a GPU.
BLOCK = 256  # The threads of a block, in every launch.
N_WARPS = BLOCK // 32
TILE = 2048  # The entries (sampled rows) of a node that one block measures or partitions.
# The most entries that one block sums into histograms. A larger node is divided into chunks of this
# size, whose sums meet in the node's *slot*: its histograms in global memory.
CHUNK = 16384
BIN_ROWS = 8192  # The rows that one block bins.
BIN_GROUP_BYTES = 32  # The bytes of each row that one block bins: one sector of memory.

# The layouts of a bin's integer statistics: two words, four words, or the terms of a class
# criterion. See kernels/split/scoring.cuh.
PACKED, WIDE, CLASSES = range(3)
# Features that a block searches: at most 32 KiB of shared memory, so that a T4 holds two blocks.
PACKED_GROUP, WIDE_GROUP = 8, 4
GROUP = {PACKED: PACKED_GROUP, WIDE: WIDE_GROUP, CLASSES: 1}
RANDOM_GROUP = 8  # The features whose random splits a block tries: one sector of float32.
# Under a class criterion, the 64-bit words of a bin in a slot, and in the histogram that a chunk
# keeps for its first class.
CLASS_SLOT_WORDS, CLASS_CHUNK_WORDS = 6, 2
# The 64-bit words of a bin in a slot, for each layout of statistics.
ROW_WORDS = {PACKED: 2, WIDE: 4, CLASSES: CLASS_SLOT_WORDS}


class Counts(NamedTuple):
    """The size of one level of a batch of trees, which kernels count as they fill a `Queue`."""

    n_nodes: int  # The large nodes.
    n_tiles: int  # The tiles of those nodes.
    n_chunks: int  # The chunks of the nodes that have more than CHUNK entries.
    n_slots: int  # The nodes that have chunks.
    n_small: int  # The nodes of at most SMALL_NODE entries, which are listed apart.


COUNTERS = [name.upper() for name in Counts._fields]  # The indices of `Queue.counts`, as defines.
# The items that kernels/finder/grouping.cu reports about the split finder's vectors: whether a
# value is invalid, whether some weight reaches `least_weight`, how many rows are kept, and how many
# nodes the caller has numbered.
REPORT = ("IS_UNSOUND", "HAS_HEAVY", "N_KEPT", "N_GIVEN_NODES")

# A node that is yet to be split. It holds the entries from `start` to `stop`, and `key` seeds its
# random choices. `low`, `high` and `heaviest` are its min and max target and its max weight.
NODE = np.dtype(
    [("scale", SCALE), ("key", "u8")]
    + [(name, "i8") for name in ("low", "high", "heaviest")]  # Ordered keys.
    + [(name, "i4") for name in ("start", "stop", "tree", "depth", "left_turns")]
    + [(name, "i4") for name in ("first_tile", "first_chunk", "slot")],
    align=True,
)

# A chosen split, and under a monotonic constraint the value halfway between its sides. Unless
# `shift` is negative, the split refers to the node's own bins, which `least` and `shift` define:
# see kernels/split/own_bins.cuh.
CHOICE = np.dtype(
    [("split", SCORED_SPLIT), ("middle", "f8"), ("least", "i8"), ("shift", "i4")], align=True
)

# The number of rows on one side of a random split, and the three words of their sums.
SIDE_SUMS = np.dtype(
    [("first", "u8"), ("weight", "u8"), ("last", "u8"), ("count", "i4")], align=True
)
# What is known of a random split: the keys of its feature's min (with the bits inverted) and max,
# and the sums on its left. Under a constraint, `present` has the sums of the rows whose value of
# the feature is not missing.
RANDOM_SUMS = np.dtype(
    [
        ("not_low", "u8"),
        ("high", "u8"),
        ("left", SIDE_SUMS),
        ("present", SIDE_SUMS),
        ("has_missing", "i4"),
    ],
    align=True,
)

# The indices of the terms that the generic splitter sums for each bin: see
# kernels/splitters/generic/bin_terms.cuh.
COUNT_TERM, WEIGHT_TERM, FIRST_SUM_TERM = range(3)

# A Range and a Gap that many blocks update. kernels/splitters/generic/large.cuh says how they are
# stored.
SHARED_RANGE = np.dtype([("low", "u8"), ("high", "u8")], align=True)
SHARED_GAP = np.dtype([("left_max", "u8"), ("right_min", "u8"), ("missing_side", "u4")], align=True)

# A split that sends left the keys up to `last_left`. The gain is an ordered key, and an `n_left` of
# 0 means no split. Under a constraint, `middle` is halfway between the values of the sides.
KEY_SPLIT = np.dtype(
    [("gain", "i8"), ("last_left", "i8"), ("middle", "f8")]
    + [(name, "i4") for name in ("n_left", "feature", "missing_left")],
    align=True,
)

# What the generic splitter knows of a large node. The last three fields are its TargetRange.
GENERIC_NODE = np.dtype(
    [
        ("best", KEY_SPLIT),
        ("gap", SHARED_GAP),
        ("farthest", "i8"),
        ("highest", "i8"),
        ("n_draws", "u8"),
    ],
    align=True,
)

# The rows of one side of a split up to its median, and those that tie with it. They lie before the
# entry `stop`.
LOWER_HALF = np.dtype(
    [("median", "f8"), ("stop", "i8"), ("weight", "i8"), ("sum", "i8")], align=True
)

# An internal node on the path of a SHAP walk, the leaf after its last, and the row's way there.
FORK = np.dtype([(name, "i4") for name in ("internal_node", "stop", "way")], align=True)
# Where a SHAP walk goes on in the next launch: at the right child of its fork on that level.
PAUSE = np.dtype([("level", "i4"), ("next_leaf", "i4")], align=True)
# The min and max that a node's leaf values may have: see kernels/split/monotonic.cuh.
BOUNDS_PAIR = np.dtype([("lower", "f8"), ("upper", "f8")], align=True)

# The C name of each record.
RECORDS = {
    "Entry": ENTRY,
    "InternalNode": INTERNAL_NODE,
    "Scale": SCALE,
    "ScoredSplit": SCORED_SPLIT,
    "Node": NODE,
    "Choice": CHOICE,
    "SideSums": SIDE_SUMS,
    "RandomSums": RANDOM_SUMS,
    "SharedRange": SHARED_RANGE,
    "SharedGap": SHARED_GAP,
    "KeySplit": KEY_SPLIT,
    "GenericNode": GENERIC_NODE,
    "LowerHalf": LOWER_HALF,
    "Bounds": BOUNDS_PAIR,
    "Totals": TOTALS,
    "PartitionNode": PARTITION_NODE,
    "Cover": COVER,
    "Fork": FORK,
    "Pause": PAUSE,
    "SlotLink": SLOT_LINK,
    "Junction": JUNCTION,
    **{
        kind.__name__: record_dtype(kind)
        for kind in (TreeCovers, TreeJunctions, TreeSteps, TreeTargets)
    },
}


def _integers(names: dict[str, object]) -> dict[str, int]:
    """Return those items of a namespace whose values are plain ints."""
    return {name: value for name, value in names.items() if type(value) is int}


# The defines that every source gets.
DEFINES = {
    **_integers(vars(constants)),
    "NOT_LISTED": NOT_LISTED,
    **{criterion.name.upper(): criterion.code for criterion in every_criterion()},
    **{f"OF_{statistic.name}": statistic.value for statistic in Statistic},
    **{name: index for names in (COUNTERS, REPORT) for index, name in enumerate(names)},
    **_integers(globals()),  # The sizes and kinds above.
}


class ScoringDefines(NamedTuple):
    """The defines that choose the variant of a source that scores splits."""

    KIND: int  # `PACKED`, `WIDE` or `CLASSES`.
    CRITERION: int  # The criterion's code.
    STATISTIC: int  # The value of the criterion's `Statistic`.


def scoring_of(criterion: Criterion, is_packed: bool = False) -> ScoringDefines:
    """Return the defines with which kernels that score splits by this criterion are compiled.

    `is_packed` asks for histograms of two words for each bin in place of four. Class criteria have
    a layout of their own, and ignore it.
    """
    kind = CLASSES if criterion.is_for_classes else PACKED if is_packed else WIDE
    return ScoringDefines(kind, criterion.code, criterion.statistic.value)


def categorical_define(has_categorical: bool) -> dict[str, int]:
    """Return the define that makes a kernel heed categorical features, if there are any."""
    return {"HAS_CATEGORICAL": 1} if has_categorical else {}


class SearchVariant(NamedTuple):
    """How the kernels that grow trees are compiled."""

    scoring: ScoringDefines
    is_random: bool
    is_monotonic: bool  # Whether they heed the signs of constraints, if any are given.
    has_categorical: bool = False  # Whether some feature gets categorical splits.

    @property
    def defines(self) -> dict[str, int]:
        """The defines of this variant. A flag that is false is left undefined."""
        flags = {
            "IS_RANDOM": self.is_random,
            "IS_MONOTONIC": self.is_monotonic,
            "HAS_CATEGORICAL": self.has_categorical,
        }
        return self.scoring._asdict() | {name: 1 for name, is_on in flags.items() if is_on}


def search_of(
    criterion: Criterion,
    is_packed: bool,
    is_random: bool,
    is_monotonic: bool,
    has_categorical: bool = False,
) -> SearchVariant:
    """Return the variant of the growth kernels that serves a fit with these properties.

    `is_packed` tells whether a bin's sums fit in two words. Random splits gain next to nothing from
    that, or from kernels that leave out monotonic constraints, so those variants are not made.
    The same goes for putting categories in order without constraints. Under constraints, two
    classes are summed as numbers.
    """
    is_monotonic = is_monotonic or (has_categorical and not is_random)
    scoring = scoring_of(criterion, is_packed and not is_random)
    if is_monotonic and scoring.KIND == CLASSES:
        scoring = scoring._replace(KIND=WIDE)
    return SearchVariant(
        scoring, is_random, is_monotonic or (is_random and scoring.KIND != CLASSES), has_categorical
    )


def finder_search_of(criterion: Criterion, is_monotonic: bool) -> SearchVariant:
    """Return the variant of the split finder's kernels for a search that has constrained or
    categorical features. Two classes are summed as numbers for either, in one variant."""
    return search_of(criterion, False, False, is_monotonic or criterion.is_for_classes)


def _every_search() -> list[SearchVariant]:
    """Return every distinct variant of the growth kernels that some fit can ask for."""
    searches = (
        search_of(criterion, is_packed, is_random, is_monotonic, has_categorical)
        for criterion in tree_criteria()
        for is_packed, is_random, is_monotonic, has_categorical in itertools.product(
            (False, True), repeat=4
        )
        if not (is_packed and criterion.statistic is not Statistic.SUM)
        and not (
            criterion.for_two_classes and (is_monotonic or (has_categorical and not is_random))
        )
        and not (has_categorical and not criterion.has_generic_search)
    )
    return list(dict.fromkeys(searches))


def _scorings(criteria: list[Criterion], with_packed: bool = True) -> list[dict[str, int]]:
    """Return the defines that compile the scoring kernels for each of these criteria.

    `with_packed` adds, for those that only sum targets, the variant with two words for each bin.
    """
    packed = [each for each in criteria if with_packed and each.statistic is Statistic.SUM]
    every = [*map(scoring_of, criteria), *(scoring_of(each, is_packed=True) for each in packed)]
    return [scoring._asdict() for scoring in every]


def _in_each_width(searches: list[SearchVariant]) -> list[dict[str, int]]:
    """Return the defines of each variant of the growth kernels, for float32 and for float64."""
    return [search.defines | {"IS_DOUBLE": width} for search in searches for width in (0, 1)]


_BY_BINS = [search for search in _every_search() if not search.is_random]
_SUMMED = dict.fromkeys(search.scoring for search in _BY_BINS if search.scoring.KIND != CLASSES)
_OF_VALUES = [each for each in every_criterion() if not each.is_for_classes]
_EITHER_FEATURES = [categorical_define(False), categorical_define(True)]
_GENERIC = [
    {"STATISTIC": Statistic[name].value} | categorical
    for name in ("SUM", "DEVIANCE", "CLASSES", "MEDIANS")
    for categorical in _EITHER_FEATURES
]
_OF_CLASSES = [each for each in every_criterion() if each.is_for_classes]
_CONSTRAINED = [
    finder_search_of(each, True) for each in every_criterion() if not each.for_two_classes
]
# Every set of defines with which each file of kernels/ may be launched. A file that is not listed
# has one variant, with no defines.
VARIANTS = {
    "splitters/histogram/class_chunks.cu": _scorings(_OF_CLASSES),
    "finder/class_chunks.cu": _scorings(_OF_CLASSES),
    "splitters/histogram/histogram.cu": [scoring._asdict() for scoring in _SUMMED],
    "splitters/histogram/large.cu": [search.defines for search in _BY_BINS],
    "grow/small.cu": _in_each_width(_every_search()),
    "splitters/random/large.cu": _in_each_width(
        [search for search in _every_search() if search.is_random]
    ),
    "data/bins.cu": [{"IS_DOUBLE": 0}, {"IS_DOUBLE": 1}],
    "grow/leaves.cu": [{}, {"OF_COUNTS": 1}],
    "explain/permute.cu": [{}, {"HAS_CATEGORICAL": 1}],
    "predict/predict.cu": [{}, {"HAS_CATEGORICAL": 1}],
    "splitters/generic/large.cu": _GENERIC,
    "splitters/generic/small.cu": [
        each | {"IS_DOUBLE": width} for each in _GENERIC for width in (0, 1)
    ],
    "splitters/generic/large_medians.cu": _EITHER_FEATURES,
    "grow/partition.cu": _EITHER_FEATURES,
    "finder/search.cu": _scorings(every_criterion()) + [each.defines for each in _CONSTRAINED],
    "finder/categories.cu": [
        each.scoring._asdict()
        for each in _CONSTRAINED
        if Statistic(each.scoring.STATISTIC) is not Statistic.SQUARES
    ],
    "finder/chunks.cu": _scorings(_OF_VALUES),
    "finder/totals.cu": _scorings(_OF_VALUES, with_packed=False),
    "finder/scales.cu": _scorings(every_criterion(), with_packed=False),
    "finder/sorted.cu": _scorings(_OF_CLASSES) + [each.scoring._asdict() for each in _CONSTRAINED],
}


def bin_stride(n_features: int) -> int:
    """Return the bytes of one row's bins, padded so that any group of 8 is one aligned load."""
    return blocks(n_features, 8) * 8


def blocks(n: Count, size: int = BLOCK) -> Count:
    """Return how many blocks of `size` items cover n items: n / size, rounded up."""
    return -(-n // size)
