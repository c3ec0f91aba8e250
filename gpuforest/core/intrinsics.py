"""Machine operations that Numba has no words for. All are portable LLVM.

The hot loops work on raw pointers, which cost no reference counts, strides or wrap-around
checks, and on *statistics*: tuples of two or four int64 words that are added as one vector.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from gpuforest.core.jit import inlined

Pointer = Any
Stat = Any

_I64 = ir.IntType(64)
_I32 = ir.IntType(32)
_F64 = ir.DoubleType()


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _unary(result: Any, argument: Any, emit: Any) -> Any:
    def typer(_: Any, value: Any) -> Any:
        return result(argument), lambda context, builder, sig, args: emit(builder, args[0])

    return intrinsic(typer)


float_bits = _unary(types.int64, types.float64, lambda b, x: b.bitcast(x, _I64))
bits_float = _unary(types.float64, types.int64, lambda b, x: b.bitcast(x, _F64))
single_bits = _unary(types.uint32, types.float32, lambda b, x: b.bitcast(x, _I32))
nearest = _unary(types.int64, types.float64, lambda b, x: _call(b, "llvm.llrint.i64.f64", _I64, x))
lowest_bit = _unary(types.int64, types.int64, lambda b, x: b.cttz(x, cgutils.true_bit))
bit_length = _unary(
    types.int64, types.int64, lambda b, x: b.sub(_I64(64), b.ctlz(x, cgutils.false_bit))
)


@inlined
def real(value: int) -> float:
    """float64(value), in operations that AVX2 has for vectors: each half is set in a mantissa."""
    low = bits_float(value & 0xFFFFFFFF | 0x4330000000000000)
    high = bits_float((value >> 32 & 0xFFFFFFFF) ^ 0x4530000080000000)
    return high - (2.0**84 + 2.0**63 + 2.0**52) + low


@intrinsic
def as_int(_: Any, value: Any) -> Any:
    """A number as int64. Numba's `int` leaves unsigned integers unsigned."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return context.cast(builder, args[0], value, types.int64)

    return types.int64(value), emit


@intrinsic
def high_product(_: Any, a: Any, b: Any) -> Any:
    """The upper 64 bits of an unsigned product."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(arg, wide) for arg in args))
        return builder.trunc(builder.lshr(product, wide(64)), _I64)

    return types.int64(types.uint64, types.uint64), emit


@intrinsic
def pick(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, kept free of a branch that would be mispredicted."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit


def _pointer_type(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        return types.CPointer(types.int64 if isinstance(kind.dtype, types.Record) else kind.dtype)
    if isinstance(kind, types.BaseNamedTuple):
        return types.BaseTuple.from_types([_pointer_type(k) for k in kind], kind.instance_class)
    return kind


def _pointer_value(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        data = context.make_array(kind)(context, builder, value).data
        return builder.bitcast(data, context.get_value_type(_pointer_type(kind)))
    if isinstance(kind, types.BaseNamedTuple):
        fields = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        values = [_pointer_value(context, builder, *field) for field in fields]
        return context.make_tuple(builder, _pointer_type(kind), values)
    return value


@intrinsic
def pointers(_: Any, value: Any) -> Any:
    """An array's data pointer, or a named tuple with each array so replaced.

    Records are seen as int64 words. The caller keeps the arrays alive.
    """

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _pointer_value(context, builder, value, args[0])

    return _pointer_type(value)(value), emit


@intrinsic
def pointer_to(_: Any, address: Any, dtype: Any) -> Any:
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, dtype), emit


@intrinsic
def at(_: Any, pointer: Any, index: Any) -> Any:
    """The address of pointer[index]."""
    return pointer(pointer, types.int64), lambda c, builder, s, a: builder.gep(a[0], [a[1]])


@intrinsic
def word_at(_: Any, pointer: Any, index: Any) -> Any:
    """The eight bytes from pointer[index], at any alignment."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), _I64.as_pointer())
        return builder.load(address, align=1)

    return types.int64(pointer, types.int64), emit


