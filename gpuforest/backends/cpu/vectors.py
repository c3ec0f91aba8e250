"""Operations on whole vector registers, which LLVM would not find by itself.

*Words* are a tuple of one, two or four int64, named or not. An array of them is indexed by tuple.
"""

from typing import TypeVar

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import cgutils

from gpuforest.core.intrinsics import F64, I32, I64, Pointer, T, call_llvm, operation

Words = TypeVar("Words", bound=tuple[int, ...])


def _vector(builder: IRBuilder, words: ir.Value) -> ir.Value:
    vector = ir.VectorType(I64, words.type.count)(ir.Undefined)
    for i, word in enumerate(cgutils.unpack_tuple(builder, words)):
        vector = builder.insert_element(vector, word, I32(i))
    return vector


def _words(builder: IRBuilder, vector: ir.Value) -> ir.Value:
    words = [builder.extract_element(vector, I32(i)) for i in range(vector.type.count)]
    return cgutils.pack_array(builder, words)


def _slot(builder: IRBuilder, pointer: ir.Value, index: ir.Value, like: ir.Value) -> ir.Value:
    return builder.gep(builder.bitcast(pointer, like.type.as_pointer()), [index])


@operation
def load(builder: IRBuilder, like: Words, pointer: Pointer[int], index: int) -> Words:
    slot = _slot(builder, pointer, index, _vector(builder, like))
    return _words(builder, builder.load(slot, align=8))


@operation
def store(builder: IRBuilder, pointer: Pointer[int], index: int, words: Words) -> None:
    vector = _vector(builder, words)
    builder.store(vector, _slot(builder, pointer, index, vector), align=8)


@operation
def add_to(builder: IRBuilder, pointer: Pointer[int], index: int, words: Words) -> Words:
    """Add to the words at `index`, and return the sum."""
    vector = _vector(builder, words)
    slot = _slot(builder, pointer, index, vector)
    total = builder.add(builder.load(slot, align=8), vector)
    builder.store(total, slot, align=8)
    return _words(builder, total)


@operation
def accumulator(builder: IRBuilder, words: Words) -> Pointer[int]:
    """A place for `add_to`. It stays in a vector register, which a loop's tuple would not."""
    slot = cgutils.alloca_once_value(builder, _vector(builder, words))
    return builder.bitcast(slot, I64.as_pointer())


# The next three go word by word: LLVM vectorizes no loop that already holds vectors.


@operation
def load_words(builder: IRBuilder, like: Words, pointer: Pointer[int], index: int) -> Words:
    return builder.load(_slot(builder, pointer, index, like))


@operation
def store_words(builder: IRBuilder, pointer: Pointer[int], index: int, words: Words) -> None:
    builder.store(words, _slot(builder, pointer, index, words))


@operation
def minus(builder: IRBuilder, a: Words, b: Words) -> Words:
    differences = map(builder.sub, *(cgutils.unpack_tuple(builder, words) for words in (a, b)))
    return cgutils.pack_array(builder, list(differences))


@operation
def lane_squares(builder: IRBuilder, words: Words) -> int:
    """The sum of the squares of the words' 16-bit lanes, which must be under 2**31."""
    n = 4 * _vector(builder, words).type.count
    lanes = builder.bitcast(_vector(builder, words), ir.VectorType(ir.IntType(16), n))
    lanes = builder.sext(lanes, ir.VectorType(I32, n))
    total = call_llvm(builder, f"llvm.vector.reduce.add.v{n}i32", I32, builder.mul(lanes, lanes))
    return builder.zext(total, I64)


def broadcast(builder: IRBuilder, value: ir.Value, lanes: ir.VectorType) -> ir.Value:
    vector = builder.insert_element(lanes(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, lanes.count)(None))


@operation
def count_smaller(
    builder: IRBuilder, keys: Pointer[T], n: int, start: int, ranks: Pointer[int]
) -> None:
    """For the 32 keys from `start`, write to `ranks` (uint8) how many of keys[:n] are smaller."""
    key = builder.load(keys).type
    is_float = not isinstance(key, ir.IntType)
    n_bits = (64 if key == F64 else 32) if is_float else key.width
    lanes, counts, narrow = (ir.VectorType(t, 32) for t in (key, *map(ir.IntType, (n_bits, 8))))
    own = builder.load(builder.bitcast(builder.gep(keys, [start]), lanes.as_pointer()), align=1)
    total = cgutils.alloca_once_value(builder, counts(None))
    with cgutils.for_range(builder, n) as loop:
        other = broadcast(builder, builder.load(builder.gep(keys, [loop.index])), lanes)
        smaller = (builder.fcmp_ordered if is_float else builder.icmp_unsigned)("<", other, own)
        builder.store(builder.add(builder.load(total), builder.zext(smaller, counts)), total)
    result = builder.load(total)
    if counts != narrow:  # Saturating, or LLVM would narrow the counts inside the loop.
        most = counts([255] * 32)
        result = builder.select(builder.icmp_signed("<", result, most), result, most)
        result = builder.trunc(result, narrow)
    slot = builder.bitcast(builder.gep(ranks, [start]), narrow.as_pointer())
    builder.store(result, slot, align=1)


@operation
def count_below(builder: IRBuilder, items: Pointer[float], value: float) -> int:
    """How many of the first 16 float64 items are below the value."""
    lanes = ir.VectorType(F64, 16)
    block = builder.load(builder.bitcast(items, lanes.as_pointer()), align=8)
    below = builder.fcmp_ordered("<", block, broadcast(builder, value, lanes))
    # Eight-byte lanes are added as they are: AVX2 is slow to pack them into a mask.
    below = builder.sext(below, ir.VectorType(I64, 16))
    quarters = (ir.VectorType(I32, 4)([*range(i, i + 4)]) for i in range(0, 16, 4))
    a, b, c, d = (builder.shuffle_vector(below, below, quarter) for quarter in quarters)
    total = builder.add(builder.add(a, b), builder.add(c, d))
    return builder.neg(call_llvm(builder, "llvm.vector.reduce.add.v4i64", I64, total))
