"""Operations on whole vector registers, which LLVM would not find by itself. All are portable.

They work on three kinds of vector:

    words   a tuple of one, two or four int64, named or not, such as the sums of a histogram's bin.
            An array of them is indexed by tuple.
    lanes   SIMD_LANES consecutive items, such as one row's values of eight features.
    quads   QUAD float64. Each is rounded as it would be alone, so the GPU can give the same bits.

The bodies write LLVM instructions: see `operation` in core/intrinsics.py.
Callers leave out the `builder`.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from gpuforest.core.constants import QUAD
from gpuforest.core.intrinsics import F64, I64, LLVM_I32, Pointer, T, call_llvm, operation

Words = TypeVar("Words", bound=tuple[int, ...])

SIMD_LANES = 8  # So that the sides that a row takes in all lanes fit one byte.
QUAD_BYTES = 8 * QUAD

_FLOAT_QUAD = ir.VectorType(F64, QUAD)
_INT_LANES = ir.VectorType(I64, SIMD_LANES)
# Four-byte lanes are widened in this order, in which none crosses the middle of an AVX2 register.
_WIDENING_ORDER = [0, 1, 4, 5, 2, 3, 6, 7]


# The instructions that all kinds of vector share.


def _item_type(pointer: ir.Value) -> ir.Type:
    """Return the LLVM type of the items that a pointer points to."""
    return pointer.type.pointee


def _type_of(value: ir.Value) -> ir.Type:
    """Return a value's LLVM type. It serves arguments that are annotated as callers see them."""
    return value.type


def _read(builder: IRBuilder, pointer: ir.Value, n: int, align: int = 4) -> ir.Value:
    """Return n consecutive items as a vector. `align` is all that is known of the address."""
    vector_type = ir.VectorType(_item_type(pointer), n)
    return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=align)


def _write(builder: IRBuilder, pointer: ir.Value, vector: ir.Value, align: int = 4) -> None:
    """Store a vector as consecutive items. `align` is all that is known of the address."""
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=align)


def _pack(builder: IRBuilder, items: Iterable[ir.Value], start: ir.Value) -> ir.Value:
    """Return the vector `start` with these items in its first lanes."""
    for lane, item in enumerate(items):
        start = builder.insert_element(start, item, LLVM_I32(lane))
    return start


def _unpack(builder: IRBuilder, vector: ir.Value) -> list[ir.Value]:
    """Return the lanes of a vector as a list of single values."""
    return [builder.extract_element(vector, LLVM_I32(lane)) for lane in range(vector.type.count)]


