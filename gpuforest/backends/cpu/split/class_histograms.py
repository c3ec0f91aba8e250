"""Listing the candidate splits of a node's binned features, for the class criteria.

`count_classes` reads the rows once for a group of features, and `list_classes` then gives the
candidates of each. Forests and the split finder both search this way.
"""

from typing import NamedTuple

from gpuforest.backends.cpu.split.candidates import Candidates
from gpuforest.backends.cpu.split.class_counts import list_row_bins
from gpuforest.backends.cpu.split.classes import (
    GATHERED,
    MAX_SWEEP,
    Classes,
    ClassTotals,
    RowBins,
    add_class_histogram,
    list_prefixes,
)
from gpuforest.backends.cpu.split.histogram import (
    ONE_CLASS,
    RowBlock,
    Selection,
    add_rows,
    histogram_at,
)
from gpuforest.backends.cpu.split.statistics import AnyRows, entry_at, slice_rows
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.criteria import Token
from gpuforest.core.intrinsics import Pointer, at, prefetch
from gpuforest.core.jit import inlined, stage

_AHEAD = 16  # Rows between a prefetch and its use.


class BinnedFeatures(NamedTuple):
    """Some features that are searched together, and the bins that each may use."""

    chosen: Selection
    widths: Pointer[int]  # By feature: the number of its bins, the missing one aside.
    has_missing: Pointer[int]  # By feature.
    is_rebinned: bool  # Whether the bins are the node's own, of which any may be in use.


@inlined
def width_of(features: BinnedFeatures, k: int) -> int:
    """Return the number of bins that the k-th feature may use, the missing one aside."""
    return MISSING_BIN if features.is_rebinned else features.widths[features.chosen.features[k]]


@inlined
def _is_swept(totals: ClassTotals, n_rows: int, features: BinnedFeatures) -> bool:
    """Return whether a node is quicker to search row by row than with a histogram for each class.

    Always to go class by class takes 1.2 times as long for 12 classes, and 3.8 times for 200.
    Always to go row by row, where the rows fit, takes up to 1.35 times as long for few classes.
    """
    width = 0
    for k in range(features.chosen.n):
        width += width_of(features, k)
    n_class_bins = totals.n_runs * (width // features.chosen.n)
    if totals.uses_class_counts:
        return n_rows < 3 * n_class_bins
    return n_rows <= MAX_SWEEP and 3 * n_rows < n_class_bins


@stage
def _gather_bins(rows: AnyRows, chosen: Selection, gathered: Pointer[int]) -> None:
    """Copy the rows' bins of the chosen features to `gathered`, feature by feature."""
    bins = chosen.bins
    for i in range(rows.n):
        ahead = at(bins.data, entry_at(rows, min(i + _AHEAD, rows.n - 1)).row * bins.stride)
        row = at(bins.data, entry_at(rows, i).row * bins.stride)
        for k in range(chosen.n):
            offset = chosen.features[k] * bins.feature_stride
            prefetch(ahead, offset)
            gathered[k * GATHERED + i] = row[offset]


@inlined
def count_classes(
    criterion: Token,
    classes: Classes,
    rows: AnyRows,
    features: BinnedFeatures,
    block: RowBlock,
    hists: Pointer[int],
) -> bool:
    """Read a node's rows for some features, so that `list_classes` can list their candidates.

    Either the rows' bins are copied to `classes.gathered`, to be searched row by row, and True is
    returned. Or a histogram is built for one class at a time, from which the candidates' statistics
    add up in `classes.prefixes`, and False is returned. `list_classes` must then be called once for
    each feature, since it clears what is left here.

    `classes` must already describe the node. `hists` is scratch, which is zero between uses.
    """
    chosen, start = features.chosen, 0
    if _is_swept(classes.totals[0], rows.n, features):
        _gather_bins(rows, chosen, classes.gathered)
        return True
    for run in range(classes.totals[0].n_runs):
        stop = classes.runs[run].stop
        add_rows(ONE_CLASS, slice_rows(rows, start, stop), chosen, block, hists)
        for k in range(chosen.n):
            hist, width = histogram_at(ONE_CLASS, hists, k), width_of(features, k)
            has_missing = features.is_rebinned or features.has_missing[chosen.features[k]] != 0
            add_class_histogram(criterion, classes, run, hist, k, width, 1 + has_missing)
        start = stop
    return False


@inlined
def list_classes(
    criterion: Token,
    classes: Classes,
    n_rows: int,
    k: int,
    width: int,
    tag: int,
    is_swept: bool,
    out: Candidates,
) -> int:
    """List the candidate splits of the k-th feature that `count_classes` read, from the start of
    `out`, and return how many there are.

    `is_swept` is what `count_classes` returned: True if it gathered each row's bin, and False if it
    summed the candidates already. `width` is the feature's number of bins, and `tag` is the integer
    that identifies the split after bin 0.
    """
    if is_swept:
        bins = RowBins(at(classes.gathered, k * GATHERED), n_rows, width)
        return list_row_bins(criterion, classes, bins, tag, out, 0)
    return list_prefixes(classes, k, width, tag, out)
