"""How much device memory a job needs. docs/gpu.md gives these numbers to users."""

from gpuforest.backends.cuda.errors import GpuMemoryError
from gpuforest.backends.cuda.runtime.layout import (
    CHOICE,
    CHUNK,
    CLASS_CHUNK_WORDS,
    CLASSES,
    GROUP,
    ROW_WORDS,
    WIDE,
    bin_stride,
    blocks,
)
from gpuforest.backends.protocol import is_wide
from gpuforest.core.arrays import ON_HOST, Matrix
from gpuforest.core.constants import CATEGORY_WORDS, MISSING_BIN, N_BINS, SMALL_NODE

# For each sampled row of a tree: two entries (32), its marks (22) and their running sum (4), and
# if it ends as a leaf of its own, the tree's arrays (48); the rest is the frontier and rounding.
_BYTES_PER_ENTRY = 112
_BYTES_PER_ROW = 20  # Its target, its weight, and its index in the class order.
_BYTES_PER_FEATURE = 6 * N_BINS * 8  # Edges, each bin's min and max, and orders of features.
_RESERVE = 2**21  # Lists of the values that the binning's sample missed, and small buffers.
_REMEDY = 'Use device="cpu", float32 values, fewer rows, or in a forest, a smaller max_samples.'


def table_bytes(matrix: Matrix, max_bins: int | None = MISSING_BIN) -> int:
    """Return the device memory that a matrix needs once it is binned.

    That is each value's bin, the value itself unless it is on the device already, and some arrays
    by row and by feature.
    """
    n_rows, n_features = matrix.shape
    bins = 4 * n_features if is_wide(max_bins) else bin_stride(n_features)
    values = n_features * matrix.itemsize if isinstance(matrix, ON_HOST) else 0
    return n_rows * (bins + values + _BYTES_PER_ROW) + n_features * _BYTES_PER_FEATURE + _RESERVE


def tree_bytes(
    n_sample_rows: int, max_features: int, by_class: bool = False, has_categorical: bool = False
) -> int:
    """Return the device memory that growing one tree needs, beside the table.

    `by_class` tells whether the tree is searched by a class criterion. With categorical features,
    each sampled row also has the capacity for a split's category mask.
    """
    per_entry = _BYTES_PER_ENTRY + 8 * CATEGORY_WORDS * has_categorical
    choices = blocks(n_sample_rows, SMALL_NODE) * max_features * CHOICE.itemsize
    # A node that is just over a chunk has a slot, and for classes two chunks' histograms as well.
    n_words = ROW_WORDS[CLASSES] + 2 * CLASS_CHUNK_WORDS if by_class else ROW_WORDS[WIDE]
    slots = n_sample_rows // CHUNK * max_features * n_words * N_BINS * 8
    # Choices are most where nodes are small, and then there are no slots.
    return n_sample_rows * per_entry + max(choices, choices // GROUP[WIDE] + slots)


def shortage(index: int, needed: int, free: int) -> MemoryError:
    """Return the error for a job that needs more bytes than are free on GPU `index`."""
    return GpuMemoryError(
        f"This job needs about {needed / 2**20:,.0f} MiB on GPU {index}, and {free / 2**20:,.0f} "
        f"MiB is free. {_REMEDY}"
    )


def exhaustion(index: int, cause: MemoryError) -> MemoryError:
    """Return the error for a job that ran out of device memory after it had started.

    That happens when, for example, another process takes what was free.
    """
    return GpuMemoryError(f"GPU {index} ran out of memory. {_REMEDY}\n{cause}")
