"""Learn a schema: summarize each column, whole or by partition, and choose its encoding."""

import contextlib
import graphlib
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np

from gpuforest.core.arrays import Flags, Matrix
from gpuforest.core.sparse import SparseMatrix
from gpuforest.tables import text, values
from gpuforest.tables.categories import (
    Category,
    categories_of,
    families,
    family_of_kind,
    in_order,
    in_words,
)
from gpuforest.tables.column import Column
from gpuforest.tables.matrix import from_numbers, magnitude_bound
from gpuforest.tables.messages import ColumnError, ColumnLabels, blame, silenced, warn
from gpuforest.tables.schema import Schema
from gpuforest.tables.source import InputTable, open_table, open_training_table, require_nonempty
from gpuforest.tables.values import CATEGORY, EMPTY, EXACT_64, INTEGER, NUMBER, Cells, HostArray

_MAX_SAMPLE = 4096  # Distinct values that a partition's summary keeps of one column.


class ColumnSummary(NamedTuple):
    """What the choice of an encoding needs to know of one column, in one partition or in all.

    `low` and `high` are the min and max of integers or times. Times are in nanoseconds.
    """

    kind: str
    categories: Sequence[Category] = ()
    ordered: bool = False
    n_strings: int = 0  # Rows of text that nobody declared as categories.
    zone: str | None = None
    low: int = 0
    high: int = 0
    step: int = 1  # Divides a day, and every difference between two times.
    sample: Cells | None = None  # Integers or times, to test that an encoding keeps them apart.
    weightless: frozenset[Category] = frozenset()  # Categories that only rows of weight zero hold.


class Survey(NamedTuple):
    """A small summary of one partition of a table."""

    n_rows: int
    labels: tuple[Category, ...] | None
    summaries: tuple[ColumnSummary, ...]


def learn(
    X: object,
    categorical: Collection[int] = (),
    has_weight: Flags | None = None,
    *,
    one_column_ok: bool = False,
) -> tuple[Schema, Matrix]:
    """Learn how to encode each column of a training table. Return that schema, and X encoded.

    Text in the columns at the `categorical` positions is read as categories, whatever it looks
    like. Given the mask `has_weight`, a category that only rows outside it hold is left out of the
    schema, and is missing in the matrix. With `one_column_ok`, a vector counts as one column.
    `Schema.with_float32_collisions` completes the schema later.
    """
    table = open_training_table(X, one_column_ok)
    if table.stored is not None:
        return Schema((Column(table.kind),) * table.n_columns), table.stored
    if table.numbers is not None:
        reach = magnitude_bound(table.numbers) if table.kind == INTEGER else 0
        if reach <= EXACT_64:
            matrix = from_numbers(table.numbers, reach)
            return Schema((Column(table.kind),) * table.n_columns), matrix
    positions, declared = range(table.n_columns), set(categorical)
    columns = tuple(
        _learn_column([_summarize(table, j, has_weight)], table.labels, j, j in declared)
        for j in positions
    )
    schema = Schema(columns, table.labels)
    with silenced():  # Only rows of weight zero can hold a category that the schema lacks.
        return schema, schema.build(table, positions)


def learn_more(
    schema: Schema,
    X: object,
    owner: str,
    categorical: Collection[int] = (),
    has_weight: Flags | None = None,
) -> tuple[Schema, Matrix]:
    """Return the column encodings for a warm start on X, and X encoded by them.

    `schema` has the encodings of the earlier fit. Only a column that had no value yet gets a new
    one. Raises ColumnError if an old encoding would make distinct values of X equal. `owner` names
    the estimator in errors. Text in the `categorical` columns is read as categories, and a new
    encoding omits categories that only rows outside the mask `has_weight` hold.
    """
    table, positions = schema.open(X, owner)
    columns = list(schema.columns)
    for j, column in enumerate(columns):
        if column.kind == EMPTY:
            summary = _summarize(table, positions[j], has_weight)
            columns[j] = _learn_column([summary], schema.labels, j, j in categorical)
    learned = Schema(tuple(columns), schema.labels)
    matrix = learned.encode(X, owner=owner)
    is_exact = table.kind == NUMBER or (
        table.stored is not None and isinstance(matrix, SparseMatrix)
    )
    for j, column in enumerate([] if is_exact else columns):
        if column.kind != CATEGORY and _has_collisions(column, [_summarize(table, positions[j])]):
            raise blame(schema.labels, j, values.FLOAT64_COLLISIONS)
    return learned, matrix


