"""Text that the split finder's docstrings share: see core/docstrings.py.

$X
X : table of shape (n_rows, n_features), or one column
    An array on the host or a GPU, a data frame, a dict of columns or a list of rows. It may hold
    numbers, text, categories, dates and missing values.

$y
y : array-like of shape (n_rows,)
    Each row's target, also where `rows` leaves it out: a label for "gini" and "entropy", a
    gradient for "newton", and otherwise a number, which for "poisson" is at least 0.

$rows
rows : array-like or None, default=None
    A mask, or indices. An index that is there twice counts as two rows. None is all.

$features
features : array-like or None, default=None
    A mask, indices or column names. None is all.

$criterion
criterion : str, default='squared_error'
    The error that a split minimizes: "squared_error", "std", "poisson", "gini", "entropy" or
    "newton".

$min_samples_leaf
min_samples_leaf : int, default=1
    The fewest rows on a side, whatever their weights.

$min_weight_leaf
min_weight_leaf : float, default=0.0
    The least weight on a side. Without `sample_weight`, each row weighs 1.

$sample_weight
sample_weight : array-like of shape (n_rows,) or None, default=None
    Each row's weight. A row of weight zero is left out. For "newton" it is the hessian, and such
    a row still counts.

$l2
l2 : float, default=0.0
    For "newton" only. With the sums G and H of gradients and hessians, a node's value is
    -G / (H + l2), and its error -G² / (H + l2).

$categorical_features
categorical_features : array-like, "from_dtype" or None, default=None
    The columns whose splits send any subset of their categories left: names, indices or a mask.
    "from_dtype" takes a frame's columns of text and categories. Beyond `max_bins` categories, and
    always beyond 255, the rare ones share a bin.

$max_bins
max_bins : int or None, default=255
    A column with at most this many distinct values is searched exactly. None gives every distinct
    value a bin.

$device
device : {"auto", "cpu", "cuda", "cuda:N"}, default='auto'
    Where to search. "auto" takes a GPU if X is on it, or if searches should be twice as fast there.

$finder
>>> from gpuforest import SplitFinder
>>> X, y = [[1], [2], [3], [7], [8], [9]], [0, 2, 2, 10, 10, 16]
>>> finder = SplitFinder(X)

$partition
>>> from gpuforest import SplitFinder
>>> X, y = [[1], [2], [3], [7], [8], [9]], [0, 3, 3, 10, 10, 16]
>>> part = SplitFinder(X).partition(y)
"""

from gpuforest.core.docstrings import SharedText

documented = SharedText(__doc__)
