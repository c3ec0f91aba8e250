"""The forests that are loaded on each GPU. A forest that is collected takes its copies with it."""

import threading
from collections import defaultdict
from typing import Protocol
from weakref import WeakKeyDictionary

from gpuforest.backends.protocol import Predictor
from gpuforest.model.tree import Forest


class Resident(Predictor, Protocol):
    """It must not refer to its `Forest`, which could then never be collected."""

    @property
    def nbytes(self) -> int: ...


# By GPU, from the least recently used on.
_residents: defaultdict[int, WeakKeyDictionary[Forest, Resident]] = defaultdict(WeakKeyDictionary)
_lock = threading.RLock()


def find(index: int, forest: Forest) -> Resident | None:
    with _lock:
        if (resident := _residents[index].pop(forest, None)) is not None:
            _residents[index][forest] = resident
        return resident


def add(index: int, forest: Forest, resident: Resident) -> None:
    with _lock:
        _residents[index][forest] = resident


def total_bytes(index: int) -> int:
    with _lock:
        return sum(resident.nbytes for resident in _residents[index].values())


def evict_oldest(index: int) -> bool:
    """False if there is none."""
    with _lock:
        oldest = next(iter(_residents[index]), None)
        return oldest is not None and _residents[index].pop(oldest) is not None


def release(forest: Forest) -> None:
    with _lock:
        for loaded in _residents.values():
            loaded.pop(forest, None)
