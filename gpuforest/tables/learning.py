"""Learn a schema from a table, or from surveys of its partitions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gpuforest.backends.protocol import Matrix
from gpuforest.tables.column import Column
from gpuforest.tables.matrix import from_numbers, is_small
from gpuforest.tables.schema import Schema
from gpuforest.tables.source import Source, blame, open_table
from gpuforest.tables.summary import Summary, settle, summarize
from gpuforest.tables.values import BOOLEAN, INTEGER, NUMBER, ColumnError

_KIND_OF_DTYPE = {"f": NUMBER, "b": BOOLEAN, "i": INTEGER, "u": INTEGER}


class Survey(NamedTuple):
    """A small summary of one partition of a table."""

    n_rows: int
    names: tuple[str, ...] | None
    summaries: tuple[Summary, ...]


def learn(X: Any, *, one_column_ok: bool = False) -> tuple[Schema, Matrix]:
    """The schema of a training table, and its matrix."""
    source = open_table(X, one_column_ok)
    source.require_cells()
    numbers = source.numbers
    if numbers is not None and (numbers.dtype.kind == "f" or is_small(numbers)):
        column = Column(_KIND_OF_DTYPE[numbers.dtype.kind])
        return Schema((column,) * source.n_columns), from_numbers(numbers, small=True)
    positions = range(source.n_columns)
    columns = tuple(_settle([_summarize(source, j)], source.names, j) for j in positions)
    schema = Schema(columns, source.names)
    if numbers is not None and not any(column.origin for column in columns):
        return schema, from_numbers(numbers, small=False)
    return schema, schema.build(source, positions)


def survey(X: Any) -> Survey:
    """Summarize one partition, which may have no rows."""
    source = open_table(X)
    if source.n_rows and source.numbers is not None and source.numbers.dtype.kind == "f":
        return Survey(source.n_rows, None, (Summary(NUMBER),) * source.n_columns)
    summaries = tuple(_summarize(source, j).shrunk() for j in range(source.n_columns))
    return Survey(source.n_rows, source.names, summaries)


def merge_surveys(surveys: Iterable[Survey]) -> Schema:
    """The schema of the table that the partitions make together."""
    parts = [part for part in surveys if part.n_rows]
    if not parts or not parts[0].summaries:
        raise ValueError(
            f"Found a table with 0 {'feature' if parts else 'sample'}(s) "
            "while a minimum of 1 is required."
        )
    names = parts[0].names
    aligned = [_aligned(part, parts[0]) for part in parts]
    by_column = enumerate(zip(*aligned, strict=True))
    return Schema(tuple(_settle(summaries, names, j) for j, summaries in by_column), names)


def _aligned(part: Survey, first: Survey) -> tuple[Summary, ...]:
    if len(part.summaries) == len(first.summaries) and part.names == first.names:
        return part.summaries
    odd = sorted(set(part.names or ()) ^ set(first.names or ()))
    if part.names and first.names and not odd:
        by_name = dict(zip(part.names, part.summaries, strict=True))
        return tuple(by_name[name] for name in first.names)
    raise ValueError(
        f"Partitions must have the same columns, but one has {len(first.summaries)} and another "
        f"{len(part.summaries)}" + (f", and only one of them has {odd[:5]}." if odd else ".")
    )


def _summarize(source: Source, position: int) -> Summary:
    values = source.read(position)
    try:
        return summarize(values)
    except ColumnError as error:
        raise blame(source.names, position, error) from None


def _settle(summaries: Any, names: tuple[str, ...] | None, position: int) -> Column:
    try:
        return settle(summaries)
    except ColumnError as error:
        raise blame(names, position, error) from None
