"""Arithmetic on QUAD float64 at once. Each is rounded as it would be alone."""

from collections.abc import Callable
from typing import Protocol

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import types
from numba.extending import intrinsic, models, register_model

from gpuforest.backends.cpu.vectors import broadcast
from gpuforest.core.constants import QUAD
from gpuforest.core.intrinsics import F64, I32, Pointer, operation

QUAD_BYTES = 8 * QUAD
_VECTOR = ir.VectorType(F64, QUAD)


class Quad(Protocol):
    """Only compiled code has these."""


class _QuadType(types.Type):
    pass


_QUAD = _QuadType("quad")
register_model(_QuadType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@intrinsic
def _quads_at(_: object, address: types.Type) -> object:
    return types.CPointer(_QUAD)(types.int64), lambda _, builder, __, values: builder.inttoptr(
        values[0], _VECTOR.as_pointer()
    )


@intrinsic
def _spread(_: object, value: types.Type) -> object:
    return _QUAD(types.float64), lambda _, builder, __, values: broadcast(
        builder, values[0], _VECTOR
    )


# The address must be a multiple of QUAD_BYTES.
quads_at: Callable[[int], Pointer[Quad]] = _quads_at
spread: Callable[[float], Quad] = _spread


@operation
def plus(builder: IRBuilder, a: Quad, b: Quad) -> Quad:
    return builder.fadd(a, b)


@operation
def minus(builder: IRBuilder, a: Quad, b: Quad) -> Quad:
    return builder.fsub(a, b)


@operation
def times(builder: IRBuilder, a: Quad, b: Quad) -> Quad:
    return builder.fmul(a, b)


@operation
def over(builder: IRBuilder, a: Quad, b: Quad) -> Quad:
    return builder.fdiv(a, b)


@operation
def total(builder: IRBuilder, quad: Quad) -> float:
    a, b, c, d = (builder.extract_element(quad, I32(i)) for i in range(QUAD))
    return builder.fadd(builder.fadd(a, b), builder.fadd(c, d))
