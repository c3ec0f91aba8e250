"""Checking the split finder's arguments."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuforest import tables
from gpuforest.backends.cuda import driver
from gpuforest.backends.protocol import Grouping, SplitQuery
from gpuforest.core.arrays import Array, Features, Flags, Floats, Integers, Matrix, Signs
from gpuforest.core.constants import LEAST_WEIGHT, MAX_MAGNITUDE, MAX_NODES, MAX_ROWS
from gpuforest.core.criteria import CRITERIA, Criterion, Statistic, every_criterion
from gpuforest.finder import labels
from gpuforest.finder.categories import Categories
from gpuforest.tables.categorical_features import categorical_indices, named_features
from gpuforest.tables.monotonic_cst import MonotonicCst, declared, signs_of
from gpuforest.tables.native import is_a

NO_CLASSES = np.empty(0)


def as_integer(name: str, value: object, least: int, or_else: str = "") -> int:
    """Check that the argument `name` is an integer of at least `least`, and return it.

    The result is capped at MAX_ROWS. `or_else` names other valid values in the error message.
    """
    value = tables.argument_to_host(value)
    is_integer = type(value) is int or (isinstance(value, Integral) and type(value) is not bool)
    if not is_integer or (number := int(value)) < least:  # type: ignore[call-overload]
        raise ValueError(f"{name} must be an integer of at least {least}{or_else}, not {value!r}.")
    return min(number, MAX_ROWS)


def as_amount(name: str, value: Any) -> float:
    """Check that the argument `name` is a number from 0 to MAX_MAGNITUDE, and return it."""
    value = tables.argument_to_host(value)
    # Compare as float64, since MAX_MAGNITUDE overflows float32.
    number = float(value) if isinstance(value, np.floating) else value
    is_number = type(number) is float or isinstance(number, Real)
    if not is_number or not 0 <= number <= MAX_MAGNITUDE:
        raise ValueError(f"{name} must be a number from 0 to {MAX_MAGNITUDE:g}, not {value!r}.")
    return float(value)


def as_n_jobs(n_jobs: object) -> int | None:
    """Return `n_jobs` as an int or None. Raise ValueError if it is 0 or no integer."""
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
    return int(n_jobs)


def as_criterion(name: object) -> Criterion:
    """Return the criterion of this name, or raise ValueError if the finder lacks it."""
    if not isinstance(name, str) or name not in CRITERIA or CRITERIA[name].needs_medians:
        choices = ", ".join(f'"{each.name}"' for each in every_criterion())
        raise ValueError(f"criterion must be one of {choices}, not {name!r}.")
    return CRITERIA[name]


def as_query(
    features: Features, min_samples_leaf: int, min_weight_leaf: float, allowed: Flags | None = None
) -> SplitQuery:
    """Check the limits on the sides of a split, and return them with the features as a query.

    `allowed` is a mask of the features that each node may use, or None if all may use all.
    """
    min_rows = as_integer("min_samples_leaf", min_samples_leaf, 1)
    return SplitQuery(features, allowed, min_rows, as_amount("min_weight_leaf", min_weight_leaf))


def as_features(features: ArrayLike | None, schema: tables.Schema) -> Features:
    """Return the sorted, distinct indices of the features that a mask, indices or names choose."""
    n = schema.n_features
    if features is None:
        return np.arange(n, dtype=np.int32)
    features = tables.argument_to_host(features)
    given = np.atleast_1d(features)
    if given.dtype == bool and given.shape != (n,):
        raise ValueError(f"features is a mask of shape {given.shape}, but X has {n} columns.")
    if given.dtype == bool:
        return given.nonzero()[0].astype(np.int32)
    listed = features if isinstance(features, list | tuple) else given.tolist()
    index_of = {name: index for index, name in enumerate(schema.names or ())}
    indices = [index_of.get(item, item) if isinstance(item, str) else item for item in listed]
    for index in indices:
        if not isinstance(index, int | np.integer) or isinstance(index, bool) or not 0 <= index < n:
            raise ValueError(
                f"features holds {index!r}. Give column names, indices from 0 to {n - 1}, "
                f"or a mask of {n} entries."
            )
    return np.array(sorted(set(indices)), np.int32)


class EncodedTable(NamedTuple):
    """The user's table as numbers, and the indices of its categorical features."""

    schema: tables.Schema
    matrix: Matrix
    categorical: tuple[int, ...]