def _shuffle(builder: IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    """Return a vector of the listed lanes of this one."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(LLVM_I32, len(lanes))(lanes))


def _broadcast(builder: IRBuilder, value: ir.Value, n: int) -> ir.Value:
    """Return a vector of n copies of the value."""
    vector = _pack(builder, [value], ir.VectorType(value.type, n)(ir.Undefined))
    return _shuffle(builder, vector, [0] * n)


def _extreme(builder: IRBuilder, order: str, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return the smaller ("<") or larger (">") float, lane by lane. It is b where one is NaN."""
    return builder.select(builder.fcmp_ordered(order, a, b), a, b)


def _sum_in_pairs(builder: IRBuilder, quad: ir.Value) -> ir.Value:
    """Return the sum of four floats, as (first + second) + (third + fourth)."""
    a, b, c, d = _unpack(builder, quad)
    return builder.fadd(builder.fadd(a, b), builder.fadd(c, d))


def _sum_integers(builder: IRBuilder, vector: ir.Value) -> ir.Value:
    """Return the sum of all lanes of a vector of integers."""
    n, item = vector.type.count, vector.type.element
    return call_llvm(builder, f"llvm.vector.reduce.add.v{n}{item}", item, vector)


# Words.


def _as_vector(builder: IRBuilder, words: ir.Value) -> ir.Value:
    """Return a tuple of int64 words as one vector."""
    empty = ir.VectorType(I64, words.type.count)(ir.Undefined)
    return _pack(builder, cgutils.unpack_tuple(builder, words), empty)


def _address(builder: IRBuilder, pointer: ir.Value, index: ir.Value, like: ir.Value) -> ir.Value:
    """Return the address of an item in an array whose items have the type of `like`."""
    return builder.gep(builder.bitcast(pointer, like.type.as_pointer()), [index])


@operation
def load(builder: IRBuilder, like: Words, pointer: Pointer[int], index: int) -> Words:
    """Return the words at `index` in an array, as a tuple like `like`, with one vector load."""
    vector = builder.load(_address(builder, pointer, index, _as_vector(builder, like)), align=8)
    return cgutils.pack_array(builder, _unpack(builder, vector))


@operation
def store(builder: IRBuilder, pointer: Pointer[int], index: int, words: Words) -> None:
    """Write a tuple of int64 words as item `index` of an array of such, with one vector store."""
    vector = _as_vector(builder, words)
    builder.store(vector, _address(builder, pointer, index, vector), align=8)


@operation
def add_to(builder: IRBuilder, pointer: Pointer[int], index: int, words: Words) -> Words:
    """Add a tuple of words to those at `index` in an array, in place, and return their new
    values."""
    vector = _as_vector(builder, words)
    address = _address(builder, pointer, index, vector)
    total = builder.add(builder.load(address, align=8), vector)
    builder.store(total, address, align=8)
    return cgutils.pack_array(builder, _unpack(builder, total))


@operation
def add_at_byte(
    builder: IRBuilder, pointer: Pointer[int], indices: int, k: int, words: Words
) -> None:
    """Add a tuple of words to those in an array whose index is byte k of `indices`.

    One shift takes out that byte and scales it to an offset, where `add_to` would need two.
    """
    vector = _as_vector(builder, words)
    scale_bits = (8 * vector.type.count).bit_length() - 1
    turn = builder.sub(builder.mul(k, I64(8)), I64(scale_bits))
    turned = call_llvm(builder, "llvm.fshr.i64", I64, indices, indices, turn)
    offset = builder.and_(turned, I64(0xFF << scale_bits))
    address = builder.gep(builder.bitcast(pointer, cgutils.voidptr_t), [offset])
    address = builder.bitcast(address, vector.type.as_pointer())
    builder.store(builder.add(builder.load(address, align=8), vector), address, align=8)


@operation
def accumulator(builder: IRBuilder, words: Words) -> Pointer[int]:
    """Return a running sum for `add_to`, which starts as these words.

    It stays in a vector register, which a tuple that a loop carries would not.
    """
    address = cgutils.alloca_once_value(builder, _as_vector(builder, words))
    return builder.bitcast(address, I64.as_pointer())


# The next four go word by word, because LLVM vectorizes no loop that already holds vectors.


@operation
def load_words(builder: IRBuilder, like: Words, pointer: Pointer[int], index: int) -> Words:
    """Return the words at `index` in an array, as a tuple like `like`, read one by one."""
    return builder.load(_address(builder, pointer, index, like))


@operation
def store_words(builder: IRBuilder, pointer: Pointer[int], index: int, words: Words) -> None:
    """Write a tuple of int64 words as item `index` of an array of such, one word at a time."""
    builder.store(words, _address(builder, pointer, index, words))


@operation
def plus(builder: IRBuilder, a: Words, b: Words) -> Words:
    """Return the elementwise sum of two tuples of int64."""
    sums = map(builder.add, *(cgutils.unpack_tuple(builder, words) for words in (a, b)))
    return cgutils.pack_array(builder, list(sums))


@operation
def minus(builder: IRBuilder, a: Words, b: Words) -> Words:
    """Return the elementwise difference, a - b, of two tuples of int64."""
    differences = map(builder.sub, *(cgutils.unpack_tuple(builder, words) for words in (a, b)))
    return cgutils.pack_array(builder, list(differences))


@operation
def lane_squares(builder: IRBuilder, words: Words) -> int:
    """Return the sum of the squares of the words' 16-bit fields. It must be under 2**31."""
    n = 4 * _type_of(words).count
    fields = builder.bitcast(_as_vector(builder, words), ir.VectorType(ir.IntType(16), n))
    fields = builder.sext(fields, ir.VectorType(LLVM_I32, n))
    return builder.zext(_sum_integers(builder, builder.mul(fields, fields)), I64)


# Counting by comparison, which sorts and searches short lists without a jump.


@operation
def count_smaller(
    builder: IRBuilder, keys: Pointer[T], n: int, start: int, ranks: Pointer[int]
) -> None:
    """For the 32 keys from `start`, write to `ranks` (uint8) how many of keys[:n] are smaller."""
    key = _item_type(keys)
    is_float = not isinstance(key, ir.IntType)
    n_bits = (64 if key == F64 else 32) if is_float else key.width
    counts, narrow = (ir.VectorType(ir.IntType(bits), 32) for bits in (n_bits, 8))
    own = _read(builder, builder.gep(keys, [start]), 32, align=1)
    total = cgutils.alloca_once_value(builder, counts(None))
    with cgutils.for_range(builder, n) as loop:
        other = _broadcast(builder, builder.load(builder.gep(keys, [loop.index])), 32)
        smaller = (builder.fcmp_ordered if is_float else builder.icmp_unsigned)("<", other, own)
        builder.store(builder.add(builder.load(total), builder.zext(smaller, counts)), total)
    result = builder.load(total)
    if counts != narrow:  # This saturates, or LLVM would narrow the counts inside the loop.
        most = counts([255] * 32)
        result = builder.select(builder.icmp_signed("<", result, most), result, most)
        result = builder.trunc(result, narrow)
    _write(builder, builder.gep(ranks, [start]), result, align=1)


@operation
def count_below(builder: IRBuilder, items: Pointer[float], value: float) -> int:
    """Return how many of the first 16 float64 items are below the value."""
    block = _read(builder, items, 16, align=8)
    is_below = builder.fcmp_ordered("<", block, _broadcast(builder, value, 16))
    # Each lane becomes -1 or 0, and is added as it is: AVX2 is slow to pack them into a mask.
    signs = builder.sext(is_below, ir.VectorType(I64, 16))
    a, b, c, d = (_shuffle(builder, signs, [*range(i, i + 4)]) for i in range(0, 16, 4))
    return builder.neg(_sum_integers(builder, builder.add(builder.add(a, b), builder.add(c, d))))


# Lanes, in the table's own float width. A pointer to them needs no alignment beyond an item's.


@operation
def in_registers(builder: IRBuilder, lanes: Pointer[T]) -> Pointer[T]:
    """Return a pointer to a local copy of the SIMD_LANES items at `lanes`.

    The copy stays in registers as long as it is not indexed.
    """
    copy = cgutils.alloca_once_value(builder, _read(builder, lanes, SIMD_LANES))
    return builder.bitcast(copy, _type_of(lanes))


@operation
def copy_lanes(builder: IRBuilder, to: Pointer[T], lanes: Pointer[T]) -> None:
    """Copy `SIMD_LANES` consecutive items from `lanes` to `to`."""
    _write(builder, to, _read(builder, lanes, SIMD_LANES))


def _partitioned_order(mask: int) -> list[int]:
    """Return the lanes that have a bit in the mask, and then the others from last to first."""
    lanes = range(SIMD_LANES)
    return [k for k in lanes if mask >> k & 1] + [k for k in lanes[::-1] if not mask >> k & 1]


@operation
def partition_lanes(
    builder: IRBuilder, lanes: Pointer[T], mask: int, front: Pointer[T], back: Pointer[T]
) -> None:
    """Reorder SIMD_LANES items, and write them all both to `front` and to `back`.

    Those that have a bit in `mask` come first, in their order, and then the others in reverse.
    """
    orders = bytearray(k for each in range(2**SIMD_LANES) for k in _partitioned_order(each))
    constant = ir.ArrayType(ir.IntType(8), len(orders))(orders)
    table = cgutils.global_constant(builder, "partitioned_orders", constant)
    order = builder.gep(table, [I64(0), builder.mul(mask, I64(SIMD_LANES))])
    wide = ir.VectorType(LLVM_I32, SIMD_LANES)
    sources = _unpack(builder, builder.zext(_read(builder, order, SIMD_LANES, align=1), wide))
    items = _read(builder, lanes, SIMD_LANES)
    # LLVM makes one instruction of this, where the processor has one.
    ordered = _pack(builder, (builder.extract_element(items, k) for k in sources), items)
    _write(builder, front, ordered)
    _write(builder, back, ordered)


def _copy_sums(builder: IRBuilder, like: Words, to: Pointer[int], sums: Pointer[int]) -> None:
    """Copy an array of sums, which has `SIMD_LANES` of them for each word of `like`, to `to`."""
    for first in map(LLVM_I32, range(0, SIMD_LANES * _type_of(like).count, SIMD_LANES)):
        _write(
            builder,
            builder.gep(to, [first]),
            _read(builder, builder.gep(sums, [first]), SIMD_LANES),
        )


copy_sums = operation(_copy_sums)


@operation
def sums_in_registers(builder: IRBuilder, like: Words, sums: Pointer[int]) -> Pointer[int]:
    """Return a copy of SIMD_LANES sums for each word of `like`, which can stay out of memory."""
    copy = cgutils.alloca_once(builder, ir.ArrayType(_INT_LANES, _type_of(like).count))
    copy = builder.bitcast(copy, _type_of(sums))
    _copy_sums(builder, like, copy, sums)
    return copy


@operation
def gather(builder: IRBuilder, to: Pointer[T], row: Pointer[T], features: Words) -> None:
    """Write a row's values of these features to `to`, and pad them with zeros to SIMD_LANES
    items."""
    indices = cgutils.unpack_tuple(builder, features)
    values = (builder.load(builder.gep(row, [index])) for index in indices)
    _write(builder, to, _pack(builder, values, ir.VectorType(_item_type(to), SIMD_LANES)(None)))


@operation
def widen(
    builder: IRBuilder, low: Pointer[T], high: Pointer[T], missing: Pointer[T], lanes: Pointer[T]
) -> None:
    """Update SIMD_LANES running minima and maxima, `low` and `high`, with the values at `lanes`.

    Where a value is NaN they stay as they are, and that item of `missing` becomes NaN.
    """
    # All loads come first, or LLVM would make masked stores, which take a Zen 3 ten times as long.
    values, lows, highs, marks = (
        _read(builder, p, SIMD_LANES) for p in (lanes, low, high, missing)
    )
    bits = ir.VectorType(I64 if _item_type(lanes) == F64 else LLVM_I32, SIMD_LANES)
    marked = builder.sext(builder.fcmp_unordered("uno", values, marks), bits)
    _write(builder, missing, builder.bitcast(marked, marks.type))
    _write(builder, low, _extreme(builder, "<", values, lows))
    _write(builder, high, _extreme(builder, ">", values, highs))


@operation
def add_on_left(
    builder: IRBuilder,
    sums: Pointer[int],
    words: Words,
    lanes: Pointer[T],
    thresholds: Pointer[T],
    stand_ins: Pointer[T],
) -> int:
    """Try one row against SIMD_LANES splits at once, and return a bit for each where it goes left.

    It goes left where its value, in `lanes`, is at most the item of `thresholds`. Its tuple of
    `words` is then added to that split's `sums`, which lie in the order that `sums_by_lane` undoes.
    A missing value is compared as if it were the item of `stand_ins`.
    """
    values = _read(builder, lanes, SIMD_LANES)
    is_missing = builder.fcmp_unordered("uno", values, values)
    values = builder.select(is_missing, _read(builder, stand_ins, SIMD_LANES), values)
    goes_left = builder.fcmp_ordered("<=", values, _read(builder, thresholds, SIMD_LANES))
    if _item_type(lanes) == F64:
        mask = builder.sext(goes_left, _INT_LANES)
    else:
        halves = builder.sext(goes_left, ir.VectorType(LLVM_I32, SIMD_LANES))
        halves = _shuffle(builder, halves, [lane for lane in _WIDENING_ORDER for _ in range(2)])
        mask = builder.bitcast(halves, _INT_LANES)
    for i, word in enumerate(cgutils.unpack_tuple(builder, words)):
        own = builder.gep(sums, [LLVM_I32(i * SIMD_LANES)])
        added = builder.and_(mask, _broadcast(builder, word, SIMD_LANES))
        _write(builder, own, builder.add(_read(builder, own, SIMD_LANES), added))
    return builder.zext(builder.bitcast(goes_left, ir.IntType(SIMD_LANES)), I64)


@operation
def sums_by_lane(
    builder: IRBuilder, to: Pointer[int], like: Words, sums: Pointer[int], lanes: Pointer[T]
) -> None:
    """Write the sums that `add_on_left` has made to `to`, as a tuple like `like` for each of the
    SIMD_LANES splits in turn.

    Those sums lie word by word, in an order of lanes that depends on the float width of `lanes`.
    """
    n_words = _type_of(like).count
    order = [*range(SIMD_LANES)] if _item_type(lanes) == F64 else _WIDENING_ORDER
    sources = [
        word * SIMD_LANES + order.index(lane)
        for lane in range(SIMD_LANES)
        for word in range(n_words)
    ]
    _write(builder, to, _shuffle(builder, _read(builder, sums, SIMD_LANES * n_words), sources))


# Single quads, as values.


class Quad(Protocol):
    """QUAD float64 in a register. Only compiled code has these."""


class _QuadType(types.Type):
    pass


_QUAD_TYPE = _QuadType("quad")
register_model(_QuadType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOAT_QUAD))


