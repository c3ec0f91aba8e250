"""Operations on runs of float64 whose `width` is a multiple of LANES, a register at a time."""

from collections.abc import Iterator

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import cgutils

from gpuforest.backends.cpu.quads import Quad
from gpuforest.backends.cpu.vectors import broadcast
from gpuforest.core.intrinsics import F64, I32, I64, Pointer, call_llvm, operation

LANES = 4
_VECTOR = ir.VectorType(F64, LANES)


def _steps(builder: IRBuilder, width: ir.Value) -> Iterator[ir.Value]:
    """The body of a loop over the registers. There is at least one, and it is not unrolled."""
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(I64)
    yield index
    following = builder.add(index, I64(LANES))
    index.add_incoming(I64(0), before)
    index.add_incoming(following, builder.block)
    jump = builder.cbranch(builder.icmp_signed("<", following, width), body, after)
    plain = builder.module.add_metadata(
        [ir.MetaDataString(builder.module, "llvm.loop.unroll.disable")]
    )
    loop = builder.module.add_metadata([plain, I64(len(builder.module.metadata))])
    loop.operands = (loop, plain)  # LLVM wants it to name itself.
    jump.set_metadata("llvm.loop", loop)
    builder.position_at_end(after)


def _slot(builder: IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(pointer, [index]), _VECTOR.as_pointer())


def _load(builder: IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    return builder.load(_slot(builder, pointer, index), align=8)


def _lanes_of(builder: IRBuilder, vector: ir.Value) -> list[ir.Value]:
    return [builder.extract_element(vector, I32(i)) for i in range(LANES)]


def _larger(builder: IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _gaps(builder: IRBuilder, index: ir.Value, *pointers: ir.Value) -> ir.Value:
    values, centre, mask = (_load(builder, pointer, index) for pointer in pointers)
    return builder.fmul(builder.fsub(values, centre), mask)


@operation
def clear(builder: IRBuilder, to: Pointer[float], width: int) -> None:
    for index in _steps(builder, width):  # An opaque zero, or LLVM would call memset.
        zero = builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [I64(0)], False)
        zeros = broadcast(builder, builder.bitcast(zero, F64), _VECTOR)
        builder.store(zeros, _slot(builder, to, index), align=8)


@operation
def add(builder: IRBuilder, to: Pointer[float], vector: Pointer[float], width: int) -> None:
    for index in _steps(builder, width):
        sums = builder.fadd(_load(builder, to, index), _load(builder, vector, index))
        builder.store(sums, _slot(builder, to, index), align=8)


@operation
def fill_where(
    builder: IRBuilder, to: Pointer[float], bits: int, masks: Pointer[int], value: float
) -> None:
    """One register: the value in each lane whose mask shares a bit with `bits`, and else zero."""
    words = ir.VectorType(I64, LANES)
    own = builder.load(builder.bitcast(masks, words.as_pointer()), align=8)
    is_clear = builder.icmp_signed(
        "==", builder.and_(own, broadcast(builder, bits, words)), words(None)
    )
    lanes = builder.select(is_clear, _VECTOR(None), broadcast(builder, value, _VECTOR))
    builder.store(lanes, _slot(builder, to, I64(0)), align=8)


@operation
def farthest(
    builder: IRBuilder,
    before: Quad,
    values: Pointer[float],
    centre: Pointer[float],
    mask: Pointer[float],
    width: int,
) -> Quad:
    """For each lane, the largest of `before` and each |value - centre| where the mask is 1."""
    most = cgutils.alloca_once_value(builder, before)
    for index in _steps(builder, width):
        gaps = _gaps(builder, index, values, centre, mask)
        sizes = call_llvm(builder, f"llvm.fabs.v{LANES}f64", _VECTOR, gaps)
        builder.store(_larger(builder, sizes, builder.load(most)), most)
    return builder.load(most)


@operation
def largest(builder: IRBuilder, quad: Quad) -> float:
    a, b, c, d = _lanes_of(builder, quad)
    return _larger(builder, _larger(builder, a, b), _larger(builder, c, d))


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
    """The whole numbers nearest to (value - centre) * mask, times three factors in turn."""
    for index in _steps(builder, width):
        lanes = _gaps(builder, index, values, centre, mask)
        for factor in first, second, third:
            lanes = builder.fmul(lanes, broadcast(builder, factor, _VECTOR))
        whole = call_llvm(builder, f"llvm.rint.v{LANES}f64", _VECTOR, lanes)
        builder.store(whole, _slot(builder, to, index), align=8)


@operation
def squared_gaps(
    builder: IRBuilder,
    left: Pointer[float],
    total: Pointer[float],
    width: int,
    w_left: float,
    w_right: float,
) -> float:
    """Each lane adds up its own columns in order; then (first + second) + (third + fourth)."""
    sums = cgutils.alloca_once_value(builder, _VECTOR(None))
    w_left, w_right = (broadcast(builder, weight, _VECTOR) for weight in (w_left, w_right))
    for index in _steps(builder, width):
        own, whole = _load(builder, left, index), _load(builder, total, index)
        others = builder.fmul(builder.fsub(whole, own), w_left)
        gap = builder.fsub(builder.fmul(own, w_right), others)
        builder.store(builder.fadd(builder.load(sums), builder.fmul(gap, gap)), sums)
    a, b, c, d = _lanes_of(builder, builder.load(sums))
    return builder.fadd(builder.fadd(a, b), builder.fadd(c, d))
