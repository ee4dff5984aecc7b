"""What Numba lacks: 2-byte floats, explicit vectors, prefetching, and calls through a pointer.

Numba has no 2-byte float, so an array of uint16 holds bf16 and one of int16 holds fp16. Indices never wrap around,
and are checked under NUMBA_BOUNDSCHECK like any other.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from gramstep.core.arrays import Array

LANES = 8
_I16, _I32, _F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()
_HALF_LEAST_NORMAL, _HALF_INFINITY, _HALF_NAN = 0x0400, 0x7C00, 0x7E00
_EXTRA_BITS, _REBIAS = 23 - 10, (127 - 15) << 23  # fp32's fraction and exponent bias, less fp16's


def bits(array: Array) -> Array:
    """The view of an array that kernels take."""
    return array if array.itemsize != 2 else array.view(np.int16 if array.dtype.char == "e" else np.uint16)


class Vector(types.Type):
    """Eight floats. LLVM splits or joins them to suit the host's registers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _address(context: Any, builder: Any, signature: Any, args: Any, count: int = 1) -> Any:
    """Of `count` entries at `args[1]` in the contiguous array `args[0]`."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    if count and context.enable_boundscheck:
        for edge in (index, builder.add(index, index.type(count - 1))):
            cgutils.do_boundscheck(context, builder, edge, array.nitems)
    address = builder.gep(array.data, [index])
    return (
        builder.bitcast(address, ir.VectorType(array.data.type.pointee, count).as_pointer()) if count > 1 else address
    )


def _shaped(element: Any, like: Any) -> Any:
    return ir.VectorType(element, like.type.count) if isinstance(like.type, ir.VectorType) else element


def _converts_halves(context: Any) -> bool:
    """Without an instruction for it, LLVM calls a library routine that Numba does not link, and the process dies."""
    triple, _, features = context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or ("+f16c" in features and "-avx" not in features.split(","))


def _from_half(context: Any, builder: Any, half: Any) -> Any:
    """The bits of a scalar or vector of fp16, as fp32."""
    word, real = _shaped(_I32, half), _shaped(_F32, half)
    if _converts_halves(context):
        return builder.fpext(builder.bitcast(half, _shaped(ir.HalfType(), half)), real)
    size = builder.and_(builder.zext(half, word), word(0x7FFF))
    bias = builder.select(builder.icmp_unsigned("<", size, word(_HALF_INFINITY)), word(_REBIAS), word(2 * _REBIAS))
    normal = builder.add(builder.shl(size, word(_EXTRA_BITS)), bias)
    subnormal = builder.bitcast(builder.fmul(builder.sitofp(size, real), real(2.0**-24)), word)
    wide = builder.select(builder.icmp_unsigned("<", size, word(_HALF_LEAST_NORMAL)), subnormal, normal)
    return builder.bitcast(builder.or_(wide, builder.and_(builder.sext(half, word), word(-(2**31)))), real)


def _to_half(context: Any, builder: Any, number: Any) -> Any:
    """An fp32 scalar, as the bits of the nearest fp16."""
    if _converts_halves(context):
        return builder.bitcast(builder.fptrunc(number, ir.HalfType()), _I16)
    word = builder.bitcast(number, _I32)
    size = builder.and_(word, _I32(2**31 - 1))
    normal = _rounded_shift(builder, builder.sub(size, _I32(_REBIAS)), _EXTRA_BITS)
    # The last place of 0.5 is the least fp16, so adding it rounds a subnormal and leaves it in the low bits.
    subnormal = builder.bitcast(builder.fadd(builder.bitcast(size, _F32), _F32(0.5)), _I32)
    half = builder.select(builder.icmp_unsigned("<", normal, _I32(_HALF_INFINITY)), normal, _I32(_HALF_INFINITY))
    half = builder.select(builder.fcmp_ordered("<", builder.bitcast(size, _F32), _F32(2.0**-14)), subnormal, half)
    half = builder.select(builder.fcmp_unordered("uno", number, number), _I32(_HALF_NAN), half)
    return builder.trunc(builder.or_(half, builder.lshr(builder.xor(word, size), _I32(16))), _I16)


def _rounded_shift(builder: Any, word: Any, places: int) -> Any:
    """word / 2**places, to the nearest even."""
    odd = builder.and_(builder.lshr(word, _I32(places)), _I32(1))
    return builder.lshr(builder.add(word, builder.add(odd, _I32(2 ** (places - 1) - 1))), _I32(places))


def _converted(context: Any, builder: Any, value: Any, stored: Any, wanted: Any) -> Any:
    """A scalar or vector of entries of the Numba type `stored`, as floats of the Numba type `wanted`."""
    if stored == types.uint16:
        wide = builder.zext(value, _shaped(_I32, value))
        value = builder.bitcast(builder.shl(wide, wide.type(16)), _shaped(_F32, value))
    elif stored == types.int16:
        value = _from_half(context, builder, value)
    if (stored == types.float64) == (wanted == types.float64):
        return value
    if wanted == types.float64:
        return builder.fpext(value, _shaped(ir.DoubleType(), value))
    return builder.fptrunc(value, _shaped(_F32, value))


def _shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(lanes))


@intrinsic
def read(_: Any, array: Any, index: Any, like: Any) -> Any:
    """array[index], in the type of the entries of the array `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(_address(context, builder, signature, args))
        return _converted(context, builder, stored, array.dtype, like.dtype)

    return like.dtype(array, index, like), generate


@intrinsic
def write(_: Any, array: Any, index: Any, value: Any) -> Any:
    """array[index] = value, rounded to the nearest even."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        number = context.cast(builder, args[2], value, array.dtype if array.dtype == types.float64 else types.float32)
        if array.dtype == types.uint16:
            rounded = builder.trunc(_rounded_shift(builder, builder.bitcast(number, _I32), 16), _I16)
            number = builder.select(builder.fcmp_unordered("uno", number, number), _I16(0x7FC0), rounded)
        elif array.dtype == types.int16:
            number = _to_half(context, builder, number)
        builder.store(number, _address(context, builder, signature, args))

    return types.void(array, index, value), generate


@intrinsic
def load(_: Any, array: Any, index: Any, like: Any) -> Any:
    """`read` for a vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(_address(context, builder, signature, args, LANES), align=1)
        return _converted(context, builder, stored, array.dtype, like.dtype)

    return Vector(like.dtype)(array, index, like), generate


@intrinsic
def add_to(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """array[index : index + LANES] += vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, LANES)
        builder.store(builder.fadd(builder.load(address, align=1), args[2], flags=["contract"]), address, align=1)

    return types.void(array, index, vector), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """array[index : index + LANES] = vector, which is of the same type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, LANES), align=1)

    return types.void(array, index, vector), generate


@intrinsic
def splat(_: Any, value: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        empty = context.get_value_type(signature.return_type)(ir.Undefined)
        first = builder.insert_element(empty, context.cast(builder, args[0], value, like.dtype), _I32(0))
        return _shuffled(builder, first, empty, [0] * LANES)

    return Vector(like.dtype)(value, like), generate


@intrinsic
def times(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda context, builder, signature, args: builder.fmul(*args, flags=["contract"])


@intrinsic
def weighted(_: Any, terms: Any, weights: Any) -> Any:
    """Their product, which is zero under a weight of zero even if the term has overflowed."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = ir.Constant(args[1].type, None)
        return builder.select(builder.fcmp_unordered("!=", args[1], zeros), builder.fmul(*args), zeros)

    return terms(terms, weights), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(builder.fmul(args[0], args[1], flags=["contract"]), args[2], flags=["contract"])

    return a(a, b, c), generate


@intrinsic
def last_lanes(_: Any, vector: Any, count: Any) -> Any:
    """The vector with all but its last `count` lanes zeroed."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = ir.VectorType(_I32, LANES)
        first = builder.insert_element(lanes(None), context.cast(builder, args[1], count, types.int32), _I32(0))
        from_end = lanes(list(reversed(range(LANES))))
        keep = builder.icmp_signed("<", from_end, _shuffled(builder, first, first, [0] * LANES))
        return builder.select(keep, args[0], args[0].type(None))

    return vector(vector, count), generate


@intrinsic
def totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sum of the lanes of each of four vectors, in far fewer instructions than one at a time."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fold(first: Any, second: Any, left: list[int], right: list[int]) -> Any:
            return builder.fadd(_shuffled(builder, first, second, left), _shuffled(builder, first, second, right))

        halves = [fold(vector, vector, [0, 1, 2, 3], [4, 5, 6, 7]) for vector in args]
        pairs = [fold(halves[at], halves[at + 1], [0, 4, 2, 6], [1, 5, 3, 7]) for at in (0, 2)]
        sums = fold(pairs[0], pairs[1], [0, 1, 4, 5], [2, 3, 6, 7])
        lanes = [builder.extract_element(sums, _I32(lane)) for lane in range(4)]
        return context.make_tuple(builder, signature.return_type, lanes)

    return types.UniTuple(a.dtype, 4)(a, b, c, d), generate


@intrinsic
def per_line(_: Any, array: Any) -> Any:
    """How many entries fill a cache line. Unlike `itemsize` it is a constant, so loops over it unroll."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, 512 // array.dtype.bitwidth)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching array[index] into the outer caches. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args, 0), cgutils.voidptr_t)
        prototype = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(2), _I32(1)])

    return types.void(array, index), generate


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call a C function that returns a double. Arrays are passed as pointers.

    A kernel that takes a compiled function as an argument cannot be cached on disk; one that takes its address can.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, args[1]), strict=True)
        ]
        prototype = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], prototype.as_pointer()), values)

    return types.float64(address, arguments), generate