@intrinsic
def prefetch(_: Any, pointer: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(pointer, types.int64), emit


def _vector(builder: Any, stat: Any) -> Any:
    words = cgutils.unpack_tuple(builder, stat)
    vector = ir.VectorType(_I64, len(words))(ir.Undefined)
    for i, word in enumerate(words):
        vector = builder.insert_element(vector, word, _I32(i))
    return vector


def _tuple(builder: Any, vector: Any) -> Any:
    words = [builder.extract_element(vector, _I32(i)) for i in range(vector.type.count)]
    return cgutils.pack_array(builder, words)


def _slot(builder: Any, pointer: Any, index: Any, n_words: int) -> Any:
    word = builder.gep(pointer, [builder.mul(index, _I64(n_words))])
    return builder.bitcast(word, ir.VectorType(_I64, n_words).as_pointer())


@intrinsic
def load(_: Any, like: Any, pointer: Any, index: Any) -> Any:
    """Statistic number `index` of an array of statistics as long as `like`."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _tuple(builder, builder.load(_slot(builder, args[1], args[2], len(like)), align=8))

    return types.UniTuple(types.int64, len(like))(like, pointer, types.int64), emit


@intrinsic
def store(_: Any, pointer: Any, index: Any, stat: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        slot = _slot(builder, args[0], args[1], len(stat))
        builder.store(_vector(builder, args[2]), slot, align=8)

    return types.void(pointer, types.int64, types.UniTuple(types.int64, len(stat))), emit


@intrinsic
def plus(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _tuple(builder, builder.add(*(_vector(builder, arg) for arg in args)))

    stat = types.UniTuple(types.int64, len(a))
    return stat(stat, stat), emit


@intrinsic
def accumulator(_: Any, stat: Any) -> Any:
    """A statistic for `add_to`. It stays in a vector register, which a loop's tuple would not."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, _vector(builder, args[0]))
        return builder.bitcast(slot, _I64.as_pointer())

    return types.CPointer(types.int64)(types.UniTuple(types.int64, len(stat))), emit


@inlined
def add_to(pointer: Pointer, index: int, stat: Stat) -> Stat:
    """Add to statistic number `index`, and return the sum."""
    total = plus(load(stat, pointer, index), stat)
    store(pointer, index, total)
    return total


@intrinsic
def lanes_of(_: Any, pointer: Any) -> Any:
    """The same memory as 16-bit lanes."""
    result = types.CPointer(types.int16)
    return result(pointer), lambda c, builder, s, a: builder.bitcast(a[0], c.get_value_type(result))


@intrinsic
def lane_squares(_: Any, stat: Any) -> Any:
    """The sum of the squares of a statistic's 16-bit lanes, which must be under 2**31."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        n = 4 * len(stat)
        lanes = builder.bitcast(_vector(builder, args[0]), ir.VectorType(ir.IntType(16), n))
        lanes = builder.sext(lanes, ir.VectorType(_I32, n))
        total = _call(builder, f"llvm.vector.reduce.add.v{n}i32", _I32, builder.mul(lanes, lanes))
        return builder.zext(total, _I64)

    return types.int64(types.UniTuple(types.int64, len(stat))), emit


@intrinsic
def cut_to(_: Any, like: Any, words: Any) -> Any:
    """The first len(like) of four words, so that one function can serve both lengths."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, cgutils.unpack_tuple(builder, args[1])[: len(like)])

    return types.UniTuple(types.int64, len(like))(like, types.UniTuple(types.int64, 4)), emit


def _broadcast(builder: Any, value: Any, lanes: Any) -> Any:
    vector = builder.insert_element(lanes(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, lanes.count)(None))


@intrinsic
def count_smaller(_: Any, keys: Any, n: Any, start: Any, ranks: Any) -> Any:
    """For the 32 keys from `start`, write to `ranks` (uint8) how many of keys[:n] are smaller."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        source, count, first, target = args
        lanes = ir.VectorType(context.get_value_type(keys.dtype), 32)
        counts = ir.VectorType(ir.IntType(keys.dtype.bitwidth), 32)
        narrow = ir.VectorType(ir.IntType(8), 32)
        block = builder.bitcast(builder.gep(source, [first]), lanes.as_pointer())
        own = builder.load(block, align=1)
        total = cgutils.alloca_once_value(builder, counts(None))
        with cgutils.for_range(builder, count) as loop:
            key = builder.load(builder.gep(source, [loop.index]))
            other = _broadcast(builder, key, lanes)
            if isinstance(keys.dtype, types.Float):
                smaller = builder.fcmp_ordered("<", other, own)
            else:
                smaller = builder.icmp_unsigned("<", other, own)
            builder.store(builder.add(builder.load(total), builder.zext(smaller, counts)), total)
        slot = builder.bitcast(builder.gep(target, [first]), narrow.as_pointer())
        result = builder.load(total)
        if counts != narrow:  # Saturating, or LLVM would narrow the counts inside the loop.
            most = counts([255] * 32)
            result = builder.select(builder.icmp_signed("<", result, most), result, most)
            result = builder.trunc(result, narrow)
        builder.store(result, slot, align=1)

    return types.void(keys, types.int64, types.int64, ranks), emit


@intrinsic
def count_below(_: Any, items: Any, value: Any) -> Any:
    """How many of the first 16 float64 items are below the value."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        lanes = ir.VectorType(_F64, 16)
        block = builder.load(builder.bitcast(args[0], lanes.as_pointer()), align=8)
        below = builder.fcmp_ordered("<", block, _broadcast(builder, args[1], lanes))
        # Eight-byte lanes are added as they are: AVX2 is slow to pack them into a mask.
        below = builder.sext(below, ir.VectorType(_I64, 16))
        quarters = (ir.VectorType(_I32, 4)([*range(i, i + 4)]) for i in range(0, 16, 4))
        a, b, c, d = (builder.shuffle_vector(below, below, quarter) for quarter in quarters)
        total = builder.add(builder.add(a, b), builder.add(c, d))
        return builder.neg(_call(builder, "llvm.vector.reduce.add.v4i64", _I64, total))

    return types.int64(items, types.float64), emit


@intrinsic
def rarely(_: Any, condition: Any) -> Any:
    """The condition, for an `if` that should stay a jump which is predicted not to be taken."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        with cgutils.if_unlikely(builder, args[0]):
            _call(builder, "llvm.sideeffect", ir.VoidType())
        return _call(builder, "llvm.expect.i1", args[0].type, args[0], cgutils.false_bit)

    return types.boolean(types.boolean), emit


@intrinsic
def keep_alive(_: Any, *arrays: Any) -> Any:
    """Numba frees an array after its last use, and a pointer into it does not count as one."""
    return types.void(types.StarArgTuple.from_types(arrays)), lambda *_: None