def as_encoded(X: Any, categorical_features: Any) -> EncodedTable:
    """Check `categorical_features`, and return the table or single column X as numbers."""
    if (given := tables.argument_to_host(categorical_features)) is None:
        return EncodedTable(*tables.learn(X, one_column_ok=True), ())
    if given != "from_dtype" if isinstance(given, str) else np.asarray(given, object).ndim != 1:
        raise ValueError(
            f'categorical_features must be a list of columns, a mask, "from_dtype" or None, not '
            f"{given!r}."
        )
    table = tables.open_training_table(X, one_column_ok=True)
    named = named_features(given, table.labels, table.n_columns)
    schema, matrix = tables.learn(table, named, one_column_ok=True)
    return EncodedTable(schema, matrix, categorical_indices(given, schema))


def orders_categories(criterion: Criterion, n_classes: int) -> bool:
    """Return whether the order of the categories' means is sure to hold their best split."""
    return n_classes <= 2 and criterion.statistic is not Statistic.SQUARES


def searched_categorical(known: Categories, query: SplitQuery) -> list[int]:
    """Return those of the categorical features in `known` that a query lets some node use."""
    used = query.features if query.allowed is None else query.features[query.allowed.any(axis=0)]
    return sorted(known.keys() & used.tolist())


def require_searchable(
    known: Categories, query: SplitQuery, criterion: Criterion, n_classes: int
) -> None:
    """Raise a ValueError if the query has a categorical feature whose best split is out of reach
    under this criterion, or with so many classes."""
    if known and not orders_categories(criterion, n_classes):
        for feature in searched_categorical(known, query):
            obstacle = f"y has {n_classes} classes" if n_classes else 'the criterion is "std"'
            raise known[feature].error(
                f"is categorical, but {obstacle}. Such splits need two classes, or "
                '"squared_error", "poisson" or "newton". Leave it out with `features`, or out of '
                "categorical_features."
            )


def as_signs(
    monotonic_cst: MonotonicCst, schema: tables.Schema, n_classes: int, known: Categories
) -> Signs | None:
    """Check `monotonic_cst`, and return each feature's sign, or None if none is constrained."""
    signs = signs_of(declared(tables.argument_to_host(monotonic_cst)), schema, n_classes)
    for feature, own in known.items():
        if signs is not None and signs[feature]:
            raise own.error("is categorical, so monotonic_cst cannot constrain it. Give it 0.")
    return signs


def as_node_values(given: Any, leaves: Integers, n_nodes: int, n_classes: int) -> Floats:
    """Check what the `leaves` of a partition are to predict, and return it as an array by node, in
    which other nodes have zeros. For classes, a node has a row of probabilities.

    `given` is an array with an item for each node, or a dict, Series or frame by node number.
    """
    shape = (n_nodes, n_classes) if n_classes else (n_nodes,)
    given, values = tables.argument_to_host(given), np.zeros(shape)
    if is_a(given, "pandas", "Series") or is_a(given, "pandas", "DataFrame"):
        if not given.index.is_unique:
            raise ValueError("The index of values repeats a label. It must hold node numbers.")
        given = dict(zip(given.index, given.to_numpy(), strict=True))
    if isinstance(given, Mapping):
        if lacking := [leaf for leaf in leaves.tolist() if leaf not in given]:
            raise ValueError(f"values has nothing for the leaf {lacking[0]}. Give each leaf one.")
        of_leaves = {leaf: given[leaf] for leaf in leaves.tolist()}
        given = [of_leaves.get(node, values[0]) for node in range(n_nodes)]
    try:
        numbers = np.asarray(given)
        is_fit = numbers.shape == shape and numbers.dtype.kind in "biufO"
        values[leaves] = numbers[leaves] if is_fit else 0
    except (TypeError, ValueError, OverflowError):
        is_fit = False
    if not is_fit:
        each = f"{n_classes} probabilities" if n_classes else "a number"
        raise ValueError(
            f"values must have {each} for each of the partition's {n_nodes} nodes, by node number: "
            f"the shape {shape}. Only those of the leaves are read."
        )
    _check_node_values(values, leaves)
    return values


