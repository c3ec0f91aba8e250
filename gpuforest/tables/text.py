"""Text that stands for numbers or dates, as CSV and JSON files leave it.

These functions take a column's distinct strings, not its rows.
"""

import bisect
import datetime as dt
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import TypeGuard, TypeVar

import numpy as np

from gpuforest.backends.sampling.random_choices import hashes
from gpuforest.tables.categories import NAIVE, NUMBERS, TIMES, ZONED, Category, family_of_kind
from gpuforest.tables.messages import quote
from gpuforest.tables.values import INTEGER, NUMBER, Cells, read_array, read_objects, whole_numbers

_ISO_DATE = re.compile(
    r"^ *(?:(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?) ?(Z|[+-]\d\d(?::?\d\d)?)?"
    r"|(\d{4}-\d\d-\d\d|[12]\d{3}-\d\d|NaT|)) *$",
    re.ASCII | re.MULTILINE,
)
_LEADING_ZERO = re.compile(r"^[^\S\n]*[+-]?0\d", re.MULTILINE)

# Numbers and dates as people write them. These are only recognized, to warn of them.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WRITTEN_NUMBER = re.compile(
    r"[-+\u2212(<>]?[$€£¥]? ?-?(?:\d+(?:[.,'\u2019\s]\d{3})*(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d+)?"
    r"\s?[-$€£¥%)]?",
    re.IGNORECASE,
)
_WRITTEN_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:,?[T ].*)?",
    re.IGNORECASE,
)
_WRITTEN_MISSING = re.compile(
    r"\W*(?:n\W?a|nan|nat|n\W?d|null|none|nil|missing|unknown|value|div/0)?\W*", re.IGNORECASE
)
FEW_ROWS = 20  # Fewer say too little about a column to warn of it.
_EXAMINED = 1000  # Strings of a column that tell what it looks like.


_Item = TypeVar("_Item")


def _read_numbers(texts: Sequence[str]) -> Cells:
    """Parse strings as floats, or as exact integers if all are. Blanks are missing values.

    Raises ValueError if one is not a number.
    """
    stripped = [text.strip() or "nan" for text in texts]
    joined = "".join(stripped)
    if "_" in joined or not joined.isascii():  # Python reads "1_2" and "²"; no CSV reader does.
        raise ValueError("not numbers")
    floats = np.array(stripped, np.float64)
    gaps = np.isnan(floats)
    if gaps.all() or any(mark in joined for mark in ".eEiI"):
        return Cells(NUMBER, floats)
    exact = [0 if gap else int(text) for text, gap in zip(stripped, gaps.tolist(), strict=True)]
    return Cells(INTEGER, whole_numbers(exact), gaps if gaps.any() else None)


def _read_dates(texts: Sequence[str]) -> Cells:
    """Parse ISO 8601 dates, in UTC if they have zones. Blanks and "NaT" are missing values.

    Raises ValueError if one is not such a date, or if only some have a zone.
    """
    found = _ISO_DATE.findall("\n".join(texts))
    if len(found) != len(texts) or any("\n" in text for text in texts):
        raise ValueError("not ISO 8601")
    clocks, zones = [clock or day for clock, _, day in found], [zone for _, zone, _ in found]
    # NumPy would give a blank no unit, which it deprecates. So only the others are parsed.
    is_date = np.array([clock not in ("", "NaT") for clock in clocks], bool)
    dates = np.array(list(itertools.compress(clocks, is_date)), "M8" if is_date.any() else "M8[s]")
    moments = np.full(len(clocks), "NaT", dates.dtype)
    moments[is_date] = dates
    too_far = (clock[:1].isdigit() and not "1678" < clock < "2262" for clock in clocks)
    if moments.dtype == "M8[ns]" and any(too_far):
        raise ValueError("too far for nanoseconds")  # NumPy would wrap around.
    if not any(zones):
        return read_array(moments)
    if zones.count("") > np.count_nonzero(np.isnat(moments)):
        raise ValueError("with and without a time zone")
    seconds = {zone: _seconds_ahead(zone) for zone in set(zones)}
    shifts = np.array([seconds[zone] for zone in zones], np.int64).view("m8[s]")
    return read_array(moments - shifts)._replace(zone="UTC")


def _seconds_ahead(zone: str) -> float:
    """Return the seconds by which an offset such as "+02:00" is ahead of UTC."""
    return -dt.datetime.fromisoformat(f"1970-01-01T00:00{zone or 'Z'}").timestamp()


def _read_times(texts: Sequence[str]) -> Cells:
    """Parse ISO 8601 times of day, or raise ValueError. Blanks are missing values."""
    return read_objects([dt.time.fromisoformat(x.strip()) if x.strip() else None for x in texts])


READERS = {NUMBERS: _read_numbers, NAIVE: _read_dates, ZONED: _read_dates, TIMES: _read_times}


def are_strings(items: Sequence[object]) -> TypeGuard[Sequence[str]]:
    return all(issubclass(cls, str) for cls in set(map(type, items)))


def _attempt(read: Callable[[Sequence[_Item]], Cells], items: Sequence[_Item]) -> Cells | None:
    """Return `read(items)`, or None if it cannot parse them."""
    try:
        return read(items)
    except (ValueError, OverflowError):
        return None


