"""Allocate arrays inside kernels.

Numba recompiles `np.empty` and `np.zeros` for each shape and type, which would take a seventh of
a first run's compile time. These intrinsics emit the allocation inline.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from .runtime import intrinsic


def _make_allocator(fill_byte: int | None) -> Any:
    """Make an intrinsic of (shape, dtype) that allocates an array filled with `fill_byte`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        from numba.np.arrayobj import _empty_nd_impl, _parse_empty_args

        array_type, shape = _parse_empty_args(context, builder, signature, arguments)
        array = _empty_nd_impl(context, builder, array_type, shape)
        if fill_byte is not None:
            cgutils.memset(
                builder, array.data, builder.mul(array.itemsize, array.nitems), fill_byte
            )
        return array._getvalue()

    @intrinsic
    def allocate_array(_: object, shape: Any, dtype: Any) -> tuple[Any, Callable[..., Any]]:
        ndim = len(shape) if isinstance(shape, types.BaseTuple) else 1
        return types.Array(dtype.dtype, ndim, "C")(shape, dtype), generate_code

    return allocate_array


allocate_empty = _make_allocator(None)
allocate_zeros = _make_allocator(0)
allocate_minus_ones = _make_allocator(0xFF)  # of signed integers