def _check_node_values(values: Floats, leaves: Integers) -> None:
    """Raise a ValueError unless each leaf has a value that a tree can hold, or for classes, a row
    of probabilities."""
    own, rule = values[leaves], f"a number between -{MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}"
    is_valid = np.abs(own) <= MAX_MAGNITUDE
    if own.ndim > 1:
        rule = "probabilities that add up to 1"
        totals = np.where((own >= 0) & (own <= 1), own, np.nan).sum(axis=1)
        is_valid = np.abs(totals - 1) <= 1e-6
    if not is_valid.all():
        leaf = leaves[is_valid.argmin()]
        raise ValueError(f"values has {values[leaf]} for the leaf {leaf}. Give each leaf {rule}.")


class RowArguments(NamedTuple):
    """A call's arguments about rows, and any constraints on their values, as the user gave them."""

    y: Any
    sample_weight: Any
    rows: Any
    nodes: Any
    criterion: str
    l2: float
    monotonic_cst: MonotonicCst = None


def as_grouping(
    given: RowArguments, n_rows: int, device: str, is_persistent: bool = False
) -> tuple[Grouping, np.ndarray]:
    """Check a call's targets, weights, rows, nodes and criterion, and return them as the `Grouping`
    that a back end takes, with the sorted class labels, if any. Set `is_persistent` if the back end
    is to keep the rows after the call, as a partition does.

    `device` is the back end's name. The values in plain arrays of numbers are not checked here but
    by the back end, so that a search of a few rows need not read the others.
    """
    y, weights, rows, nodes, name, l2, _ = given
    criterion, l2, classes = as_criterion(name), as_amount("l2", l2), NO_CLASSES
    has_hessians = criterion.statistic is Statistic.GRADIENTS
    if l2 and not has_hessians:
        raise ValueError(f'l2 is {l2}, but only the criterion "newton" takes it, not "{name}".')
    if criterion.is_for_classes:
        classes, y = labels.numbered(y, n_rows)
    elif (y := _plain(y, "biuf", n_rows, device)) is None:
        y = tables.as_targets(given.y, n_rows)
    if weights is not None and (weights := _plain(weights, "biuf", n_rows, device)) is None:
        weights = tables.as_weights(given.sample_weight, n_rows, is_part=has_hessians)
    rows = None if rows is None else _as_rows(rows, n_rows, device)
    nodes = None if nodes is None else _as_nodes(nodes, n_rows, device, len(classes))
    return Grouping(criterion, y, weights, rows, nodes, len(classes), l2, is_persistent), classes


def check_on_host(given: RowArguments, n_rows: int) -> None:
    """Raise ValueError if y or the weights hold a bad value, unless either is on a GPU."""
    if not (is_on_device(given.y) or is_on_device(given.sample_weight)):
        _check_values(given, n_rows)


def refusal(given: RowArguments, n_rows: int, n_classes: int) -> ValueError:
    """Return the error that tells the user which value a back end has refused, and why.

    A back end only reports that some value is bad, so the arguments are checked again here.
    """
    try:
        if given.rows is not None:
            rows = tables.as_rows(given.rows, n_rows)
            y, weights = (_only(rows, each, n_rows) for each in (given.y, given.sample_weight))
            given = given._replace(y=y, sample_weight=weights)
        _check_values(given, n_rows)
        if given.nodes is not None:
            _as_nodes(given.nodes, n_rows, "cpu", n_classes)
    except ValueError as error:
        return error
    return ValueError(
        f"The chosen rows all have a sample_weight under {LEAST_WEIGHT:g}, too small to add up "
        "exactly. Scale the weights up."
    )


def _only(rows: np.ndarray, vector: Any, n_rows: int) -> Any:
    """Return a copy of a numeric vector on the host with ones outside `rows`, so that a check of
    its values finds fault only with those of `rows`.

    Any other kind of vector is returned as it is.
    """
    if not isinstance(plain := _plain(vector, "biuf", n_rows, "cpu"), np.ndarray):
        return vector
    chosen = np.ones_like(plain)
    chosen[rows] = plain[rows]
    return chosen


