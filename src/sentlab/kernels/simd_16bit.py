"""Two 16-bit numbers in each lane of a vector: bfloat16 to halve the memory, int16 to multiply."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba.core.base import BaseContext
from numba.core.cgutils import pack_array, unpack_tuple
from numba.core.types.abstract import Type
from numba.core.typing import Signature

from .runtime import intrinsic
from .simd import (
    LANES,
    IntrinsicDefinition,
    Values,
    Vector,
    bitcast_to_integers,
    make_lanewise,
    shuffle_lanes,
)


def _mask_upper_half(builder: IRBuilder, register: Value, rounding: int = 0) -> Value:
    bits, constant = bitcast_to_integers(builder, register)
    return builder.and_(builder.add(bits, constant(rounding)), constant(-1 << 16))


def _pack_bfloat16(builder: IRBuilder, first: Value, second: Value) -> Value:
    lower = builder.lshr(
        _mask_upper_half(builder, second, 1 << 15), bitcast_to_integers(builder, second)[1](16)
    )
    return builder.bitcast(
        builder.or_(_mask_upper_half(builder, first, 1 << 15), lower), first.type
    )


def _unpack_bfloat16(builder: IRBuilder, pairs: Value) -> Values:
    bits, constant = bitcast_to_integers(builder, pairs)
    halves = _mask_upper_half(builder, pairs), builder.shl(bits, constant(16))
    return [builder.bitcast(half, pairs.type) for half in halves]


def _emit_pair_dot_product(builder: IRBuilder, sums: Value, left: Value, right: Value) -> Value:
    """Emit portable IR, in the pattern that LLVM lowers to x86's `pmaddwd` or `vpdpwssd`."""
    count = 2 * sums.type.count
    int16_type = ir.VectorType(ir.IntType(16), count)
    int32_type = ir.VectorType(ir.IntType(32), count)
    factors = [
        builder.sext(builder.bitcast(pairs, int16_type), int32_type) for pairs in (left, right)
    ]
    products = builder.mul(*factors)
    halves = [shuffle_lanes(builder, products, range(first, count, 2)) for first in (0, 1)]
    return builder.bitcast(
        builder.add(bitcast_to_integers(builder, sums)[0], builder.add(*halves)), sums.type
    )


# Two int16 numbers share a lane. Their products are summed as int32, in a float's bits.
add_int16_products = make_lanewise(_emit_pair_dot_product)  # of (sums, pairs, pairs)
convert_int32_to_float = make_lanewise(
    lambda builder, sums: builder.sitofp(bitcast_to_integers(builder, sums)[0], sums.type)
)


def _make_register_converter(
    convert_registers: Callable[..., Values], input_count: int, output_count: int
) -> Any:
    """Make an intrinsic that converts `input_count` registers to `output_count` registers."""

    @intrinsic
    def convert_vector(_: object, vector: Type) -> IntrinsicDefinition:
        def generate_code(
            context: BaseContext, builder: IRBuilder, sig: Signature, args: Values
        ) -> Value:
            registers = unpack_tuple(builder, args[0], input_count)
            return pack_array(builder, convert_registers(builder, *registers))

        return Vector(output_count * LANES)(vector), generate_code

    return convert_vector


# From two registers of floats to one of bfloat16 pairs, and back.
narrow_to_bfloat16 = _make_register_converter(
    lambda builder, *registers: [_pack_bfloat16(builder, *registers)], 2, 1
)
widen_from_bfloat16 = _make_register_converter(_unpack_bfloat16, 1, 2)