@intrinsic
def _quads_at(_: object, address: types.Type) -> object:
    """Return a pointer to the vectors of four float64 at an address, which must be a multiple of
    QUAD_BYTES."""
    return types.CPointer(_QUAD_TYPE)(types.int64), lambda _, builder, __, values: builder.inttoptr(
        values[0], _FLOAT_QUAD.as_pointer()
    )


@intrinsic
def _spread(_: object, value: types.Type) -> object:
    """Return a vector of four float64 that all have this value."""
    return _QUAD_TYPE(types.float64), lambda _, builder, __, values: _broadcast(
        builder, values[0], QUAD
    )


quads_at: Callable[[int], Pointer[Quad]] = _quads_at
spread: Callable[[float], Quad] = _spread


@operation
def fadd(builder: IRBuilder, a: Quad, b: Quad) -> Quad:
    """Return a + b, lane by lane."""
    return builder.fadd(a, b)


@operation
def fsub(builder: IRBuilder, a: Quad, b: Quad) -> Quad:
    """Return a - b, lane by lane."""
    return builder.fsub(a, b)


@operation
def fmul(builder: IRBuilder, a: Quad, b: Quad) -> Quad:
    """Return a * b, lane by lane."""
    return builder.fmul(a, b)


@operation
def fdiv(builder: IRBuilder, a: Quad, b: Quad) -> Quad:
    """Return a / b, lane by lane."""
    return builder.fdiv(a, b)


