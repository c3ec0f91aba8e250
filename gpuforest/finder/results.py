"""What the split finder returns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuforest.core.arrays import Flags, Floats, Integers, Records
from gpuforest.finder.categories import Categories, LeftCategories, left_categories
from gpuforest.finder.docstrings import documented
from gpuforest.tables import Schema, argument_to_host

if TYPE_CHECKING:
    import pandas as pd


class _Traced:
    """A slot in which a `Split` remembers the `Splits` that it was taken from, and its index there.

    `Partition.split` needs that. The slot is in a base class so that it is no field of the
    dataclass.
    """

    __slots__ = ("_source",)


@documented
@dataclass(frozen=True, slots=True)
class Split(_Traced):
    """The best split of a node: rows with ``x <= threshold``, or in `left_categories`, go left.

    Attributes
    ----------
    feature : int
        The column's index.
    threshold : float, date or int
        The midpoint of `left_max` and `right_min` if, rounded to the column's own type, that lies
        in [left_max, right_min). Else `left_max`. For missing values against all others it is
        +inf, and `right_min` is NaN.
    left_max, right_min : float, date or int
        The nearest training values on either side of the split. They are the node's own values
        when each bin holds one value, else the max and min of the nearest occupied bins.
        Dates are NumPy dates, and categories are their codes.
    score : float
        The children's error, in y's units. Lower is better.
    n_left, n_right : int
        Row counts.
    missing_left : bool
        The side that missing values take. If the node had none, the side with more rows.
    gain : float
        The node's error less `score`.
    weight_left, weight_right : float
        The sum of each side's weights or hessians.
    value_left, value_right : float or tuple of float
        What each side predicts: its mean, its Newton step, or its class probabilities, in the
        sorted order of the labels. Under `monotonic_cst` they are clipped to obey it.
    left_categories : tuple or None
        For a categorical split, the column's own values that go left. Those that the node lacks go
        with missing values. `threshold`, `left_max` and `right_min` are then NaN.

    Examples
    --------
    $finder
    >>> split = finder.best_split(y)
    >>> split.threshold, split.value_right, split.n_right
    (5.0, 12.0, 3)
    """

    feature: int
    threshold: Any  # This and the next two are of the user's own type.
    left_max: Any
    right_min: Any
    score: float
    n_left: int
    n_right: int
    missing_left: bool
    gain: float = math.nan
    weight_left: float = math.nan
    weight_right: float = math.nan
    value_left: float | tuple[float, ...] = math.nan
    value_right: float | tuple[float, ...] = math.nan
    left_categories: LeftCategories = None

    def __setstate__(self, state: list[Any]) -> None:
        """Restore a pickled split from the list of its fields' values."""
        Split.__init__(self, *state)  # A pickle may lack the fields that have defaults.


_GAIN = [field.name for field in fields(Split)].index("gain")


def each_split(
    found: Records, probabilities: Floats, schema: Schema, categories: list[LeftCategories]
) -> list[Split | None]:
    """Return a `Split` for each record of a search's results in `found`, or None where the node has
    no split. Thresholds are decoded to their column's own type, such as dates.

    `probabilities` holds the class probabilities of each split's two sides, and is empty for
    regression. `categories` has those that each split sends left.
    """
    splits: list[Split | None] = []
    for i, (feature, *values) in enumerate(found.tolist()):
        if values[_GAIN - 1] == -np.inf:
            splits.append(None)
            continue
        if not (column := schema.columns[feature]).is_plain:
            values[:3] = map(column.decode, values[:3])
        if probabilities.size:
            values[-2:] = map(tuple, probabilities[i].tolist())
        values.append(categories[i])
        splits.append(Split(feature, *values))
    return splits


