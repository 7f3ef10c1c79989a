"""What native code relies on in CPython's and NumPy's C interfaces."""

import ctypes

import numpy as np

from stridewise.errors import Error
from stridewise.runtime import link

# Offsets in an object.
_HEAD = object.__basicsize__
TYPE = _HEAD - 8
LENGTH = _HEAD  # of a tuple, list or dict
PAYLOAD = _HEAD  # the number in a float, a complex or a NumPy scalar
TUPLE_ITEMS = tuple.__basicsize__
BYTES_DATA = bytes.__basicsize__ - 1

# PyArrayObject_fields, which is part of NumPy's ABI.
DATA, RANK, SHAPE, STRIDES, _, DESCRIPTOR, FLAGS, _, _, MEMORY_HANDLER = range(_HEAD, _HEAD + 80, 8)
METADATA = _HEAD + 40  # in a PyArray_Descr
OWNS_DATA, WRITEABLE = 0x4, 0x400
PY_EQ, METH_FASTCALL = 2, 0x80

_NUMPY_API = {
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_SetBaseObject": 282,
    "PyDataMem_SetHandler": 304,
}


def call(name: str, *args: object) -> object:
    """Call a function of the C API that returns a new object. Ints are passed as words, anything else as an object."""
    types = [ctypes.c_int64 if isinstance(arg, int) else ctypes.py_object for arg in args]
    return ctypes.PYFUNCTYPE(ctypes.py_object, *types)(link.address_of(name))(*args)


def word(address: int) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(address)


def immortal(thing: object) -> int:
    """Keep an object for good, and return its address: workers and NumPy's deallocator outlive the interpreter."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return id(thing)


def expose_numpy() -> None:
    """Make NumPy's functions callable by name, after checking that its arrays are laid out as we think."""
    sample = np.empty((2, 3))
    found = [word(id(sample) + field).value for field in (TYPE, DATA, DESCRIPTOR)]
    has_handler = [word(id(array) + MEMORY_HANDLER).value != 0 for array in (sample, sample.T)]
    if found != [id(np.ndarray), sample.ctypes.data, id(sample.dtype)] or has_handler != [True, False]:
        raise Error("this build of Python or NumPy lays out arrays in a way that stridewise does not know")
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)(
        link.address_of("PyCapsule_GetPointer")
    )
    table = get_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    for name, slot in _NUMPY_API.items():
        link.provide(name, word(table + 8 * slot).value)
