"""Lossless bit packing of arrays, for files and pickles. docs/saving.md gives the layout.

An array is divided into blocks. Within a block, each element's magnitude is stored as its distance
from the smallest, without the high and low bits that are zero in every distance:

    elements   104      120      112      base = 104
    distances  00000    10000    01000    shift = 3 low bits are always zero
    codes      00       10       01       width = 2 bits remain

If any element of a block is negative, each code has the sign as one more bit, the lowest.
"""

from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpuforest.core.intrinsics import as_int
from gpuforest.core.jit import compiled

FORMAT = 2
WORD = np.dtype("<u8")
Value = TypeVar("Value")

_BLOCK = 256
_ZERO, _ONE, _TOP = np.uint64(0), np.uint64(1), np.uint64(63)
_MAGNITUDE = np.uint64(2**63 - 1)


class DamagedError(ValueError):
    """Stored data breaks a rule of the format."""


class UnsupportedError(ValueError):
    """Stored data is sound, but a later release wrote it."""


def require(condition: object, problem: str) -> None:
    """Raise DamagedError with the message `problem`, unless `condition` is true."""
    if not condition:
        raise DamagedError(problem)


def require_support(condition: object, what: str) -> None:
    """Raise UnsupportedError, saying that the model uses `what`, unless `condition` is true."""
    if not condition:
        raise UnsupportedError(
            f"The model uses {what}, which this gpuforest cannot run. Upgrade gpuforest."
        )


def field(fields: object, name: str, kind: type[Value], default: Value | None = None) -> Value:
    """Return `fields[name]` from unchecked JSON data, if its type is exactly `kind`.

    Otherwise raises DamagedError. An absent field gives `default`, if there is one.
    """
    value = fields.get(name, default) if isinstance(fields, dict) else None
    if type(value) is not kind:
        raise DamagedError(f"{name} is absent, or no {kind.__name__}")
    return value


def pack(array: ArrayLike) -> bytes:
    """Return an array of float64 values, or of integers of at least zero, as bit-packed bytes.

    Nothing is lost but the shape: the elements go in C order. `Reader.take` reads them back.
    """
    array = np.ravel(array)
    elements = array.view(np.uint64) if array.dtype == np.float64 else array.astype(np.uint64)
    words = np.empty(len(elements) + 2 * (len(elements) // _BLOCK) + 4, np.uint64)
    n_words = _pack(np.require(elements, requirements=("A", "W")), words)
    return words[:n_words].astype(WORD, copy=False).tobytes()


class Reader:
    """Takes packed arrays from a buffer, one after another, trusting nothing in it."""

    def __init__(self, data: bytes | memoryview, version: int = FORMAT) -> None:
        """Start at the first 64-bit word of `data`, which holds packed arrays of format `version`.

        Raises UnsupportedError for a later format, and DamagedError if the data ends within a word.
        """
        self.version = version
        require_support(version <= FORMAT, f"format {version}")
        require(len(data) % WORD.itemsize == 0, "the arrays end within a word")
        self.words = np.require(np.frombuffer(data, WORD), np.uint64, "A")
        self.words.flags.writeable = False
        self.position = 0

    def take(self, dtype: DTypeLike, what: str, length: int | None = None) -> np.ndarray:
        """Unpack the next array as `dtype`, and return it in new memory.

        Raises DamagedError if it is invalid, or has another `length` than a given one. `what` names
        the array in errors.
        """
        n_left = len(self.words) - self.position - 1
        require(n_left >= 0, f"the {what} are absent")
        count = int(self.words[self.position])
        require(length in (None, count), f"there are {count} {what}, not {length}")
        require(count <= n_left // 2 * _BLOCK, f"there is no room for {count} {what}")
        elements = np.empty(count, np.uint64)
        self.position = _unpack(self.words, self.position + 1, elements)
        require(self.position >= 0, f"the {what} are badly packed")
        kind = np.dtype(dtype)
        if kind.kind == "f":
            return elements.view(np.float64)
        n_bits = 8 * kind.itemsize - (kind.kind == "i")
        require(int(elements.max(initial=0)) < 2**n_bits, f"the {what} are out of range")
        return elements.astype(kind, copy=False)

    def finish(self) -> None:
        """Raise DamagedError if any data is left unread."""
        require(self.position == len(self.words), "data follows the last array")


@compiled
def _pack(elements: NDArray[np.uint64], words: NDArray[np.uint64]) -> int:
    """Write the count of `elements` and their packed blocks to `words`. Return the words used.

    A block of up to 256 elements starts with two words: its smallest magnitude, and its layout.
    Then comes each element's distance from that magnitude in `width` bits, without the `shift` low
    bits that are zero in all. If any element has its top bit set, that sign is the lowest bit.
    """
    words[0], end = len(elements), 1
    for start in range(0, len(elements), _BLOCK):
        block = elements[start : start + _BLOCK]
        base, signed, bits = _MAGNITUDE, _ZERO, _ZERO
        for i in range(len(block)):
            base = min(base, block[i] & _MAGNITUDE)
            signed |= block[i] >> _TOP
        for i in range(len(block)):
            bits |= (block[i] & _MAGNITUDE) - base
        shift, width = 0, as_int(signed)
        while bits and not bits & _ONE:
            bits, shift = bits >> _ONE, shift + 1
        while bits:
            bits, width = bits >> _ONE, width + 1
        words[end], words[end + 1] = base, width | shift << 8 | np.int64(signed) << 16
        end += 2
        if width == 0:  # All elements are alike, so they need no bits.
            continue
        pending, n_pending = _ZERO, 0
        for i in range(len(block)):
            code = ((block[i] & _MAGNITUDE) - base) >> np.uint64(shift) << signed | block[i] >> _TOP
            pending |= code << np.uint64(n_pending)
            words[np.uint64(end)] = pending
            if n_pending + width >= 64:
                pending, end = code >> _ONE >> np.uint64(63 - n_pending), end + 1
            n_pending = (n_pending + width) & 63
        words[end] = pending
        end += n_pending > 0
    return end


@compiled
def _unpack(words: NDArray[np.uint64], position: int, elements: NDArray[np.uint64]) -> int:
    """Fill `elements` from the packed blocks that start at `words[position]`.

    A block of up to 256 elements starts with two words: a base, and its layout. Each element then
    has `width` bits: its distance from the base, less `shift` low zero bits, and if the block is
    signed, its sign as the lowest bit.

    Returns the position after the blocks, or -1 if one is invalid or runs past the end.
    """
    for start in range(0, len(elements), _BLOCK):
        block = elements[start : start + _BLOCK]
        if position + 2 > len(words):
            return -1
        base = words[position]
        layout = as_int(words[position + 1])
        width, shift, signed = layout & 255, layout >> 8 & 255, layout >> 16
        position += 2
        stop = position + (len(block) * width + 63) // 64
        if width > 64 or shift > 63 or not 0 <= signed <= 1 or stop > len(words):
            return -1
        if width == 0:
            block[:] = base
            continue
        mask, sign = ~_ZERO >> np.uint64(64 - width), np.uint64(signed)
        for i in range(len(block)):
            bit = i * width
            low, high = position + (bit >> 6), position + ((bit + width - 1) >> 6)
            code = words[np.uint64(low)] >> np.uint64(bit & 63)
            code = (code | words[np.uint64(high)] << np.uint64(-bit & 63)) & mask
            block[i] = base + (code >> sign << np.uint64(shift)) | (code & sign) << _TOP
        position = stop
    return position
