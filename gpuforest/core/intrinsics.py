"""Machine operations that Numba does not offer, written in portable LLVM.

The hot loops work on raw pointers, which cost no reference counts, strides or wrap-around checks.
"""

import functools
import operator
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Protocol, SupportsIndex, SupportsInt, TypeVar, overload

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.extending import intrinsic, lower_builtin, models, register_model

from gpuforest.core.jit.references import Reference, new_reference, passed_as

T = TypeVar("T")
P = ParamSpec("P")
LLVM_I32, I64, F64 = ir.IntType(32), ir.IntType(64), ir.DoubleType()


class Pointer(Protocol[T]):
    """Items that are read without checks. A record's fields are read and written in place.

    On the host, an array stands where compiled code will have its pointer: see `pointers`.
    """

    def __getitem__(self, index: SupportsIndex, /) -> T: ...
    def __setitem__(self, index: SupportsIndex, item: T, /) -> None: ...


_NUMBA_TYPES = {
    None: types.void,
    bool: types.boolean,
    int: types.int64,
    SupportsInt: types.int64,
    float: types.float64,
    np.float32: types.float32,
    np.uint32: types.uint32,
    np.uint64: types.uint64,
}


def operation(emit: Callable[Concatenate[IRBuilder, P], T]) -> Callable[P, T]:
    """Make a function for compiled code from one that writes its instructions.

    `emit` gets and returns LLVM values, and its annotations say what they are to the caller.
    Numbers are converted to those types. Any other result has the type of the argument that is
    annotated alike, or else points to int64.
    """
    _, *hints, result_hint = emit.__annotations__.values()

    write: Callable[..., T] = emit

    @functools.wraps(emit)
    def typer(_: object, *given: types.Type) -> tuple[object, Callable[..., ir.Value]]:
        """Return the Numba signature for these argument types, and the code that calls `emit`."""
        kinds = [_NUMBA_TYPES.get(hint, kind) for hint, kind in zip(hints, given, strict=True)]
        known = dict(zip(hints, kinds, strict=True)) | _NUMBA_TYPES
        result = known.get(result_hint, types.CPointer(types.int64))
        return result(*kinds), lambda _, builder, __, values: write(builder, *values)

    return intrinsic(typer)


def call_llvm(builder: IRBuilder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    """Write a call of the LLVM intrinsic of this name, and return its value, of type `result`."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


@operation
def as_int(builder: IRBuilder, value: SupportsInt) -> int:
    """Return a number as int64. Numba's own `int` leaves unsigned integers unsigned."""
    return builder.bitcast(value, I64)


@operation
def float_bits(builder: IRBuilder, value: float) -> int:
    """Return the bit pattern of a float64, as an int64."""
    return builder.bitcast(value, I64)


@operation
def bits_float(builder: IRBuilder, bits: int) -> float:
    """Return the float64 that has this bit pattern."""
    return builder.bitcast(bits, F64)


@operation
def single_bits(builder: IRBuilder, value: np.float32) -> np.uint32:
    """Return the bit pattern of a float32, as a uint32."""
    return builder.bitcast(value, LLVM_I32)


@operation
def nearest(builder: IRBuilder, value: float) -> int:
    """Return the integer nearest to a float. A tie goes to the even one."""
    return call_llvm(builder, "llvm.llrint.i64.f64", I64, value)


@operation
def lowest_bit(builder: IRBuilder, mask: int) -> int:
    """Return the index of the lowest set bit of a mask, which must not be 0."""
    return builder.cttz(mask, cgutils.true_bit)


@operation
def other_bits(builder: IRBuilder, mask: int) -> int:
    """Return the mask with its lowest set bit cleared.

    Numba's own `mask - 1` is undefined if only the top bit is set.
    """
    return builder.and_(mask, builder.sub(mask, I64(1)))


@operation
def count_bits(builder: IRBuilder, mask: int) -> int:
    """Return the number of set bits in a mask."""
    return builder.ctpop(mask)


@operation
def bit_length(builder: IRBuilder, value: int) -> int:
    """Return the index of the highest set bit plus one, or 0 if the value is 0."""
    return builder.sub(I64(64), builder.ctlz(value, cgutils.false_bit))


@operation
def high_product(builder: IRBuilder, a: np.uint64, b: np.uint64) -> int:
    """Return the upper 64 bits of the 128-bit product of two unsigned integers."""
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(a, wide), builder.zext(b, wide))
    return builder.trunc(builder.lshr(product, wide(64)), I64)


