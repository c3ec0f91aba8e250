"""The fields of the shared record types, as compiled code reads and writes them in place."""

from typing import Protocol

import numpy as np


def dtype_of(record: type, integer: type = np.int64) -> np.dtype[np.void]:
    """The layout of a record that is declared by its class alone."""
    fields = record.__annotations__.items()
    return np.dtype([(name, integer if kind is int else kind) for name, kind in fields], align=True)


class Entry(Protocol):  # constants.ENTRY
    row: int
    count: int
    y: float


class Branch(Protocol):  # constants.BRANCH
    threshold: float
    test: int
    left_leaves: int


class Cut(Protocol):  # constants.CUT
    gain: float
    count: int
    sum: int
    weight: int
    square: int
    position: int
    bin: int
    next_bin: int
    missing_left: int


class Totals(Protocol):  # constants.TOTALS
    count: int
    sum: int
    weight: int
    square: int


class ScaleRecord(Protocol):  # constants.SCALE
    centre: float
    unit: float
    weight_scale: float
    sum_scale: float
    square_scale: float


class Held(Protocol):  # constants.HELD
    scale: ScaleRecord
    total: Totals
    cut: Cut
    low: int
    high: int
    lightest: int
    heaviest: int
    start: int
    stop: int
    is_fresh: int
    feature: int
    slot: int
    source: int
    sibling: int


class TreeAddresses(Protocol):  # An item of Forest.addresses.
    n_leaves: int
    branches: int
    value: int
    first: int
    label: int
    members: int
