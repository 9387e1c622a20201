"""Explicit vectors for compiled loops, where the compiler's own fall short.

A vector is a fixed number of bytes of floats. LLVM splits it into whatever registers the processor has, so no
instruction set is assumed. `+ - * /` and the functions below work on vectors of any width, and between a vector and a
number; a product and a sum fuse. A loop chooses the width by how it reads its arrays:

- `lanes`, `load`, `store`, `skip` and `splat` use a cache line, `VECTOR_BYTES`, so layouts are the same everywhere;
- `slot_lanes`, `get`, `put`, `onward`, `prefetch` and `slot_splat` use one register, `SLOT_BYTES`, and count in such
  slots. They suit a loop whose sums must fit the registers, or whose data must fit a lesser processor's caches;
- `load_two`, `store_two` and `splat_two` use two registers, so that each number that is broadcast serves both.

Nothing checks bounds unless NUMBA_BOUNDSCHECK is set.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, codegen, config, imputils
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

# What Numba compiles for: the host, unless NUMBA_CPU_NAME=generic or NUMBA_CPU_FEATURES says otherwise.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

VECTOR_BYTES = 64
SLOT_BYTES = 64 if "+avx512bw" in _FEATURES.split(",") else 32
HAS_AVX2 = "+avx2" in _FEATURES.split(",")
HAS_VNNI = "+avx512vnni" in _FEATURES.split(",")

# For parts of a loop that pass vectors around. They become part of their caller, and cannot allocate.
inlined = register_jitable(forceinline=True, error_model="numpy", fastmath=False, _nrt=False)
# For a large part with one caller. It is pasted in before it is compiled, and so is not compiled twice.
pasted = njit(inline="always")
# For a part that starts with `keep_apart()`.
apart = register_jitable(forceinline=False, error_model="numpy", fastmath=False, _nrt=False)


class Vector(types.Type):
    """Numba's type for `size` bytes of `dtype`."""

    def __init__(self, dtype: types.Number, size: int) -> None:
        self.dtype = dtype
        self.lanes = 8 * size // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _spread(context: Any, builder: ir.IRBuilder, number: ir.Value, given: types.Type, vector: Vector) -> ir.Value:
    """`number`, of the type `given`, in every lane. A vector stays as it is."""
    if isinstance(given, Vector):
        return number
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, number, given, vector.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None))