@operation
def total(builder: IRBuilder, quad: Quad) -> float:
    """Return the sum of a vector's four floats, as (first + second) + (third + fourth)."""
    return _sum_in_pairs(builder, quad)


@operation
def largest(builder: IRBuilder, quad: Quad) -> float:
    """Return the largest of a vector's four floats."""
    a, b, c, d = _unpack(builder, quad)
    return _extreme(builder, ">", _extreme(builder, ">", a, b), _extreme(builder, ">", c, d))


# Arrays of float64 whose `width` is a positive multiple of QUAD, a quad at a time.


def _each_quad(builder: IRBuilder, width: ir.Value) -> Iterator[ir.Value]:
    """Emit an LLVM loop over `width` floats, four at a time, and yield its index once, for the
    caller to add the body.

    The loop is not unrolled, since most arrays are a few quads long.
    """
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(I64)
    yield index
    following = builder.add(index, I64(QUAD))
    index.add_incoming(I64(0), before)
    index.add_incoming(following, builder.block)
    jump = builder.cbranch(builder.icmp_signed("<", following, width), body, after)
    not_unrolled = builder.module.add_metadata(
        [ir.MetaDataString(builder.module, "llvm.loop.unroll.disable")]
    )
    loop = builder.module.add_metadata([not_unrolled, I64(len(builder.module.metadata))])
    loop.operands = (loop, not_unrolled)  # LLVM wants a loop's metadata to name itself.
    jump.set_metadata("llvm.loop", loop)
    builder.position_at_end(after)