class SplitRecords(NamedTuple):
    """The arrays behind a `Splits` object. Each has one entry for each split."""

    node: Integers  # The nodes' numbers.
    found: Records  # FOUND records: what the user sees.
    searched: Records  # The nodes' PARTITION_NODE records after the search, for moving rows.
    probabilities: Floats  # The class probabilities of each side: (n, 2, n_classes).

    def at(self, indices: Integers | list[int]) -> "SplitRecords":
        """Return the records of the splits at these indices."""
        if len(indices) == 1:  # As for best-first growth. Views are quicker than copies of records.
            one = slice(indices[0], indices[0] + 1)
            return SplitRecords(
                self.node[one], self.found[one], self.searched[one], self.probabilities[one]
            )
        return SplitRecords._make([array.take(indices, axis=0) for array in self])


_COLUMNS = ("node", *(field.name for field in fields(Split)))


@documented
class Splits:
    """The best splits of some nodes of a `Partition`, as read-only arrays of one length.

    A mask, a slice or a list of positions gives `Splits`, and an integer a `Split`.

    Attributes
    ----------
    node : ndarray of shape (n,)
        The number of each node.
    feature, score, n_left, n_right, missing_left, gain, weight_left, weight_right : ndarray
        As in `Split`.
    threshold, left_max, right_min : ndarray of shape (n,)
        As in `Split`, but always in the numbers of the encoded table.
    value_left, value_right : ndarray of shape (n,), or for classes (n, n_classes)
        As in `Split`.
    left_categories : ndarray of shape (n,)
        As in `Split`: an array of objects, each a tuple or None.

    Examples
    --------
    $partition
    >>> splits = part.best_splits()
    >>> splits.node, splits.gain, len(splits[splits.gain > 200]), splits[0].threshold
    (array([0]), array([150.]), 0, 5.0)
    """

    __slots__ = "_known", "_origin", "_records", "_schema"

    def __init__(
        self, records: SplitRecords, schema: Schema, known: Categories, origin: bytes
    ) -> None:
        """Wrap the results of a search. `known` has the categories of the categorical features, and
        `origin` identifies the partition that searched."""
        self._records, self._schema, self._known, self._origin = records, schema, known, origin

    def __getattr__(self, name: str) -> np.ndarray:
        """Return one field of all the splits, as a read-only array."""
        if name not in _COLUMNS:
            raise AttributeError(f"Splits has no attribute {name!r}. It has {_COLUMNS}.")
        records = self._records
        column: np.ndarray
        if name.startswith("value_") and records.probabilities.shape[2]:
            column = records.probabilities[:, int(name == "value_right")]
        elif name == "left_categories":
            column = np.fromiter(self._left_categories(), object, len(self))
        else:
            column = records.node.view() if name == "node" else records.found[name]
        column.flags.writeable = False
        return column

    def _left_categories(self) -> list[LeftCategories]:
        """Return the user's values that each split sends left, or None if it is not categorical."""
        return left_categories(self._known, self._records.found, self._records.searched)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_COLUMNS]

    def __len__(self) -> int:
        return len(self._records.node)

    def __iter__(self) -> Iterator[Split]:
        """Yield each split as a `Split`, which remembers this object and its index here, so that
        `Partition.split` can apply it."""
        records = self._records
        found = each_split(
            records.found, records.probabilities, self._schema, self._left_categories()
        )
        for position, split in enumerate(filter(None, found)):
            object.__setattr__(split, "_source", (self, position))
            yield split

    @overload
    def __getitem__(self, key: int | np.integer) -> Split: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: slice | ArrayLike) -> Self: ...
    def __getitem__(self, key: Any) -> Split | Self:
        """Return one `Split` for an integer, or `Splits` for a mask, a slice or a list
        of indices."""
        key = argument_to_host(key)
        given = np.asarray(key)
        if given.dtype == bool and given.shape != (len(self),):
            raise ValueError(f"The mask has the shape {given.shape}, for {len(self)} splits.")
        indices = np.arange(len(self))[key]
        if indices.ndim > 1:
            raise ValueError(f"Splits take a list of positions, not the shape {indices.shape}.")
        chosen = type(self)(
            self._records.at(indices.ravel()), self._schema, self._known, self._origin
        )
        return chosen if indices.ndim else next(iter(chosen))

    def __repr__(self) -> str:
        return f"<Splits of the nodes {np.array2string(self.node, separator=', ', threshold=20)}>"

    def to_frame(self) -> "pd.DataFrame":
        """Return the splits as a data frame, with a row for each.

        Returns
        -------
        pandas.DataFrame
            The arrays as columns, and `name` if features have names. Probabilities are tuples.
            `left_categories` is there only if the finder has categorical features.

        Examples
        --------
        $partition
        >>> part.best_splits().to_frame()[["node", "threshold", "gain"]]
           node  threshold   gain
        0     0        5.0  150.0
        """
        columns = {name: getattr(self, name) for name in _COLUMNS}
        if not self._known:
            del columns["left_categories"]
        for name, column in columns.items():
            if column.ndim == 2:
                columns[name] = list(map(tuple, column.tolist()))
        return _frame(columns, self._schema)