def _call(builder: Any, name: str, vector: Vector, result: Any, args: list[Any], flags: tuple[str, ...] = ()) -> Any:
    """Call the version for `vector` of one of LLVM's intrinsics."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"{name}.v{vector.lanes}f{vector.dtype.bitwidth}")
    return builder.call(function, args, fastmath=flags)


def _access(size: int, *, in_slots: bool) -> tuple[Any, ...]:
    """The functions that read and write a contiguous array as vectors of `size` bytes.

    Their index `at` counts whole vectors if `in_slots`, and else the array's numbers.
    """

    def locate(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, ir.Value]:
        """The array that is the first argument, and the flat index that the second stands for."""
        at = context.cast(builder, args[1], signature.args[1], types.intp)
        step = Vector(signature.args[0].dtype, size).lanes if in_slots else 1
        return context.make_array(signature.args[0])(context, builder, args[0]), builder.mul(at, at.type(step))

    def pointer(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        array, at = locate(context, builder, signature, args)
        vector = Vector(signature.args[0].dtype, size)
        if config.BOUNDSCHECK:
            for end in (at, builder.add(at, at.type(vector.lanes - 1))):
                cgutils.do_boundscheck(context, builder, end, array.nitems)
        return builder.bitcast(builder.gep(array.data, [at]), context.get_value_type(vector).as_pointer())

    def lanes(typer: Any, array: Any) -> Any:
        """How many of the array's numbers make a vector."""
        count = Vector(array.dtype, size).lanes
        return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)

    def load(typer: Any, array: Any, at: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(pointer(context, builder, signature, args), align=4)

        return Vector(array.dtype, size)(array, at), build

    def store(typer: Any, array: Any, at: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            builder.store(args[2], pointer(context, builder, signature, args), align=4)

        return (types.void(array, at, vector), build) if vector == Vector(array.dtype, size) else None

    def splat(typer: Any, array: Any, number: Any) -> Any:
        """`number` in every lane of a vector of the array's type."""
        vector = Vector(array.dtype, size)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _spread(context, builder, args[1], number, vector)

        return vector(array, number), build

    def onward(typer: Any, array: Any, at: Any) -> Any:
        """A flat array from `at` on. Unlike a slice it is not clipped, and costs one addition."""

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            view, skipped = locate(context, builder, signature, args)
            view.data, view.nitems = builder.gep(view.data, [skipped]), builder.sub(view.nitems, skipped)
            view.shape = cgutils.pack_array(builder, [view.nitems])
            return imputils.impl_ret_borrowed(context, builder, array, view._getvalue())

        return array(array, at), build

    def prefetch(typer: Any, array: Any, at: Any) -> Any:
        """Start to bring a vector into the cache."""

        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            address, flag = (
                builder.bitcast(pointer(context, builder, signature, args), cgutils.voidptr_t),
                cgutils.int32_t,
            )
            kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
            function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
            builder.call(function, [address, flag(0), flag(3), flag(1)])  # for reading, into every level, as data

        return types.void(array, at), build

    return tuple(map(intrinsic, (lanes, load, store, splat, onward, prefetch)))


lanes, load, store, splat, skip, _ = _access(VECTOR_BYTES, in_slots=False)
slot_lanes, get, put, slot_splat, onward, prefetch = _access(SLOT_BYTES, in_slots=True)
_, load_two, store_two, splat_two, _, _ = _access(2 * SLOT_BYTES, in_slots=False)


@inlined
def store_six(array: Any, at: int, step: int, vectors: Any) -> None:
    """Store a tuple of six vectors, `step` numbers apart."""
    store(array, at, vectors[0])
    store(array, at + step, vectors[1])
    store(array, at + 2 * step, vectors[2])
    store(array, at + 3 * step, vectors[3])
    store(array, at + 4 * step, vectors[4])
    store(array, at + 5 * step, vectors[5])


@intrinsic
def keep_apart(typer: Any) -> Any:
    """Forbid inlining the function that calls this. Inside a large caller, a loop loses registers to the rest."""
    return types.void(), lambda _, builder, *__: builder.function.attributes.add("noinline")


@intrinsic
def add_product(typer: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a * b. Unlike `+` between two products, it rounds alike in every loop."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "llvm.fmuladd", total, args[0].type, [args[1], args[2], args[0]])

    return total(total, a, b), build


@intrinsic
def total(typer: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = context.get_constant(vector.dtype, -0.0)
        return _call(builder, "llvm.vector.reduce.fadd", vector, zero.type, [zero, args[0]], ("reassoc",))

    return vector.dtype(vector), build


@intrinsic
def where_above(typer: Any, left: Any, right: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where left > right, else `no`. All but `left` may be numbers."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, then, otherwise = (_spread(context, builder, *pair, left) for pair in zip(args, signature.args))
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return left(left, right, yes, no), build


@intrinsic
def no_counts(typer: Any, vector: Any) -> Any:
    """A whole number 0 for each lane of `vector`, to `tally` on."""
    counts = Vector(types.int32, 4 * vector.lanes)
    return counts(vector), lambda context, *_: ir.Constant(context.get_value_type(counts), None)


@intrinsic
def tally(typer: Any, counts: Any, left: Any, right: Any) -> Any:
    """`counts`, with one more in the lanes where left > right."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(args[0], builder.sext(builder.fcmp_ordered(">", args[1], args[2]), args[0].type))

    return counts(counts, left, right), build


@intrinsic
def floats(typer: Any, whole: Any) -> Any:
    """A vector of whole numbers as float32."""
    vector = Vector(types.float32, 4 * whole.lanes)
    return vector(whole), lambda context, builder, _, args: builder.sitofp(args[0], context.get_value_type(vector))


@intrinsic
def by_precision(typer: Any, vector: Any, choices: Any) -> Any:
    """The first of two `choices` for a vector of float32, the second for one of float64."""
    index = int(vector.dtype == types.float64)
    return choices[index](vector, choices), lambda _, builder, __, args: builder.extract_value(args[1], index)


@intrinsic
def polynomial(typer: Any, vector: Any, coefficients: Any) -> Any:
    """The polynomial with this tuple of coefficients, lowest power first, by Horner's rule."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = cgutils.unpack_tuple(builder, args[1])
        *others, result = (_spread(context, builder, number, coefficients.dtype, vector) for number in numbers)
        for term in reversed(others):
            result = _call(builder, "llvm.fmuladd", vector, result.type, [result, args[0], term])
        return result

    return vector(vector, coefficients), build


@intrinsic
def power_of_two(typer: Any, vector: Any) -> Any:
    """2 to the power of whole numbers, for results that are neither subnormal nor infinite."""
    bias, shift = (127, 23) if vector.dtype == types.float32 else (1023, 52)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lanes)
        # Adding 2^shift leaves the whole number in the low bits.
        biased = builder.fadd(args[0], ir.Constant(args[0].type, [2.0**shift + bias] * vector.lanes))
        return builder.bitcast(builder.shl(builder.bitcast(biased, bits), bits([shift] * vector.lanes)), args[0].type)

    return vector(vector), build


def _unary(name: str) -> Any:
    def typed(typer: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, args: _call(builder, name, vector, args[0].type, [args[0]])

    return intrinsic(typed)


def _binary(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    @type_callable(function)
    def typed(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, Vector) else b if isinstance(b, Vector) else None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_spread(context, builder, *p, signature.return_type) for p in zip(args, signature.args)))

    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(build)


def maximum(a: Any, b: Any) -> Any:
    """The larger in each lane; `b` where either is NaN."""
    raise TypeError("only compiled loops have vectors")


def minimum(a: Any, b: Any) -> Any:
    """The smaller in each lane; `b` where either is NaN."""
    raise TypeError("only compiled loops have vectors")


def _arithmetic(instruction: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


sqrt, absolute = _unary("llvm.sqrt"), _unary("llvm.fabs")
rounded = _unary("llvm.rint")
_binary(maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_binary(minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _binary(getattr(operator, _name), _arithmetic(_instruction))
    _binary(getattr(operator, f"i{_name}"), _arithmetic(_instruction))
