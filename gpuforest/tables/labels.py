"""The labels of a table's columns, and how those of two tables are matched."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from gpuforest.tables.levels import Level, levels_of, storable
from gpuforest.tables.messages import Labels


def distinct_labels(given: Sequence[Any]) -> tuple[Level, ...]:
    is_plain = set(map(type, given)) <= {str, int}
    labels = tuple(given if is_plain else storable(levels_of(given)))
    if len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise ValueError(f"X has duplicate column names: {repeated[:5]}. Rename or drop them.")
    return labels


def are_strings(labels: Sequence[Level]) -> bool:
    return set(map(type, labels)) <= {str}


def _are_positions(labels: Sequence[Level]) -> bool:
    """Whether these are what pandas gives to the columns of an array."""
    return tuple(labels) == tuple(range(len(labels)))


def match_labels(known: Labels, given: Labels) -> list[int] | None:
    """The position in `given` of each of `known`; None if the columns go by position."""
    if known is None or given is None or known == given:
        return None
    found = {label: position for position, label in enumerate(given)}
    if all(map(found.__contains__, known)):
        return [found[label] for label in known]
    # CSV, Parquet and JSON files turn every label into a string.
    strays = found.keys() - set(known)
    by_text = {str(label): found[label] for label in strays}
    positions = [found[x] if x in found else by_text.pop(str(x), -1) for x in known]
    if -1 not in positions:
        return positions
    pairs = (known, given), (given, known)
    if max(positions) < 0 and any(_are_positions(a) and are_strings(b) for a, b in pairs):
        return None
    absent = [str(label) for label, position in zip(known, positions, strict=True) if position < 0]
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        + _listing("unseen at fit time", sorted(by_text))
        + _listing("seen at fit time, yet now missing", absent)
    )


def _listing(title: str, names: list[str]) -> str:
    shown = names if len(names) <= 10 else [*names[:10], f"and {len(names) - 10} more"]
    return f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""