@operation
def pick(builder: IRBuilder, condition: bool, a: int, b: int) -> int:
    """Return `a if condition else b`, without a jump that the processor could mispredict."""
    chosen = builder.select(condition, a, b)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@operation
def rarely(builder: IRBuilder, condition: bool) -> bool:
    """Return the condition, marked so that an `if` on it stays a jump that is seldom taken."""
    with cgutils.if_unlikely(builder, condition):
        call_llvm(builder, "llvm.sideeffect", ir.VoidType())
    return call_llvm(builder, "llvm.expect.i1", cgutils.bool_t, condition, cgutils.false_bit)


@operation
def at(builder: IRBuilder, pointer: Pointer[T], index: int) -> Pointer[T]:
    """Return a pointer to pointer[index]."""
    return builder.gep(pointer, [index])


@operation
def word_at(builder: IRBuilder, pointer: Pointer[int], index: int) -> int:
    """Return the eight bytes that start at pointer[index] as an int64, at any alignment."""
    return builder.load(builder.bitcast(builder.gep(pointer, [index]), I64.as_pointer()), align=1)


@operation
def copy_word(builder: IRBuilder, to: Pointer[int], source: Pointer[int]) -> None:
    """Copy eight bytes from `source` to `to`, at any alignment."""
    word = builder.load(builder.bitcast(source, I64.as_pointer()), align=1)
    builder.store(word, builder.bitcast(to, I64.as_pointer()), align=1)


@operation
def local_words(builder: IRBuilder, words: tuple[int, ...]) -> Pointer[int]:
    """Return a pointer to a copy of some int64, which lasts until the caller returns.

    They stay in registers if every index into them is known once loops have been unrolled.
    """
    return builder.bitcast(cgutils.alloca_once_value(builder, words), I64.as_pointer())


@operation
def prefetch(builder: IRBuilder, pointer: Pointer[T], index: int) -> None:
    """Ask the processor to start loading pointer[index] into its cache."""
    address = builder.bitcast(builder.gep(pointer, [index]), cgutils.voidptr_t)
    call_llvm(
        builder, "llvm.prefetch.p0", ir.VoidType(), address, LLVM_I32(0), LLVM_I32(3), LLVM_I32(1)
    )


class _RecordPointer(types.CPointer):
    """The type of a pointer to records. Numba's own pointer cannot be indexed for a record, since a
    record is itself represented by an address."""


register_model(_RecordPointer)(models.PointerModel)
_LARGEST_VECTOR = 64  # Bytes.


@lower_builtin(operator.getitem, _RecordPointer, types.Integer)
def _get_record(_: BaseContext, builder: IRBuilder, __: object, values: list[ir.Value]) -> ir.Value:
    """Write the instructions for `pointer[index]`, which is the record in place and not a copy."""
    pointer, index = values
    return builder.gep(pointer, [index])


@lower_builtin(operator.setitem, _RecordPointer, types.Integer, types.Record)
def _set_record(_: BaseContext, builder: IRBuilder, __: object, values: list[ir.Value]) -> None:
    """Write the instructions for `pointer[index] = record`, which copy the record's bytes."""
    pointer, index, record = values
    n_bytes, to = record.type.pointee.count, builder.gep(pointer, [index])
    if n_bytes > _LARGEST_VECTOR:  # LLVM would be slow to compile a vector of so many bytes.
        cgutils.raw_memmove(builder, to, record, I64(n_bytes), 1)
        return
    whole = ir.VectorType(ir.IntType(8), n_bytes).as_pointer()
    contents = builder.load(builder.bitcast(record, whole), align=1)
    builder.store(contents, builder.bitcast(to, whole), align=1)


