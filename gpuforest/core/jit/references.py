"""Large named tuples that compiled code passes by address.

Numba passes a tuple field by field. One of fifty fields, which every step of a search is given,
would cost a hundred instructions to compile at each call and in each callee. So `pointers` lays a
tuple whose class is marked `by_reference` out in memory, and gives a *reference* in its place:

    @by_reference
    class Workspace(NamedTuple): ...

    work = pointers(work)    # In the loop that Python calls. The memory lasts until it returns.
    work.hists               # One load.

A reference has the tuple's fields, by name only. It cannot be unpacked or indexed.
"""

from collections.abc import Callable
from typing import TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

Class = TypeVar("Class", bound=type)
_MARKED: set[type] = set()


def by_reference(named_tuple: Class) -> Class:
    """Mark a class of named tuples as one that `pointers` turns into references, and return it."""
    _MARKED.add(named_tuple)
    return named_tuple


class Reference(types.Type):
    """The Numba type of the address of a named tuple, which nothing writes to."""

    def __init__(self, contents: types.BaseNamedTuple) -> None:
        self.contents = contents
        self.instance_class = contents.instance_class
        super().__init__(f"&{contents}")

    @property
    def key(self) -> types.Type:
        return self.contents

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        """The type's part in the names of functions. To spell out every field would be slow."""
        return self.instance_class.__name__, ()


register_model(Reference)(models.OpaqueModel)


def passed_as(contents: types.BaseNamedTuple) -> types.Type:
    """Return the type in which a named tuple is passed: a reference if its class is marked."""
    return Reference(contents) if contents.instance_class in _MARKED else contents


def _layout(context: BaseContext, kind: types.Type) -> ir.Type:
    """Return the LLVM type of a value in memory. A marked tuple lies within the one that has it."""
    if not isinstance(kind, Reference):
        return context.get_value_type(kind)
    return ir.LiteralStructType([_layout(context, field) for field in kind.contents])


def new_reference(
    context: BaseContext,
    builder: ir.IRBuilder,
    kind: Reference,
    write: Callable[[ir.Value], None],
) -> ir.Value:
    """Write the instructions that reserve a tuple's memory on the stack, and return its reference.

    `write(address)` writes those that fill it in.
    """
    memory = cgutils.alloca_once(builder, _layout(context, kind))
    write(memory)
    # Fields are read as constants. The address passes through an instruction that LLVM cannot see
    # into, so that no such read moves ahead of the writes.
    address = builder.bitcast(memory, cgutils.voidptr_t)
    signature = ir.FunctionType(address.type, [address.type])
    return builder.asm(signature, "", "=r,0,~{memory}", [address], True)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    """Tells Numba the type of each field of a reference."""

    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> types.Type | None:
        """Return the type of the field of this name, or None if there is none."""
        return dict(zip(kind.contents.fields, kind.contents, strict=True)).get(name)


@lower_getattr_generic(Reference)
def _read_field(
    context: BaseContext, builder: ir.IRBuilder, kind: Reference, reference: ir.Value, name: str
) -> ir.Value:
    """Write the instructions for `reference.name`, and return its value."""
    index = kind.contents.fields.index(name)
    memory = builder.bitcast(reference, _layout(context, kind).as_pointer())
    address = cgutils.gep_inbounds(builder, memory, 0, index)
    if isinstance(kind.contents[index], Reference):
        return builder.bitcast(address, cgutils.voidptr_t)
    return _read_constant(builder, address)


def _read_constant(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Write the instructions that read a value which never changes, and return it.

    Told so, LLVM reads it once before a loop, whatever the loop stores. A tuple is read word by
    word, since LLVM would forget that when it took a whole one apart.
    """
    layout = address.type.pointee
    if not isinstance(layout, ir.Aggregate):
        value = builder.load(address)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value
    value = layout(ir.Undefined)
    for index in range(len(layout)):
        item = _read_constant(builder, cgutils.gep_inbounds(builder, address, 0, index))
        value = builder.insert_value(value, item, index)
    return value
