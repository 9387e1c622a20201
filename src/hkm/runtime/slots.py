"""Arrays read as rows of slots, each as wide as one of this processor's registers.

The runtime's vectors are a cache line wide everywhere. Where registers are narrower, the planes and tables of
32x32 images would then overflow the second-level cache. All of the runtime's arithmetic works on these too.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config, imputils
from numba.extending import intrinsic, models, register_model

from hkm.runtime.simd import Vector


def _slot_bytes() -> int:
    try:
        return 64 if binding.get_host_cpu_features().get("avx512f") else 32
    except RuntimeError:  # LLVM cannot list them on every system
        return 32


SLOT_BYTES = _slot_bytes()


class Slot(Vector):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, 8 * SLOT_BYTES // dtype.bitwidth
        types.Type.__init__(self, f"Slot({dtype}, {self.lanes})")


@register_model(Slot)
class _SlotModel(models.PrimitiveModel):
    def __init__(self, manager: Any, slot: Slot) -> None:
        super().__init__(manager, slot, ir.VectorType(manager.lookup(slot.dtype).get_value_type(), slot.lanes))


def _start(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """The array that is the first argument, and the flat index of the slot that is the second."""
    address = context.cast(builder, args[1], signature.args[1], types.intp)
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return array, builder.mul(address, address.type(Slot(signature.args[0].dtype).lanes))


def _pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    (array, at), slot = _start(context, builder, signature, args), Slot(signature.args[0].dtype)
    for end in (0, slot.lanes - 1) if config.BOUNDSCHECK else ():
        cgutils.do_boundscheck(context, builder, builder.add(at, at.type(end)), array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), context.get_value_type(slot).as_pointer())


@intrinsic
def lanes(typer: Any, array: Any) -> Any:
    """How many of the array's numbers make a slot."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Slot(array.dtype).lanes)


@intrinsic
def get(typer: Any, array: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args), align=4)

    return Slot(array.dtype)(array, address), build


@intrinsic
def put(typer: Any, array: Any, address: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, signature, args), align=4)

    return types.void(array, address, vector), build


@intrinsic
def onward(typer: Any, array: Any, address: Any) -> Any:
    """A flat array without its first few slots. Unlike a slice it is not clipped, and costs one addition."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view, skipped = _start(context, builder, signature, args)
        view.data, view.nitems = builder.gep(view.data, [skipped]), builder.sub(view.nitems, skipped)
        view.shape = cgutils.pack_array(builder, [view.nitems])
        return imputils.impl_ret_borrowed(context, builder, array, view._getvalue())

    return array(array, address), build


@intrinsic
def splat(typer: Any, array: Any, number: Any) -> Any:
    """`number` in every lane of a slot of the array's type."""
    slot = Slot(array.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank = ir.Constant(context.get_value_type(slot), ir.Undefined)
        first = builder.insert_element(blank, context.cast(builder, args[1], number, slot.dtype), ir.IntType(32)(0))
        return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), slot.lanes), None))

    return slot(array, number), build


@intrinsic
def add_product(typer: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a * b. Unlike `+` between two products, it rounds alike in every loop."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, name = args[0].type, f"llvm.fmuladd.v{total.lanes}f{total.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name)
        return builder.call(function, [args[1], args[2], args[0]])

    return total(total, a, b), build