def _read_quad(builder: IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    """Return the QUAD floats that start at item `index` of an array."""
    return _read(builder, builder.gep(pointer, [index]), QUAD, align=8)


def _write_quad(builder: IRBuilder, pointer: ir.Value, index: ir.Value, quad: ir.Value) -> None:
    """Store a vector of QUAD floats in an array, from item `index` on."""
    _write(builder, builder.gep(pointer, [index]), quad, align=8)


def _centred(builder: IRBuilder, index: ir.Value, *pointers: ir.Value) -> ir.Value:
    """Return QUAD items of (values - centre) * mask from `index` on, as a vector, given pointers to
    those three arrays."""
    values, centre, mask = (_read_quad(builder, pointer, index) for pointer in pointers)
    return builder.fmul(builder.fsub(values, centre), mask)


@operation
def clear(builder: IRBuilder, to: Pointer[float], width: int) -> None:
    """Set the first `width` floats of an array to zero. `width` is a positive multiple of QUAD."""
    for index in _each_quad(builder, width):  # LLVM would call memset if it saw the zero.
        zero = builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [I64(0)], False)
        _write_quad(builder, to, index, _broadcast(builder, builder.bitcast(zero, F64), QUAD))


@operation
def add(builder: IRBuilder, to: Pointer[float], vector: Pointer[float], width: int) -> None:
    """Add the first `width` floats of `vector` to those of `to`, in place, QUAD at a time."""
    for index in _each_quad(builder, width):
        sums = builder.fadd(_read_quad(builder, to, index), _read_quad(builder, vector, index))
        _write_quad(builder, to, index, sums)