def _check_values(given: RowArguments, n_rows: int) -> None:
    """Raise ValueError if y or the weights hold a value that the criterion does not allow."""
    statistic = as_criterion(given.criterion).statistic
    has_hessians = statistic is Statistic.GRADIENTS
    try:
        y = NO_CLASSES if statistic is Statistic.CLASSES else tables.as_targets(given.y, n_rows)
        tables.as_weights(given.sample_weight, n_rows, is_part=has_hessians)
    except ValueError as error:
        if not has_hessians:
            raise
        note = 'For "newton", y is the gradient and sample_weight the hessian.'
        raise ValueError(f"{error} {note}") from None
    if statistic is Statistic.DEVIANCE:
        tables.require_counts(y)


def is_on_device(vector: object) -> bool:
    """Return whether the vector is an array on a GPU."""
    return type(vector) is not np.ndarray and driver.is_device_array(vector)


def _on_device(vector: Any, device: str) -> Array | None:
    """Return the vector as a GPU array if the back end `device` can read it in place, else None."""
    if device == "cpu" or is_a(vector, "cudf", "Series") or not is_on_device(vector):
        return None  # A cuDF Series may have nulls.
    vector = driver.as_device_array(vector)
    is_readable = vector.dtype.kind == "f" or vector.strides == (vector.dtype.itemsize,)
    return vector if is_readable and device == f"cuda:{driver.device_index(vector)}" else None


def _on_host(vector: Any) -> np.ndarray | None:
    """Return the vector as a NumPy array if it is one, or a series of a NumPy type; else None."""
    vector = tables.to_host(vector)
    if is_a(vector, "pandas", "Series") and isinstance(vector.dtype, np.dtype):
        return vector.to_numpy()
    if is_a(vector, "polars", "Series") and _has_numpy_type(vector):
        return vector.to_numpy()
    return vector if type(vector) is np.ndarray else None


def _has_numpy_type(series: Any) -> bool:
    """Return whether NumPy can hold a Polars series of numbers. A null among floats becomes NaN."""
    is_narrow = series.dtype.is_integer() and "128" not in str(series.dtype)
    return series.dtype.is_float() or (is_narrow and not series.null_count())


def _plain(vector: Any, kinds: str, length: int | None, device: str) -> Array | None:
    """Return the vector as a 1-D array that the back end `device` can read, or else None.

    Its dtype's kind must be among `kinds`, and its length must be `length` unless that is None.
    """
    if type(vector) is not np.ndarray:
        found = _on_device(vector, device)
        if (vector := _on_host(vector) if found is None else found) is None:
            return None
    is_fit = vector.ndim == 1 and vector.dtype.kind in kinds and length in (None, len(vector))
    return vector if is_fit else None


def _as_rows(rows: object, n_rows: int, device: str) -> Array:
    """Return the argument `rows` as checked indices on the host, or as indices or a mask on a GPU.

    What is on a GPU is checked there, by the back end.
    """
    found = _plain(rows, "iu", None, device)
    if found is not None and len(found) <= MAX_ROWS:
        if not isinstance(found, np.ndarray):
            return found
        if len(found) and found[found.argmin()] >= 0 and found[found.argmax()] < n_rows:
            return found.astype(np.intp, copy=False)
    mask = _plain(rows, "b", n_rows, device)
    return tables.as_rows(rows, n_rows) if mask is None or isinstance(mask, np.ndarray) else mask


def _as_nodes(nodes: object, n_rows: int, device: str, n_classes: int) -> Array:
    """Return each row's node number: checked if on the host, as given if on the GPU `device`."""
    found = _plain(nodes, "i", n_rows, device)
    if found is not None and not isinstance(found, np.ndarray):
        return found
    found, most = tables.as_nodes(nodes, n_rows), MAX_NODES // max(1, n_classes)
    if found.max() >= most:
        raise ValueError(f"nodes holds {found.max():,}. Number them from 0, under {most:,}.")
    return found
