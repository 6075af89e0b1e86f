"""A fixed-width float32 vector for Numba, which LLVM maps onto any processor's registers.

    row = load(matrix, start, 32)        # 32 floats from a flat position of a C-ordered array
    store(matrix, start, row * 2 + 1)    # scalars are broadcast

Numba's own vectoriser cannot keep a tile of sums in registers; this can. Nothing is bounds-checked.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils, config
from numba.core.base import BaseContext
from numba.core.cgutils import pack_array, unpack_tuple
from numba.core.types.abstract import Type
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

from .arrays import allocate_empty
from .runtime import inlined, intrinsic, kernel


def _get_cpu_features() -> str:
    configured = vars(config)["CPU_FEATURES"]
    return llvmlite.binding.get_host_cpu_features().flatten() if configured is None else configured


LANES = 16 if "+avx512f" in _get_cpu_features() else 8
HAS_BF16 = LANES == 16 and "+avx512bf16" in _get_cpu_features()
HAS_INT16 = "+avx2" in _get_cpu_features()  # elsewhere its products may be no faster
_FLOAT, INT32 = ir.FloatType(), ir.IntType(32)
_FLAGS = ("contract",)  # lets a product and a sum fuse


class Vector(Type):
    """Stored as a list of whole registers: LLVM scalarises a long vector of an odd size."""

    def __init__(self, width: int) -> None:
        self.register = ir.VectorType(_FLOAT, math.gcd(width, LANES))
        self.registers = width // self.register.count
        super().__init__(f"Vector{width}")


Values = list[Value]
IntrinsicDefinition = tuple[Signature, Callable] | None


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.register, vector.registers))


def _get_address(context: BaseContext, builder: IRBuilder, sig: Signature, args: Values) -> Value:
    array = context.make_array(sig.args[0])(context, builder, args[0])
    start = context.cast(builder, args[1], sig.args[1], types.intp)
    return builder.gep(array.data, [start])


def _get_register_pointers(builder: IRBuilder, address: Value, vector: Vector) -> Values:
    first = builder.bitcast(address, vector.register.as_pointer())
    return [builder.gep(first, [INT32(i)]) for i in range(vector.registers)]


def shuffle_lanes(builder: IRBuilder, register: Value, lanes: Sequence[int]) -> Value:
    return builder.shuffle_vector(register, register, ir.VectorType(INT32, len(lanes))(list(lanes)))


def _get_registers(
    context: BaseContext, builder: IRBuilder, value: Value, value_type: Type, vector: Vector
) -> Values:
    """Unpack a vector, or broadcast a scalar to the size of `vector`."""
    if isinstance(value_type, Vector):
        return unpack_tuple(builder, value)
    scalar = context.cast(builder, value, value_type, types.float32)
    first = builder.insert_element(vector.register(ir.Undefined), scalar, INT32(0))
    return [shuffle_lanes(builder, first, [0] * vector.register.count)] * vector.registers


def _emit_call(builder: IRBuilder, name: str, result: ir.Type, *args: Value) -> Value:
    value_type = ir.FunctionType(result, [argument.type for argument in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), args)


def _is_float_array(array: Type) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic(prefer_literal=True)
def load_vector(_: object, array: Type, start: Type, width: Type) -> IntrinsicDefinition:
    if not (_is_float_array(array) and isinstance(width, types.IntegerLiteral)):
        return None
    vector = Vector(width.literal_value)

    def generate_code(
        context: BaseContext, builder: IRBuilder, sig: Signature, args: Values
    ) -> Value:
        pointers = _get_register_pointers(
            builder, _get_address(context, builder, sig, args), vector
        )
        return pack_array(builder, [builder.load(pointer, align=4) for pointer in pointers])

    return vector(array, start, width), generate_code


@intrinsic
def store_vector(_: object, array: Type, start: Type, vector: Vector) -> IntrinsicDefinition:
    if not _is_float_array(array):
        return None

    def generate_code(
        context: BaseContext, builder: IRBuilder, sig: Signature, args: Values
    ) -> None:
        pointers = _get_register_pointers(
            builder, _get_address(context, builder, sig, args), vector
        )
        for register, pointer in zip(unpack_tuple(builder, args[2]), pointers, strict=True):
            builder.store(register, pointer, align=4)

    return types.void(array, start, vector), generate_code


@intrinsic
def prefetch(_: object, array: Type, start: Type) -> IntrinsicDefinition:
    """Prefetch the cache line at flat offset `start` of `array`."""

    def generate_code(
        context: BaseContext, builder: IRBuilder, sig: Signature, args: Values
    ) -> None:
        pointer = builder.bitcast(_get_address(context, builder, sig, args), cgutils.voidptr_t)
        _emit_call(
            builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(3), INT32(1)
        )

    return types.void(array, start), generate_code


@intrinsic(prefer_literal=True)
def broadcast_scalar(_: object, value: Type, width: Type) -> IntrinsicDefinition:
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector = Vector(width.literal_value)

    def generate_code(
        context: BaseContext, builder: IRBuilder, sig: Signature, args: Values
    ) -> Value:
        registers = _get_registers(context, builder, args[0], value, vector)
        return pack_array(builder, registers)

    return vector(value, width), generate_code


@intrinsic
def sum_lanes(_: object, vector: Vector) -> IntrinsicDefinition:
    """Sum the lanes."""

    def generate_code(
        context: BaseContext, builder: IRBuilder, sig: Signature, args: Values
    ) -> Value:
        add = partial(builder.fadd, flags=_FLAGS)
        partial_sums = reduce(add, unpack_tuple(builder, args[0]))
        while half := partial_sums.type.count // 2:
            low, high = range(half), range(half, 2 * half)
            partial_sums = add(
                shuffle_lanes(builder, partial_sums, low),
                shuffle_lanes(builder, partial_sums, high),
            )
        return builder.extract_element(partial_sums, INT32(0))

    return types.float32(vector), generate_code


def _map_registers(
    operation: Callable[..., Value],
    context: BaseContext,
    builder: IRBuilder,
    values: Values,
    value_types: Sequence[Type],
    vector: Vector,
) -> Value:
    pairs = zip(values, value_types, strict=True)
    rows = [_get_registers(context, builder, *pair, vector) for pair in pairs]
    return pack_array(builder, [operation(builder, *column) for column in zip(*rows, strict=True)])


def make_lanewise(operation: Callable[..., Value]) -> Any:
    """Apply `operation(builder, *registers)` to a tuple of vectors and scalars."""

    @intrinsic
    def apply_operation(_: object, operands: Any) -> IntrinsicDefinition:
        (vector,) = {value_type for value_type in operands if isinstance(value_type, Vector)}

        def generate_code(
            context: BaseContext, builder: IRBuilder, sig: Signature, args: Values
        ) -> Value:
            values = unpack_tuple(builder, args[0])
            return _map_registers(operation, context, builder, values, operands, vector)

        return vector(operands), generate_code

    return apply_operation


def _define_operator(operators: Sequence[Callable], instruction: str) -> None:
    """Define `operators` for vectors. `overload` would compile each use as a function."""

    def get_result_type(a: Type, b: Type) -> Type | None:
        return next((value_type for value_type in (a, b) if isinstance(value_type, Vector)), None)

    def generate_code(
        context: BaseContext, builder: IRBuilder, sig: Signature, args: Values
    ) -> Value:
        operation = partial(getattr(IRBuilder, instruction), flags=_FLAGS)
        return _map_registers(operation, context, builder, args, sig.args, sig.return_type)

    for symbol in operators:
        type_callable(symbol)(lambda _: get_result_type)
        for value_types in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(symbol, *value_types)(generate_code)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _emit_exp2(builder: IRBuilder, exponent: Value) -> Value:
    bits, constant = bitcast_to_integers(builder, exponent)
    biased = builder.add(builder.fptosi(exponent, bits.type), constant(127))
    return builder.bitcast(builder.shl(biased, constant(23)), exponent.type)


def bitcast_to_integers(
    builder: IRBuilder, register: Value
) -> tuple[Value, Callable[[int], Value]]:
    """Bitcast `register` to int32 lanes; also return a factory for constants of that type."""
    integers = ir.VectorType(INT32, register.type.count)
    return builder.bitcast(register, integers), lambda value: integers([value] * integers.count)


def emit_round(builder: IRBuilder, register: Value) -> Value:
    return _emit_call(builder, f"llvm.rint.v{register.type.count}f32", register.type, register)


_select_greater = make_lanewise(
    lambda builder, a, b, if_true, if_false: builder.select(
        builder.fcmp_ordered(">", a, b), if_true, if_false
    )
)
_round_lanes = make_lanewise(emit_round)
_compute_exp2 = make_lanewise(_emit_exp2)


@inlined
def select_if_greater(a: Any, b: Any, if_true: Any, if_false: Any) -> Vector:
    return _select_greater((a, b, if_true, if_false))


@inlined
def sigmoid(x: Any) -> Vector:
    """Compute the logistic function to 1e-6."""
    power = x * -1.4426950408889634  # exp(-x) = 2 ** power
    power = select_if_greater(power, 60, 60, select_if_greater(-60, power, -60, power))
    integer_part = _round_lanes((power,))
    remainder = (power - integer_part) * 0.6931471805599453
    series = 1 + remainder * (
        1 + remainder * (1 / 2 + remainder * (1 / 6 + remainder * (1 / 24 + remainder * (1 / 120))))
    )
    return 1 / (1 + series * _compute_exp2((integer_part,)))


@kernel
def allocate_aligned(size: int) -> np.ndarray:
    """Allocate `size` floats aligned to a cache line, so that no vector spans two lines."""
    buffer = allocate_empty(size + 16, np.float32)
    offset = (-np.int64(buffer.ctypes.data) % 64) // 4
    return buffer[offset : offset + size]


def make_aligned_array(
    shape: tuple[int, ...], values: np.ndarray | float | None = None
) -> np.ndarray:
    """Allocate a cache-line-aligned float32 array outside kernels, filled with any `values`."""
    buffer = np.empty(math.prod(shape) + 16, np.float32)  # unlike Numba, NumPy uses huge pages
    array = buffer[-buffer.ctypes.data % 64 // 4 :][: len(buffer) - 16].reshape(shape)
    if values is not None:
        array[:] = values
    return array


@inlined
def add_scaled(
    target: np.ndarray, start: int, source: np.ndarray, source_start: int, size: int, scale: float
) -> None:
    """Add `scale` times `size` floats of `source` to `target`, at flat positions."""
    offset = 0
    while offset + LANES <= size:
        scaled = load_vector(source, source_start + offset, LANES) * scale
        store_vector(target, start + offset, load_vector(target, start + offset, LANES) + scaled)
        offset += LANES
    while offset + 4 <= size:
        scaled4 = load_vector(source, source_start + offset, 4) * scale
        store_vector(target, start + offset, load_vector(target, start + offset, 4) + scaled4)
        offset += 4
    while offset < size:
        scaled1 = load_vector(source, source_start + offset, 1) * scale
        store_vector(target, start + offset, load_vector(target, start + offset, 1) + scaled1)
        offset += 1
