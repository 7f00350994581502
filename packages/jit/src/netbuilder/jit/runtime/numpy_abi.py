"""NumPy's C interface, through which generated code calls NumPy's own loops for matmul, solve and sorts.

Those loops need no GIL. They return the interpreter's results, and share its BLAS and that library's threads.

The structures here follow NumPy's C headers for `SUPPORTED_ABI_VERSION`. With another version the back end is
unavailable, so nothing else in this module runs.
"""

import ctypes
import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

SUPPORTED_ABI_VERSION = 0x02000000  # NPY_ABI_VERSION of every NumPy 2 release

# Indices into the table of the C API.
_GET_ABI_VERSION = 0  # PyArray_GetNDArrayCVersion, at this index in every version
_GET_ARRAY_FUNCTIONS = 365  # PyDataType_GetArrFuncs
# Values of NPY_SORTKIND.
_QUICKSORT = 0
_STABLE_SORT = 2

# The offset of `data` in PyArrayObject, where it is the first field after the object header.
DATA_POINTER_OFFSET = object.__basicsize__
read_word = ctypes.c_int64.from_address

_FunctionTable = ctypes.POINTER(ctypes.c_void_p)


class _ArrayFunctions(ctypes.Structure):
    """The leading fields of PyArray_ArrFuncs."""

    _fields_ = (
        ("cast", ctypes.c_void_p * 21),
        ("getitem_to_fillwithscalar", ctypes.c_void_p * 12),
        ("sort", ctypes.c_void_p * 3),
        ("argsort", ctypes.c_void_p * 3),
    )


class _UfuncObject(ctypes.Structure):
    """The leading fields of PyUFuncObject."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("nin", ctypes.c_int),
        ("nout", ctypes.c_int),
        ("nargs", ctypes.c_int),
        ("identity", ctypes.c_int),
        ("functions", _FunctionTable),
    )


@functools.cache
def _get_api_table() -> Any:
    """Return the table of the C API, from the capsule that `import_array()` opens in an extension module."""
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    prototype = ctypes.PYFUNCTYPE(_FunctionTable, ctypes.py_object, ctypes.c_char_p)
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)


@functools.cache
def get_abi_version() -> int:
    return int(ctypes.PYFUNCTYPE(ctypes.c_uint)(_get_api_table()[_GET_ABI_VERSION])())


def describe_incompatibility() -> str:
    """Return why generated code cannot use the installed NumPy, or an empty string if it can."""
    version = get_abi_version()
    if version == SUPPORTED_ABI_VERSION:
        return ""
    return (
        f"NumPy {np.__version__} has the C ABI version {version:#x}, but netbuilder-jit requires "
        f"{SUPPORTED_ABI_VERSION:#x}. Install NumPy 2, or upgrade netbuilder-jit"
    )


def get_data_address(array: NDArray[Any]) -> int:
    """Return `array.ctypes.data`, several times faster."""
    return read_word(id(array) + DATA_POINTER_OFFSET).value


def get_function_address(function: str, dtype_name: str) -> int:
    """Return the address of NumPy's loop for `function`: matmul, solve, [stable]sort or [stable]argsort."""
    dtype = np.dtype(dtype_name)
    if function == "matmul":
        address = _get_ufunc_loop(np.matmul, dtype)
    elif function == "solve":
        address = _get_ufunc_loop(importlib.import_module("numpy.linalg._umath_linalg").solve, dtype)
    else:
        sort_kind = _STABLE_SORT if function.startswith("stable") else _QUICKSORT
        address = getattr(_get_array_functions(dtype), function.removeprefix("stable"))[sort_kind]
    if not address:
        raise RuntimeError(f"NumPy {np.__version__} has no C function {function!r} for dtype {dtype_name}")
    return int(address)


def _get_ufunc_loop(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    signature = f"{dtype.char}{dtype.char}->{dtype.char}"
    return _UfuncObject.from_address(id(ufunc)).functions[ufunc.types.index(signature)]


def _get_array_functions(dtype: np.dtype[Any]) -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(_ArrayFunctions), ctypes.py_object)
    return prototype(_get_api_table()[_GET_ARRAY_FUNCTIONS])(dtype).contents