@operation
def fill_where(
    builder: IRBuilder, to: Pointer[float], bits: int, masks: Pointer[int], value: float
) -> None:
    """Write QUAD floats to `to`: `value` where the item of `masks` shares a bit with `bits`, and
    zero elsewhere."""
    shared = builder.and_(_read(builder, masks, QUAD, align=8), _broadcast(builder, bits, QUAD))
    is_clear = builder.icmp_signed("==", shared, shared.type(None))
    quad = builder.select(is_clear, _FLOAT_QUAD(None), _broadcast(builder, value, QUAD))
    _write(builder, to, quad, align=8)


@operation
def farthest(
    builder: IRBuilder,
    before: Quad,
    values: Pointer[float],
    centre: Pointer[float],
    mask: Pointer[float],
    width: int,
) -> Quad:
    """Return the largest |value - centre| among the first `width` items whose mask is 1.

    The result is a vector of four floats, each of which covers every fourth item, and starts from
    its counterpart in `before`.
    """
    most = cgutils.alloca_once_value(builder, before)
    for index in _each_quad(builder, width):
        gaps = _centred(builder, index, values, centre, mask)
        sizes = call_llvm(builder, f"llvm.fabs.v{QUAD}f64", _FLOAT_QUAD, gaps)
        builder.store(_extreme(builder, ">", sizes, builder.load(most)), most)
    return builder.load(most)


@operation
def scaled(
    builder: IRBuilder,
    to: Pointer[float],
    values: Pointer[float],
    centre: Pointer[float],
    mask: Pointer[float],
    width: int,
    first: float,
    second: float,
    third: float,
) -> None:
    """Write (value - centre) * mask * first * second * third to `to`, for `width` items.

    The factors are applied in that order, and each result is rounded to a whole number.
    """
    for index in _each_quad(builder, width):
        quad = _centred(builder, index, values, centre, mask)
        for factor in first, second, third:
            quad = builder.fmul(quad, _broadcast(builder, factor, QUAD))
        whole = call_llvm(builder, f"llvm.rint.v{QUAD}f64", _FLOAT_QUAD, quad)
        _write_quad(builder, to, index, whole)


@operation
def squared_gaps(
    builder: IRBuilder,
    left: Pointer[float],
    total: Pointer[float],
    width: int,
    w_left: float,
    w_right: float,
) -> float:
    """Return the sum, over `width` items, of (left * w_right - (total - left) * w_left)**2.

    `width` must be a positive multiple of QUAD, since whole vectors are read. Each lane adds up its
    own items in order, and the lanes are then added in pairs.
    """
    sums = cgutils.alloca_once_value(builder, _FLOAT_QUAD(None))
    w_left, w_right = (_broadcast(builder, weight, QUAD) for weight in (w_left, w_right))
    for index in _each_quad(builder, width):
        own, whole = _read_quad(builder, left, index), _read_quad(builder, total, index)
        others = builder.fmul(builder.fsub(whole, own), w_left)
        gap = builder.fsub(builder.fmul(own, w_right), others)
        builder.store(builder.fadd(builder.load(sums), builder.fmul(gap, gap)), sums)
    return _sum_in_pairs(builder, builder.load(sums))
