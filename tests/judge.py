"""NumPy as the judge of a compiled function: values, dtypes, strides, aliasing, writes and errors."""

import ctypes
import itertools
import mmap
import sys
import warnings

import numpy as np
from numpy.lib.array_utils import byte_bounds

import stridewise as sw
from stridewise.layout.dtypes import kind

GUARD = 0xA5


def fenced(array, at_end, protect=True):
    """A copy with the same strides, flush against an unreadable page. Returns it, and all the bytes round it."""
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    room = -(-(high - low + 64) // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    inside = pages[mmap.PAGESIZE : -mmap.PAGESIZE]
    inside[:] = GUARD
    if protect and sys.platform != "win32":
        for edge in (pages.ctypes.data, inside.ctypes.data + room):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(edge), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = (room - (high - low) if at_end else 0) + array.ctypes.data - low
    copy = np.ndarray(array.shape, array.dtype, inside, start, array.strides)
    copy[...] = array
    copy.flags.writeable = array.flags.writeable
    return copy, inside


def leaves(value):
    if isinstance(value, dict):
        return [*value, *leaves(list(value.values()))]
    return [type(value), *(x for item in value for x in leaves(item))] if isinstance(value, tuple | list) else [value]


def assert_same(got, want, rtol=0):
    """Bit for bit, but for a NaN's sign and payload; with `rtol`, within that share of the largest finite value."""
    assert type(got) is type(want)
    if type(want) in (float, complex):
        got, want = np.array(got), np.array(want)
    if not isinstance(want, np.ndarray | np.generic):
        assert got == want or (got != got and want != want)
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if kind(want.dtype) in "fc":
        wide = complex if want.dtype.kind == "c" else float
        got, want = (np.array(x, wide, ndmin=1, order="C").view(float) for x in (got, want))
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        if rtol:
            np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol * scale)
            return
        np.testing.assert_array_equal(np.signbit(got) & (got == got), np.signbit(want) & (want == want))
    np.testing.assert_array_equal(got, want)


def _outcome(function, args):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return function(*args), None
        except sw.Error:
            raise
        except Exception as error:
            return None, error


def judge(function, *args, compiled=None, rtol=0, at_end=True, raises=False):
    """Run NumPy and compiled code on fenced copies of the arguments. `raises` may be None for "if NumPy does"."""
    compiled = compiled or sw.jit(function, strict=True)
    # NumPy's own copies have no fence, since it reads past some empty arrays.
    theirs = [fenced(x, at_end, protect=False)[0] if type(x) is np.ndarray else x for x in args]
    want, expected = _outcome(function, theirs)
    # A call that raises is handed to NumPy, so then empty arrays have none on our side either.
    copies = [fenced(x, at_end, x.size or not expected) if type(x) is np.ndarray else (x, None) for x in args]
    ours = [x for x, _ in copies]
    got, error = _outcome(compiled, ours)
    if error is not None and expected is None:
        raise error
    assert (type(error), str(error)) == (type(expected), str(expected))
    assert raises in (None, expected is not None), expected

    pairs = list(zip(leaves([got, ours]), leaves([want, theirs]), strict=True))
    for a, b in pairs:
        assert_same(a, b, rtol)
    arrays = [(a, b) for a, b in pairs if isinstance(b, np.ndarray) and b.size]
    for a, b in arrays:
        assert all(s == t for n, s, t in zip(b.shape, a.strides, b.strides) if n > 1), (a.strides, b.strides)
        assert a.flags.writeable == b.flags.writeable
    for (a, b), (c, d) in itertools.combinations(arrays, 2):
        assert (a is c, np.may_share_memory(a, c)) == (b is d, np.may_share_memory(b, d)), "aliasing differs"
    for array, around in copies:
        if around is not None:
            outside = around.copy()
            start = array.ctypes.data - around.ctypes.data
            np.ndarray((*array.shape, array.itemsize), np.uint8, outside, start, (*array.strides, 1))[...] = GUARD
            assert (outside == GUARD).all(), "bytes outside an array were written"
    return got
