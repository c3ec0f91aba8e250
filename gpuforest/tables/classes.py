"""Class labels: kept as the user gave them, and compared by value."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from gpuforest.core import constants
from gpuforest.tables import values
from gpuforest.tables.categories import (
    Category,
    category_of,
    families,
    in_order,
    in_words,
    numpy_time,
)
from gpuforest.tables.native import HostVector, to_host
from gpuforest.tables.values import Cells, HostArray, kind_of
from gpuforest.tables.vectors import open_vector, read_whole


def as_labels(y: object, n_rows: int) -> tuple[HostArray, NDArray[np.float64]]:
    """Check a vector of class labels. Return its sorted classes, and each row's index in them.

    The indices are floats, as all targets are. The classes keep the type of `y` where they can.
    """
    vector = open_vector(y, "y")
    cells = read_whole(vector, "y", n_rows, are_labels=True)
    if not n_rows:
        return np.empty(0), np.empty(0)
    if cells.kind == values.CATEGORY:
        cells = cells.compact()
        _check_class_count(len(cells.categories))
        found = _as_given(cells.categories)
        _check_discrete(found)
        classes, ranks = _sorted(found)
        codes = ranks.astype(np.float64).take(cells.data)
    else:
        _check_discrete(cells.data)
        classes, codes = _rank(cells.data)
        _check_class_count(len(classes))
        if cells.kind in values.TEMPORAL:
            classes = _time_classes(vector, cells._replace(data=classes), codes)
    if isinstance(vector, np.ndarray) and vector.dtype.kind in "USMm":
        classes = classes.astype(vector.dtype)
    elif isinstance(y, list | tuple) and isinstance(classes[0], str | bytes):
        fixed = np.array(classes.tolist())  # This drops NUL characters from the end.
        classes = fixed if fixed.tolist() == classes.tolist() else classes
    return classes, codes


def as_classes(given: object) -> HostArray:
    """Return a new array of class labels that the user gave, in the order given."""
    labels = to_host(given)
    if isinstance(labels, list | tuple) and not all(isinstance(label, str) for label in labels):
        return _as_given(labels)
    return np.array(labels)


def join_classes(parts: Sequence[HostArray]) -> tuple[HostArray, NDArray[np.intp]]:
    """Merge the classes that each partition of a table has.

    Returns the sorted classes of the whole table, and the index among them of each partition's
    classes, end to end.
    """
    part_families = [families(_categories(part)) for part in parts]
    if (every := set.union(*part_families)) not in part_families:
        raise ValueError(f"y holds {in_words(every)} in different partitions. Give it one type.")
    if len({part.dtype.kind for part in parts}) == 1:
        classes, ranks = _sorted(np.concatenate(parts))
    else:
        classes, ranks = _sorted(_as_given([label for part in parts for label in part]))
    _check_class_count(len(classes))
    return classes, ranks


def positions_in(classes: Iterable[object], labels: Iterable[object]) -> NDArray[np.intp]:
    """Return for each label the index of the first equal entry of `classes`, or -1."""
    known = {category: code for code, category in reversed(list(enumerate(_categories(classes))))}
    return np.array([known.get(category, -1) for category in _categories(labels)], np.intp)


def are_equal(y: object, predicted: HostArray, classes: HostArray) -> NDArray[np.bool_]:
    """Return for each row whether its label in `y` equals the predicted one.

    Raises ValueError if `y` cannot match the model's `classes`, as strings cannot match numbers.
    """
    given, codes = as_labels(open_vector(y, "y", column_ok=True), len(predicted))
    ours, theirs = families(_categories(classes)), families(_categories(given))
    if ours.isdisjoint(theirs):
        raise ValueError(
            f"y holds {in_words(theirs)}, but the model's classes are {in_words(ours)}. "
            "Convert y, or assign its labels to classes_."
        )
    if predicted.dtype == object:
        rows, distinct = values.factorize(predicted.tolist())
        return positions_in(given, distinct)[rows] == codes
    unique = np.unique(predicted)
    return positions_in(given, unique)[np.searchsorted(unique, predicted)] == codes


def _categories(labels: Iterable[object]) -> list[Category]:
    """Return the labels as plain values that compare alike whichever library they came from."""
    return [category_of(label) for label in labels]


def _sorted(labels: HostArray) -> tuple[HostArray, NDArray[np.intp]]:
    """Return the sorted distinct labels, of any type, and each label's index among them."""
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    categories = _categories(labels)
    index_of = {category: index for index, category in enumerate(categories)}
    classes = labels[[index_of[category] for category in in_order(list(index_of))]]
    return classes, positions_in(classes, labels)


