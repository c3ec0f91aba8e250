"""Match the columns of new rows to those of the fit: by label where both have labels."""

import functools
import re
from collections.abc import Hashable, Mapping, Sequence

from gpuforest.tables import text
from gpuforest.tables.categories import Category, are_positions, categories_of
from gpuforest.tables.messages import ColumnLabels, blame, warn
from gpuforest.tables.source import InputTable, Record, open_records


def matched(known: ColumnLabels, table: InputTable) -> tuple[InputTable, list[int] | None]:
    """Match a table's columns to `known`, the column labels of the fit.

    Returns the table to read, and the position in it of each known label. The positions are None if
    the columns are in the order of the fit, or go by position. Labelled rows, such as dicts, may
    lack a label, which counts as missing. Other tables that lack one raise ValueError.
    """
    given = table.labels
    if given is None or known == given:
        return table, None
    positions = _positions(known or (), given)
    are_empty_rows = bool(table.records) and not given
    if known is None or (_go_by_position(known, given, positions) and not are_empty_rows):
        _require_one_order(table.records)
        return table, None
    if -1 in positions and not table.records:
        raise _mismatch(known, given, positions)
    if -1 not in positions and all(len(row) == len(given) for row in table.records):
        return table, positions
    aligned = _aligned(table.records, known)
    if -1 in positions and (unused := _unused(given, positions)):
        problem = f"is in no row, so it counts as missing. Rows have other labels: {unused[:10]}."
        warn(known, positions.index(-1), f"{problem} Rename them, or give it the value None.")
    return open_records(aligned, known), None


def _positions(known: Sequence[Category], given: Sequence[Category]) -> list[int]:
    """Return the position in `given` of each of `known`, or -1 where it is absent.

    A label with no equal in `given` is matched by its text, as 1 is by "1".
    """
    found = {label: position for position, label in enumerate(given)}
    if all(map(found.__contains__, known)):
        return [found[label] for label in known]
    # CSV, Parquet and JSON files turn every label into a string.
    by_text = {str(label): found[label] for label in found.keys() - set(known)}
    return [found[x] if x in found else by_text.pop(str(x), -1) for x in known]


def _go_by_position(
    known: Sequence[Category], given: Sequence[Category], positions: list[int]
) -> bool:
    """Return whether one table has names, and the other pandas' default of 0, 1, 2 and so on.

    Columns are then matched by position. `known` are the labels of the fit, and `positions` has the
    index of each in `given`, or -1. The result is False if any was found.
    """
    pairs = (known, given), (given, known)
    are_unlike = (are_positions(a) and text.are_strings(b) for a, b in pairs)
    return max(positions) < 0 and any(are_unlike)


def _unused(given: Sequence[Category], positions: list[int]) -> list[str]:
    """Return as sorted text the labels in `given` that no entry of `positions` points to."""
    return sorted(str(given[position]) for position in set(range(len(given))) - set(positions))


def _mismatch(
    known: Sequence[Category], given: Sequence[Category], positions: list[int]
) -> ValueError:
    """Return scikit-learn's error for column labels that differ from those of the fit.

    `known` are the labels of the fit, and `positions` has the index of each in `given`, or -1.
    """
    absent = [str(label) for label, position in zip(known, positions, strict=True) if position < 0]
    return ValueError(
        "The feature names should match those that were passed during fit.\n"
        + _listing("unseen at fit time", _unused(given, positions))
        + _listing("seen at fit time, yet now missing", absent)
    )


def _listing(title: str, names: list[str]) -> str:
    """Return a titled list of up to ten feature names for an error, or "" if there are none."""
    shown = names if len(names) <= 10 else [*names[:10], f"and {len(names) - 10} more"]
    return f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""


def _aligned(
    records: Sequence[Record], known: Sequence[Category]
) -> list[Mapping[Category, object]]:
    """Return each labelled row as a dict under `known`, the column labels of the fit.

    A row is matched by its own keys alone, and labels that it lacks are left out. Raises ValueError
    if a row has only unknown labels, or misspells a known one.
    """

    @functools.cache
    def pairs_of(keys: tuple[Hashable, ...]) -> list[tuple[Category, Hashable]]:
        """Return (label of the fit, key) for each feature that a row with these keys has."""
        given = categories_of(keys)
        positions = _positions(known, given)
        if _is_mislabelled(known, given, positions):
            raise _mismatch(known, given, positions)
        return [(label, keys[j]) for label, j in zip(known, positions, strict=True) if j >= 0]

    return [{label: row[key] for label, key in pairs_of(tuple(row))} for row in records]


def _is_mislabelled(
    known: Sequence[Category], given: Sequence[Category], positions: list[int]
) -> bool:
    """Return whether a row has only labels that the fit lacked, or misspells one that it had.

    `known` are the labels of the fit, `given` those of the row, and `positions` has the index of
    each known label in `given`, or -1.
    """
    unused = set(map(_spelling, _unused(given, positions)))
    if not unused or max(positions) < 0:
        return bool(unused)
    absent = (label for label, position in zip(known, positions, strict=True) if position < 0)
    return any(_spelling(label) in unused for label in absent)


def _spelling(label: Category) -> str:
    """Return a label's text without what people vary: case, spaces and underscores."""
    return re.sub(r"[\s_]", "", str(label)).casefold()


def _require_one_order(records: Sequence[Record]) -> None:
    """Raise ValueError unless all labelled rows list the same labels in the same order.

    This is for rows that are matched by position, where the first would decide for the others.
    """
    first = list(records[0]) if records else []
    for index, row in enumerate(records):
        if list(row) != first:
            raise ValueError(
                f"Row {index} of X has the labels {list(row)[:10]}, but row 0 has {first[:10]}. "
                "The fit had no such labels, so values go by position. Give every row the same "
                "labels in the same order, or pass lists."
            )


def require_field_order(names: Sequence[str], fields: Sequence[str]) -> None:
    """Raise ColumnError if a named tuple has one of the fit's `names` at another position.

    A named tuple makes up a field such as "_1" for a label that is no identifier. Such rows are
    matched by position, which their other `fields` must not contradict.
    """
    for position, (name, given) in enumerate(zip(names, fields, strict=False)):
        if given != name and given in names:
            problem = f"is in the place of {name!r}, in named tuples that lack some labels."
            raise blame(fields, position, f"{problem} Pass the frame, or rows as dicts.")