def _first_unread(read: Callable[[Sequence[_Item]], Cells | None], items: Sequence[_Item]) -> _Item:
    """Return the first item that `read` cannot take together with those before it.

    `read` returns None on failure, and must fail on the whole of `items`.
    """
    return items[bisect.bisect(range(len(items)), False, key=lambda j: not read(items[: j + 1]))]


def read_as(family: str, categories: Sequence[Category]) -> Cells | None:
    """Return categories or strings as a column of numbers or times, or None if they are not.

    `family` names the wanted type as messages do, such as "numbers" or "times of day".
    """
    if categories and family in READERS and are_strings(categories):
        cells = _attempt(READERS[family], categories)
    else:
        cells = _attempt(read_objects, categories)
    fits = cells and (family_of_kind(cells.kind, cells.zone) == family or cells.all_missing())
    return cells if fits else None


def misfit(family: str, categories: Sequence[Category]) -> Category:
    """Return the first category that cannot be read, with those before it, as type `family`.

    It is shown in an error. `family` is a name such as "numbers", and reading the whole list must
    have failed.
    """
    return _first_unread(lambda some: read_as(family, some), categories)


def is_number(text: str) -> bool:
    try:
        return not np.isnan(float(text))
    except ValueError:
        return False


def interpret(texts: Sequence[str]) -> Cells | None:
    """Return the strings parsed as numbers or as ISO dates, or None if they should stay text.

    They stay text unless all can be parsed, and also if they are identifiers such as "007".
    """
    for read in _read_numbers, _read_dates:
        cells = _attempt(read, texts[:1]) and _attempt(read, texts)  # Ordinary text fails at once.
        if cells and not cells.all_missing():
            return cells if read is _read_dates or not _are_identifiers(texts, cells) else None
    return None


def _are_identifiers(texts: Sequence[str], numbers: Cells) -> bool:
    """Return whether strings that parse as `numbers` are better kept as text.

    That is so if none is finite, if one has a leading zero, or if two spell the same number.
    """
    is_finite = numbers.kind == INTEGER or np.isfinite(numbers.data).any()
    return bool(
        not is_finite or _LEADING_ZERO.search("\n".join(texts)) or _equal_pair(texts, numbers)
    )


def _equal_pair(texts: Sequence[str], numbers: Cells) -> tuple[str, str] | None:
    """Return two strings that parse to the same value, such as "1.1" and "1.10", or None."""
    rows = np.flatnonzero(~numbers.is_missing())
    rows = rows[np.argsort(numbers.data[rows])]
    for index in np.flatnonzero(numbers.data[rows[1:]] == numbers.data[rows[:-1]]).tolist():
        first, second = texts[rows[index]].strip(), texts[rows[index + 1]].strip()
        if first.lstrip("+-") != second.lstrip("+-"):  # Rounded floats print as -0.0 and 0.0.
            return first, second
    return None


def doubt(texts: Sequence[str], n_rows: int) -> str | None:
    """Return a warning if text that is read as categories was probably not meant so, or None.

    `texts` are the distinct strings of `n_rows` rows. They are doubtful if they look like numbers
    or dates, or if most rows have a string of their own.
    """
    remedy = "or declare it a category if it is one."
    outcome = "so it is read as categories, and a value that the fit did not see counts as missing."
    some = [text.strip() for text in _sample(texts)]
    for noun, written, read in (
        ("numbers", _WRITTEN_NUMBER, _read_numbers),
        ("dates", _WRITTEN_DATE, _read_dates),
    ):
        if not _look_like(written, some):
            continue
        if (cells := _attempt(read, texts)) is None:
            odd = quote(_first_unread(functools.partial(_attempt, read), texts))
            return f"looks like {noun}, but holds {odd}, {outcome} Convert it to {noun}, {remedy}"
        if len(texts) > FEW_ROWS and (pair := _equal_pair(texts, cells)):
            both = " and ".join(map(quote, pair))
            return f"holds both {both}, {outcome} Convert it to {noun}, {remedy}"
    # From about here on, most new rows hold a value that the fit did not see.
    if n_rows >= FEW_ROWS and len(texts) >= 0.75 * n_rows:
        return (
            f"has {len(texts):,} distinct strings in {n_rows:,} rows, such as "
            f"{quote(texts[0])}. A value that the fit did not see counts as missing, "
            f"so it will tell little about new rows. Drop it, convert it, {remedy}"
        )
    return None


def _sample(texts: Sequence[str]) -> Sequence[str]:
    """Return at most _EXAMINED of the strings, picked by a fixed hash of positions.

    A regular stride could fall in step with a pattern in them.
    """
    if len(texts) <= _EXAMINED:
        return texts
    picks = np.unique(hashes(0, 0, _EXAMINED) % np.uint64(len(texts)))
    return [texts[index] for index in picks.tolist()]


def _look_like(written: re.Pattern[str], texts: Sequence[str]) -> bool:
    """Return whether the strings mostly match `written`, or all do but for words like "n/a".

    A few short grades, such as "1", "2" and "3+", do not count as mostly matching.
    """
    others = [text for text in texts if not written.fullmatch(text)]
    n_alike = len(texts) - len(others)
    is_scale = n_alike < 25 and max(map(len, texts)) <= 2  # School grades, or chromosomes.
    if n_alike >= max(10, 0.8 * len(texts)) and not is_scale:
        return True
    return n_alike >= 2 and all(map(_WRITTEN_MISSING.fullmatch, others))
