"""Learn a schema from a table, or from surveys of its partitions."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gpuforest.core.arrays import Matrix
from gpuforest.tables.column import Column
from gpuforest.tables.levels import Level
from gpuforest.tables.matrix import from_numbers, reach_of
from gpuforest.tables.messages import ColumnError, Labels, blame, warn
from gpuforest.tables.schema import Schema
from gpuforest.tables.source import Source, open_table
from gpuforest.tables.summary import Summary, require_distinct, settle, summarize
from gpuforest.tables.values import CATEGORY, EMPTY, EXACT_64, INTEGER, KIND_OF_DTYPE, NUMBER


class Survey(NamedTuple):
    """A small summary of one partition of a table."""

    n_rows: int
    labels: tuple[Level, ...] | None
    summaries: tuple[Summary, ...]


def learn(X: Any, *, one_column_ok: bool = False) -> tuple[Schema, Matrix]:
    """The schema of a training table, and its matrix. `Schema.with_merging` completes it."""
    source = open_table(X, one_column_ok)
    source.require_cells()
    if (numbers := source.numbers) is not None:
        kind = KIND_OF_DTYPE[numbers.dtype.kind]
        reach = reach_of(numbers) if kind == INTEGER else 0
        if reach <= EXACT_64:
            return Schema((Column(kind),) * source.n_columns), from_numbers(numbers, reach)
    positions = range(source.n_columns)
    columns = tuple(_settle([_summarize(source, j)], source.labels, j) for j in positions)
    schema = Schema(columns, source.labels)
    if numbers is not None and all(column.is_plain for column in columns):
        return schema, from_numbers(numbers, reach)
    return schema, schema.build(source, positions)


def learn_more(schema: Schema, X: Any, owner: str) -> tuple[Schema, Matrix]:
    """As `learn`, for a warm start. Only a column that had no value yet can change."""
    source, positions = schema.open(X, owner)
    columns = list(schema.columns)
    for j, column in enumerate(columns):
        if column.kind == EMPTY:
            columns[j] = _settle([_summarize(source, positions[j])], schema.labels, j)
    learned = Schema(tuple(columns), schema.labels)
    matrix = learned.encode(X, owner=owner)
    if source.numbers is None or source.numbers.dtype.kind != "f":
        for j, column in enumerate(columns):
            if column.kind not in (CATEGORY, EMPTY):
                summary = _summarize(source, positions[j])
                with _blaming(schema.labels, j):
                    require_distinct(column, summary)
    return learned, matrix


def survey(X: Any) -> Survey:
    """Summarize one partition, which may have no rows."""
    source = open_table(X)
    if source.n_rows and source.numbers is not None and source.numbers.dtype.kind == "f":
        return Survey(source.n_rows, None, (Summary(NUMBER),) * source.n_columns)
    summaries = tuple(_summarize(source, j).shrunk() for j in range(source.n_columns))
    return Survey(source.n_rows, source.labels, summaries)


def merge_surveys(surveys: Iterable[Survey]) -> Schema:
    """The schema of the table that the partitions make together."""
    parts = [part for part in surveys if part.n_rows]
    if not parts or not parts[0].summaries:
        raise ValueError(
            f"Found a table with 0 {'feature' if parts else 'sample'}(s) "
            "while a minimum of 1 is required."
        )
    labels = parts[0].labels
    aligned = [_aligned(part, parts[0]) for part in parts]
    by_column = enumerate(zip(*aligned, strict=True))
    return Schema(tuple(_settle(summaries, labels, j) for j, summaries in by_column), labels)


def _aligned(part: Survey, first: Survey) -> tuple[Summary, ...]:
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


def _summarize(source: Source, position: int) -> Summary:
    if source.on_gpu and (kind := source.on_gpu.plain_kind(position)):
        return Summary(kind)
    values = source.read(position)
    with _blaming(source.labels, position):
        return summarize(values)


def _settle(summaries: Sequence[Summary], labels: Labels, position: int) -> Column:
    with _blaming(labels, position):
        return settle(summaries, functools.partial(warn, labels, position))


@contextlib.contextmanager
def _blaming(labels: Labels, position: int) -> Iterator[None]:
    try:
        yield
    except ColumnError as error:
        raise blame(labels, position, error) from None
