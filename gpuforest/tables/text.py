"""Text that stands for numbers or dates, as CSV and JSON files leave it.

These functions take a column's distinct strings, not its rows.
"""

import contextlib
import datetime as dt
import re
from collections.abc import Callable, Sequence

import numpy as np

from gpuforest.tables.levels import NAIVE, NUMBERS, TIMES, ZONED
from gpuforest.tables.messages import ColumnError, quote
from gpuforest.tables.values import INTEGER, NUMBER, Values, read_array, read_objects, whole_numbers

_ISO_DATE = re.compile(
    r"^ *(?:(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?) ?(Z|[+-]\d\d(?::?\d\d)?)?"
    r"|(\d{4}-\d\d-\d\d|[12]\d{3}-\d\d|NaT|)) *$",
    re.ASCII | re.MULTILINE,
)
_LEADING_ZERO = re.compile(r"^[+-]?0\d", re.MULTILINE)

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
_WRITTEN_GAP = re.compile(
    r"\W*(?:n\W?a|nan|nat|n\W?d|null|none|nil|missing|unknown|value|div/0)?\W*", re.IGNORECASE
)
FEW_ROWS = 20  # Fewer say too little about a column to warn of it.
_EXAMINED = 1000  # Strings of a column that tell what it looks like.


def read_numbers(texts: Sequence[str]) -> Values:
    cells = [text.strip() or "nan" for text in texts]
    joined = "".join(cells)
    if "_" in joined or not joined.isascii():  # Python reads "1_2" and "²"; no CSV reader does.
        raise ValueError("not numbers")
    floats = np.array(cells, np.float64)
    missing = np.isnan(floats)
    if missing.all() or any(mark in joined for mark in ".eEiI"):
        return Values(NUMBER, floats)
    exact = [0 if gap else int(cell) for cell, gap in zip(cells, missing.tolist(), strict=True)]
    return Values(INTEGER, whole_numbers(exact), missing if missing.any() else None)


def _read_dates(texts: Sequence[str]) -> Values:
    found = _ISO_DATE.findall("\n".join(texts))
    if len(found) != len(texts) or any("\n" in text for text in texts):
        raise ValueError("not ISO 8601")
    clocks, zones = [clock or day for clock, _, day in found], [zone for _, zone, _ in found]
    moments = np.array(clocks, "M8")
    if moments.dtype == "M8[ns]" and any(
        x[:1].isdigit() and not "1678" < x < "2262" for x in clocks
    ):
        raise ValueError("too far for nanoseconds")  # NumPy would wrap around.
    if not any(zones):
        return read_array(moments)
    if zones.count("") > np.count_nonzero(np.isnat(moments)):
        raise ValueError("with and without a time zone")
    offsets = {
        zone: dt.time.fromisoformat(f"00:00{zone or 'Z'}").utcoffset() for zone in set(zones)
    }
    seconds = {zone: offset.total_seconds() for zone, offset in offsets.items() if offset}
    shifts = np.array([seconds.get(zone, 0) for zone in zones], np.int64).view("m8[s]")
    return read_array(moments - shifts)._replace(zone="UTC")


def _read_times(texts: Sequence[str]) -> Values:
    return read_objects([dt.time.fromisoformat(x.strip()) if x.strip() else None for x in texts])


_Reader = Callable[[Sequence[str]], Values]
_READERS: dict[str, _Reader] = {
    NUMBERS: read_numbers,
    NAIVE: _read_dates,
    ZONED: _read_dates,
    TIMES: _read_times,
}


def _attempt(read: _Reader, texts: Sequence[str]) -> Values | None:
    with contextlib.suppress(ValueError, OverflowError):
        return read(texts)
    return None


def first_unread(read: _Reader, texts: Sequence[str]) -> str:
    """Of strings that cannot be read together, the first that cannot go with those before it."""
    good, bad = 0, len(texts)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if _attempt(read, texts[:middle]) is None else (middle, bad)
    return texts[good]


def is_number(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return not np.isnan(float(text))
    return False


def read_as(family: str, texts: Sequence[str]) -> Values | None:
    """One value for each string, where the family is known already. None if it has no text form."""
    if (read := _READERS.get(family)) is None:
        return None
    try:
        return read(texts)
    except (ValueError, OverflowError):
        raise ColumnError(
            f"held {family} at fit, but now holds strings, such as "
            f"{quote(first_unread(read, texts))}, that cannot be read as those. Convert them, or "
            "make them missing."
        ) from None


def interpret(texts: Sequence[str]) -> Values | None:
    """One value for each string if all are numbers or all are ISO dates, and nothing is lost."""
    for read in read_numbers, _read_dates:
        if _attempt(read, texts[:1]) is None:  # Spares ordinary text a pass.
            continue
        values = _attempt(read, texts)
        if values is not None and not values.all_missing():
            return values if read is _read_dates or not _are_codes(texts, values) else None
    return None


def _are_codes(texts: Sequence[str], numbers: Values) -> bool:
    cells = [text.strip() for text in texts]
    is_finite = numbers.kind == INTEGER or np.isfinite(numbers.data).any()
    return bool(not is_finite or _LEADING_ZERO.search("\n".join(cells)) or _twins(cells, numbers))


def _twins(cells: Sequence[str], numbers: Values) -> tuple[str, str] | None:
    """Two strings that are one number, such as "1.1" and "1.10"."""
    rows = np.flatnonzero(~numbers.is_missing())
    rows = rows[np.argsort(numbers.data[rows])]
    for place in np.flatnonzero(numbers.data[rows[1:]] == numbers.data[rows[:-1]]).tolist():
        first, second = cells[rows[place]], cells[rows[place + 1]]
        if first.lstrip("+-") != second.lstrip("+-"):  # Rounded floats print as -0.0 and 0.0.
            return first, second
    return None


def doubt(texts: Sequence[str], n_rows: int) -> str | None:
    """Why text that is read as categories was probably not meant as those."""
    remedy = "or declare it a category if it is one."
    outcome = "so it is read as categories, and a value that the fit did not see counts as missing."
    some = [text.strip() for text in texts[:: 1 + len(texts) // _EXAMINED]]
    for noun, written, read in (
        ("numbers", _WRITTEN_NUMBER, read_numbers),
        ("dates", _WRITTEN_DATE, _read_dates),
    ):
        if not _look_like(written, some):
            continue
        if (values := _attempt(read, texts)) is None:
            odd = quote(first_unread(read, texts))
            return f"looks like {noun}, but holds {odd}, {outcome} Convert it to {noun}, {remedy}"
        cells = [text.strip() for text in texts]
        if len(texts) > FEW_ROWS and (twins := _twins(cells, values)):
            both = " and ".join(map(quote, twins))
            return f"holds both {both}, {outcome} Convert it to {noun}, {remedy}"
    # From about here on, most new rows hold a value that the fit did not see.
    if n_rows >= FEW_ROWS and len(texts) >= 0.75 * n_rows:
        return (
            f"has {len(texts):,} distinct strings in {n_rows:,} rows, such as "
            f"{quote(texts[0])}. A value that the fit did not see counts as missing, "
            f"so it will tell little about new rows. Drop it, convert it, {remedy}"
        )
    return None


def _look_like(written: re.Pattern[str], cells: Sequence[str]) -> bool:
    """Whether nearly all have this form. Grades such as "1", "2" and "3+" are too few to tell."""
    others = [cell for cell in cells if not written.fullmatch(cell)]
    n_alike = len(cells) - len(others)
    if n_alike >= 10 and n_alike >= 0.8 * len(cells):
        return True
    return n_alike >= 2 and all(map(_WRITTEN_GAP.fullmatch, others))
