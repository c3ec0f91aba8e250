"""The forests that are loaded on each GPU. A forest that is collected takes its copies with it."""

import threading
from collections import defaultdict
from typing import Protocol
from weakref import WeakKeyDictionary

from gpuforest.backends.protocol import Predictor
from gpuforest.model.tree import Forest


class Resident(Predictor, Protocol):
    """A predictor that stays on a GPU between calls, and tells how much memory it holds.

    It must not refer to its `Forest`, which could then never be collected.
    """

    @property
    def nbytes(self) -> int: ...


# By GPU, from the least recently used on.
_residents: defaultdict[int, WeakKeyDictionary[Forest, Resident]] = defaultdict(WeakKeyDictionary)
_lock = threading.RLock()


def find(index: int, forest: Forest) -> Resident | None:
    """Return the forest's predictor on GPU `index`, or None, and mark it as the last used."""
    with _lock:
        if (resident := _residents[index].pop(forest, None)) is not None:
            _residents[index][forest] = resident
        return resident


def add(index: int, forest: Forest, resident: Resident) -> None:
    """Record that this forest is loaded on GPU `index`, as the predictor `resident`."""
    with _lock:
        _residents[index][forest] = resident


def total_bytes(index: int) -> int:
    """Return the device memory that all the loaded forests hold on GPU `index`."""
    with _lock:
        return sum(resident.nbytes for resident in _residents[index].values())


def evict_oldest(index: int) -> bool:
    """Unload the least recently used forest of GPU `index`. Return False if there is none."""
    with _lock:
        oldest = next(iter(_residents[index]), None)
        return oldest is not None and _residents[index].pop(oldest) is not None


def release(forest: Forest) -> None:
    """Unload a forest from every GPU."""
    with _lock:
        for loaded in _residents.values():
            loaded.pop(forest, None)
