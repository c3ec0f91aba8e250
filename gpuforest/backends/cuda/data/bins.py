"""Moving a table's bins between a GPU's layout and the CPU's."""

import numpy as np

from gpuforest.backends.cuda.runtime.gpu import Buffer, Gpu
from gpuforest.backends.cuda.runtime.layout import bin_stride
from gpuforest.backends.protocol import Table


def download_bins(table: Table) -> np.ndarray:
    """Return the bins of a table on a GPU as the CPU keeps them, without the rows' padding."""
    bins = Gpu(table.bins.pointer.device_id).download(table.bins)
    if table.wide:
        return bins.reshape(table.n_features, table.n_rows)
    return np.ascontiguousarray(bins.reshape(table.n_rows, -1)[:, : table.n_features])


def upload_bins(gpu: Gpu, table: Table) -> Buffer:
    """Copy the bins of a dense table from the CPU to a GPU, in the GPU's padded layout."""
    if table.wide:
        return gpu.upload(table.bins)
    n_padding = bin_stride(table.n_features) - table.n_features
    return gpu.upload(np.pad(table.bins, [(0, 0), (0, n_padding)]))
