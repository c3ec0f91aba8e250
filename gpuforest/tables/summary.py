"""Summarize parts of a column, and settle the column's encoding from the summaries."""

import contextlib
import graphlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.tables import text
from gpuforest.tables.column import Column
from gpuforest.tables.levels import (
    Level,
    families,
    family_of_kind,
    in_order,
    in_words,
    levels_of,
    storable,
)
from gpuforest.tables.messages import ColumnError
from gpuforest.tables.values import (
    BOOLEAN,
    CATEGORY,
    DAY,
    EMPTY,
    EXACT_32,
    EXACT_64,
    INTEGER,
    NUMBER,
    TEMPORAL,
    Values,
)

MAX_WITNESSES = 4096  # Distinct values that a partition's summary keeps of one column.


class Summary(NamedTuple):
    """Part of a column. Integers and times are described in ones and nanoseconds."""

    kind: str
    levels: Sequence[Level] = ()
    ordered: bool = False
    zone: str | None = None
    low: int = 0
    high: int = 0
    step: int = 1  # Divides a day, and every difference between two times.
    witnesses: Values | None = None  # The values on which merging is tested.
    n_strings: int = 0  # Rows of text that nobody declared as categories.

    def shrunk(self) -> "Summary":
        """With few witnesses: the ends, where floats are sparsest, and the closest pairs."""
        if self.witnesses is None:
            return self
        kept = _distinct(self.witnesses.data)
        if len(kept) > MAX_WITNESSES:
            quarter = MAX_WITNESSES // 4
            gaps = np.diff(kept if kept.dtype == object else kept.astype(np.uint64))
            pairs = np.argpartition(gaps, quarter)[:quarter]
            ends = [kept[:quarter], kept[-quarter:]]
            kept = _distinct(np.concatenate([*ends, kept[pairs], kept[pairs + 1]]))
        return self._replace(witnesses=self.witnesses._replace(data=kept))


def _distinct(data: NDArray[Any]) -> NDArray[Any]:
    ranked = np.sort(data)  # Several times faster on many distinct integers than np.unique.
    return ranked[np.concatenate([[True], ranked[1:] != ranked[:-1]])]


def _merge_error() -> ColumnError:
    return ColumnError(
        "has distinct values that float64 cannot tell apart, even after subtracting an origin. "
        "Round them to a coarser unit, or replace values that stand for 'missing' with nulls."
    )


def summarize(values: Values) -> Summary:
    if values.merged:
        raise _merge_error()
    if values.all_missing():
        return Summary(EMPTY)
    if values.kind == CATEGORY:
        levels = values.levels
        if not (values.ordered or values.is_text):
            levels = [levels[code] for code in values.occurring().tolist()]
        n_strings = int(np.count_nonzero(values.data >= 0)) if values.is_text else 0
        return Summary(CATEGORY, storable(levels_of(levels)), values.ordered, n_strings=n_strings)
    if values.kind in (NUMBER, BOOLEAN):
        return Summary(values.kind)
    data, tick = values.present(), values.tick
    low, high = int(data.min()) * tick, int(data.max()) * tick
    step = _common_step(data, tick) if values.kind in TEMPORAL else 1
    witnesses = Values(values.kind, data, tick=tick)
    return Summary(values.kind, (), False, values.zone, low, high, step, witnesses)


