"""Vector operations on LANES features of one row at once, in the table's own float width.

*Lanes* are LANES consecutive items. A pointer to them may have any alignment.
"""

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import cgutils

from gpuforest.backends.cpu.vectors import Words, broadcast
from gpuforest.core.intrinsics import F64, I32, I64, Pointer, T, operation

LANES = 8  # So that a row's sides are one byte.
_SPREAD = [0, 1, 4, 5, 2, 3, 6, 7]  # So widened, no lane crosses the middle of an AVX2 vector.


def _slot(builder: IRBuilder, pointer: ir.Value, n: int = LANES) -> ir.Value:
    return builder.bitcast(pointer, ir.VectorType(builder.load(pointer).type, n).as_pointer())


def _load(builder: IRBuilder, pointer: ir.Value, n: int = LANES) -> ir.Value:
    return builder.load(_slot(builder, pointer, n), align=4)


def _store(builder: IRBuilder, pointer: ir.Value, items: ir.Value) -> None:
    builder.store(items, _slot(builder, pointer, items.type.count), align=4)


def _type(value: ir.Value) -> ir.Type:
    return value.type


def _shuffled(builder: IRBuilder, items: ir.Value, places: list[int]) -> ir.Value:
    return builder.shuffle_vector(items, items, ir.VectorType(I32, len(places))(places))


@operation
def in_registers(builder: IRBuilder, lanes: Pointer[T]) -> Pointer[T]:
    """A copy of some lanes. It stays out of memory as long as it is not indexed."""
    return builder.bitcast(cgutils.alloca_once_value(builder, _load(builder, lanes)), _type(lanes))


@operation
def copy_lanes(builder: IRBuilder, to: Pointer[T], lanes: Pointer[T]) -> None:
    _store(builder, to, _load(builder, lanes))


@operation
def sums_in_registers(builder: IRBuilder, like: Words, sums: Pointer[int]) -> Pointer[int]:
    """As `in_registers`, for a set of lanes for each word."""
    copy = cgutils.alloca_once(builder, ir.ArrayType(ir.VectorType(I64, LANES), _type(like).count))
    copy = builder.bitcast(copy, _type(sums))
    _copy_sums(builder, like, copy, sums)
    return copy


def _copy_sums(builder: IRBuilder, like: Words, to: Pointer[int], sums: Pointer[int]) -> None:
    for first in map(I32, range(0, LANES * _type(like).count, LANES)):
        _store(builder, builder.gep(to, [first]), _load(builder, builder.gep(sums, [first])))


copy_sums = operation(_copy_sums)


@operation
def gather(builder: IRBuilder, to: Pointer[T], row: Pointer[T], features: Words) -> None:
    """Lanes beyond the features get zero."""
    lanes = _load(builder, to).type(None)
    for lane, feature in enumerate(cgutils.unpack_tuple(builder, features)):
        lanes = builder.insert_element(lanes, builder.load(builder.gep(row, [feature])), I32(lane))
    _store(builder, to, lanes)


@operation
def widen(
    builder: IRBuilder, low: Pointer[T], high: Pointer[T], missing: Pointer[T], lanes: Pointer[T]
) -> None:
    """Take some values into their features' ends. `missing` becomes NaN where a value is."""
    # All loads come first, or LLVM would make masked stores, which take a Zen 3 ten times as long.
    values, lows, highs, marks = (_load(builder, each) for each in (lanes, low, high, missing))
    bits = ir.VectorType(I64 if values.type.element == F64 else I32, LANES)
    marked = builder.sext(builder.fcmp_unordered("uno", values, marks), bits)
    _store(builder, missing, builder.bitcast(marked, marks.type))
    for end, before, order in (low, lows, "<"), (high, highs, ">"):
        is_beyond = builder.fcmp_ordered(order, values, before)
        _store(builder, end, builder.select(is_beyond, values, before))


@operation
def add_on_left(
    builder: IRBuilder,
    sums: Pointer[int],
    words: Words,
    lanes: Pointer[T],
    thresholds: Pointer[T],
    stand_ins: Pointer[T],
) -> int:
    """Add a row's words to the sums of the lanes in which it goes left, and return those lanes as
    bits. A missing value goes the way of its stand-in."""
    values = _load(builder, lanes)
    is_missing = builder.fcmp_unordered("uno", values, values)
    values = builder.select(is_missing, _load(builder, stand_ins), values)
    goes_left = builder.fcmp_ordered("<=", values, _load(builder, thresholds))
    if values.type.element == F64:
        mask = builder.sext(goes_left, ir.VectorType(I64, LANES))
    else:
        halves = builder.sext(goes_left, ir.VectorType(I32, LANES))
        halves = _shuffled(builder, halves, [lane for lane in _SPREAD for _ in range(2)])
        mask = builder.bitcast(halves, ir.VectorType(I64, LANES))
    for i, word in enumerate(cgutils.unpack_tuple(builder, words)):
        own = builder.gep(sums, [I32(i * LANES)])
        added = builder.and_(mask, broadcast(builder, word, mask.type))
        _store(builder, own, builder.add(_load(builder, own), added))
    return builder.zext(builder.bitcast(goes_left, ir.IntType(LANES)), I64)


@operation
def sums_by_lane(
    builder: IRBuilder, to: Pointer[int], like: Words, sums: Pointer[int], lanes: Pointer[T]
) -> None:
    """Write each lane's words in turn. `add_on_left` has them by word, in an order that suits the
    width of the `lanes`."""
    n_words = _type(like).count
    order = [*range(LANES)] if builder.load(lanes).type == F64 else _SPREAD
    places = [word * LANES + order.index(lane) for lane in range(LANES) for word in range(n_words)]
    _store(builder, to, _shuffled(builder, _load(builder, sums, LANES * n_words), places))