def survey(X: object, has_weight: Flags | None = None) -> Survey:
    """Return the row count, column labels and column summaries of one partition of a table.

    A summary holds what the choice of an encoding needs, such as the categories or the min and max.
    It also notes the categories that only rows outside the mask `has_weight` hold. The partition
    may have no rows.
    """
    table = open_table(X)
    if table.n_rows and table.kind == NUMBER:
        return Survey(table.n_rows, None, (ColumnSummary(NUMBER),) * table.n_columns)
    summaries = tuple(_shrunk(_summarize(table, j, has_weight)) for j in range(table.n_columns))
    return Survey(table.n_rows, table.labels, summaries)


def merge_surveys(surveys: Iterable[Survey], categorical: Collection[int] = ()) -> Schema:
    """Return the encodings of a table's columns, given a summary of each of its partitions.

    Text in the columns at the `categorical` positions is read as categories, whatever it looks
    like. Raises ValueError if there are no rows, or if the partitions' columns conflict.
    """
    parts = [part for part in surveys if part.n_rows]
    require_nonempty(sum(part.n_rows for part in parts), len(parts[0].summaries) if parts else 0)
    labels = parts[0].labels
    by_column = enumerate(zip(*(_aligned(part, parts[0]) for part in parts), strict=True))
    declared = set(categorical)
    return Schema(
        tuple(_learn_column(own, labels, j, j in declared) for j, own in by_column), labels
    )


def _aligned(part: Survey, first: Survey) -> tuple[ColumnSummary, ...]:
    """Return a partition's summaries in the column order of `first`, or raise ValueError."""
    if len(part.summaries) == len(first.summaries) and part.labels == first.labels:
        return part.summaries
    odd = sorted(map(str, set(part.labels or ()) ^ set(first.labels or ())))
    if part.labels and first.labels and not odd:
        by_label = dict(zip(part.labels, part.summaries, strict=True))
        return tuple(by_label[label] for label in first.labels)
    raise ValueError(
        f"Partitions must have the same columns, but one has {len(first.summaries)} and another "
        f"{len(part.summaries)}" + (f", and only one of them has {odd[:5]}." if odd else ".")
    )


# Summaries


def _summarize(table: InputTable, position: int, has_weight: Flags | None = None) -> ColumnSummary:
    """Return what the choice of an encoding needs to know of the column at `position`.

    That is its kind, and its categories or its range. Given the mask `has_weight`, the summary also
    notes the categories that only rows outside it hold.
    """
    if table.on_gpu and (kind := table.on_gpu.plain_kind(position)):
        return ColumnSummary(kind)
    if column := table.sparse_columns.get(position):  # One zero stands for all that are not stored.
        zero = np.zeros(int(len(column.rows) < table.n_rows), column.values.dtype)
        return _summary_of(values.read_array(np.concatenate([column.values, zero])))
    cells = table.read(position)
    if cells.flaw:
        raise blame(table.labels, position, cells.flaw)
    summary = _summary_of(cells)
    if has_weight is None or summary.kind != CATEGORY:
        return summary
    weighted = cells._replace(data=cells.data[has_weight], is_text=False).compact().categories
    return summary._replace(
        weightless=frozenset(summary.categories).difference(categories_of(weighted))
    )


def _summary_of(cells: Cells) -> ColumnSummary:
    """Return a column's kind, with its categories, or the range of its integers or times.

    All those integers or times are kept as the `sample`, on which an encoding is later tested for
    keeping distinct values apart.
    """
    if cells.all_missing():
        return ColumnSummary(EMPTY)
    if cells.kind == CATEGORY:
        categories = categories_of((cells if cells.ordered else cells.compact()).categories)
        n_strings = int(np.count_nonzero(cells.data >= 0)) if cells.is_text else 0
        return ColumnSummary(CATEGORY, categories, cells.ordered, n_strings)
    if cells.kind in (NUMBER, values.BOOLEAN):
        return ColumnSummary(cells.kind)
    counts = cells.data if cells.missing is None else cells.data[~cells.missing]
    return ColumnSummary(
        cells.kind,
        zone=cells.zone,
        low=int(counts.min()) * cells.tick,
        high=int(counts.max()) * cells.tick,
        step=1 if cells.kind == INTEGER else _common_step(counts, cells.tick),
        sample=Cells(cells.kind, counts, tick=cells.tick),
    )