def _common_step(counts: NDArray[Any], tick: int) -> int:
    """The longest time that divides both a day and every difference between the counts."""
    step, rest = DAY // tick, counts
    while step > 1 and len(rest):
        step = math.gcd(step, *(count - int(counts[0]) for count in rest[:256].tolist()))
        rest = rest[rest - rest // step * step != int(counts[0]) % step]
    return step * tick


def settle(summaries: Sequence[Summary], warn: Callable[[str], None]) -> Column:
    """Text is judged here, as a whole, since one partition may hold its only stray value."""
    parts = [part for part in summaries if part.kind != EMPTY]
    others = [part for part in parts if not part.n_strings]
    if len(others) == len(parts) or any(part.kind == CATEGORY for part in others):
        return _settle_parts(parts)
    texts: list[Any] = _all_levels(parts)
    if (values := text.interpret(texts)) is not None:
        with contextlib.suppress(ColumnError):  # Values that would merge stay text.
            return _settle_parts([*others, summarize(values)])
    column = _settle_parts(parts)
    if problem := text.doubt(texts, sum(part.n_strings for part in parts)):
        warn(problem)
    return column


def _settle_parts(parts: Sequence[Summary]) -> Column:
    if not parts:
        return Column(EMPTY)
    kinds = {part.kind for part in parts}
    if len(parts) > 1:
        held = [families(part.levels) or {family_of_kind(part.kind, part.zone)} for part in parts]
        every = set.union(*held)
        if every not in held or (CATEGORY in kinds and len(kinds) > 1):
            raise ColumnError(
                f"holds {in_words(every if len(every) > 1 else kinds)} in different partitions. "
                "Give it one type when reading the files."
            )
    if kinds == {CATEGORY}:
        return _settle_categories(parts)
    if kinds == {BOOLEAN}:
        return Column(BOOLEAN)
    if NUMBER in kinds:
        require_distinct(Column(NUMBER), *parts)
        return Column(NUMBER)
    return _settle_whole([part for part in parts if part.kind != BOOLEAN])


def require_distinct(column: Column, *parts: Summary) -> None:
    """Refuse integers or times that an encoding made for other values would merge."""
    origin, limit = column.origin, EXACT_64 * column.step
    whole = [part for part in parts if part.witnesses is not None]
    far = [part for part in whole if max(origin - part.low, part.high - origin) >= limit]
    if far and _least_gap(column, far) == 0:
        raise _merge_error()


def _all_levels(parts: Sequence[Summary]) -> list[Level]:
    if len(parts) == 1 and parts[0].n_strings:
        return list(parts[0].levels)  # Distinct already, and there may be millions.
    return list(dict.fromkeys(itertools.chain.from_iterable(part.levels for part in parts)))


def _settle_categories(parts: Sequence[Summary]) -> Column:
    levels = _all_levels(parts)
    if not all(part.ordered for part in parts):
        return Column(CATEGORY, tuple(in_order(levels)), by_value=True)
    orders = dict.fromkeys(tuple(dict.fromkeys(part.levels)) for part in parts)
    if len(orders) == 1:
        return Column(CATEGORY, tuple(levels), ordered=True, by_value=True)
    sorter: graphlib.TopologicalSorter[Level]
    sorter = graphlib.TopologicalSorter(dict.fromkeys(levels, ()))
    for order in orders:
        for earlier, later in itertools.pairwise(order):
            sorter.add(later, earlier)
    try:
        return Column(CATEGORY, tuple(sorter.static_order()), ordered=True, by_value=True)
    except graphlib.CycleError:
        raise ColumnError(
            "has its categories in different orders in different partitions. Declare one order."
        ) from None


def _settle_whole(parts: Sequence[Summary]) -> Column:
    kind = parts[0].kind
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    step = math.gcd(*(part.step for part in parts), *(part.low - low for part in parts))
    zones = {part.zone for part in parts}
    zone = zones.pop() if len(zones) == 1 else "UTC"
    span = (high - low) // step
    middle = low + (span // 2) * step

    def reach(origin: int) -> int:
        return max(high - origin, origin - low) // step

    # The first origin that is exact in float32 or else float64; failing that, the first that
    # merges nothing. An end of the range suits values that lie far from one outlier.
    origins = [low, middle, high]
    if kind == INTEGER:
        origins = [0] if reach(0) <= EXACT_64 else [0, *origins]
    exact = [x for limit in (EXACT_32, EXACT_64) for x in origins if reach(x) <= limit]
    for origin in exact[:1] or origins:
        column = Column(kind, origin=origin, step=step, zone=zone)
        if exact or _least_gap(column, parts) > 0:
            break
    else:
        raise _merge_error()
    if kind != INTEGER or not origin:
        return column
    float_step = math.ulp(max(-low, high))
    return column._replace(needs_integers=_least_gap(column, parts, float_step) <= float_step)


def _least_gap(column: Column, parts: Sequence[Summary], enough: float = 0) -> float:
    """Between the matrix values of distinct values; or any gap that is small `enough`."""
    witnesses = [part.witnesses for part in parts if part.witnesses is not None]
    values = witnesses[0]
    if len({(each.data.dtype, each.tick) for each in witnesses}) > 1:
        counts = [each.data.astype(object) * each.tick for each in witnesses]
        values = Values(values.kind, np.concatenate(counts))
    elif len(witnesses) > 1:
        values = values._replace(data=np.concatenate([each.data for each in witnesses]))
    for data in (values.data[:MAX_WITNESSES], values.data):  # The first rows often tell.
        encoded = column.shift(values._replace(data=_distinct(data)))
        if (gap := float(np.diff(encoded).min(initial=np.inf))) <= enough:
            break
    return gap
