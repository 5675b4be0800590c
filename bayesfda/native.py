"""What compiled kernels need from outside numba: LAPACK, raw memory, and a Family's kernel.

Kernels inline these: after editing this file, delete the package's __pycache__ folders.
"""

from math import prod
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic

from bayesfda.arrays import Array

DOUBLES = types.CPointer(types.double)
# As nutpie calls a log density: (size, x, gradient, logp, data), giving 0 on success.
LOGP_SIGNATURE = types.int64(types.uint64, DOUBLES, DOUBLES, DOUBLES, types.voidptr)
# Options for kernels in which sums may be reordered, so that they vectorise.
KERNEL: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
}
kernel = numba.njit(**KERNEL)
helper = numba.njit(**KERNEL, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _from_scipy(module: str, name: str, arguments: int) -> Any:
    """A routine that is linked by name, so that kernels which call it can be cached on disk."""
    address = get_cython_function_address(f"scipy.linalg.cython_{module}", name)
    binding.add_symbol(f"bayesfda_{name}", address)
    return types.ExternalFunction(f"bayesfda_{name}", types.void(*[types.voidptr] * arguments))


dpotrf = _from_scipy("lapack", "dpotrf", 5)
dtrsm = _from_scipy("blas", "dtrsm", 11)
dtrmm = _from_scipy("blas", "dtrmm", 11)


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@intrinsic
def call_address(_: Any, address: Any, arguments: Any) -> Any:
    """Call the ``numba.cfunc`` at `address`, which returns nothing, with a tuple of arguments."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        unpacked = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        function = ir.FunctionType(ir.VoidType(), [value.type for value in unpacked])
        builder.call(builder.inttoptr(values[0], function.as_pointer()), unpacked)

    return types.void(address, arguments), generate


class Packet:
    """Arrays that a kernel finds through one pointer: `table` has each one's address and shape."""

    def __init__(self, slots: int) -> None:
        self.table = np.zeros((slots, 3), dtype=np.int64)
        self._alive: dict[int, Array] = {}

    def put(self, slot: int, values: Any, dtype: type = np.float64) -> None:
        array = self._alive[slot] = np.ascontiguousarray(values, dtype=dtype)
        self.table[slot] = array.ctypes.data, len(array), prod(array.shape[1:])


@numba.njit(forceinline=True)
def vector(table: Array, slot: int) -> Array:
    return numba.carray(pointer(table[slot, 0]), table[slot, 1], np.float64)


@numba.njit(forceinline=True)
def matrix(table: Array, slot: int) -> Array:
    return numba.carray(pointer(table[slot, 0]), (table[slot, 1], table[slot, 2]), np.float64)


@numba.njit(forceinline=True)
def integers(table: Array, slot: int) -> Array:
    return numba.carray(pointer(table[slot, 0]), table[slot, 1] * table[slot, 2], np.int64)
