"""The back-end protocol on one GPU."""

from collections.abc import Generator

import numpy as np

from gpuforest.backends.binning.quantize import quantize
from gpuforest.backends.boosting.job import Booster, BoostingJob
from gpuforest.backends.cuda.boost.booster import CudaBooster, kernels_of
from gpuforest.backends.cuda.data.matrix import brought_to
from gpuforest.backends.cuda.data.quantize import CudaBinner
from gpuforest.backends.cuda.data.tree_groups import TreeGroup
from gpuforest.backends.cuda.finder.partition_rows import CudaRows
from gpuforest.backends.cuda.grow.compiling import compile_for_growth, compile_kernels
from gpuforest.backends.cuda.grow.finishing import finished_trees
from gpuforest.backends.cuda.grow.trees import CudaGrower
from gpuforest.backends.cuda.predict.predictor import load
from gpuforest.backends.cuda.runtime.gpu import Gpu
from gpuforest.backends.protocol import (
    Finish,
    Grouping,
    PartitionRows,
    Predictor,
    Rules,
    Table,
    Targets,
    is_wide,
)
from gpuforest.core.arrays import Flags, Matrix, Seeds
from gpuforest.model.tree import Forest, Tree


class CudaBackend:
    """The `Backend` of backends/protocol.py on one GPU, with `n_threads` for the host's work."""

    def __init__(self, index: int, n_threads: int) -> None:
        self.gpu, self.n_threads = Gpu(index), n_threads
        self.name = f"cuda:{index}"
        self._grown: list[TreeGroup] = []

    def quantize(
        self,
        matrix: Matrix,
        max_bins: int | None,
        rules: Rules | None = None,
        has_weight: Flags | None = None,
        categorical: tuple[int, ...] = (),
    ) -> Table:
        """Return the matrix as a table on this GPU, with at most `max_bins` bins for each feature.

        Only the rows in `has_weight` shape the bins, or all if it is None. The rare categories of
        the `categorical` features, or of those of the `rules`, are pooled.
        """
        categorical = categorical or (rules.categorical_indices if rules else ())
        matrix = brought_to(self.gpu, matrix)
        # CuPy's current stream belongs to a thread, so only work on the host may be shared out.
        is_host_work = isinstance(matrix, np.ndarray) and not is_wide(max_bins)
        n_threads = self.n_threads if is_host_work else 1
        table = quantize(CudaBinner(self.gpu, matrix), max_bins, n_threads, has_weight, categorical)
        self.gpu.wait()  # The table may be searched from another thread, on another stream.
        return table

    def partition_rows(self, table: Table, grouping: Grouping) -> PartitionRows:
        """Return the rows that `grouping` chooses, grouped by node for the split finder."""
        return CudaRows(self.gpu, table, grouping)

    def grow(
        self,
        table: Table,
        targets: Targets,
        rules: Rules,
        seeds: Seeds,
        keep: bool = False,
    ) -> Generator[Tree, None, None]:
        """Yield one tree for each seed, in order.

        With `keep`, the trees' device copies stay where memory allows, for `load` to reuse.
        """
        return self._grower(table, targets, rules).trees(seeds, self._grown if keep else None)

    def grow_and_finish(
        self, table: Table, targets: Targets, rules: Rules, seeds: Seeds, finish: Finish
    ) -> Generator[Tree, None, None]:
        """Grow one tree for each seed, and yield what `finish` makes of it, in order.

        `finish` runs on the host's threads, and gets the tree, its seed and each drawn row's leaf.
        """
        return finished_trees(self._grower(table, targets, rules), seeds, finish, self.n_threads)

    def _grower(self, table: Table, targets: Targets, rules: Rules) -> CudaGrower:
        """Return a `CudaGrower` for this fit. With several threads, compile its kernels first."""
        grower, is_double = CudaGrower(self.gpu, table, targets, rules), table.values.is_double
        compile_for_growth(self.gpu.index, grower.plan, grower.search, is_double, self.n_threads)
        return grower

    def boost(self, table: Table, job: BoostingJob) -> Booster:
        """Return the job's rows and scores on this GPU, ready to grow rounds."""
        names = kernels_of(job, table)
        compile_kernels(self.gpu.index, [(name, {}) for name in names], self.n_threads)
        return CudaBooster(self.gpu, table, job)

    def load(self, forest: Forest) -> Predictor:
        """Return the forest's predictor, reusing the trees that `grow` has left on the device."""
        grown, self._grown = self._grown, []
        return load(self.gpu, forest, grown)
