"""A second copy of the split finder's bins, column by column, for a learner of many trees.

Moving a node's rows reads one feature of each. Row by row, every such byte costs a cache line, and
a move of a million rows of 28 features takes three times as long as it does from a column.
"""

import numpy as np

from gpuforest.backends.cpu.data.bins_by_column import transposed
from gpuforest.backends.protocol import Table

_LEAST_VALUES = 2**20  # A table with fewer stays in the cache in either layout.
_MOST_FEATURES = 128  # With more, moves take too little of a tree's time to be worth the memory.
_LEAST_PASSES = 2  # Making the copy takes as long as about this many trees save by it.


class ColumnCopy:
    """Makes the copy of one table's bins once partitions have shown that it will pay, and keeps it.

    Threads may share it. At worst, two of them then make the same copy.
    """

    def __init__(self) -> None:
        self._n_partitioned = 0  # The rows of all partitions so far.
        self._made: tuple[np.ndarray, np.ndarray] | None = None  # Some bins, and their copy.

    def __reduce__(self) -> tuple[type["ColumnCopy"], tuple[()]]:
        """Leave the copy out of a pickle."""
        return ColumnCopy, ()

    def for_partition(self, table: Table, n_rows: int, n_threads: int) -> np.ndarray | None:
        """Return the table's bins by feature and row for a new partition of `n_rows` rows, or None
        if that is to read `table.bins`."""
        if table.wide or table.is_sparse or table.n_features > _MOST_FEATURES:
            return None
        if (made := self._made) and made[0] is table.bins:
            return made[1]
        self._n_partitioned += n_rows
        if table.bins.size < _LEAST_VALUES or self._n_partitioned <= _LEAST_PASSES * table.n_rows:
            return None
        self._made = made = table.bins, transposed(table.bins, n_threads)
        return made[1]