def _as_given(labels: Sequence[Any]) -> HostArray:
    """Return labels as an array: of a NumPy type if one holds them unchanged, else of objects."""
    types = set(map(type, labels))
    if all(issubclass(cls, str | bytes) for cls in types):
        labels = _categories(labels)
    elif all(kind_of(cls) in values.NUMERIC and cls is not Decimal for cls in types):
        numbers = values.read_objects(labels).data
        if numbers.tolist() == list(labels):
            return numbers
    elif set(map(values.pandas_name, types)) in ({"Timestamp"}, {"Timedelta"}):
        if not any(getattr(label, "tzinfo", None) for label in labels):
            return np.array([label.asm8 for label in labels])
    elif types in ({np.datetime64}, {np.timedelta64}):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))


def _time_classes(vector: HostVector, distinct: Cells, codes: NDArray[np.float64]) -> HostArray:
    """Return the classes of a vector of dates or times, in a type that suits that vector.

    `distinct` holds the sorted distinct times, and `codes` each row's index among them. The result
    has a NumPy time type if the vector's own type matches one. Otherwise it is made from the
    vector's own objects.
    """
    if isinstance(vector, np.ndarray):
        is_numpy = vector.dtype != object
    else:
        is_numpy = distinct.zone is None and vector.dtype in (nw.Date, nw.Datetime, nw.Duration)
    if not is_numpy:
        rows = np.empty(len(distinct.data), np.intp)
        rows[codes.astype(np.intp)] = np.arange(len(codes))
        some = vector[rows]
        examples = list(some) if isinstance(some, np.ndarray) else some.to_list()
        if kind_of(examples[0].__class__) in values.TEMPORAL:  # Arrow gives periods as integers.
            return _as_given(examples)
    unit = next(unit for unit, tick in values.NANOSECONDS.items() if tick == distinct.tick)
    return distinct.data.astype(numpy_time(distinct.kind, unit))


def _check_discrete(data: HostArray) -> None:
    """Raise ValueError if class labels are floats, and one is fractional or infinite."""
    if data.dtype.kind == "f":
        odd = (data != np.floor(data)) | np.isinf(data)
        if odd.any():
            raise ValueError(
                f"Unknown label type: continuous. y holds {data[odd.argmax()]}, but a classifier "
                "needs discrete classes. Use a regressor, or convert the labels to strings."
            )


def _check_class_count(count: int) -> None:
    if count > constants.MAX_CLASSES:
        raise ValueError(
            f"y has {count:,} classes, but the limit is {constants.MAX_CLASSES:,}. "
            "Use a regressor, or group rare classes."
        )


def _rank(data: HostArray) -> tuple[HostArray, NDArray[np.float64]]:
    """Return the sorted distinct values of whole numbers, and each row's index as a float.

    If their range is short, a lookup table replaces the sort.
    """
    low, high = int(data.min()), int(data.max())
    if high - low > 4 * constants.MAX_CLASSES or max(-low, high) >= 2**53:
        classes = np.unique(data)
        return classes, np.searchsorted(classes, data).astype(np.float64)
    offsets = data.astype(np.intp, copy=False)
    if low:
        offsets = offsets - low
    seen = np.zeros(high - low + 1, bool)
    seen[offsets] = True
    classes = (np.flatnonzero(seen) + low).astype(data.dtype.newbyteorder("="))
    return classes, (seen.cumsum() - 1.0).take(offsets)