def records_of(given: object, origins: Mapping[bytes, float]) -> SplitRecords | None:
    """Return the records behind Splits, a Split or a list of those, or None for an empty list.

    `origins` maps the identifier of a partition to the number of nodes that the calling partition
    has in common with it. A split of any other partition or node raises ValueError.
    """
    if isinstance(given, list | tuple):
        each_item = [
            records_of_item
            for item in given
            if (records_of_item := records_of(item, origins)) is not None
        ]
        return (
            SplitRecords._make(map(np.concatenate, zip(*each_item, strict=True)))
            if each_item
            else None
        )
    if not isinstance(given, Split | Splits):
        raise TypeError(f"Pass Splits, a Split or a list of those, not a {type(given).__name__}.")
    splits, position = (
        (given, None) if isinstance(given, Splits) else getattr(given, "_source", (None, None))
    )
    if splits is not None and (n_shared := origins.get(splits._origin)):
        records = splits._records if position is None else splits._records.at([position])
        if n_shared == math.inf or (records.node < n_shared).all():
            return records
    raise ValueError(
        "These splits are from another partition, or from none. Use this one's best_splits."
    )


def _frame(columns: dict[str, np.ndarray], schema: Schema) -> "pd.DataFrame":
    """Return the columns as a data frame, with "name" after "feature" if features have names."""
    import pandas as pd

    frame = pd.DataFrame(columns)
    if schema.names is not None:
        names = np.array(schema.names, object)[columns["feature"]]
        frame.insert(list(columns).index("feature") + 1, "name", names)
    return frame


@documented
@dataclass(frozen=True, eq=False)
class ThresholdScores:
    """Every candidate split of one node, by feature and threshold, as arrays of one length.

    A feature with missing values has each threshold twice, once for each side that they can take.

    Attributes
    ----------
    feature, threshold, left_max, right_min, missing_left : ndarray
        As in `Split`, but always in the numbers of the encoded table.
    count, weight : ndarray
        The rows on the left, and their total weight.
    sum : ndarray
        The sum of w·y on the left; for "newton", of the gradients. NaN for classes.
    sum_squares : ndarray
        That of w·y², for "squared_error" and "std". Otherwise NaN.
    score : ndarray
        As in `Split`; +inf for a split that is not allowed.
    schema : Schema
        The columns' names, and the categories that codes stand for.

    Examples
    --------
    $finder
    >>> finder.score_thresholds(y).sum
    array([ 0.,  2.,  4., 14., 24.])
    """

    feature: NDArray[np.int32]
    threshold: Floats
    left_max: Floats
    right_min: Floats
    missing_left: Flags
    count: Integers
    weight: Floats
    sum: Floats
    sum_squares: Floats
    score: Floats
    schema: Schema

    def __len__(self) -> int:
        return len(self.score)

    def to_frame(self) -> "pd.DataFrame":
        """Return the candidate splits as a data frame, with a row for each.

        Returns
        -------
        pandas.DataFrame
            The arrays as columns, and `name` if features have names.

        Examples
        --------
        $finder
        >>> finder.score_thresholds(y).to_frame().shape
        (5, 10)
        """
        return _frame(
            {each.name: getattr(self, each.name) for each in fields(self)[:-1]}, self.schema
        )