def _common_step(counts: HostArray, tick: int) -> int:
    """Return the most nanoseconds that divide a day and every difference between the times.

    The times are `counts` of `tick` nanoseconds.
    """
    step, rest = values.DAY // tick, counts
    while step > 1 and len(rest):
        step = math.gcd(step, *(count - int(counts[0]) for count in rest[:256].tolist()))
        rest = rest[rest - rest // step * step != int(counts[0]) % step]
    return step * tick


def _shrunk(summary: ColumnSummary) -> ColumnSummary:
    """Return a column's summary with at most _MAX_SAMPLE sampled values, to send to the client.

    It keeps the values that an encoding is likeliest to make equal: the smallest and largest, where
    floats are sparsest, and the closest pairs.
    """
    if summary.sample is None:
        return summary
    kept = _distinct(summary.sample.data)
    if len(kept) > _MAX_SAMPLE:
        quarter = _MAX_SAMPLE // 4
        gaps = np.diff(kept if kept.dtype == object else kept.astype(np.uint64))
        pairs = np.argpartition(gaps, quarter)[:quarter]
        extremes = [kept[:quarter], kept[-quarter:]]
        kept = _distinct(np.concatenate([*extremes, kept[pairs], kept[pairs + 1]]))
    return summary._replace(sample=summary.sample._replace(data=kept))


def _distinct(data: HostArray) -> HostArray:
    ranked = np.sort(data)  # Several times faster on many distinct integers than np.unique.
    return ranked[np.concatenate([[True], ranked[1:] != ranked[:-1]])]


# Encodings


def _learn_column(
    summaries: Sequence[ColumnSummary], labels: ColumnLabels, position: int, is_declared: bool
) -> Column:
    """Return the encoding of a column, given its summary in each partition.

    Text that is all numbers or all dates is encoded as those, and other doubtful text draws a
    warning. That is judged here, on the whole column, since one partition may hold its only odd
    value. Text stays categories if `is_declared`, or if a partition has a categorical type.
    `labels` and `position` name the column in messages.
    """
    parts = [part for part in summaries if part.kind != EMPTY]
    others = [part for part in parts if not part.n_strings]
    is_declared |= any(part.kind == CATEGORY for part in others)
    texts = [] if is_declared else cast("Sequence[str]", _all_categories(parts))
    if texts and (cells := text.interpret(texts)):
        with contextlib.suppress(ColumnError):  # Values that would collide stay text.
            return _column_of([*others, _summary_of(cells)])
    try:
        column = _column_of(parts)
    except ColumnError as error:
        raise blame(labels, position, error) from None
    if texts and (problem := text.doubt(texts, sum(part.n_strings for part in parts))):
        warn(labels, position, problem)
    return column


def _all_categories(parts: Sequence[ColumnSummary]) -> Sequence[Category]:
    """Return the distinct categories of all the summaries, in order of first appearance."""
    if len(parts) == 1 and parts[0].n_strings:
        return parts[0].categories  # Distinct already, and there may be millions.
    return list(dict.fromkeys(itertools.chain.from_iterable(part.categories for part in parts)))


def _weighted_categories(parts: Sequence[ColumnSummary]) -> Sequence[Category]:
    """Return the categories that a row of positive weight holds in some partition."""
    if not any(part.weightless for part in parts):
        return _all_categories(parts)
    return list({x: None for part in parts for x in part.categories if x not in part.weightless})


def _column_of(parts: Sequence[ColumnSummary]) -> Column:
    """Return the encoding that suits all these summaries of one column, none of them empty.

    Raises ColumnError if their types conflict, or if float64 cannot keep their values apart.
    """
    kinds = {part.kind for part in parts}
    if len(parts) > 1:
        part_families = [
            families(part.categories) or {family_of_kind(part.kind, part.zone)} for part in parts
        ]
        every = set.union(*part_families)
        if every not in part_families or (CATEGORY in kinds and len(kinds) > 1):
            raise ColumnError(
                f"holds {in_words(every if len(every) > 1 else kinds)} in different partitions. "
                "Give it one type when reading the files."
            )
    if kinds == {CATEGORY}:
        is_ordered = all(part.ordered for part in parts)
        categories = _declared_order(parts) if is_ordered else in_order(_weighted_categories(parts))
        return (
            Column(CATEGORY, tuple(categories), is_ordered, by_value=True)
            if categories
            else Column(EMPTY)
        )
    if NUMBER in kinds:
        if _has_collisions(Column(NUMBER), parts):
            raise ColumnError(values.FLOAT64_COLLISIONS)
        return Column(NUMBER)
    if kinds <= {values.BOOLEAN}:
        return Column(values.BOOLEAN if kinds else EMPTY)
    return _shifted_column([part for part in parts if part.kind != values.BOOLEAN])


def _declared_order(parts: Sequence[ColumnSummary]) -> Iterable[Category]:
    """Return one order of the categories that agrees with that of every partition.

    Raises ColumnError if the partitions' orders contradict each other.
    """
    orders = dict.fromkeys(tuple(dict.fromkeys(part.categories)) for part in parts)
    if len(orders) == 1:
        return next(iter(orders))
    sorter = graphlib.TopologicalSorter[Category](dict.fromkeys(_all_categories(parts), ()))
    for order in orders:
        for earlier, later in itertools.pairwise(order):
            sorter.add(later, earlier)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError:
        raise ColumnError(
            "has its categories in different orders in different partitions. Declare one order."
        ) from None


def _shifted_column(parts: Sequence[ColumnSummary]) -> Column:
    """Return the encoding (value - origin) / step for a column of integers or times.

    `parts` summarize the column in each partition. The origin and step are chosen so that distinct
    values stay distinct as floats. Raises ColumnError if there is no such origin.
    """
    kind = parts[0].kind
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    step = math.gcd(*(part.step for part in parts), *(part.low - low for part in parts))
    zones = {part.zone for part in parts}
    column = Column(kind, step=step, zone=zones.pop() if len(zones) == 1 else "UTC")
    if kind == INTEGER and max(-low, high) <= EXACT_64:
        return column
    # Take the first origin that makes every value exact in float32, or else in float64. Failing
    # that, take the first under which no two values collide. The min or the max suits values that
    # lie far from one outlier.
    middle = low + (high - low) // step // 2 * step
    origins = [0, low, middle, high] if kind == INTEGER else [low, middle, high]
    limits = values.EXACT_32 * step, EXACT_64 * step
    exact = (x for limit in limits for x in origins if max(high - x, x - low) <= limit)
    distinct = (x for x in origins if not _has_close_pair(column._replace(origin=x), parts, 0))
    origin = next(itertools.chain(exact, distinct), None)
    if origin is None:
        raise ColumnError(values.FLOAT64_COLLISIONS)
    column = column._replace(origin=origin)
    if kind != INTEGER or not origin:
        return column
    return column._replace(needs_integers=_has_close_pair(column, parts, math.ulp(max(-low, high))))


def _has_collisions(column: Column, parts: Sequence[ColumnSummary]) -> bool:
    """Return whether the encoding `column` gives two distinct integers or times one float64.

    The values tested are those sampled in `parts`, the column's summary in each partition.
    """
    origin, limit = column.origin, EXACT_64 * column.step
    whole = [part for part in parts if part.sample]
    far = [part for part in whole if max(origin - part.low, part.high - origin) >= limit]
    return bool(far) and _has_close_pair(column, far, 0)


def _has_close_pair(column: Column, parts: Sequence[ColumnSummary], gap: float) -> bool:
    """Return whether `column` encodes two distinct values at most `gap` apart.

    The values tested are the integers or times sampled in `parts`, the column's summary in each
    partition.
    """
    sample = [part.sample for part in parts if part.sample]
    if len({(each.data.dtype, each.tick) for each in sample}) > 1:
        sample = [Cells(each.kind, each.data.astype(object) * each.tick) for each in sample]
    arrays = [each.data for each in sample]
    counts = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
    subsets = counts[:_MAX_SAMPLE], counts  # The first rows often suffice to find a pair.
    encoded = (column.shift(sample[0]._replace(data=_distinct(some))) for some in subsets)
    return any((np.diff(each) <= gap).any() for each in encoded)