def _pointer_type(item: types.Type) -> types.Type:
    """Return the Numba type of an indexable pointer to items of this type, even records."""
    return _RecordPointer(item) if isinstance(item, types.Record) else types.CPointer(item)


def _with_pointers(kind: types.Type) -> types.Type:
    """Return a Numba type with each array replaced by a pointer, also inside named tuples."""
    if isinstance(kind, types.BaseNamedTuple):
        fields = [*map(_with_pointers, kind)]
        return passed_as(types.BaseTuple.from_types(fields, kind.instance_class))
    return _pointer_type(kind.dtype) if isinstance(kind, types.Array) else kind


def _unwrap(context: BaseContext, builder: IRBuilder, kind: types.Type, of: ir.Value) -> ir.Value:
    """Write the instructions that replace each array in the value `of` by its data pointer, and
    return the new value."""
    if isinstance(kind, types.BaseNamedTuple):
        if isinstance(reference := _with_pointers(kind), Reference):
            write = functools.partial(_write_unwrapped, context, builder, kind, of)
            return new_reference(context, builder, reference, write)
        fields = zip(kind, cgutils.unpack_tuple(builder, of), strict=True)
        values = [_unwrap(context, builder, *field) for field in fields]
        return context.make_tuple(builder, _with_pointers(kind), values)
    is_array = isinstance(kind, types.Array)
    return context.make_array(kind)(context, builder, of).data if is_array else of


def _write_unwrapped(
    context: BaseContext, builder: IRBuilder, kind: types.Type, of: ir.Value, address: ir.Value
) -> None:
    """Write the instructions that store the value `of` at an address, with each array replaced by
    its data pointer."""
    if not isinstance(_with_pointers(kind), Reference):
        builder.store(_unwrap(context, builder, kind, of), address)
        return
    for index, field in enumerate(kind):
        own = cgutils.gep_inbounds(builder, address, 0, index)
        _write_unwrapped(context, builder, field, builder.extract_value(of, index), own)


# `pointers(x)` returns an array's data pointer, or a named tuple with each array replaced by its
# pointer. The caller must keep the arrays alive. A tuple whose class is marked `by_reference` comes
# back as a reference, which is valid until the caller returns: see core/jit/references.py.
pointers: Callable[[T], T] = intrinsic(
    lambda _, kind: (
        _with_pointers(kind)(kind),
        lambda context, builder, _, values: _unwrap(context, builder, kind, *values),
    )
)


@overload
def pointer_to(address: int, dtype: type[np.integer], /) -> Pointer[int]: ...
@overload
def pointer_to(address: int, dtype: type[np.floating], /) -> Pointer[float]: ...
@overload
def pointer_to(address: int, dtype: np.dtype[np.void], /) -> Pointer[T]: ...
@intrinsic
def pointer_to(_: object, address: types.Type, dtype: types.DTypeSpec) -> object:
    """Return an integer address as a pointer to items of this dtype."""
    result = _pointer_type(dtype.dtype)
    return result(types.int64, dtype), lambda context, builder, _, values: builder.inttoptr(
        values[0], context.get_value_type(result)
    )


# `keep_alive(array)` does nothing but count as a use. Numba frees an array after its last use, and
# reading through a pointer into it is not one.
keep_alive: Callable[[np.ndarray], None] = intrinsic(
    lambda _, array: (types.void(array), lambda *_: None)
)


def _choose(_: object, optional: types.Type, first: types.Type, second: types.Type) -> object:
    """Return the Numba signature and code of `if_present(optional, first, second)`.

    That code returns `second` if the type of `optional` is None, and otherwise `first`.
    """
    index, chosen = (2, second) if optional == types.none else (1, first)
    return chosen(optional, first, second), lambda _, __, ___, values: values[index]


# `if_present(optional, first, second)` returns `second` if `optional` is None, and else `first`.
# The two are functions or plain records. The choice is made while compiling, so their types may
# differ, and the function that is not chosen is never compiled.
if_present: Callable[[object, object, T], T] = intrinsic(_choose)
